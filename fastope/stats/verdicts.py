"""Whether a target beats the logger.

A normal interval for the lift errs one way: actions that the logger rarely plays are often missing
from the log, and then neither the estimate nor its error knows of them. So a likely verdict must
also survive crediting the missing weight, 1 − mean(w), with the reward least in its favour.
"""

import math

import numpy as np

from fastope.kernels import layout
from fastope.stats import panels
from fastope.stats.diagnostics import MIN_CARRYING_ROWS, Diagnostics, carrying_rows, is_full
from fastope.stats.estimate import Estimate
from fastope.stats.intervals import Interval
from fastope.stats.means import Means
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


def guaranteed_verdict(lift: Interval, unit: float) -> str | None:
    return "better" if lift.worst * unit > 0 else "worse" if lift.best * unit < 0 else None


def likely_verdict(means: Means) -> str:
    better = means.mean(layout.LIFT) * means.sums.metric.unit > 0
    return "likely better" if better else "likely worse"


def why_not_likely(means: Means, diagnostics: Diagnostics, delta: float) -> str | None:
    """What speaks against a lift whose normal interval excludes 0, if anything."""
    events = diagnostics.ess * carrying_rows(means, layout.LOGGER) / means.sums.n
    if diagnostics.ess < MIN_EFFECTIVE_SIZE or events < _MIN_EFFECTIVE_EVENTS:
        return "The effective sample is too small to trust the lift's normal interval."
    if diagnostics.mean_weight_is_off:
        return "The mean weight is too far from 1 to trust the lift's normal interval."
    if _skewness(means.sums) * math.copysign(1, _gained(means)) < -_MAX_SKEWNESS:
        return "A few large values, too rare for this log to weigh, pull against the lift."
    if abs(means.mean(layout.LIFT)) <= _reach(means, 0.0, _OWN_SHARE * delta):
        return "The lift's normal interval only just excludes 0."
    if not _survives_missing_weight(means, delta):
        return "Actions too rare to show in this log could reverse a lift this small."
    return None


def _gained(means: Means) -> float:
    return means.mean(layout.LIFT) * means.sums.metric.unit


def _skewness(sums: Sums) -> float:
    """Of the mean of (w − 1) u. The atoms have the rows' first three moments."""
    values, masses = panels.pessimistic_atoms(sums.channel(layout.LIFT_GAIN), layout.OCTAVE_SHIFT)
    values = np.append(values / np.abs(values).max(initial=layout.FLOOR), 0.0)
    masses = np.append(masses, max(sums.n - masses.sum(), 0.0))
    centred = values - masses @ values / sums.n
    return float(masses @ centred**3) / max(float(masses @ centred**2), 1e-100) ** 1.5


def _survives_missing_weight(means: Means, delta: float) -> bool:
    sums, metric, lift = means.sums, means.sums.metric, means.mean(layout.LIFT)
    credit = _least_credit(means) if _gained(means) > 0 else _most_credit(means)
    # Skipped rows count with weight 0.
    skipped = sums.skipped * (credit - metric.origin) - sums.skipped_gain * metric.unit
    sign = math.copysign(1, lift)
    margin = abs(lift) + sign * skipped / sums.n
    margin -= layout.ROUNDING * (abs(means.mean(layout.IPS)) + abs(credit))
    # Either estimate the missing weight, which adds noise, or use what is known to limit it.
    missing = 1 - means.mean(layout.MEAN_WEIGHT)
    if margin + sign * credit * missing > _reach(means, credit, _MISSING_SHARE * delta):
        return True
    rare = _rare_mass(sums)
    return rare is not None and margin - abs(credit) * rare > _reach(means, 0.0, delta)


def _rare_mass(sums: Sums) -> float | None:
    """The target's mass on actions so heavy that a log of this size may lack them, if known."""
    heavy = sums.n / MIN_CARRYING_ROWS
    if (sums.settings.max_weight or math.inf) <= heavy:
        return 0.0
    if not (is_full(sums) and sums.metric.bounded):
        return None
    present, lanes = sums.channel(layout.ACTIONS)
    rare = panels.edges(present, layout.QUARTER_SHIFT)[0] < 1 / heavy
    return (float(lanes[rare, 0].sum()) + sums.tallies[layout.UNSUPPORTED]) / sums.n


def _least_credit(means: Means) -> float:
    metric = means.sums.metric
    if math.isfinite(metric.worst):
        return metric.worst
    return means.mean(layout.LOGGER) - _DEVIATIONS * metric.unit * _deviation(means)


def _most_credit(means: Means) -> float:
    metric, mean = means.sums.metric, means.mean(layout.LOGGER)
    if math.isfinite(metric.worst):
        credit = metric.worst + _GAIN_MULTIPLE * (mean - metric.worst)
    else:
        credit = mean + _DEVIATIONS * metric.unit * _deviation(means)
    return min(max(credit, metric.low), metric.high)


def _deviation(means: Means) -> float:
    return math.sqrt(means.squares(layout.LOGGER) / means.sums.records[layout.LOGGER + 1].mass)


def _reach(means: Means, credit: float, delta: float) -> float:
    """The radius for the mean of (w − 1)(r − credit): as seen, or as if w and r were unrelated.

    The second guards against heavy rows that happen to hold no reward.
    """
    if buckets := means.buckets:
        totals = buckets[layout.BUCKET_LIFT] - credit * buckets[layout.BUCKET_WEIGHT]
        seen = buckets.estimate(0.0, buckets.influence(totals))
    else:
        together = means.covariation(layout.LIFT_WITH_WEIGHT, layout.LIFT, layout.MEAN_WEIGHT)
        rest = credit * (credit * means.squares(layout.MEAN_WEIGHT) - 2 * together)
        seen = Estimate(0.0, means.stderr(means.squares(layout.LIFT) + rest))
    squares = means.squares(layout.MEAN_WEIGHT, 1.0) * means.squares(layout.LOGGER, credit)
    unrelated = Estimate(0.0, means.stderr(squares / means.sums.records[layout.LOGGER + 1].mass))
    return max(seen.reach(delta), unrelated.reach(delta))
