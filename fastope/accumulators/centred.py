"""Sums for the centred terms of `stats.bounds.centred`, and for a metric under any cap."""

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastope import kernels
from fastope.accumulators.base import Accumulator, BatchSums
from fastope.accumulators.sketches import ActionSketch
from fastope.accumulators.sketching import Sketcher
from fastope.accumulators.stores import EACH_TARGET, Cells, Maxima, Totals
from fastope.events.arrays import constant
from fastope.kinds.settings import Settings

if TYPE_CHECKING:
    from fastope.kernels.centred import Scaled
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
    """Products of ρ and the gain, by ρ's bin."""

    name = "centred_products"
    cells = Cells(*_CHANNELS)

    def applies(self) -> bool:
        return not (self.settings.events.bets_on_clusters or self.settings.traits.by_slot)

    def add(self, batch: "BatchTerms") -> BatchSums:
        if not (self.settings.max_weight or batch.is_full):
            return {}
        sketcher = Sketcher(self.cells, batch, len(batch.pairs))
        for pair, (rows, baseline) in enumerate(batch.comparisons(self.settings.baseline)):
            if rows.metric.bounded and (rows.distributions or self.settings.max_weight):
                products = _Products(sketcher, pair, rows, baseline, self.settings)
                for name in ("value", "lift"):
                    products.sketch(name, (rows.reward, rows.metric.origin, rows.metric.unit))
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
        if not (self.settings.max_weight or batch.is_full):
            return {}
        sketcher = Sketcher(self.cells, batch, len(batch.pairs))
        maxima = self.maxima.zeros(batch.segments, len(batch.pairs))
        for pair, (rows, baseline) in enumerate(batch.comparisons(self.settings.baseline)):
            metric, limited = rows.metric, rows.distributions or self.settings.max_weight
            predicted, expected = rows.predicted, rows.expected
            if predicted is None or expected is None or not (metric.bounded and limited):
                continue
            usual = baseline.expected if baseline else rows.logger_expected
            # The prediction for the logged action has the logger's expectation as its mean.
            usual = predicted if usual is None else usual
            products = _Products(sketcher, pair, rows, baseline, self.settings)
            error = rows.reward, predicted, metric.unit
            products.sketch("value", error, (expected, metric.origin, metric.unit))
            products.sketch("lift", error, (expected, usual, metric.unit))
            ends = [
                extreme.reduceat(values, batch.starts[:-1])
                for values in (predicted, expected)
                for extreme in (np.minimum, np.maximum)
            ]
            maxima[:, pair, 0] = np.abs((np.array(ends) - metric.origin) / metric.unit - 0.5).max(0)
        return sketcher.sums() | {self.maxima: maxima}


class ClippedMass(Accumulator):
    """On a full log, the probability that each clip removes: from what the target plays more than
    the logger, and from what it plays more and less than a baseline target.
    """

    name, companion = "clipped_mass", ActionSketch
    totals = Totals(
        *(f"{part} {clip}" for part in ("played", "gained", "lost") for clip in range(CLIPS.size)),
        "events",
        scope=EACH_TARGET,
    )

    def add(self, batch: "BatchTerms") -> BatchSums:
        if not batch.is_full:
            return {}
        targets = batch.comparisons(self.settings.baseline)[: len(self.settings.targets)]
        sketcher = Sketcher(ActionSketch.cells, batch, len(targets))
        stores = ActionSketch.totals, self.totals
        sums: BatchSums = {store: store.zeros(batch.segments, len(targets)) for store in stores}
        for place, (rows, baseline) in enumerate(targets):
            if not rows.distributions:
                continue
            other = baseline and baseline is not rows and baseline.distributions
            policies = *map(tuple, rows.distributions), tuple(other[1]) if other else None
            arguments = *policies, rows.shares(self.settings.events.sampling_limit), CLIPS
            outputs = (data[:, place] for data in sums.values())
            sketcher.run(kernels.actions.sum_actions, place, *arguments, *outputs)
        return sums | sketcher.sums()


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
            if self.takes_skipped_rows:  # with a weight of 0, and the largest sampling weight
                rows, baseline = replace(rows, probability=constant(0.0, rows.reward.size)), None
            products = _Products(sketcher, pair, rows, baseline, self.settings, by_octave=True)
            distance = rows.reward, rows.metric.anchor, 1.0
            if rows.cluster is not None and not self.takes_skipped_rows:
                products.sketch("buckets", distance)
            products.sketch("skipped" if self.takes_skipped_rows else "lift", distance)
        return sketcher.sums()


class SkippedCapProducts(CapProducts):
    name = "skipped_cap_products"
    takes_skipped_rows = True


class _Products:
    """One metric and target's cells. `by_octave` bins them by the metric's size as well."""

    def __init__(
        self,
        sketcher: Sketcher,
        pair: int,
        rows: "RowTerms",
        baseline: "RowTerms | None",
        settings: Settings,
        *,
        by_octave: bool = False,
    ) -> None:
        self._sketcher, self._pair, self._rows, self._by_octave = sketcher, pair, rows, by_octave
        self._other = baseline.weight if baseline else 1.0
        self._shares = rows.shares(settings.events.sampling_limit)
        self._has_squares = bool(self._shares and settings.events.weight)

    def sketch(self, name: str, u: "Scaled", direct: "Scaled | None" = None) -> None:
        """For a value ρ is w, but its bin is that of w − 1, so that the lift's clip serves both."""
        rows, is_value = self._rows, name == "value"
        rho = rows.probability, rows.propensity, 0.0 if is_value else self._other
        u_grid, rho_grid = (tuple(REWARD_OCTAVES), COARSE) if self._by_octave else (None, FINE)
        buckets = (rows.cluster, CAP_BUCKETS) if name == "buckets" else None
        terms = rho, u, direct, u_grid, (tuple(rho_grid), float(is_value)), buckets, self._shares
        moments = {name: int(name != "skipped")}  # the power of s in a row's weight
        if self._has_squares and name in _CHANNELS:
            moments[f"{name} squared"] = 2
        for channel, moment in moments.items():
            kernel = kernels.centred.sketch_products
            self._sketcher.run(kernel, self._pair, *terms, moment, channel=channel)
