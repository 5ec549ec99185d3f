"""Whether a target beats the logger.

A normal interval for the lift errs one way: actions that the logger rarely plays are often missing
from the log, and then neither the estimate nor its error knows of them. So a likely verdict must
also survive crediting the missing weight, 1 − mean(w), with the reward least in its favour.
"""

import math
from collections.abc import Sequence

import numpy as np

from fastope.accumulators.sketches import ActionSketch
from fastope.kernels import layout
from fastope.stats.bins import edges
from fastope.stats.columns import Absent
from fastope.stats.mean import Mean
from fastope.stats.normal import MIN_CARRYING_ROWS, carrying_rows
from fastope.stats.reasons import Reasons, first_reasons, unopposed
from fastope.stats.results import Lift, Verdict
from fastope.stats.sums import Sums
from fastope.stats.unsmoothed import Means
from fastope.stats.weights import Weights

VERDICTS: tuple[Verdict, ...] = "worse", "likely worse", "undecided", "likely better", "better"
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


def verdicts(
    means: Means,
    weights: Weights,
    lifts: Sequence[Lift],
    may_be_likely: np.ndarray,
    delta: float,
    absent: Absent,
) -> list[Verdict]:
    unit = means.sums.metric.unit
    sure = [_direction(lift.interval, unit) for lift in lifts]
    likely = [_direction(lift.ci, unit) * (not at) for lift, at in zip(lifts, sure, strict=True)]
    hopeful = may_be_likely & np.array(likely, bool)
    reasons = _why_not_likely(means, weights, delta) if hopeful.any() else [None] * len(lifts)
    reasons = [why if asked else None for why, asked in zip(reasons, hopeful, strict=True)]
    absent.note("likely verdict", reasons)
    strengths = 2 * np.array(sure) + np.array(likely) * (hopeful & unopposed(reasons))
    return [VERDICTS[2 + strength] for strength in strengths]


def _direction(ends: Sequence[float | None] | None, unit: float) -> int:
    """1 if an interval for the lift is all on the better side of 0, −1 if on the worse, or 0."""
    low, high = ends or (None, None)
    if low is None or high is None or low <= 0 <= high:
        return 0
    return 1 if (low > 0) == (unit > 0) else -1


def _why_not_likely(means: Means, weights: Weights, delta: float) -> Reasons:
    """What speaks against a lift whose normal interval excludes 0, if anything."""
    sums, lift = means.sums, means.mean("lift")
    gained, events = lift * sums.metric.unit, weights.ess * carrying_rows(means, "logger") / sums.n
    half_width = _HalfWidth(means, 0.0)
    return first_reasons(
        sums.size,
        (
            (weights.ess < MIN_EFFECTIVE_SIZE) | (events < _MIN_EFFECTIVE_EVENTS),
            "The effective sample is too small to trust the lift's normal interval.",
        ),
        (
            weights.mean_is_off,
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
        lift, known = means.mean("lift"), means.has_stderr
        if buckets := means.buckets:
            credited = buckets.spread(credit + np.zeros(lift.size)) * buckets["weight"]
            influence = buckets.influence(buckets["lift"] - credited)
            self._seen = buckets.estimate(lift, influence)
        else:
            together = means.covariation("lift with weight", "lift", "weight")
            rest = credit * (credit * means.squares("weight") - 2 * together)
            self._seen = Mean(lift, means.stderr(means.squares("lift") + rest), known)
        squares = means.squares_about("weight", 1.0)
        squares *= means.squares_about("logger", credit)
        squares /= means.sums.squared_n
        self._unrelated = Mean(lift, means.stderr(squares), known)

    def __call__(self, delta: float) -> np.ndarray:
        return np.maximum(self._seen.half_width(delta), self._unrelated.half_width(delta))


def _skewness(sums: Sums) -> np.ndarray:
    """Of the mean of (w − 1) u. The atoms have the rows' first three moments."""
    atoms = sums.octaves["lift gain"].filled(sums.n)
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
    sums, metric, lift = means.sums, means.sums.metric, means.mean("lift")
    credit, sign = np.where(better, *_credits(means)), np.sign(lift)
    # Skipped rows count with weight 0.
    skipped = sums.skipped * (credit - metric.origin) - sums.skipped_gain * metric.unit
    margin = abs(lift) + sign * skipped / sums.n
    margin -= layout.ROUNDING * (abs(means.mean("ips")) + abs(credit))
    # Either estimate the missing weight, which adds noise, or use what is known to limit it.
    missing = 1 - means.mean("weight")
    estimated = margin + sign * credit * missing > _HalfWidth(means, credit)(_MISSING_SHARE * delta)
    return estimated | (margin - abs(credit) * _rare_mass(sums) > half_width(delta))


def _rare_mass(sums: Sums) -> np.ndarray:
    """The target's mass on actions so heavy that a log of this size may lack them, or NaN."""
    heavy, mass = sums.n / MIN_CARRYING_ROWS, np.full(sums.size, np.nan)
    if sums.metric.bounded and sums.full.any():
        owners, present, moments = sums[ActionSketch.cells].channel("propensity")
        rare = edges(present, layout.QUARTER_SHIFT)[0] < 1 / heavy[owners]
        total = np.bincount(owners, moments[:, 0] * rare, sums.size)
        mass = np.where(sums.full, (total + sums.unsupported) / sums.n, np.nan)
    return np.where((sums.settings.max_weight or math.inf) <= heavy, 0.0, mass)


def _credits(means: Means) -> tuple[np.ndarray | float, np.ndarray]:
    """The worst and the best reward that missing weight is taken to earn."""
    metric, mean = means.sums.metric, means.mean("logger")
    if math.isfinite(metric.worst):
        least, most = metric.worst, metric.worst + _GAIN_MULTIPLE * (mean - metric.worst)
    else:
        variance = means.squares("logger") / means.sums.squared_n
        distance = _DEVIATIONS * metric.unit * np.sqrt(variance)
        least, most = mean - distance, mean + distance
    return least, most.clip(metric.low, metric.high)
