"""Guaranteed intervals for a target's value, the logger's, and the lift.

Each end is a betting bound at δ/2, on the distance from one end of the range.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastope.events.options import Metric
from fastope.kernels import layout
from fastope.stats.betting import lower_bound
from fastope.stats.panels import Atoms, joined, pessimistic_atoms
from fastope.stats.sums import Sums
from fastope.summary.settings import MAX_WEIGHT_TOLERANCE

_SHRINK = 1 - layout.ROUNDING


class Interval(NamedTuple):
    """In the metric's units. An end is infinite where the range is open."""

    worst: float
    best: float

    def crosses(self, metric: Metric) -> bool:
        return (self.best - self.worst) * metric.unit < 0


def why_no_guarantee(sums: Sums) -> str | None:
    """What breaks the assumption of independent rows drawn from the traffic, if anything."""
    if sums.clustered:
        return "Guarantees assume independent rows, and rows of one cluster are not."
    if sums.downsampled:
        return "Guarantees do not hold under sampling weights."
    if sums.notes.skipped_for_metric:
        return "Rows were skipped for their metric's value, which biases every result."
    return None


def logger_interval(sums: Sums, delta: float) -> Interval:
    """From the sums of a metric's first target."""
    span, (keys, masses) = _span(sums.metric), _octaves(sums, layout.LOGGER_ROWS)
    gains, misses = (
        Atoms(np.append(np.where(own > 0, own, span + own), span), np.append(masses, at_far_end))
        for own, at_far_end in (
            (keys, sums.tallies[layout.AT_BEST]),
            (-keys, sums.tallies[layout.AT_ORIGIN]),
        )
    )
    worst = _from_worst(sums, gains, delta / 2, 1.0)
    return Interval(worst, _from_best(sums, misses, delta / 2, 1.0))


class TargetBounds:
    def __init__(self, sums: Sums) -> None:
        self._sums, self._metric = sums, sums.metric
        limit = sums.settings.max_weight
        usable = limit is not None and sums.metric.bounded and sums.overlaps
        self._ceiling = limit * (1 + 2 * MAX_WEIGHT_TOLERANCE) if usable and limit else None

    def value(self, delta: float) -> Interval:
        idle = Atoms(self._idle.values * _span(self._metric), self._idle.masses)
        misses = joined(_octaves(self._sums, layout.MISS), idle)
        best = _from_best(self._sums, misses, self._share(delta), _SHRINK)
        if self._ceiling:
            capped = self._capped_mean(layout.GAIN, layout.QUARTER_SHIFT, delta) / _SHRINK
            best = self._worse(best, self._metric.worst + self._metric.unit * capped)
        return Interval(self.worst_value(delta), best)

    def worst_value(self, delta: float) -> float:
        gains = pessimistic_atoms(self._sums.channel(layout.GAIN), layout.QUARTER_SHIFT)
        return _from_worst(self._sums, gains, delta / 2, _SHRINK)

    def lift(self, delta: float) -> Interval:
        """For a bounded range."""
        unit, n = self._metric.unit, self._sums.n
        unplayed = max(self._sums.tallies[layout.AT_ORIGIN] - self._idle.masses.sum(), 0.0)
        idle = joined(self._idle, Atoms(np.zeros(1), np.array([unplayed])))
        idle = Atoms(idle.values * _SHRINK - 1, idle.masses)
        misses = joined(_octaves(self._sums, layout.LIFT_MISS), idle)
        best = -unit * lower_bound(misses, n, self._share(delta), floor=-1.0)
        if self._ceiling:
            capped = self._capped_mean(layout.LIFT_GAIN, layout.OCTAVE_SHIFT, delta)
            best = self._worse(best, unit * (capped + 2 * layout.ROUNDING))
        return Interval(self.worst_lift(delta), best)

    def worst_lift(self, delta: float) -> float:
        gains = _octaves(self._sums, layout.LIFT_GAIN)
        return self._metric.unit * lower_bound(gains, self._sums.n, delta / 2, floor=-1.0)

    @cached_property
    def _idle(self) -> Atoms:
        return _octaves(self._sums, layout.IDLE)

    def _share(self, delta: float) -> float:
        """The best end has δ/2, which two ways of finding it must share."""
        return delta / 4 if self._ceiling else delta / 2

    def _capped_mean(self, channel: int, shift: int, delta: float) -> float:
        """An upper bound on the mean of keys that cannot exceed the declared largest weight."""
        assert self._ceiling
        keys, masses = pessimistic_atoms(self._sums.channel(channel), shift, self._ceiling)
        return -lower_bound(Atoms(-keys, masses), self._sums.n, delta / 4, floor=-self._ceiling)

    def _worse(self, one: float, other: float) -> float:
        return min(one, other) if self._metric.higher_is_better else max(one, other)


def _octaves(sums: Sums, channel: int) -> Atoms:
    return pessimistic_atoms(sums.channel(channel), layout.OCTAVE_SHIFT)


def _span(metric: Metric) -> float:
    """The gain of a row at the best end, which is also the miss of a row at the origin."""
    return abs((metric.best - metric.origin) / metric.unit) if math.isfinite(metric.best) else 0.0


def _from_worst(sums: Sums, gains: Atoms, delta: float, shrink: float) -> float:
    metric = sums.metric
    if not math.isfinite(metric.worst):
        return metric.worst
    return metric.worst + metric.unit * shrink * lower_bound(gains, sums.n, delta)


def _from_best(sums: Sums, misses: Atoms, delta: float, shrink: float) -> float:
    metric = sums.metric
    if not math.isfinite(metric.best):
        return metric.best
    return metric.best - metric.unit * shrink * lower_bound(misses, sums.n, delta)
