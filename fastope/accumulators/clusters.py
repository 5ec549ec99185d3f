"""Sums of row terms over hash buckets of clusters, which are independent where rows are not."""

from typing import TYPE_CHECKING

import numpy as np

from fastope import kernels
from fastope.accumulators.base import Accumulator, BatchSums
from fastope.accumulators.sketching import Sketcher
from fastope.accumulators.smoothing_terms import TERMS, Term
from fastope.accumulators.stores import Cells
from fastope.kernels.layout import LANES
from fastope.logs.arrays import pooled

if TYPE_CHECKING:
    from fastope.kinds.terms import BatchTerms, RowTerms

BUCKET_BITS = 11
# The lanes of the first channel. The correction is w e.
BUCKET_TERMS = "size", "logger", "weight", "ips", "lift", "dm", "correction"


class ClusterBuckets(Accumulator):
    """After `BUCKET_TERMS` come the smoothed terms whose parameters were fixed before the pass."""

    name = "cluster_buckets"
    cells = Cells("terms", "smoothed 1", "smoothed 2")

    def applies(self) -> bool:
        return self.settings.events.cluster is not None

    def add(self, batch: "BatchTerms") -> BatchSums:
        sketcher = Sketcher(self.cells, batch, len(batch.pairs))
        for pair, rows in enumerate(batch.pairs):
            columns = rows.logged_reward, rows.weight, rows.reward
            model = None if rows.error is None else (rows.expected, rows.error)
            arguments = rows.cluster, rows.row_weights, columns, model, BUCKET_BITS
            sketcher.run(kernels.clusters.sketch_bucket_terms, pair, *arguments)
            for channel, terms in zip(self.cells.fields[1:], self._smoothed(rows), strict=False):
                smoothed = rows.cluster, terms, BUCKET_BITS
                sketcher.run(kernels.clusters.sketch_buckets, pair, *smoothed, channel=channel)
        return sketcher.sums()

    def _smoothed(self, rows: "RowTerms") -> np.ndarray:
        """By channel, lane and row."""
        fixed = self.settings.fixed
        terms = pooled((-(-len(fixed) // LANES) * LANES, rows.reward.size))
        terms[len(fixed) :] = 0.0
        for lane, (name, parameter) in enumerate(fixed.items()):
            terms[lane] = _smoothed(TERMS[name], parameter, rows)
        if rows.row_weights and fixed:
            terms *= rows.row_weights[0] * rows.row_weights[1]
        return terms.reshape(-1, LANES, rows.reward.size)


def _smoothed(term: Term, parameter: float, rows: "RowTerms") -> np.ndarray | float:
    metric, w = rows.metric, rows.weight
    g = rows.error if term.uses_model else (rows.reward - metric.origin) / metric.unit
    if g is None or (term.key == "gain" and not metric.bounded):
        return 0.0
    if term.key == "gain":
        return term.factor(w * g, parameter)
    if term.key == "propensity":
        return rows.probability * g * term.factor(rows.propensity, parameter)
    return g * term.factor(np.where(w > 0, w, 1.0), parameter) * (w > 0)
