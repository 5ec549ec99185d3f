"""Guaranteed intervals as results, or the reasons why there are none."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from fastope.events.options import MAX_COUNT
from fastope.stats.bounds.intervals import Bounds, Interval, why_no_guarantee
from fastope.stats.columns import Absent, Column, as_arrays, counts, ends
from fastope.stats.estimates.comparisons import Comparison
from fastope.stats.reasons import CROSSED, OPEN_RANGE, Reasons, Rule, first_reasons, unopposed
from fastope.stats.results import Difference
from fastope.stats.verdicts import directions

_NO_RANGE = "It needs a range with at least one finite end."
_LOGGER_CROSSED = "Its ends cross, by chance or because an assumption is broken."


class Guarantees:
    def __init__(self, comparison: Comparison, failed: Reasons, delta: float) -> None:
        """`failed` is from the checks."""
        self._weights, sums = comparison.headline.weights, comparison.sums
        self._seen = [each.sums.seen for each in comparison.policies]
        self._sums, self._metric, self._delta, self.failed = sums, sums.metric, delta, failed
        self.bounds = Bounds(comparison)
        self.broken_assumption = why_no_guarantee(sums)

    @cached_property
    def crossed(self) -> np.ndarray:
        crossed = self._crosses("value") | self._crosses("lift")
        return crossed & unopposed(self.failed) & (not self._sums.trained)

    def logger(self, absent: Absent) -> Column:
        rules = self.broken_assumption, (self._crosses("logger"), _LOGGER_CROSSED)
        return self._within_range("logger", rules, absent)

    def value(self, absent: Absent) -> Column:
        return self._within_range("value", self._rules, absent)

    def lift(self, absent: Absent) -> Column:
        width = abs(self._metric.unit)
        rule = not self._metric.bounded, OPEN_RANGE
        reasons = first_reasons(self._sums.size, *self._lift_rules, rule)
        absent.note("lift.interval", reasons)
        return listed(self._intervals.get("lift"), -width, width, reasons)

    def capped_lift(self, unit: np.ndarray, absent: Absent) -> Column:
        """For a metric with an open range. `unit` is that of the capped metric."""
        size = self._sums.size
        reasons = first_reasons(size, *self._lift_rules, [self.bounds.why_no_lift] * size)
        absent.note("cap.lift.interval", reasons)
        return listed(self._intervals.get("lift"), -np.abs(unit), np.abs(unit), reasons)

    def directions(self, lifts: Sequence[Difference], among: int) -> np.ndarray:
        """1 for better, −1 for worse, or 0, with δ shared among so many lifts."""
        unit = self._metric.unit
        found = directions([lift.interval for lift in lifts], unit)
        if among == 1 or not found.any():
            return found
        worst, best = self.bounds.interval("lift", self._delta / among)
        return found * np.where(found > 0, worst * unit > 0, best * unit < 0)

    def rows_needed(
        self, lifts: Sequence[Difference], undecided: np.ndarray, among: int, absent: Absent
    ) -> Column:
        """For a guaranteed verdict on these lifts, where there is none yet."""
        size, (low, _) = self._sums.size, as_arrays([lift.interval for lift in lifts])
        wanted, rows = undecided & ~np.isnan(low), np.full(size, np.inf)
        if wanted.any():
            is_sound = ~self._weights.mean_is_off & (self._weights.unsupported_mass <= 1e-9)
            values = np.array([lift.value for lift in lifts])
            rows = self.bounds.rows_needed(values, self._delta / among, is_sound)
        reasons = first_reasons(
            size,
            (np.isnan(low), "The lift has no guaranteed interval."),
            (~wanted, "The lift's guaranteed interval already excludes 0."),
            (~(rows <= MAX_COUNT), "No number of such rows would decide so small a lift."),
        )
        return absent.unless("rows_needed", reasons, counts(np.where(rows <= MAX_COUNT, rows, 0)))

    @property
    def _rules(self) -> tuple[Rule, ...]:
        doubts = self.failed, (self.crossed, CROSSED)
        return self._sums.seen, self.broken_assumption, *doubts

    @property
    def _lift_rules(self) -> tuple[Rule, ...]:
        is_baseline = self._sums.target_index == self._sums.settings.baseline
        return (is_baseline, "It is the baseline."), *self._seen, *self._rules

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
