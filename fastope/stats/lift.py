"""The headline and its lift as results, which stay inside their guaranteed intervals."""

import numpy as np

from fastope.stats.columns import Absent, Column, as_arrays, numbers
from fastope.stats.estimates.comparisons import OnCappedMetric, OverLogger, OverTarget
from fastope.stats.estimates.headline import Headline
from fastope.stats.estimates.normal import MIN_CARRYING_ROWS, NormalIntervals, carrying_rows
from fastope.stats.mean import Mean
from fastope.stats.reasons import Reasons, first_reasons
from fastope.stats.results import Cap, Difference, Lift, Relative, results

_METHODS = "control_variate", "control_variate_dr"
# A share of the baseline's value has a normal interval if that is so many standard errors from 0.
_CLEAR_OF_ZERO = 5


def inside(values: np.ndarray, intervals: Column, offset: np.ndarray | float = 0.0) -> np.ndarray:
    """Cut to intervals that are moved by `offset`. A missing interval or end cuts nothing."""
    lows, highs = as_arrays(intervals) + offset
    return np.fmin(np.fmax(values, lows), highs)


def guarded_value(headline: Headline, intervals: Column) -> np.ndarray:
    metric = headline.sums.metric
    return inside(headline.value.value.clip(metric.low, metric.high), intervals)


def value_and_lift(
    comparison: OverLogger | OverTarget,
    base: Mean,
    normal: NormalIntervals,
    intervals: tuple[Column, Column],
    absent: Absent,
) -> dict[str, Column]:
    """`base` is the baseline's value as reported. The intervals are the value's and the lift's."""
    headline, *others = comparison.policies
    metric, value, lift = headline.sums.metric, headline.value, comparison.lift
    shown = inside(value.value, intervals[1], base.value).clip(metric.low, metric.high)
    shown = inside(shown, intervals[0])
    # Adding what has moved keeps the digits of a lift between two large values.
    moved = base.value - (others[0].value.value if others else headline.means.mean("logger"))
    lift = lift._replace(value=inside(lift.value + (shown - value.value) - moved, intervals[1]))
    value = value._replace(value=shown)

    slack, events = _slack(headline), comparison.rewards.events(headline.sums)
    rows = carrying_rows(headline.means, "snips")
    reasons = normal.why_no_widened_ci(value, rows, [headline.weights])
    columns = normal.with_stderr(value, absent, "")
    heaviest = events * headline.sums.by_slot.maxima["weight"]
    columns["ci"] = normal.ci(value, reasons, slack, heaviest, (metric.low, metric.high))
    absent.note("ci", reasons)

    if others:
        slack = slack - _slack(others[0])[::-1]
    above, below = comparison.largest_differences
    events = np.maximum(events * above, events[::-1] * below)
    policies = [each.weights for each in comparison.policies]
    reasons = normal.why_no_widened_ci(lift, comparison.carrying_rows, policies)
    absent.note("lift.ci", reasons)
    lifts = results(
        Lift,
        **normal.with_stderr(lift, absent, "lift."),
        ci=normal.ci(lift, reasons, slack, events),
        interval=intervals[1],
        relative=_relative(value, lift, base, np.array([slack, events]), reasons, normal, absent),
    )
    methods = [_METHODS[robust] for robust in headline.uses_model.tolist()]
    return columns | {"estimator": methods, "lift": lifts}


def caps(
    comparison: OnCappedMetric,
    largest_differences: np.ndarray,
    normal: NormalIntervals,
    intervals: Column,
    absent: Absent,
) -> Column:
    """For a metric with an open range. The intervals are the capped lift's."""
    capped, sums, rewards = comparison.capped, comparison.sums, comparison.rewards
    lift = comparison.lift._replace(value=inside(comparison.lift.value, intervals))
    policies = [each.weights for each in comparison.policies]
    sides = ((each.missing + sums.skipped_share) * rewards.room for each in policies)
    own, *other = (side * np.array([[-1], [1]]) for side in sides)
    slack = own - other[0][::-1] if other else own
    # Where few rows come near the cap, either policy may lack one that reaches it.
    events = rewards.events(sums, capped.rows_near_cap < MIN_CARRYING_ROWS / 2)
    above, below = largest_differences
    events = np.maximum(events * above, events[::-1] * (below if other else 1))
    reasons = first_reasons(
        sums.size,
        sums.plain_is_biased,  # no model is of the capped metric
        normal.why_no_ci(lift, capped.carrying_rows, policies, 0.0),
    )
    absent.note("cap.lift.ci", reasons)
    lifts = results(
        Difference,
        **normal.with_stderr(lift, absent, "cap.lift.", "There is no spread to measure."),
        ci=normal.ci(lift, reasons, slack, events),
        interval=intervals,
    )
    return results(Cap, value=numbers(capped.cap), share=numbers(capped.share), lift=lifts)


def _slack(headline: Headline) -> np.ndarray:
    """How far down and up the value could be, if what the log lacks earned an end of the range."""
    sums, metric = headline.sums, headline.sums.metric
    if not metric.bounded:  # such an interval is withheld instead
        return np.zeros((2, sums.size))
    limits = np.array([[metric.low], [metric.high]])
    # The model's prediction for the missing actions could be anywhere in the range.
    credit = np.where(headline.uses_model, limits[::-1], headline.credit(False))
    skipped = sums.skipped_share * (limits - headline.value.value.clip(*limits))
    return headline.weights.missing * (limits - credit) + skipped


def _relative(
    value: Mean,
    lift: Mean,
    base: Mean,
    widening: np.ndarray,
    why_no_ci: Reasons,
    normal: NormalIntervals,
    absent: Absent,
) -> Column:
    """By the delta method. The three variances give the covariance of the lift and its baseline."""
    size, ratio, is_zero = np.abs(base.value), lift.value / base.value, base.value == 0
    together = value.stderr**2 - lift.stderr**2 - base.stderr**2
    variance = lift.stderr**2 - ratio * together + np.square(ratio * base.stderr)
    share = lift._replace(value=lift.value / size, stderr=np.sqrt(np.maximum(variance, 0)) / size)
    unclear = ~(size > _CLEAR_OF_ZERO * base.stderr), "The baseline's value is too near 0."
    reasons = first_reasons(size.size, why_no_ci, unclear)
    absent.note("lift.relative.ci", reasons)
    ci = normal.ci(share, reasons, widening[0] / size, widening[1] / size)
    found = results(Relative, value=numbers(share.value, ~is_zero), ci=ci)
    undefined = first_reasons(size.size, (is_zero, "The baseline's value is 0."))
    absent.forget("lift.relative", undefined)
    return absent.unless("lift.relative", undefined, found)
