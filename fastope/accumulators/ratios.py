"""The joint moments of two metrics, under a policy and under the baseline."""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import TYPE_CHECKING

import numpy as np

from fastope import kernels
from fastope.accumulators.base import Accumulator, BatchSums
from fastope.accumulators.clusters import BUCKET_BITS
from fastope.accumulators.sketching import Sketcher
from fastope.accumulators.stores import Cells, Scope, Totals
from fastope.kernels.layout import LANES
from fastope.logs.arrays import pooled

if TYPE_CHECKING:
    from fastope.kinds.terms import BatchTerms, RowTerms
    from fastope.summary.settings import Settings

TERMS = "numerator", "denominator", "baseline's numerator", "baseline's denominator"


def ratio_place(settings: "Settings", ratio: str, target: int | None) -> int:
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
            for target in (None, *range(len(settings.targets))):
                policies, place = (target, settings.baseline), ratio_place(settings, ratio, target)
                first, second = _terms([(each, at) for at in policies for each in metrics])
                totals[:, place] = np.add.reduceat(first[: len(TERMS)], batch.starts[:-1], 1).T
                kernels.products.sum_products(batch.starts, second, products[:, place])
                if cluster is not None:
                    first[len(TERMS) :] = 0.0
                    sketcher.run(kernels.sketch.sketch_buckets, place, cluster, first, BUCKET_BITS)
        return {self.totals: totals, self.products: products} | sketcher.sums()


def _terms(
    parts: list[tuple[Sequence["RowTerms"], int | None]],
) -> tuple[np.ndarray, np.ndarray]:
    """Weighted for a total, by c s, and for a product of two, by √c s."""
    some = parts[0][0][0]
    first = pooled((LANES, some.reward.size))
    second = pooled((len(parts), some.reward.size)) if some.row_weights else first[: len(parts)]
    for lane, (targets, target) in enumerate(parts):
        rows = targets[target or 0]
        if target is None:
            first[lane] = rows.logged_reward
        else:
            np.multiply(rows.weight, rows.reward, out=first[lane])
        if rows.row_weights:
            count, sampling_weight = rows.row_weights
            first[lane] *= sampling_weight
            np.sqrt(count, out=second[lane], dtype=np.float64)
            second[lane] *= first[lane]
            first[lane] *= count
    return first, second
