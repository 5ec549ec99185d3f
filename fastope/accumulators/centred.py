"""Sums for the centred terms of `stats.centred`, and for a metric under any cap."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastope import kernels
from fastope.accumulators.base import Accumulator, BatchSums
from fastope.accumulators.sketching import Sketcher
from fastope.accumulators.stores import EACH_TARGET, Cells, Maxima, Totals
from fastope.events.arrays import constant, frozen
from fastope.kinds.settings import Settings
from fastope.logs.arrays import pooled

if TYPE_CHECKING:
    from fastope.kinds.terms import BatchTerms, RowTerms


class Grid(NamedTuple):
    """Bins by sign and size. Step 0 ends at 1, and the end steps hold all that lies beyond."""

    split: int  # 1 for two steps in an octave, which end at 1, 1.5, 2, 3, 4, 6, …
    lowest: int
    highest: int

    @property
    def size(self) -> int:
        return 2 * (self.highest - self.lowest + 1)

    def edges(self, steps: np.ndarray) -> np.ndarray:
        return 2.0 ** (steps >> self.split) * (1 + (steps & self.split) / 2)

    def bins(self, values: np.ndarray, outer: np.ndarray | None = None) -> np.ndarray:
        """With `outer` bins, those are divided further, in place."""
        if outer is None:
            outer = pooled(values.size, np.int64)
            outer[:] = 0
        kernels.centred.append_digit(values, *self, outer)
        return outer

    def outer_edges(self, bins: np.ndarray) -> np.ndarray:
        """With their signs."""
        steps, negative = np.divmod(bins % self.size, 2)
        steps += self.lowest
        return np.where(steps < self.highest, self.edges(steps), 1e101) * (1 - 2 * negative)


# For ρ; for ρ within each of the metric's octaves; and for those.
FINE, COARSE, REWARD_OCTAVES = Grid(1, -4, 40), Grid(0, 0, 20), Grid(0, -26, 53)
CLIPS = FINE.edges(np.arange(FINE.highest))
CAP_BUCKETS = 32
# A model's predictions may leave the range by this share of its width.
PREDICTION_SLACK = 0.25
_CHANNELS = "value", "value squared", "lift", "lift squared"


class CentredProducts(Accumulator):
    """Products of ρ and the gain, by ρ's bin. For a value, ρ is w but the bin is that of w − 1."""

    name = "centred_products"
    cells = Cells(*_CHANNELS)

    def applies(self) -> bool:
        return not (self.settings.events.bets_on_clusters or self.settings.traits.by_slot)

    def add(self, batch: "BatchTerms") -> BatchSums:
        sketcher = Sketcher(self.cells, batch, len(batch.pairs))
        for pair, (rows, baseline) in enumerate(batch.comparisons(self.settings.baseline)):
            if rows.metric.bounded and (rows.distributions or self.settings.max_weight):
                gain = _scaled(rows.reward, rows.metric.origin, rows.metric.unit)
                weights = _weights(rows, self.settings)
                for name, (bins, rho) in _binned(rows, baseline).items():
                    _sketch(sketcher, pair, name, weights, bins, rho, gain, None)
        return sketcher.sums()


class ModelProducts(Accumulator):
    """As `CentredProducts`, with the reward model for a centre."""

    name = "model_products"
    cells = Cells(*_CHANNELS)
    # How far a prediction lies from the middle of the range, as a share of its width.
    maxima = Maxima("prediction")

    def applies(self) -> bool:
        # A bet may depend only on earlier rows, and a cross-fitted model has seen later ones.
        is_fixed = any(self.settings.models) and not self.settings.fitted
        return is_fixed and CentredProducts(self.settings).applies()

    def add(self, batch: "BatchTerms") -> BatchSums:
        sketcher = Sketcher(self.cells, batch, len(batch.pairs))
        maxima = self.maxima.zeros(batch.segments, len(batch.pairs))
        for pair, (rows, baseline) in enumerate(batch.comparisons(self.settings.baseline)):
            metric, limited = rows.metric, rows.distributions or self.settings.max_weight
            if rows.error is None or rows.expected is None or not (metric.bounded and limited):
                continue
            predicted = _scaled(rows.reward, rows.error, 1.0)
            usual = baseline.expected if baseline else rows.logger_expected
            # The prediction for the logged action has the logger's expectation as its mean.
            usual = predicted if usual is None else usual
            error, weights = _scaled(rows.error, 0.0, metric.unit), _weights(rows, self.settings)
            for name, (bins, rho) in _binned(rows, baseline).items():
                direct = _scaled(
                    rows.expected, usual if name == "lift" else metric.origin, metric.unit
                )
                _sketch(sketcher, pair, name, weights, bins, rho, error, direct)
            gain = _scaled(predicted, metric.origin, metric.unit)
            mean = _scaled(rows.expected, metric.origin, metric.unit)
            furthest = np.maximum(np.abs(gain - 0.5), np.abs(mean - 0.5))
            maxima[:, pair, 0] = np.maximum.reduceat(furthest, batch.starts[:-1])
        return sketcher.sums() | {self.maxima: maxima}


class ClippedMass(Accumulator):
    """On a full log, the probability that each clip removes: from what the target plays more than
    the logger, and from what it plays more and less than a baseline target.
    """

    name = "clipped_mass"
    totals = Totals(
        *(f"{part} {clip}" for part in ("played", "gained", "lost") for clip in range(CLIPS.size)),
        "events",
        scope=EACH_TARGET,
    )

    def add(self, batch: "BatchTerms") -> BatchSums:
        targets = batch.comparisons(self.settings.baseline)[: len(self.settings.targets)]
        if not any(rows.distributions for rows, _ in targets):
            return {}
        totals = self.totals.zeros(batch.segments, len(targets))
        for place, (rows, baseline) in enumerate(targets):
            if not rows.distributions:
                continue
            logger, target = map(tuple, rows.distributions)
            parts: list[tuple[object, object, np.ndarray]] = [(target, None, CLIPS + 1)]
            if baseline and baseline is not rows and baseline.distributions:
                other = tuple(baseline.distributions[1])
                parts += (target, other, CLIPS), (other, target, CLIPS)
            weights = _weights(rows, self.settings)[0]
            masses = np.zeros((3, batch.segments, CLIPS.size))
            for (*policies, taus), out in zip(parts, masses, strict=False):
                kernels.centred.clipped_mass(batch.starts, logger, *policies, weights, taus, out)
            totals[:, place, :-1] = np.hstack(list(masses))
            counts = rows.row_weights
            totals[:, place, -1] = batch.total(counts[0]) if counts else np.diff(batch.starts)
        return {self.totals: totals}


class CapProducts(Accumulator):
    """With an open range: products of ρ and the metric's distance from `anchor`, by the octaves of
    both. Under clusters they are also kept by the metric's octave and a bucket.
    """

    name = "cap_products"
    cells = Cells("lift", "lift squared", "buckets", "skipped")

    def applies(self) -> bool:
        is_open = not all(metric.bounded for metric in self.settings.metrics)
        return is_open and not self.settings.traits.by_slot

    def add(self, batch: "BatchTerms") -> BatchSums:
        sketcher = Sketcher(self.cells, batch, len(batch.pairs))
        for pair, (rows, baseline) in enumerate(batch.comparisons(self.settings.baseline)):
            if rows.metric.bounded:
                continue
            distance = _scaled(rows.reward, rows.metric.anchor, 1.0)
            weights, bins = _weights(rows, self.settings), REWARD_OCTAVES.bins(distance)
            if self.takes_skipped_rows:  # with a weight of 0, and the largest sampling weight
                name, rho = "skipped", constant(-1.0, distance.size)
                weights = [rows.row_weights and rows.row_weights[0]]
            else:
                name, rho = "lift", _difference(rows, baseline)
            if rows.cluster is not None and name == "lift":
                buckets = bins * CAP_BUCKETS + (rows.cluster & CAP_BUCKETS - 1).astype(np.int64)
                _sketch(sketcher, pair, "buckets", weights[:1], buckets, rho, distance, None)
            _sketch(sketcher, pair, name, weights, COARSE.bins(rho, bins), rho, distance, None)
        return sketcher.sums()


class SkippedCapProducts(CapProducts):
    name = "skipped_cap_products"
    takes_skipped_rows = True


def _difference(rows: "RowTerms", baseline: "RowTerms | None") -> np.ndarray:
    other = baseline.weight if baseline else 1.0
    return frozen(np.subtract(rows.weight, other, pooled(rows.reward.size)))


def _scaled(values: np.ndarray, origin: np.ndarray | float, unit: float) -> np.ndarray:
    scaled = np.subtract(values, origin, pooled(values.size))
    scaled /= unit
    return frozen(scaled)


def _binned(rows: "RowTerms", baseline: "RowTerms | None") -> dict[str, tuple[np.ndarray, ...]]:
    """Bins and ρ. One clip serves both the value and the lift over the logger."""
    excess = _difference(rows, None)
    lift = _difference(rows, baseline) if baseline else excess
    bins = FINE.bins(excess)
    return {"value": (bins, rows.weight), "lift": (FINE.bins(lift) if baseline else bins, lift)}


def _weights(rows: "RowTerms", settings: Settings) -> list[np.ndarray | None]:
    """Each row's weight in a sum and, if it may differ, in a sum of squares."""
    if rows.row_weights is None:
        return [None]
    count, sampling = rows.row_weights
    if not settings.events.weight:
        return [count]
    share = _scaled(sampling, 0.0, settings.events.sampling_limit or 1.0)
    first = frozen(count * share)
    return [first, frozen(first * share)]


def _sketch(
    sketcher: Sketcher,
    pair: int,
    name: str,
    weights: list[np.ndarray | None],
    bins: np.ndarray,
    *terms: np.ndarray | None,
) -> None:
    for channel, each in zip((name, f"{name} squared"), weights, strict=False):
        sketcher.run(kernels.centred.sketch_products, pair, bins, each, *terms, channel=channel)
