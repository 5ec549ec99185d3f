"""Standard errors from sums over buckets of clusters."""

import numpy as np

from fastope.accumulators.bounds import FineBuckets
from fastope.accumulators.clusters import BUCKET_BITS, BUCKET_TERMS, ClusterBuckets
from fastope.accumulators.stores import Channel
from fastope.kernels.layout import BIN_BITS, LANES
from fastope.stats.mean import Mean
from fastope.stats.sums import Sums


class Buckets:
    """Each cluster lies within one bucket, so buckets are independent where rows are not.

    An array over buckets holds those of one entry after those of another.
    """

    def __init__(self, sums: Sums, finest: bool = False) -> None:
        """The `finest` buckets are many more, and have only the terms that a guarantee needs."""
        self._sums = sums
        if finest and sums.is_whole_log and sums.has(FineBuckets):
            self._totals = sums[FineBuckets.totals]
            self.counts = np.array([self["size"].size])
        else:
            self._cells = sums[ClusterBuckets.cells].channel("terms")
            self._totals = dict(zip(BUCKET_TERMS, self._cells.moments.T.copy(), strict=False))
            self.counts = np.bincount(self._cells.owners, minlength=sums.size)
        self._starts = self.counts.cumsum() - self.counts

    def __getitem__(self, term: str) -> np.ndarray:
        return self._totals[term]

    @property
    def typical_cluster(self) -> np.ndarray:
        """The size of the average row's cluster. Buckets vary in size by as much as clusters do."""
        total = self.sum(self["size"])
        return self.sum(self["size"] ** 2) / total - total / 2**BUCKET_BITS

    @property
    def largest_cluster(self) -> np.ndarray:
        """Its size, or somewhat more."""
        smallest = np.minimum.reduceat(self["size"], self._starts) * (self.counts == 2**BUCKET_BITS)
        return np.maximum.reduceat(self["size"], self._starts) - smallest

    def sum(self, values: np.ndarray) -> np.ndarray:
        """From buckets to their entries."""
        return np.add.reduceat(values, self._starts)

    def spread(self, values: np.ndarray) -> np.ndarray:
        """From entries to their buckets."""
        return values.repeat(self.counts) if values.size > 1 else values

    def smoothed(self, estimator: str) -> np.ndarray:
        channel, lane = divmod(list(self._sums.settings.fixed).index(estimator), LANES)
        cells = self._sums[ClusterBuckets.cells].channel(f"smoothed {channel + 1}")
        return self.aligned(cells)[:, lane]

    def aligned(self, cells: Channel) -> np.ndarray:
        """Other sums over the same buckets, by bucket and lane."""
        keys, others = (each.owners << BIN_BITS | each.bins for each in (self._cells, cells))
        totals = np.zeros((keys.size, LANES))
        totals[keys.searchsorted(others)] = cells.moments
        return totals

    def influence(self, totals: np.ndarray, per: str = "size") -> np.ndarray:
        """Each bucket's share of the error in Σ totals / Σ per, by the delta method."""
        below = self.sum(self._totals[per])
        residuals = totals - self._totals[per] * self.spread(self.sum(totals) / below)
        beyond_rounding = np.abs(residuals) > 1e-13 * np.abs(totals)
        return np.where(beyond_rounding, residuals / self.spread(below), 0.0)

    def estimate(self, value: np.ndarray, influence: np.ndarray) -> Mean:
        size, total = self["size"], self.sum(self["size"])
        # A bucket pulls the mean towards itself by its share of the size (Bell and McCaffrey).
        rest = np.maximum(1 - size / self.spread(total), 1e-16)
        stderr = np.sqrt(self._sums.inflation * self.sum(influence**2 / rest))
        # Satterthwaite's degrees of freedom: the fewer of those by the sizes and by the errors.
        largest = np.maximum.reduceat(np.abs(influence), self._starts)
        shares = (influence / self.spread(largest)) ** 2
        unevenness = self.sum((shares - self.spread(self.sum(shares) / self.counts)) ** 2)
        degrees = np.fmin(total**2 / self.sum(size**2) - 1, 2 * self.sum(shares) ** 2 / unevenness)
        return Mean(value, stderr, self.counts >= 2, np.maximum(degrees, 1.0))
