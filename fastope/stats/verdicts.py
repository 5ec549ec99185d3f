"""Whether a target beats the logger.

A normal interval for the lift errs one way: actions that the logger rarely plays are often missing
from the log, and then neither the estimate nor its error knows of them. So a likely verdict must
also survive crediting the missing weight, 1 − mean(w), with the reward least in its favour.
"""

import math

from fastope.kernels import layout
from fastope.stats.diagnostics import Diagnostics, carrying_rows
from fastope.stats.intervals import Interval
from fastope.stats.means import Means

MIN_EFFECTIVE_SIZE = 100
# Rewarded rows to be expected in a sample of the effective size.
_MIN_EFFECTIVE_EVENTS = 10
# Missing weight is credited with at most this multiple of the logger's mean gain or, where the
# range has no worst end, with a value this many standard deviations from the logger's mean.
_GAIN_MULTIPLE, _DEVIATIONS = 10, 3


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
    lift = means.mean(layout.LIFT)
    credit = _least_credit(means) if lift * means.sums.metric.unit > 0 else _most_credit(means)
    adjusted = math.copysign(1, lift) * (lift + credit * (1 - diagnostics.mean_weight))
    rounding = layout.ROUNDING * (abs(means.mean(layout.IPS)) + abs(credit))
    if adjusted <= means.quantile(delta) * _stderr(means, credit) + rounding:
        return "Actions too rare to show in this log could reverse a lift this small."
    return None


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


def _stderr(means: Means, credit: float) -> float:
    """Of the mean of (w − 1)(r − credit): as seen, or as if w and r were unrelated if that is more.

    The second guards against heavy rows that happen to hold no reward.
    """
    of_mass = means.sums.records[layout.LOGGER + 1].mass
    unrelated = means.squares(layout.MEAN_WEIGHT, 1.0) * means.squares(layout.LOGGER, credit)
    if buckets := means.buckets:
        totals = buckets[layout.BUCKET_LIFT] - credit * buckets[layout.BUCKET_WEIGHT]
        seen = buckets.stderr(buckets.influence(totals))
    else:
        together = means.covariation(layout.LIFT_WITH_WEIGHT, layout.LIFT, layout.MEAN_WEIGHT)
        rest = credit * (credit * means.squares(layout.MEAN_WEIGHT) - 2 * together)
        seen = means.stderr(means.squares(layout.LIFT) + rest)
    return max(seen or 0.0, means.stderr(unrelated / of_mass) or 0.0)
