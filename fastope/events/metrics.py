"""Checked rewards and costs, and how many events each row stands for."""

import math

import numpy as np
import pyarrow as pa

from fastope.events.arrays import constant, frozen, marked, numbers, replaced
from fastope.events.faults import SKIP_HINT, Faults
from fastope.events.options import MAX_COUNT, MAX_MAGNITUDE, Metric
from fastope.kernels.checks import all_within, mark_averages, mark_outside, mark_uncountable

MAX_SAMPLING_WEIGHT = 1e12


def metric_values(metric: Metric, faults: Faults) -> np.ndarray:
    """Values within the metric's range; a bad row holds one too."""
    values = numbers(metric.name, faults, metric=True)
    low, high = metric.limits
    if faults.trusting or all_within(values, low, high):
        return values
    values = _filled(values, metric, faults)
    if metric.cap is not None:
        values = replaced(values, (values > metric.cap) & (values < math.inf), metric.cap)
    if all_within(values, low, high):
        return values
    inside = np.clip(values, low, high)
    outside = inside != values
    if faults.batch.columns[metric.name].type == pa.float32():
        with np.errstate(over="ignore"):  # an end such as 0.1 rounds outwards in float32
            outside &= (inside.astype(np.float32) != values) | np.isinf(values)
    faults.flag(outside, metric.name, lambda row: _why_outside(values[row], metric), metric=True)
    return frozen(inside)


def successes(metric: Metric, trials: np.ndarray, faults: Faults) -> np.ndarray:
    values = numbers(metric.name, faults, metric=True)
    if marked(mark_uncountable, values, trials) is None:
        return values
    values = _filled(values, metric, faults)
    cause = "Successes are a whole number from 0 up to the row's trials, not a rate."
    return _without(
        marked(mark_uncountable, values, trials), values, 0.0, metric.name, cause, faults
    )


def counts(column: str, faults: Faults) -> np.ndarray:
    values = numbers(column, faults)
    bad = marked(mark_uncountable, values, constant(MAX_COUNT, values.size))
    cause = f"A count is a whole number, 0 or more; for sampling weights use --weight. {SKIP_HINT}"
    return _without(bad, values, 0.0, column, cause, faults)


def refuse_averages(metric: Metric, values: np.ndarray, count: np.ndarray, faults: Faults) -> None:
    if (bad := marked(mark_averages, values, count, metric.low, metric.high)) is not None:
        faults.refuse(
            bad,
            metric.name,
            "Beside a count above 1 that may be an average, which would void every error and "
            "guarantee. Give --trials and --successes instead or, if each of these events had "
            "exactly this value, --exact-rewards.",
        )


def sampling_weights(column: str, limit: float | None, faults: Faults) -> np.ndarray:
    values = numbers(column, faults)
    bad = marked(mark_outside, values, 1 / MAX_SAMPLING_WEIGHT, MAX_SAMPLING_WEIGHT)
    cause = f"A sampling weight is 1/(keep rate): above 0, and {MAX_SAMPLING_WEIGHT:g} at most."
    values = _without(bad, values, 1.0, column, f"{cause} {SKIP_HINT}", faults)
    if limit and (above := marked(mark_outside, values, 0.0, limit)) is not None:
        # A row that is skipped for another fault still counts in the bounds, with this weight.
        raise faults.error(above, column, f"That breaks --max-sampling-weight {limit:.5g}.")
    return values


def _without(
    bad: np.ndarray | None,
    values: np.ndarray,
    harmless: float,
    column: str,
    cause: str,
    faults: Faults,
) -> np.ndarray:
    if bad is None:
        return values
    faults.flag(bad, column, cause, metric=True)
    return replaced(values, bad, harmless)


def _filled(values: np.ndarray, metric: Metric, faults: Faults) -> np.ndarray:
    if not (missing := np.isnan(values)).any():
        return values
    if metric.missing is not None:
        return replaced(values, missing, metric.missing)
    cause = "If a missing value means no click, as it often does after a join, use "
    faults.flag(missing, metric.name, cause + "--missing-reward 0.", metric=True)
    return replaced(values, missing, metric.origin)


def _why_outside(value: float, metric: Metric) -> str:
    if abs(value) > MAX_MAGNITUDE:
        return f"A finite value within ±{MAX_MAGNITUDE:g} is needed here. {SKIP_HINT}"
    kind, other = ("reward", "cost") if metric.higher_is_better else ("cost", "reward")
    return (
        f"That is outside this {kind}'s range, [{metric.low:g}, {metric.high:g}]. Declare its "
        "possible values with --range LO HI (either may be inf), or a ceiling with --cap. "
        f"If it is a {other}, name it with --{other}."
    )
