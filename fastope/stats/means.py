"""The unsmoothed estimates and their standard errors, from exact centred sums."""

import numpy as np

from fastope.kernels import layout
from fastope.stats.clusters import Buckets
from fastope.stats.estimate import Estimate
from fastope.stats.sums import Sums

_LANES = {
    layout.LOGGER: (layout.BUCKET_LOGGER,),
    layout.IPS: (layout.BUCKET_IPS,),
    layout.LIFT: (layout.BUCKET_LIFT,),
    layout.MEAN_WEIGHT: (layout.BUCKET_WEIGHT,),
    layout.SNIPS: (layout.BUCKET_IPS,),
    layout.DM: (layout.BUCKET_MODEL,),
    layout.DR: (layout.BUCKET_MODEL, layout.BUCKET_CORRECTION),
    layout.LIFT_DR: (layout.BUCKET_MODEL, layout.BUCKET_CORRECTION),
}
_Rows = int | slice
# All statistics are computed at once, by pairing every record with the next.
_FOR_MEAN, _FOR_VARIANCE = slice(None, -1), slice(1, None)


class Means:
    """Arrays by statistic and segment. A statistic is a constant of `layout`, such as IPS."""

    def __init__(self, sums: Sums) -> None:
        self.sums, records = sums, sums.records
        self.buckets = Buckets(sums) if sums.clustered else None
        self._shifts = records.x_sum / records.mass
        self.mean = records.x_pivot + self._shifts
        squares = self.covariation(_FOR_VARIANCE, _FOR_MEAN, _FOR_MEAN)
        # What is left of a constant is rounding, not spread.
        rounding = records.mass * np.square(4e-16 * records.x_pivot)
        squares[squares <= rounding[_FOR_VARIANCE]] = 0.0
        self.squares = squares  # Σ (x − mean)², weighted as for a variance
        self._bessel, self.has_stderr = sums.n / (sums.n - 1.0), sums.n > 1.0
        self._stderrs = self._stderr(squares, records.mass[_FOR_MEAN])

    def squares_about(self, statistic: int, centre: np.ndarray | float) -> np.ndarray:
        """Σ (x − centre)², weighted as for a variance."""
        offset = centre - self.sums.records.x_pivot[statistic + 1]
        return np.maximum(self._product(statistic + 1, offset, offset), 0.0)

    def covariation(self, record: _Rows, x: _Rows, y: _Rows) -> np.ndarray:
        """A record's Σ f (x − mean of statistic x)(y − mean of statistic y)."""
        x_pivot, y_pivot = self.sums.records.x_pivot, self.sums.records.y_pivot
        # Each mean less the record's pivot, without rounding the mean first.
        x_offset = (x_pivot[x] - x_pivot[record]) + self._shifts[x]
        y_offset = (x_pivot[y] - y_pivot[record]) + self._shifts[y]
        return self._product(record, x_offset, y_offset)

    def stderr(self, squares: np.ndarray) -> np.ndarray:
        """For independent rows."""
        return self._stderr(np.maximum(squares, 0.0), self.sums.mass)

    def estimate(self, statistic: int) -> Estimate:
        if not self.buckets:
            return Estimate(self.mean[statistic], self._stderrs[statistic], self.has_stderr)
        totals = sum((self.buckets[lane] for lane in _LANES[statistic]), 0 * self.buckets[0])
        if statistic == layout.LIFT_DR:
            totals = totals - self.buckets[layout.BUCKET_LOGGER]
        per = layout.BUCKET_WEIGHT if statistic == layout.SNIPS else layout.BUCKET_MASS
        return self.buckets.estimate(self.mean[statistic], self.buckets.influence(totals, per))

    def sndr(self) -> Estimate:
        """Where the target overlaps the log."""
        value = self.mean[layout.DM] + self.mean[layout.MEAN_ERROR]
        if buckets := self.buckets:
            influence = buckets.influence(buckets[layout.BUCKET_MODEL])
            influence += buckets.influence(buckets[layout.BUCKET_CORRECTION], layout.BUCKET_WEIGHT)
            return buckets.estimate(value, influence)
        weight = self.sums.records.mass[layout.MEAN_ERROR] / self.sums.mass
        together = self.covariation(layout.MODEL_WITH_ERROR, layout.DM, layout.MEAN_ERROR)
        squares = (self.squares[layout.MEAN_ERROR] / weight + 2 * together) / weight
        return Estimate(value, self.stderr(self.squares[layout.DM] + squares), self.has_stderr)

    def _stderr(self, squares: np.ndarray, mass: np.ndarray) -> np.ndarray:
        return np.sqrt(squares * self._bessel) / mass

    def _product(self, record: _Rows, x_offset: np.ndarray, y_offset: np.ndarray) -> np.ndarray:
        mass, _, _, x_sum, y_sum, product = self.sums.records
        moved = x_sum[record] - mass[record] * x_offset
        return product[record] - x_offset * y_sum[record] - y_offset * moved
