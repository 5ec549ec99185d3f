"""Sums for guarantees against a baseline, under sampling weights, and by cluster."""

import math
from typing import TYPE_CHECKING

import numpy as np

from fastope import kernels
from fastope.accumulators.base import Accumulator, BatchSums
from fastope.accumulators.sketching import Sketcher
from fastope.accumulators.stores import Cells, WholeLog
from fastope.events.arrays import constant, frozen
from fastope.kernels.layout import ROUNDING

if TYPE_CHECKING:
    from fastope.kinds.terms import BatchTerms, RowTerms

SIDES = "worst", "best"
FINE_BUCKETS = 2**16


class BoundTerms(Accumulator):
    """The term for each end of each interval, where the reward sketch has none.

    Each is a distance from that side's end of the range, as a share of its width, or for the lift
    a difference of two such. If rows were downsampled, it is multiplied by s / S.
    """

    name = "bound_terms"
    cells = Cells(
        *(f"{name} {side}" for name in ("value", "logger", "lift") for side in SIDES), "events"
    )

    def applies(self) -> bool:
        settings = self.settings
        needed = settings.baseline is not None or settings.events.sampling_limit is not None
        return needed and not settings.events.bets_on_clusters

    def add(self, batch: "BatchTerms") -> BatchSums:
        sketcher, limit = (
            Sketcher(self.cells, batch, len(batch.pairs)),
            self.settings.events.sampling_limit,
        )
        for pair, (rows, baseline) in enumerate(batch.comparisons(self.settings.baseline)):
            metric, terms = rows.metric, {}
            for side, other in (SIDES, SIDES[::-1]):
                if not math.isfinite(end := getattr(metric, side)):
                    continue
                own = self._distance(rows, side)
                if metric.bounded:
                    against = self._distance(baseline or rows, other, logger=baseline is None)
                    terms[f"lift {side}"] = own + against - 1
                if limit:
                    # Totals count from the low end, near which downsampled rows mostly lie.
                    shift = metric.bounded and end == metric.high
                    terms[f"value {side}"] = own - shift
                    if pair % len(self.settings.targets) == 0:
                        terms[f"logger {side}"] = self._distance(rows, side, logger=True) - shift
            if limit and rows.row_weights:
                share = rows.row_weights[1] / limit
                terms = {name: each * share for name, each in terms.items()} | {"events": share}
            for name, each in terms.items():
                sketcher.octaves(pair, name, rows, frozen(each))
        return sketcher.sums()

    def _distance(self, rows: "RowTerms", side: str, *, logger: bool = False) -> np.ndarray:
        end = getattr(rows.metric, side)
        unit = rows.metric.unit if side == "worst" else -rows.metric.unit
        if logger:
            return (rows.logged_reward - end) / unit
        if self.takes_skipped_rows:
            return constant(0.0, rows.reward.size)
        term = rows.pessimistic if side == "worst" else rows.optimistic
        return (term - end) * ((1 - ROUNDING) / unit)


class SkippedBoundTerms(BoundTerms):
    """A skipped row counts with a weight of 0."""

    name = "skipped_bound_terms"
    takes_skipped_rows = True


class FineBuckets(Accumulator):
    """Many buckets of clusters, since a bet must allow for the loss of a whole one."""

    name = "fine_buckets"
    totals = WholeLog("size", "logger", "weight", "ips", rows=FINE_BUCKETS)

    def applies(self) -> bool:
        events = self.settings.events
        return events.bets_on_clusters and (events.weight_is_optional or not events.weight)

    def add(self, batch: "BatchTerms") -> BatchSums:
        totals = self.totals.zeros(len(batch.pairs))
        for pair, rows in enumerate(batch.pairs):
            weight = constant(0.0, rows.reward.size) if self.takes_skipped_rows else rows.weight
            terms = rows.logged_reward, weight, rows.reward
            kernels.centred.add_to_buckets(rows.cluster, rows.row_weights, *terms, totals[pair])
        return {self.totals: totals}


class SkippedFineBuckets(FineBuckets):
    name = "skipped_fine_buckets"
    takes_skipped_rows = True
