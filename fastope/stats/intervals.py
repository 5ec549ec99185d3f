"""Guaranteed intervals for a target's value, the logger's, and the lift.

Each end is a betting bound at δ/2, on the distance from one end of the range. Whether a row is
skipped may depend on its action, so each end takes the worst that such a row could have been.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastope.events.options import Metric
from fastope.kernels import layout
from fastope.stats.betting import lower_bound
from fastope.stats.means import Means
from fastope.stats.panels import Atoms, joined, pessimistic_atoms
from fastope.stats.sums import Sums
from fastope.summary.settings import MAX_WEIGHT_TOLERANCE

WEIGHTED = "Guarantees do not hold under sampling weights."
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
        return WEIGHTED
    if sums.notes.skipped_for_metric:
        return "Rows were skipped for their metric or their count, which biases every result."
    return None


def logger_interval(sums: Sums, delta: float) -> Interval:
    """From the sums of a metric's first target."""
    span, (keys, masses) = _span(sums.metric), _octaves(sums, layout.LOGGER_ROWS)
    skipped_gain, skipped_miss = _skipped(sums)
    gains, misses = (
        Atoms(np.append(np.where(own > 0, own, span + own), span), np.append(masses, at_far_end))
        for own, at_far_end in (
            (keys, sums.tallies[layout.AT_BEST] + skipped_gain),
            (-keys, sums.tallies[layout.AT_ORIGIN] + skipped_miss),
        )
    )
    worst = _from_worst(sums, gains, delta / 2, 1.0)
    return Interval(worst, _from_best(sums, misses, delta / 2, 1.0))


class TargetBounds:
    def __init__(self, sums: Sums, surplus: float = 0.0) -> None:
        """`surplus` is how far the mean weight is known to exceed 1, as rounded propensities can
        make it do. That much weight could fake a lift, so the lift's ends allow for it.
        """
        self._sums, self._metric, self._surplus = sums, sums.metric, surplus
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
        unit = self._metric.unit
        unplayed = max(self._sums.tallies[layout.AT_ORIGIN] - self._idle.masses.sum(), 0.0)
        idle = joined(self._idle, Atoms(np.zeros(1), np.array([unplayed])))
        idle = Atoms(idle.values * _SHRINK - 1, idle.masses)
        misses = joined(_octaves(self._sums, layout.LIFT_MISS), idle)
        best = -unit * self._above(-1.0, misses, _skipped(self._sums)[1], self._share(delta))
        if self._ceiling:
            capped = self._capped_mean(layout.LIFT_GAIN, layout.OCTAVE_SHIFT, delta)
            best = self._worse(best, unit * (capped + 2 * layout.ROUNDING))
        return Interval(self.worst_lift(delta), best + unit * self._surplus * (1 - self._mean_gain))

    def worst_lift(self, delta: float) -> float:
        gains = _octaves(self._sums, layout.LIFT_GAIN)
        bound = self._above(-1.0, gains, _skipped(self._sums)[0], delta / 2)
        return self._metric.unit * (bound - self._surplus * self._mean_gain)

    @property
    def _mean_gain(self) -> float:
        return (Means(self._sums).mean(layout.SNIPS) - self._metric.origin) / self._metric.unit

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
        return -self._above(
            -self._ceiling, Atoms(-keys, masses), _skipped(self._sums)[0], delta / 4
        )

    def _above(self, floor: float, atoms: Atoms, at_floor: float, delta: float) -> float:
        """A lower bound on a mean, with skipped rows at `floor` (so many of them) or else at 0."""
        atoms = joined(atoms, Atoms(np.array([floor]), np.array([at_floor])))
        return lower_bound(atoms, self._sums.n + self._sums.skipped, delta, floor)

    def _worse(self, one: float, other: float) -> float:
        return min(one, other) if self._metric.higher_is_better else max(one, other)


def _octaves(sums: Sums, channel: int) -> Atoms:
    return pessimistic_atoms(sums.channel(channel), layout.OCTAVE_SHIFT)


def _skipped(sums: Sums) -> tuple[float, float]:
    """The skipped rows' total gain and miss. No spread costs a bet more than all at the ends."""
    if not sums.metric.bounded:
        return 0.0, 0.0
    return sums.skipped_gain, max(sums.skipped - sums.skipped_gain, 0.0)


def _span(metric: Metric) -> float:
    """The gain of a row at the best end, which is also the miss of a row at the origin."""
    return abs((metric.best - metric.origin) / metric.unit) if math.isfinite(metric.best) else 0.0


def _from_worst(sums: Sums, gains: Atoms, delta: float, shrink: float) -> float:
    metric = sums.metric
    if not math.isfinite(metric.worst):
        return metric.worst
    return metric.worst + metric.unit * shrink * lower_bound(gains, sums.n + sums.skipped, delta)


def _from_best(sums: Sums, misses: Atoms, delta: float, shrink: float) -> float:
    metric = sums.metric
    if not math.isfinite(metric.best):
        return metric.best
    return metric.best - metric.unit * shrink * lower_bound(misses, sums.n + sums.skipped, delta)
