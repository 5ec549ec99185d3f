"""Exact sums: what the unsmoothed estimates and the diagnostics need."""

from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from fastope import kernels
from fastope.accumulators.base import Accumulator, BatchSums
from fastope.accumulators.sketches import ModelSketch, RewardSketch
from fastope.accumulators.sketching import Sketcher
from fastope.accumulators.smoothing_terms import TERMS
from fastope.accumulators.stores import EACH_METRIC, Maxima, Moments, Totals
from fastope.errors import UncheckedValue
from fastope.events.options import MAX_MAGNITUDE, MAX_WEIGHT_TOLERANCE
from fastope.kernels import layout

if TYPE_CHECKING:
    from fastope.kinds.terms import BatchTerms, RowTerms

_LOGGER, _PAC_BAYES = (
    1 << layout.REWARD_CHANNELS.index(name) for name in ("logger", "propensity paired")
)


class RewardMoments(Accumulator):
    name = "reward_moments"
    companion: ClassVar[type[RewardSketch]] = RewardSketch
    records = Moments(*layout.REWARD_RECORDS)
    tallies = Totals(*layout.REWARD_TALLIES)
    maxima = Maxima(*layout.REWARD_MAXIMA)

    @cached_property
    def _channels(self) -> int:
        """A bit for each of the sketch's channels that the named estimators need."""
        fields = self.companion.cells.fields
        named = [TERMS[name] for name in self.settings.estimators or () if name in TERMS]
        channels = {term.key for term in named if not term.uses_model} or fields
        return sum(1 << fields.index(name) for name in channels) if self.with_companion else 0

    def add(self, batch: "BatchTerms") -> BatchSums:
        sketcher, sums = Sketcher(self.companion.cells, batch, len(batch.pairs)), self._zeros(batch)
        for pair, rows in enumerate(batch.pairs):
            wanted, logged = self._channels, None
            if pair % len(self.settings.targets):  # the first target keeps the logger's sums
                wanted &= ~_LOGGER
            if not (rows.distributions and rows.metric.bounded):
                wanted &= ~_PAC_BAYES
            if rows.logged_reward is not rows.reward:
                if wanted:  # then the sketch and the moments differ on which rows are rewarded
                    _sum_rewards(sketcher, pair, rows, None, False, wanted, self._zeros(batch))
                wanted, logged = 0, rows.logged_reward
            _sum_rewards(sketcher, pair, rows, logged, batch.trusted, wanted, sums)
        limit = self.settings.max_weight
        if (
            batch.trusted
            and limit
            and sums[self.maxima][..., 1].max() > limit * (1 + MAX_WEIGHT_TOLERANCE)
        ):
            raise UncheckedValue
        return sums | sketcher.sums()

    def _zeros(self, batch: "BatchTerms") -> BatchSums:
        stores = self.records, self.tallies, self.maxima
        return {store: store.zeros(batch.segments, len(batch.pairs)) for store in stores}


def _sum_rewards(
    sketcher: Sketcher,
    pair: int,
    rows: "RowTerms",
    logged: np.ndarray | None,
    trusted: bool,
    wanted: int,
    sums: BatchSums,
) -> None:
    metric, columns = rows.metric, (rows.propensity, rows.probability, rows.reward)
    scale = metric.origin, metric.worst, metric.best, metric.unit
    out = tuple([data[:, pair] for data in sums.values()])
    arguments = columns, logged, rows.row_weights, scale, metric.limits, trusted, wanted, out
    sketcher.run(kernels.rewards.sum_rewards, pair, *arguments)


class ModelMoments(Accumulator):
    name = "model_moments"
    companion: ClassVar[type[ModelSketch]] = ModelSketch
    records = Moments(*layout.MODEL_RECORDS)

    def applies(self) -> bool:
        return any(self.settings.models)

    def add(self, batch: "BatchTerms") -> BatchSums:
        sketcher = Sketcher(self.companion.cells, batch, len(batch.pairs))
        records = self.records.zeros(batch.segments, len(batch.pairs))
        for pair, rows in enumerate(batch.pairs):
            if rows.predicted is not None:
                columns = rows.propensity, rows.probability, rows.reward
                model = rows.predicted, rows.expected, rows.logged_reward
                checks = MAX_MAGNITUDE, batch.trusted
                arguments = columns + model, rows.row_weights, *checks, self.with_companion
                sketcher.run(kernels.errors.sum_errors, pair, *arguments, records[:, pair])
        return {self.records: records} | sketcher.sums()


class SkippedRows(Accumulator):
    """Enough about the invalid rows for the bounds to assume the worst of them."""

    name = "skipped_rows"
    takes_skipped_rows = True
    totals = Totals("events", "gain", scope=EACH_METRIC)
    is_weighted = False

    def add(self, batch: "BatchTerms") -> BatchSums:
        totals = self.totals.zeros(batch.segments, len(batch.metrics))
        for place, (rows, *_) in enumerate(batch.metrics):
            count, weight = rows.row_weights or (np.ones(rows.reward.size), 1.0)
            count = count * weight if self.is_weighted else count
            gain = (rows.logged_reward - rows.metric.origin) / rows.metric.unit
            totals[:, place] = np.column_stack([batch.total(count), batch.total(count * gain)])
        return {self.totals: totals}


class WeightedSkippedRows(SkippedRows):
    """With their sampling weights, for the estimates."""

    name, is_weighted = "weighted_skipped_rows", True
    totals = Totals("events", "gain", scope=EACH_METRIC)

    def applies(self) -> bool:
        return bool(self.settings.events.weight)
