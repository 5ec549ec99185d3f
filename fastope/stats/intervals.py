"""Guaranteed intervals for a target's value, the logger's, and the lift.

Each end is a betting bound at δ/2, on the distance from one end of the range. Whether a row is
skipped may depend on its action, so each end takes the worst that such a row could have been.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastope.events.options import MAX_WEIGHT_TOLERANCE, Metric
from fastope.kernels import layout
from fastope.stats.betting import Sample, lower_bounds
from fastope.stats.bins import Atoms, joined, pessimistic_atoms, point
from fastope.stats.reasons import Reasons, first_reasons
from fastope.stats.sums import Sums
from fastope.stats.unsmoothed import Means

WEIGHTED = "Guarantees do not hold under sampling weights."
_SHRINK = 1 - layout.ROUNDING


class Interval(NamedTuple):
    """In the metric's units. An end is infinite where the range is open."""

    worst: np.ndarray
    best: np.ndarray

    def crosses(self, metric: Metric) -> np.ndarray:
        return (self.best - self.worst) * metric.unit < 0


class _End(NamedTuple):
    """origin + scale × a lower bound on the sample's mean."""

    origin: float
    scale: float
    sample: Sample


def why_no_guarantee(sums: Sums) -> Reasons:
    """What breaks the assumption of independent rows drawn from the traffic, if anything."""
    return first_reasons(
        sums.size,
        (sums.clustered, "Guarantees assume independent rows, and rows of one cluster are not."),
        (sums.downsampled, WEIGHTED),
        (
            sums.notes.skipped_for_metric,
            "Rows were skipped for their metric or their count, which biases every result.",
        ),
    )


class Bounds:
    """Results are by name: "value", "lift" if the range is bounded, and "logger" if it is kept."""

    def __init__(self, means: Means, surplus: np.ndarray) -> None:
        """`surplus` is how far the mean weight is known to exceed 1, as rounded propensities can
        make it do. That much weight could fake a lift, so the lift's ends allow for it.
        """
        self._sums = sums = means.sums
        self._metric = metric = sums.metric
        gain = (means.mean("snips") - metric.origin) / metric.unit
        self._faked = np.where(surplus > 0, metric.unit * surplus * np.array([gain, 1 - gain]), 0.0)
        # Log wealth is concave, so putting skipped rows at 0 and 1 is the worst case.
        self._skipped_gain = sums.skipped_gain * metric.bounded
        self._skipped_miss = np.maximum(sums.skipped - sums.skipped_gain, 0.0) * metric.bounded
        # The gain of a row at the best end, which is also the miss of a row at the origin.
        span = abs((metric.best - metric.origin) / metric.unit)
        self._span = span if math.isfinite(metric.best) else 0.0

    def intervals(self, delta: float) -> dict[str, Interval]:
        sums, limit = self._sums, self._sums.settings.max_weight
        capped = self._capped_ends(limit, delta / 4) if limit and self._metric.bounded else {}
        # The best end has δ/2, which two ways of finding it must share.
        share = np.where(sums.overlaps, delta / 4, delta / 2) if capped else delta / 2
        worst_ends, best_ends = self._worst_ends(delta / 2), self._best_ends(share)
        if sums.has_logger:
            worst_ends["logger"], best_ends["logger"] = self._logger_ends(delta / 2)
        worst, best, second = self._solved(worst_ends, best_ends, capped)
        for name, end in second.items():
            tighter = sums.overlaps & ((end - best[name]) * self._metric.unit < 0)
            best[name] = np.where(tighter, end, best[name])
        if self._metric.bounded:
            worst["lift"] -= self._faked[0]
            best["lift"] += self._faked[1]
        return {name: Interval(worst[name], best[name]) for name in worst}

    def worst(self, delta: float) -> dict[str, np.ndarray]:
        """The worst ends of the target's intervals."""
        (worst,) = self._solved(self._worst_ends(delta / 2))
        if self._metric.bounded:
            worst["lift"] -= self._faked[0]
        return worst

    def _worst_ends(self, delta: float) -> dict[str, _End]:
        metric = self._metric
        ends = {"value": _End(metric.worst, metric.unit * _SHRINK, Sample(self._gains, delta, 0.0))}
        if metric.bounded:
            gains = self._sums.octaves["lift gain"]
            ends["lift"] = _End(0.0, metric.unit, _above(-1.0, gains, self._skipped_gain, delta))
        return ends

    def _best_ends(self, delta: float | np.ndarray) -> dict[str, _End]:
        sums, metric = self._sums, self._metric
        unrewarded = sums.octaves["zero reward"]
        misses = joined(sums.octaves["miss"], unrewarded.at(unrewarded.values * self._span))
        ends = {"value": _End(metric.best, -metric.unit * _SHRINK, Sample(misses, delta, 0.0))}
        if metric.bounded:
            unrewarded = unrewarded.filled(sums.tallies["at origin"])  # with the rows of weight 0
            misses = joined(
                sums.octaves["lift miss"], unrewarded.at(unrewarded.values * _SHRINK - 1)
            )
            ends["lift"] = _End(0.0, -metric.unit, _above(-1.0, misses, self._skipped_miss, delta))
        return ends

    def _capped_ends(self, limit: float, delta: float) -> dict[str, _End]:
        """Best ends from keys that cannot exceed the declared largest weight."""
        ceiling, unit = limit * (1 + 2 * MAX_WEIGHT_TOLERANCE), self._metric.unit

        def negated(channel: str, shift: int) -> Sample:
            keys = pessimistic_atoms(self._sums.sketch.channel(channel), shift, ceiling)
            return _above(-ceiling, keys.at(-keys.values), self._skipped_gain, delta)

        gains = negated("gain", layout.QUARTER_SHIFT)
        lifts = negated("lift gain", layout.OCTAVE_SHIFT)
        return {
            "value": _End(self._metric.worst, -unit / _SHRINK, gains),
            "lift": _End(unit * 2 * layout.ROUNDING, -unit, lifts),
        }

    def _logger_ends(self, delta: float) -> tuple[_End, _End]:
        metric, span, tallies = self._metric, self._span, self._sums.tallies
        inside = self._sums.octaves["logger"]

        def distances(keys: np.ndarray, at_far_end: np.ndarray) -> Sample:
            near = inside.at(np.where(keys > 0, keys, span + keys))
            return Sample(joined(near, point(span, at_far_end)), delta, 0.0)

        gains = distances(inside.values, tallies["at best"] + self._skipped_gain)
        misses = distances(-inside.values, tallies["at origin"] + self._skipped_miss)
        return _End(metric.worst, metric.unit, gains), _End(metric.best, -metric.unit, misses)

    @cached_property
    def _gains(self) -> Atoms:
        return pessimistic_atoms(self._sums.sketch.channel("gain"), layout.QUARTER_SHIFT)

    def _solved(self, *groups: dict[str, _End]) -> list[dict[str, np.ndarray]]:
        """All at once. An open end of the range needs no betting."""
        n = self._sums.n + self._sums.skipped
        samples = [e.sample for ends in groups for e in ends.values() if math.isfinite(e.origin)]
        bounds = iter(lower_bounds(samples, n) if samples else ())
        return [
            {
                name: origin + scale * (next(bounds) if math.isfinite(origin) else np.zeros(n.size))
                for name, (origin, scale, _) in ends.items()
            }
            for ends in groups
        ]


def _above(floor: float, atoms: Atoms, at_floor: np.ndarray, delta: float | np.ndarray) -> Sample:
    """With skipped rows at `floor` (so many of them) or else at 0."""
    return Sample(joined(atoms, point(floor, at_floor)), delta, floor)
