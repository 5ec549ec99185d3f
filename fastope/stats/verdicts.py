"""Whether a target beats the logger.

A normal interval for the lift errs one way: actions that the logger rarely plays are often missing
from the log, and then neither the estimate nor its error knows of them. So a likely verdict must
also survive crediting the missing weight, 1 − mean(w), with the reward least in its favour.
"""

import math

import numpy as np

from fastope.kernels import layout
from fastope.stats import panels
from fastope.stats.diagnostics import MIN_CARRYING_ROWS, Diagnostics
from fastope.stats.estimate import Estimate
from fastope.stats.means import Means
from fastope.stats.reasons import Reasons, first_reasons
from fastope.stats.sums import Sums

MIN_EFFECTIVE_SIZE = 100
# Rewarded rows to be expected in a sample of the effective size.
_MIN_EFFECTIVE_EVENTS = 10
# Missing weight is credited with at most this multiple of the logger's mean gain or, where the
# range has no worst end, with a value this many standard deviations from the logger's mean.
_GAIN_MULTIPLE, _DEVIATIONS = 5, 3
# How far the estimate's skewness may lean away from the verdict.
_MAX_SKEWNESS = 0.1
# Multiples of δ for two-sided radii. Equal policies err both ways, so the lift's own test leaves
# room for the normal approximation. Missing weight errs one way.
_OWN_SHARE, _MISSING_SHARE = 0.6, 1.5


def why_not_likely(
    means: Means, diagnostics: Diagnostics, logger_rows: np.ndarray, delta: float
) -> Reasons:
    """What speaks against a lift whose normal interval excludes 0, if anything.

    `logger_rows` is how many rows carry the logger's mean.
    """
    sums, lift = means.sums, means.mean[layout.LIFT]
    gained, events = lift * sums.metric.unit, diagnostics.ess * logger_rows / sums.n
    half_width = _HalfWidth(means, 0.0)
    return first_reasons(
        sums.size,
        (
            (diagnostics.ess < MIN_EFFECTIVE_SIZE) | (events < _MIN_EFFECTIVE_EVENTS),
            "The effective sample is too small to trust the lift's normal interval.",
        ),
        (
            diagnostics.mean_weight_is_off,
            "The mean weight is too far from 1 to trust the lift's normal interval.",
        ),
        (
            _skewness(sums) * np.sign(gained) < -_MAX_SKEWNESS,
            "A few large values, too rare for this log to weigh, pull against the lift.",
        ),
        (
            np.abs(lift) <= half_width(_OWN_SHARE * delta),
            "The lift's normal interval only just excludes 0.",
        ),
        (
            ~_survives_missing_weight(means, gained > 0, half_width, delta),
            "Actions too rare to show in this log could reverse a lift this small.",
        ),
    )


class _HalfWidth:
    """The radius for the mean of (w − 1)(r − credit): as seen, or as if w and r were unrelated.

    The second guards against heavy rows that happen to hold no reward.
    """

    def __init__(self, means: Means, credit: np.ndarray | float) -> None:
        lift, known = means.mean[layout.LIFT], means.has_stderr
        if buckets := means.buckets:
            credited = buckets.spread(credit + np.zeros(lift.size)) * buckets[layout.BUCKET_WEIGHT]
            influence = buckets.influence(buckets[layout.BUCKET_LIFT] - credited)
            self._seen = buckets.estimate(lift, influence)
        else:
            together = means.covariation(layout.LIFT_WITH_WEIGHT, layout.LIFT, layout.MEAN_WEIGHT)
            rest = credit * (credit * means.squares[layout.MEAN_WEIGHT] - 2 * together)
            self._seen = Estimate(lift, means.stderr(means.squares[layout.LIFT] + rest), known)
        squares = means.squares_about(layout.MEAN_WEIGHT, 1.0)
        squares *= means.squares_about(layout.LOGGER, credit)
        squares /= means.sums.records.mass[layout.LOGGER + 1]
        self._unrelated = Estimate(lift, means.stderr(squares), known)

    def __call__(self, delta: float) -> np.ndarray:
        return np.maximum(self._seen.half_width(delta), self._unrelated.half_width(delta))


def _skewness(sums: Sums) -> np.ndarray:
    """Of the mean of (w − 1) u. The atoms have the rows' first three moments."""
    atoms = sums.octaves[layout.LIFT_GAIN].filled(sums.n)
    largest = np.zeros(sums.size) + layout.FLOOR
    np.maximum.at(largest, atoms.owners, np.abs(atoms.values))
    values = atoms.values / largest[atoms.owners]
    centred = values - (atoms.total(values, sums.size) / sums.n)[atoms.owners]
    squares = centred**2
    spread = np.maximum(atoms.total(squares, sums.size), 1e-100)
    return atoms.total(squares * centred, sums.size) / spread**1.5


def _survives_missing_weight(
    means: Means, better: np.ndarray, half_width: _HalfWidth, delta: float
) -> np.ndarray:
    sums, metric, lift = means.sums, means.sums.metric, means.mean[layout.LIFT]
    credit, sign = np.where(better, *_credits(means)), np.sign(lift)
    # Skipped rows count with weight 0.
    skipped = sums.skipped * (credit - metric.origin) - sums.skipped_gain * metric.unit
    margin = abs(lift) + sign * skipped / sums.n
    margin -= layout.ROUNDING * (abs(means.mean[layout.IPS]) + abs(credit))
    # Either estimate the missing weight, which adds noise, or use what is known to limit it.
    missing = 1 - means.mean[layout.MEAN_WEIGHT]
    estimated = margin + sign * credit * missing > _HalfWidth(means, credit)(_MISSING_SHARE * delta)
    return estimated | (margin - abs(credit) * _rare_mass(sums) > half_width(delta))


def _rare_mass(sums: Sums) -> np.ndarray:
    """The target's mass on actions so heavy that a log of this size may lack them, or NaN."""
    heavy, mass = sums.n / MIN_CARRYING_ROWS, np.full(sums.size, np.nan)
    if sums.metric.bounded and sums.full.any():
        owners, present, lanes = sums.channel(layout.ACTIONS)
        rare = panels.edges(present, layout.QUARTER_SHIFT)[0] < 1 / heavy[owners]
        total = np.bincount(owners, lanes[:, 0] * rare, sums.size)
        mass = np.where(sums.full, (total + sums.tallies[layout.UNSUPPORTED]) / sums.n, np.nan)
    return np.where((sums.settings.max_weight or math.inf) <= heavy, 0.0, mass)


def _credits(means: Means) -> tuple[np.ndarray | float, np.ndarray]:
    """The worst and the best reward that missing weight is taken to earn."""
    metric, mean = means.sums.metric, means.mean[layout.LOGGER]
    if math.isfinite(metric.worst):
        least, most = metric.worst, metric.worst + _GAIN_MULTIPLE * (mean - metric.worst)
    else:
        variance = means.squares[layout.LOGGER] / means.sums.records.mass[layout.LOGGER + 1]
        distance = _DEVIATIONS * metric.unit * np.sqrt(variance)
        least, most = mean - distance, mean + distance
    return least, most.clip(metric.low, metric.high)
