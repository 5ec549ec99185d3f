"""How a log's rows are to be read as events: the user's options, with the format's defaults."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

from fastope.errors import InputError
from fastope.options.checks import by_metric, names, number, require_at_most_one, require_distinct
from fastope.options.reading import ColumnOptions, LogOptions, MetricOptions

# Within these and MIN_PROPENSITY, every sum of squares stays finite.
MAX_MAGNITUDE = 1e40
MAX_COUNT = 2.0**53
# A weight may pass the declared maximum by this share, as it does when stored as float32.
MAX_WEIGHT_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Metric:
    name: str
    higher_is_better: bool = True
    low: float = 0.0
    high: float = 1.0
    missing: float | None = None
    cap: float | None = None

    @cached_property
    def worst(self) -> float:
        return self.low if self.higher_is_better else self.high

    @cached_property
    def best(self) -> float:
        return self.high if self.higher_is_better else self.low

    @cached_property
    def limits(self) -> tuple[float, float]:
        """The values that a row may hold."""
        return max(self.low, -MAX_MAGNITUDE), min(self.high, MAX_MAGNITUDE)

    @cached_property
    def bounded(self) -> bool:
        return math.isfinite(self.high - self.low)

    @cached_property
    def origin(self) -> float:
        """A value is `origin + unit * gain`. In a bounded range, gains run from 0 (worst) to 1."""
        return self.worst if math.isfinite(self.worst) else 0.0

    @cached_property
    def anchor(self) -> float:
        """Where a cap on an open range counts from: the finite end, if there is one."""
        return next(filter(math.isfinite, (self.low, self.high)), 0.0)

    @cached_property
    def unit(self) -> float:
        width = self.high - self.low if self.bounded else 1.0
        return width if self.higher_is_better else -width


@dataclass(frozen=True)
class EventOptions(ColumnOptions):
    metrics: tuple[Metric, ...] = (Metric("reward"),)
    _: KW_ONLY
    propensity: str = "propensity"
    action: str = "action"
    weight_is_optional: bool = False  # named by the format, not by the user
    # It only adds a check, so summaries that differ in it merge, and checkpoints resume.
    action_is_named: bool = field(default=False, compare=False)

    @property
    def checks_action(self) -> bool:
        """Even where nothing else needs it. A format may have given the name."""
        return self.action_is_named or self.action != "action"

    @property
    def sampling_limit(self) -> float | None:
        """`max_sampling_weight`, with room for rounding."""
        return self.max_sampling_weight and self.max_sampling_weight * (1 + MAX_WEIGHT_TOLERANCE)

    @property
    def bets_on_clusters(self) -> bool:
        return self.cluster is not None and not self.independent_draws


def event_options(defaults: Mapping[str, str], given: LogOptions) -> EventOptions:
    """`defaults` holds the columns that the log's format names."""
    require_at_most_one(given, "log_propensity", "inverse_propensity")
    require_at_most_one(given, "count", "trials")
    columns = given.values(ColumnOptions).items()
    filled: dict[str, Any] = {
        name: defaults.get(name) if value is None else value for name, value in columns
    }
    if given.max_sampling_weight and not filled["weight"]:
        raise InputError("--max-sampling-weight needs the sampling weights: give --weight.")
    return EventOptions(
        _metrics(defaults, given, bool(given.trials)),
        action_is_named=given.action is not None,
        weight_is_optional=not given.weight and "weight" in defaults,
        **{name: value for name, value in filled.items() if value is not None},
    )


def _metrics(
    defaults: Mapping[str, str], given: MetricOptions, has_trials: bool
) -> tuple[Metric, ...]:
    rewards, costs = names("reward", given.reward), names("cost", given.cost)
    if given.successes or has_trials:
        if rewards or costs or not given.successes or not has_trials:
            raise InputError("--trials and --successes go together, in place of --reward.")
        if given.range is not None or given.cap is not None:
            raise InputError("A trial is worth 0 or 1, so --trials takes no --range or --cap.")
        rewards = names("successes", given.successes)
    if not rewards and not costs:
        costs = names("cost", defaults.get("cost"))
        rewards = () if costs else (defaults.get("reward", "reward"),)
    columns = rewards + costs
    require_distinct("metric", columns)
    each = (
        by_metric(key, getattr(given, key), columns) for key in ("range", "missing_reward", "cap")
    )
    return tuple(
        _metric(name, name in rewards, *values)
        for name, *values in zip(columns, *each, strict=True)
    )


def _metric(name: str, is_reward: bool, ends: Any, missing: Any, cap: Any) -> Metric:
    if cap is not None:
        cap = number("cap", cap, -MAX_MAGNITUDE, MAX_MAGNITUDE)
    if ends is not None:
        low, high = _range(ends)
    elif cap is not None and cap > 0:
        low, high = 0.0, cap
    else:
        low, high = (0.0, 1.0) if is_reward else (-1.0, 0.0)
    if cap is not None:
        high = min(high, number("cap", cap, low, math.inf, "()"))
    if missing is not None:
        limits = Metric(name, is_reward, low, high).limits
        missing = number(f"missing_reward for {name!r}", missing, *limits)
    return Metric(name, is_reward, low, high, missing, cap)


def _range(ends: Any) -> tuple[float, float]:
    try:
        low, high = (number("range", end, -math.inf, math.inf) for end in ends)
    except (TypeError, ValueError):
        raise InputError(f"range takes two numbers, low and high, not {ends!r:.60}.") from None
    if not high - low >= 1 / MAX_MAGNITUDE:
        raise InputError(f"range ({low:g}, {high:g}) must have its low end below its high end.")
    if any(MAX_MAGNITUDE < abs(end) < math.inf for end in (low, high)):
        raise InputError(f"An end of range is infinite or within ±{MAX_MAGNITUDE:g}.")
    return low, high
