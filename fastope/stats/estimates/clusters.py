"""Standard errors from sums over buckets of clusters."""

import numpy as np

from fastope.accumulators.clusters import BUCKET_BITS, BUCKET_TERMS, ClusterBuckets
from fastope.accumulators.stores import Channel
from fastope.kernels.layout import BIN_BITS, LANES
from fastope.stats.mean import Mean
from fastope.stats.sums import Sums


class Buckets:
    """Each cluster lies within one bucket, so buckets are independent where rows are not.

    An array over buckets holds those of one entry after those of another.
    """

    def __init__(self, sums: Sums) -> None:
        self._sketch, self._sums = sums[ClusterBuckets.cells], sums
        owners, bins, totals = self._sketch.channel("terms")
        self._totals = dict(zip(BUCKET_TERMS, totals.T.copy(), strict=False))
        self._keys = owners << BIN_BITS | bins
        self.counts = np.bincount(owners, minlength=sums.size)
        self._starts = self.counts.cumsum() - self.counts
        size = self._totals["size"]
        total = self.sum(size)
        self._by_size = total**2 / self.sum(size**2) - 1
        # A bucket pulls the mean towards itself by its share of the size (Bell and McCaffrey).
        self._rest = np.maximum(1 - size / self.spread(total), 1e-16)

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
        return values.repeat(self.counts)

    def degrees_of_freedom(self, influence: np.ndarray) -> np.ndarray:
        """Satterthwaite's: the fewer of those by the buckets' sizes and by their errors."""
        largest = np.maximum.reduceat(np.abs(influence), self._starts)
        shares = (influence / self.spread(largest)) ** 2
        total = self.sum(shares)
        unevenness = self.sum((shares - self.spread(total / self.counts)) ** 2)
        return np.maximum(np.fmin(self._by_size, 2 * total**2 / unevenness), 1.0)

    def smoothed(self, estimator: str) -> np.ndarray:
        channel, lane = divmod(list(self._sums.settings.fixed).index(estimator), LANES)
        return self.aligned(self._sketch.channel(f"smoothed {channel + 1}"))[:, lane]

    def aligned(self, cells: Channel) -> np.ndarray:
        """Other sums over the same buckets, by bucket and lane."""
        totals = np.zeros((self._keys.size, LANES))
        totals[self._keys.searchsorted(cells.owners << BIN_BITS | cells.bins)] = cells.moments
        return totals

    def influence(self, totals: np.ndarray, per: str = "size") -> np.ndarray:
        """Each bucket's share of the error in Σ totals / Σ per, by the delta method."""
        below = self.sum(self._totals[per])
        residuals = totals - self._totals[per] * self.spread(self.sum(totals) / below)
        beyond_rounding = np.abs(residuals) > 1e-13 * np.abs(totals)
        return np.where(beyond_rounding, residuals / self.spread(below), 0.0)

    def estimate(self, value: np.ndarray, influence: np.ndarray) -> Mean:
        stderr = np.sqrt(self._sums.inflation * self.sum(influence**2 / self._rest))
        return Mean(value, stderr, self.counts >= 2, self.degrees_of_freedom(influence))
