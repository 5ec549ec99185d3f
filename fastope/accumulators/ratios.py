"""The joint moments of two metrics, under a policy and under the baseline."""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import TYPE_CHECKING, Any

import numpy as np

from fastope import kernels
from fastope.accumulators.base import Accumulator, BatchSums
from fastope.accumulators.clusters import BUCKET_BITS
from fastope.accumulators.sketching import Sketcher
from fastope.accumulators.stores import Cells, Scope, Totals
from fastope.events.arrays import frozen
from fastope.kernels.layout import LANES
from fastope.kinds.settings import Settings
from fastope.logs.arrays import pooled

if TYPE_CHECKING:
    from fastope.kinds.terms import BatchTerms, RowTerms

TERMS = "numerator", "denominator", "baseline's numerator", "baseline's denominator"


def ratio_place(settings: Settings, ratio: str, target: int | None) -> int:
    """None is the logger."""
    first = sorted(settings.ratio).index(ratio) * (len(settings.targets) + 1)
    return first if target is None else first + 1 + target


_EACH_RATIO = Scope(lambda s: len(s.ratio) * (len(s.targets) + 1), lambda s, metric, target: 0)


class RatioMoments(Accumulator):
    name = "ratio_moments"
    totals = Totals(*TERMS, scope=_EACH_RATIO)
    products = Totals(*map(" × ".join, combinations_with_replacement(TERMS, 2)), scope=_EACH_RATIO)
    buckets = Cells("terms", scope=_EACH_RATIO)  # of clusters; its first lanes are TERMS

    def applies(self) -> bool:
        return bool(self.settings.ratio)

    def add(self, batch: "BatchTerms") -> BatchSums:
        settings, places = self.settings, _EACH_RATIO.size(self.settings)
        totals, products = (s.zeros(batch.segments, places) for s in (self.totals, self.products))
        sketcher, cluster = Sketcher(self.buckets, batch, places), batch.pairs[0].cluster
        for ratio, parts in settings.ratio.items():
            metrics = [batch.metrics[settings.metric_names.index(name)] for name in parts]
            weights = [targets[0].row_weights for targets in metrics]
            baseline = [_term(targets, settings.baseline) for targets in metrics]
            for target in (None, *range(len(settings.targets))):
                place = ratio_place(settings, ratio, target)
                own = [_term(targets, target) for targets in metrics]
                terms = tuple(own + baseline)
                outputs = totals[:, place], products[:, place]
                kernels.products.sum_products(batch.starts, terms, None, *weights, *outputs)
                if cluster is not None:
                    lanes = _weighted(terms, weights * 2)
                    sketcher.run(
                        kernels.clusters.sketch_buckets, place, cluster, lanes, BUCKET_BITS
                    )
        return {self.totals: totals, self.products: products} | sketcher.sums()


def _term(targets: Sequence["RowTerms"], policy: int | None) -> np.ndarray:
    """Its mean is the policy's value."""
    rows = targets[policy or 0]
    if policy is None:
        return frozen(rows.logged_reward)
    return frozen(np.multiply(rows.weight, rows.reward, pooled(rows.reward.size)))


def _weighted(terms: Sequence[np.ndarray], row_weights: Sequence[Any]) -> np.ndarray:
    lanes = pooled((LANES, terms[0].size))
    lanes[len(terms) :] = 0.0
    for lane, term, weights in zip(lanes, terms, row_weights, strict=False):
        lane[:] = term if weights is None else term * weights[0] * weights[1]
    return lanes
