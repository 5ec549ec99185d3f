"""Exact sums: what the unsmoothed estimates and the diagnostics need."""

from typing import TYPE_CHECKING

import numpy as np

from fastope import kernels
from fastope.accumulators.base import Accumulator, BatchSums
from fastope.accumulators.stores import EACH_METRIC, Maxima, Moments, Totals
from fastope.events.options import MIN_PROPENSITY
from fastope.kernels import layout

if TYPE_CHECKING:
    from fastope.kinds.terms import BatchTerms


class UncheckedValue(Exception):
    """A value is out of range, in rows that were taken on trust."""


class RewardMoments(Accumulator):
    name = "reward_moments"
    records = Moments(*layout.REWARD_RECORDS)
    tallies = Totals(*layout.REWARD_TALLIES)
    maxima = Maxima(*layout.REWARD_MAXIMA)

    def add(self, batch: "BatchTerms") -> BatchSums:
        stores = self.records, self.tallies, self.maxima
        sums: BatchSums = {store: store.zeros(batch.segments, len(batch.pairs)) for store in stores}
        for pair, rows in enumerate(batch.pairs):
            logged = None if rows.logged_reward is rows.reward else rows.logged_reward
            columns = rows.propensity, rows.probability, rows.reward, logged, rows.row_weights
            best = None if self.settings.estimators else rows.metric.best
            scale = rows.metric.origin, best, (MIN_PROPENSITY, *rows.metric.limits)
            outputs = (data[:, pair] for data in sums.values())
            in_range = kernels.moments.weigh_rewards(batch.starts, *columns, *scale, *outputs)
            if batch.trusted and not in_range:
                raise UncheckedValue
        return sums


class ModelMoments(Accumulator):
    name = "model_moments"
    records = Moments(*layout.MODEL_RECORDS)

    def applies(self) -> bool:
        return any(self.settings.models)

    def add(self, batch: "BatchTerms") -> BatchSums:
        records = self.records.zeros(batch.segments, len(batch.pairs))
        for pair, rows in enumerate(batch.pairs):
            if rows.error is not None:
                columns = rows.propensity, rows.probability, rows.logged_reward, rows.error
                kernels.moments.weigh_errors(
                    batch.starts, *columns, rows.expected, rows.row_weights, records[:, pair]
                )
        return {self.records: records}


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
