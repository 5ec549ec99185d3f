"""Sums for the centred terms of `stats.centred`, and for a metric under any cap."""

from typing import TYPE_CHECKING

import numpy as np

from fastope import kernels
from fastope.accumulators.base import Accumulator, BatchSums
from fastope.accumulators.sketching import Sketcher
from fastope.accumulators.stores import EACH_TARGET, Cells, Maxima, Totals
from fastope.events.arrays import constant, frozen
from fastope.logs.arrays import pooled

if TYPE_CHECKING:
    from fastope.kinds.terms import BatchTerms, RowTerms
    from fastope.summary.settings import Settings

CLIPS = 20  # ρ may be clipped at 1, 2, 4, …
LOWEST_OCTAVE, HIGHEST_OCTAVE = -3, CLIPS  # of ρ; the end cells hold all that lies beyond
REWARD_OCTAVES = -26, 53
CAP_BUCKETS = 32
# A model's predictions may leave the range by this share of its width.
PREDICTION_SLACK = 0.25
_CHANNELS = "value", "value squared", "lift", "lift squared"


class CentredProducts(Accumulator):
    """Products of ρ and the gain, by ρ's octave. For a value ρ is the weight itself."""

    name = "centred_products"
    cells = Cells(*_CHANNELS)

    def applies(self) -> bool:
        return not self.settings.events.bets_on_clusters

    def add(self, batch: "BatchTerms") -> BatchSums:
        sketcher = Sketcher(self.cells, batch, len(batch.pairs))
        for pair, (rows, baseline) in enumerate(batch.comparisons(self.settings.baseline)):
            if rows.metric.bounded and (rows.distributions or self.settings.max_weight):
                gain = _scaled(rows.reward, rows.metric.origin, rows.metric.unit)
                for name, rho in ("value", rows.weight), ("lift", _difference(rows, baseline)):
                    terms = _octaves(rho, LOWEST_OCTAVE, HIGHEST_OCTAVE), rho, gain, None
                    _sketch(sketcher, pair, name, _weights(rows, self.settings), *terms)
        return sketcher.sums()


class ModelProducts(Accumulator):
    """As `CentredProducts`, with the reward model for a centre."""

    name = "model_products"
    cells = Cells(*_CHANNELS)
    # How far a prediction lies from the middle of the range, as a share of its width.
    maxima = Maxima("prediction")

    def applies(self) -> bool:
        return any(self.settings.models) and not self.settings.events.bets_on_clusters

    def add(self, batch: "BatchTerms") -> BatchSums:
        sketcher = Sketcher(self.cells, batch, len(batch.pairs))
        maxima = self.maxima.zeros(batch.segments, len(batch.pairs))
        for pair, (rows, baseline) in enumerate(batch.comparisons(self.settings.baseline)):
            metric, limited = rows.metric, rows.distributions or self.settings.max_weight
            if rows.error is None or rows.expected is None or not (metric.bounded and limited):
                continue
            predicted = rows.reward - rows.error
            usual = baseline.expected if baseline else rows.logger_expected
            # The prediction for the logged action has the logger's expectation as its mean.
            lift = _scaled(rows.expected, predicted if usual is None else usual, metric.unit)
            error = _scaled(rows.error, 0.0, metric.unit)
            for name, rho, direct in (
                ("value", rows.weight, _scaled(rows.expected, metric.origin, metric.unit)),
                ("lift", _difference(rows, baseline), lift),
            ):
                terms = _octaves(rho, LOWEST_OCTAVE, HIGHEST_OCTAVE), rho, error, direct
                _sketch(sketcher, pair, name, _weights(rows, self.settings), *terms)
            middle, starts = metric.origin + metric.unit / 2, batch.starts[:-1]
            for values in predicted, rows.expected:
                ends = [extreme.reduceat(values, starts) for extreme in (np.minimum, np.maximum)]
                furthest = np.abs((np.array(ends) - middle) / metric.unit).max(0)
                maxima[:, pair, 0] = np.maximum(maxima[:, pair, 0], furthest)
        return sketcher.sums() | {self.maxima: maxima}


class ClippedMass(Accumulator):
    """On a full log, the probability that each clip removes: from the target, and from what it
    plays more and less than the baseline.
    """

    name = "clipped_mass"
    totals = Totals(
        *(f"{part} {clip}" for part in ("played", "gained", "lost") for clip in range(CLIPS)),
        "events",
        scope=EACH_TARGET,
    )

    def applies(self) -> bool:
        return not self.settings.events.bets_on_clusters

    def add(self, batch: "BatchTerms") -> BatchSums:
        targets = batch.comparisons(self.settings.baseline)[: len(self.settings.targets)]
        if not any(rows.distributions for rows, _ in targets):
            return {}
        totals = self.totals.zeros(batch.segments, len(targets))
        for place, (rows, baseline) in enumerate(targets):
            if not rows.distributions:
                continue
            logger, target = map(tuple, rows.distributions)
            parts: list[tuple[object, object]] = [(target, None)]
            if baseline and baseline.distributions:
                other = tuple(baseline.distributions[1])
                parts += (target, other), (other, target)
            weights = _weights(rows, self.settings)[0]
            for part, policies in enumerate(parts):
                masses = np.zeros((batch.segments, CLIPS))
                kernels.centred.clipped_mass(batch.starts, logger, *policies, weights, masses)
                totals[:, place, part * CLIPS : (part + 1) * CLIPS] = masses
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
        return not all(metric.bounded for metric in self.settings.events.metrics)

    def add(self, batch: "BatchTerms") -> BatchSums:
        sketcher = Sketcher(self.cells, batch, len(batch.pairs))
        for pair, (rows, baseline) in enumerate(batch.comparisons(self.settings.baseline)):
            if rows.metric.bounded:
                continue
            distance = _scaled(rows.reward, rows.metric.anchor, 1.0)
            weights, bins = _weights(rows, self.settings), _octaves(distance, *REWARD_OCTAVES)
            if self.takes_skipped_rows:  # with a weight of 0, and the largest sampling weight
                name, rho = "skipped", constant(-1.0, distance.size)
                weights = [rows.row_weights and rows.row_weights[0]]
            else:
                name, rho = "lift", _difference(rows, baseline)
            if rows.cluster is not None and name == "lift":
                buckets = bins * CAP_BUCKETS + (rows.cluster & CAP_BUCKETS - 1).astype(np.int64)
                _sketch(sketcher, pair, "buckets", weights[:1], buckets, rho, distance, None)
            kernels.centred.append_octaves(rho, 0, HIGHEST_OCTAVE, bins)
            _sketch(sketcher, pair, name, weights, bins, rho, distance, None)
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


def _octaves(values: np.ndarray, lowest: int, highest: int) -> np.ndarray:
    bins = pooled(values.size, np.int64)
    bins[:] = 0
    kernels.centred.append_octaves(values, lowest, highest, bins)
    return bins


def _weights(rows: "RowTerms", settings: "Settings") -> list[np.ndarray | None]:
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
