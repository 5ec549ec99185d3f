"""Guaranteed intervals as results, or the reasons why there are none."""

import math
from functools import cached_property

import numpy as np

from fastope.stats.columns import Absent, Column, ends
from fastope.stats.intervals import Bounds, Interval, why_no_guarantee
from fastope.stats.reasons import (
    CROSSED,
    OPEN_RANGE,
    TRAINED,
    Reasons,
    Rule,
    first_reasons,
    unopposed,
)
from fastope.stats.unsmoothed import Means
from fastope.stats.weights import Weights

_NO_RANGE = "It needs a range with at least one finite end."
_LOGGER_CROSSED = "Its ends cross, by chance or because rows are not independent."


class Guarantees:
    def __init__(self, means: Means, weights: Weights, delta: float) -> None:
        self._sums, self._metric, self._delta = means.sums, means.sums.metric, delta
        self.bounds = Bounds(means, weights.surplus)
        self.broken_assumption = why_no_guarantee(means.sums)

    @cached_property
    def crossed(self) -> np.ndarray:
        return (self._crosses("value") | self._crosses("lift")) & (not self._sums.trained)

    def logger(self, absent: Absent) -> Column:
        rules = self.broken_assumption, (self._crosses("logger"), _LOGGER_CROSSED)
        return self._within_range("logger", rules, absent)

    def value(self, absent: Absent) -> Column:
        return self._within_range("value", self._rules, absent)

    def lift(self, absent: Absent) -> Column:
        width = abs(self._metric.unit)
        rule = not self._metric.bounded, OPEN_RANGE
        reasons = first_reasons(self._sums.size, *self._rules, rule)
        absent.note("lift.interval", reasons)
        return listed(self._intervals.get("lift"), -width, width, reasons)

    @property
    def _rules(self) -> tuple[Rule, ...]:
        return (self._sums.trained, TRAINED), self.broken_assumption, (self.crossed, CROSSED)

    @cached_property
    def _intervals(self) -> dict[str, Interval]:
        return {} if all(self.broken_assumption) else self.bounds.intervals(self._delta)

    def _crosses(self, name: str) -> np.ndarray:
        if name not in self._intervals:
            return np.zeros(self._sums.size, bool)
        return self._intervals[name].crosses(self._metric) & unopposed(self.broken_assumption)

    def _within_range(self, name: str, rules: tuple[Rule, ...], absent: Absent) -> Column:
        size, low, high = self._sums.size, self._metric.low, self._metric.high
        reasons = first_reasons(size, *rules, (math.isinf(low) and math.isinf(high), _NO_RANGE))
        if not self._metric.bounded:
            rule = unopposed(reasons), "The range is open on that side."
            absent.note("interval end", first_reasons(size, rule))
        absent.note("interval", reasons)
        return listed(self._intervals.get(name), low, high, reasons)


def listed(interval: Interval | None, low: float, high: float, reasons: Reasons) -> Column:
    """In order and cut to [low, high], with None for an open end."""
    if interval is None:
        return [None] * len(reasons)
    lows, highs = np.array([np.minimum(*interval), np.maximum(*interval)]).clip(low, high) + 0.0
    return ends(lows, highs, reasons)
