"""Sums for guarantees against a baseline, under sampling weights, and by cluster."""

import math
from typing import TYPE_CHECKING

import numpy as np

from fastope import kernels
from fastope.accumulators.base import Accumulator, BatchSums
from fastope.accumulators.sketching import Sketcher
from fastope.accumulators.stores import Cells, WholeLog
from fastope.events.arrays import constant
from fastope.kernels.layout import ROUNDING

if TYPE_CHECKING:
    from fastope.kernels.bounds import Distance
    from fastope.kinds.terms import BatchTerms, RowTerms

SIDES = "worst", "best"
FINE_BUCKETS = 2**16


class BoundTerms(Accumulator):
    """The term for each end of each interval, where the reward sketch has none.

    Each is a distance from that side's end of the range, as a share of its width, or for the lift
    a difference of two such. If rows were downsampled, it is multiplied by s / S. Where weights
    can be negative, a target's is divided by the kind's `depth`, which keeps it at −1 or more.
    """

    name = "bound_terms"
    cells = Cells(
        *(f"{name} {side}" for name in ("value", "logger", "lift") for side in SIDES), "events"
    )

    def applies(self) -> bool:
        settings = self.settings
        needed = settings.baseline is not None or settings.events.sampling_limit is not None
        needed |= settings.traits.by_slot
        return needed and not settings.events.bets_on_clusters

    def add(self, batch: "BatchTerms") -> BatchSums:
        sketcher = Sketcher(self.cells, batch, len(batch.pairs))
        limit, targets = self.settings.events.sampling_limit, len(self.settings.targets)
        traits = self.settings.traits
        for pair, (rows, baseline) in enumerate(batch.comparisons(self.settings.baseline)):
            metric, ones = rows.metric, constant(1.0, rows.reward.size)
            shares: np.ndarray | float = 1.0
            nothing = ones, 0.0, ones, 0.0
            terms: dict[str, tuple[Distance, Distance, float]] = {}
            if limit and (row_weights := rows.shares(limit)):
                shares = row_weights[1]
                terms["events"] = nothing, nothing, -1.0
            for side, other in (SIDES, SIDES[::-1]):
                if not math.isfinite(end := getattr(metric, side)):
                    continue
                own = self._distance(rows, side)
                if metric.bounded:
                    against = self._distance(baseline or rows, other, logger=baseline is None)
                    terms[f"lift {side}"] = own, against, 1.0
                if limit or traits.by_slot:
                    # Totals count from the low end, near which downsampled rows mostly lie.
                    shift = float(bool(limit) and metric.bounded and end == metric.high)
                    terms[f"value {side}"] = own, nothing, shift
                    if pair % targets == 0:
                        logger = self._distance(rows, side, logger=True)
                        terms[f"logger {side}"] = logger, nothing, shift
            for name, term in terms.items():
                depth = float(traits.depth if name.startswith(("value", "lift")) else 1)
                arguments = term, shares, depth, rows.row_weights
                sketcher.run(kernels.bounds.sketch_distances, pair, *arguments, channel=name)
        return sketcher.sums()

    def _distance(self, rows: "RowTerms", side: str, *, logger: bool = False) -> "Distance":
        """Its mean is no more than the true one, even if the target plays what the logger never
        does.
        """
        end = float(getattr(rows.metric, side))
        factor = (1 if side == "worst" else -1) / rows.metric.unit
        if logger or self.takes_skipped_rows:
            return rows.logged_reward, end, constant(1.0, rows.reward.size), factor * logger
        return rows.reward, end, rows.weight, factor * (1 - ROUNDING)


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
            kernels.clusters.add_to_buckets(rows.cluster, rows.row_weights, *terms, totals[pair])
        return {self.totals: totals}


class SkippedFineBuckets(FineBuckets):
    name = "skipped_fine_buckets"
    takes_skipped_rows = True
