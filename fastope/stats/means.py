"""The unsmoothed estimates and their standard errors, from exact centred sums."""

import math

from fastope.kernels import layout
from fastope.stats.clusters import Buckets
from fastope.stats.estimate import Estimate
from fastope.stats.sums import Record, Sums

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


class Means:
    """A statistic is one of the constants of `layout`, such as IPS."""

    def __init__(self, sums: Sums) -> None:
        self.sums = sums
        self.buckets = Buckets(sums) if sums.clustered else None

    def mean(self, statistic: int) -> float:
        record = self.sums.records[statistic]
        return record.x_pivot + record.x_sum / record.mass if record.mass else 0.0

    def squares(self, statistic: int, centre: float | None = None) -> float:
        """Σ (x − centre)², weighted as for a variance; by default about the mean."""
        record = self.sums.records[statistic + 1]
        if centre is not None:
            offset = centre - record.x_pivot
            return max(_product(record, offset, offset), 0.0)
        squares = self.covariation(statistic + 1, statistic, statistic)
        # What is left of a constant is rounding, not spread.
        return squares if squares > record.mass * (4e-16 * record.x_pivot) ** 2 else 0.0

    def covariation(self, record: int, x: int, y: int) -> float:
        """A record's Σ f (x − mean of statistic x)(y − mean of statistic y)."""
        sums = self.sums.records[record]
        return _product(sums, self._offset(x, sums.x_pivot), self._offset(y, sums.y_pivot))

    def stderr(self, squares: float, mass: float | None = None) -> float | None:
        """For independent rows."""
        n = self.sums.n
        if n < 2:
            return None
        return math.sqrt(max(squares, 0.0) * n / (n - 1)) / (mass or self.sums.mass)

    def estimate(self, statistic: int) -> Estimate:
        if not self.buckets:
            mass = self.sums.records[statistic].mass
            return Estimate(self.mean(statistic), self.stderr(self.squares(statistic), mass))
        totals = sum((self.buckets[lane] for lane in _LANES[statistic]), 0 * self.buckets[0])
        if statistic == layout.LIFT_DR:
            totals = totals - self.buckets[layout.BUCKET_LOGGER]
        per = layout.BUCKET_WEIGHT if statistic == layout.SNIPS else layout.BUCKET_MASS
        return self.buckets.estimate(self.mean(statistic), self.buckets.influence(totals, per))

    def sndr(self) -> Estimate:
        """For a target that overlaps the log."""
        value = self.mean(layout.DM) + self.mean(layout.MEAN_ERROR)
        if buckets := self.buckets:
            influence = buckets.influence(buckets[layout.BUCKET_MODEL])
            influence += buckets.influence(buckets[layout.BUCKET_CORRECTION], layout.BUCKET_WEIGHT)
            return buckets.estimate(value, influence)
        weight = self.sums.records[layout.MEAN_ERROR].mass / self.sums.mass
        together = self.covariation(layout.MODEL_WITH_ERROR, layout.DM, layout.MEAN_ERROR)
        squares = (self.squares(layout.MEAN_ERROR) / weight + 2 * together) / weight
        return Estimate(value, self.stderr(self.squares(layout.DM) + squares))

    def _offset(self, statistic: int, pivot: float) -> float:
        """The mean less `pivot`, without rounding the mean first."""
        record = self.sums.records[statistic]
        return (record.x_pivot - pivot) + record.x_sum / record.mass if record.mass else 0.0


def _product(record: Record, x_offset: float, y_offset: float) -> float:
    moved = record.x_sum - record.mass * x_offset
    return record.product - x_offset * record.y_sum - y_offset * moved
