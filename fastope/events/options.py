"""The options that say how a log's rows are to be read as events."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, TypeAlias, TypedDict, TypeVar, Unpack

from fastope.errors import InputError, require_choice

# Within these, every sum of squares stays finite.
MIN_PROPENSITY = 1e-100
MAX_MAGNITUDE = 1e40
MAX_COUNT = 2.0**53

T = TypeVar("T")
Names = str | Sequence[str]
ByMetric: TypeAlias = T | Mapping[str, T]


class EventArguments(TypedDict, total=False):
    reward: Names | None
    cost: Names | None
    successes: Names | None
    range: ByMetric[Sequence[float]] | None
    missing_reward: ByMetric[float] | None
    cap: ByMetric[float] | None
    propensity: str | None
    action: str | None
    candidates: str | None
    count: str | None
    trials: str | None
    exact_rewards: bool
    weight: str | None
    cluster: str | None
    log_propensity: bool
    inverse_propensity: bool
    one_based: bool
    on_invalid: str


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
    def unit(self) -> float:
        width = self.high - self.low if self.bounded else 1.0
        return width if self.higher_is_better else -width


@dataclass(frozen=True)
class EventOptions:
    metrics: tuple[Metric, ...] = (Metric("reward"),)
    propensity: str = "propensity"
    action: str = "action"
    candidates: str | None = None
    count: str | None = None
    trials: str | None = None
    exact_rewards: bool = False
    weight: str | None = None
    weight_is_optional: bool = False  # named by the format, not by the user
    cluster: str | None = None
    log_propensity: bool = False
    inverse_propensity: bool = False
    one_based: bool = False
    on_invalid: str = "error"


def event_options(defaults: Mapping[str, str], **given: Unpack[EventArguments]) -> EventOptions:
    """Check the user's arguments. `defaults` holds the columns that the log's format names."""

    def column(option: str) -> Any:
        return one_name(option, given.get(option)) or defaults.get(option)

    options = EventOptions(
        metrics=_metrics(defaults, given),
        propensity=column("propensity") or "propensity",
        action=column("action") or "action",
        candidates=column("candidates"),
        count=column("count"),
        trials=column("trials"),
        exact_rewards=bool(given.get("exact_rewards")),
        weight=column("weight"),
        weight_is_optional=not given.get("weight") and "weight" in defaults,
        cluster=column("cluster"),
        log_propensity=bool(given.get("log_propensity")),
        inverse_propensity=bool(given.get("inverse_propensity")),
        one_based=bool(given.get("one_based")),
        on_invalid=given.get("on_invalid", "error"),
    )
    require_choice("on_invalid", options.on_invalid, ("error", "skip"))
    if options.log_propensity and options.inverse_propensity:
        raise InputError("Give --log-propensity or --inverse-propensity, not both.")
    if options.count and options.trials:
        raise InputError("Give --count or --trials, not both.")
    return options


def names(option: str, value: Any) -> tuple[str, ...]:
    """One column name or several, as a tuple."""
    listed = () if value is None else value if isinstance(value, list | tuple) else (value,)
    for name in listed:
        if not isinstance(name, str) or not name:
            raise InputError(f"{option} takes column names, not {name!r:.60}.")
    return tuple(listed)


def one_name(option: str, value: Any) -> str | None:
    listed = names(option, value)
    if len(listed) > 1:
        raise InputError(f"{option} takes one column, not {len(listed)}.")
    return listed[0] if listed else None


def number(option: str, value: Any, low: float, high: float, ends: str = "[]") -> float:
    """`value` as a float, if it lies in the interval that `ends` brackets."""
    if isinstance(value, Real) and not isinstance(value, bool):
        x = float(value)
        if (low < x or (ends[0] == "[" and x == low)) and (
            x < high or (ends[1] == "]" and x == high)
        ):
            return x
    raise InputError(
        f"{option} must be a number in {ends[0]}{low:g}, {high:g}{ends[1]}, not {value!r:.60}."
    )


def by_metric(option: str, value: Any, metrics: Sequence[str]) -> list[Any]:
    """An option's value for each metric, from one value for all or a dict by name."""
    if not isinstance(value, Mapping):
        return [value] * len(metrics)
    for name in value:
        require_choice(f"metric in {option}:", name, metrics)
    return [value.get(name) for name in metrics]


def require_distinct(what: str, listed: Sequence[str]) -> None:
    for name in listed:
        if listed.count(name) > 1:
            raise InputError(f"The {what} {name!r} is given twice.")


def _metrics(defaults: Mapping[str, str], given: EventArguments) -> tuple[Metric, ...]:
    rewards, costs = names("reward", given.get("reward")), names("cost", given.get("cost"))
    successes = names("successes", given.get("successes"))
    if successes or given.get("trials"):
        if rewards or costs or not successes or not given.get("trials"):
            raise InputError("--trials and --successes go together, in place of --reward.")
        if given.get("range") is not None or given.get("cap") is not None:
            raise InputError("A trial is worth 0 or 1, so --trials takes no --range or --cap.")
        rewards = successes
    if not rewards and not costs:
        costs = names("cost", defaults.get("cost"))
        rewards = () if costs else (defaults.get("reward", "reward"),)
    columns = rewards + costs
    require_distinct("metric", columns)
    each = (by_metric(key, given.get(key), columns) for key in ("range", "missing_reward", "cap"))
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
