"""Guaranteed intervals as results, or the reasons why there are none."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from fastope.events.options import MAX_COUNT
from fastope.stats.columns import Absent, Column, counts, ends, numbers, results
from fastope.stats.intervals import Bounds, Interval, why_no_guarantee
from fastope.stats.normal import MIN_CARRYING_ROWS
from fastope.stats.reasons import (
    CROSSED,
    NOT_SUMMED,
    OPEN_RANGE,
    TRAINED,
    Reasons,
    Rule,
    first_reasons,
    unopposed,
)
from fastope.stats.results import Cap, Lift
from fastope.stats.sums import Sums
from fastope.stats.weights import Weights

_NO_RANGE = "It needs a range with at least one finite end."
_SURPLUS = "The mean weight is above 1, so the propensities are not the true ones."
_LOGGER_CROSSED = "Its ends cross, by chance or because an assumption is broken."


class Guarantees:
    def __init__(self, sums: Sums, weights: Weights, delta: float) -> None:
        self._weights = weights
        self._sums, self._metric, self._delta = sums, sums.metric, delta
        self.bounds = Bounds(sums)
        self.broken_assumption = why_no_guarantee(sums)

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

    def caps(self, absent: Absent) -> Column:
        """For a metric with an open range."""
        sums, weights, capped = self._sums, self._weights, self.bounds.capped
        if capped is None:
            return absent.everywhere("cap", NOT_SUMMED)
        mean, missing = capped.lift(), weights.mean_is_off | (weights.unsupported_mass > 1e-9)
        no_ci = first_reasons(
            sums.size,
            (sums.trained, TRAINED),
            (~mean.known, "There is no spread to build a normal interval on."),
            (capped.carrying_rows < MIN_CARRYING_ROWS, "Too few rows carry the estimate."),
            (capped.rows_near_cap < MIN_CARRYING_ROWS / 2, "Too few rows come near the cap."),
            (missing, "The log lacks some of the target's weight, or has too much."),
        )
        no_interval = first_reasons(sums.size, *self._rules, [self.bounds.why_no_lift] * sums.size)
        absent.note("cap.lift.ci", no_ci)
        absent.note("cap.lift.interval", no_interval)
        radius, width = 0.0 if all(no_ci) else mean.half_width(self._delta), np.abs(capped.unit)
        lifts = results(
            Lift,
            value=numbers(mean.value),
            stderr=numbers(mean.stderr, mean.known),
            ci=ends(mean.value - radius, mean.value + radius, no_ci),
            interval=listed(self._intervals.get("lift"), -width, width, no_interval),
        )
        return results(Cap, value=numbers(capped.cap), share=numbers(capped.share), lift=lifts)

    def rows_needed(self, lifts: Sequence[Lift], absent: Absent) -> Column:
        """For a guaranteed verdict on these lifts, where their intervals give none yet."""
        size, intervals = self._sums.size, [lift.interval or [None, None] for lift in lifts]
        low, high = np.array(intervals, np.float64).T
        wanted, rows = (low <= 0) & (high >= 0), np.full(size, np.inf)
        if wanted.any():
            is_sound = ~self._weights.mean_is_off & (self._weights.unsupported_mass <= 1e-9)
            values = np.array([lift.value for lift in lifts])
            rows = self.bounds.rows_needed(values, self._delta, is_sound)
        reasons = first_reasons(
            size,
            (np.isnan(low), "The lift has no guaranteed interval."),
            (~wanted, "The lift's guaranteed interval already excludes 0."),
            (~(rows <= MAX_COUNT), "No number of such rows would decide so small a lift."),
        )
        return absent.unless("rows_needed", reasons, counts(np.where(rows <= MAX_COUNT, rows, 0)))

    @property
    def _rules(self) -> tuple[Rule, ...]:
        surplus = self._weights.mean_is_off & (self._weights.mean.value > 1)
        doubts = (self.crossed, CROSSED), (surplus, _SURPLUS)
        return (self._sums.trained, TRAINED), self.broken_assumption, *doubts

    @cached_property
    def _intervals(self) -> dict[str, Interval]:
        if all(self.broken_assumption):
            return {}
        wanted = {"value": True, "logger": self._sums.has_logger}
        wanted["lift"] = self.bounds.why_no_lift is None
        return {name: self.bounds.interval(name, self._delta) for name in wanted if wanted[name]}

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


def listed(
    interval: Interval | None, low: np.ndarray | float, high: np.ndarray | float, reasons: Reasons
) -> Column:
    """In order and cut to [low, high], with None for an open end."""
    if interval is None:
        return [None] * len(reasons)
    lows, highs = np.array([np.minimum(*interval), np.maximum(*interval)]).clip(low, high) + 0.0
    return ends(lows, highs, reasons)
