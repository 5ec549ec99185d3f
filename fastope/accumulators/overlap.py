"""How much of a target lies where a fitted logger hardly ever plays."""

from typing import TYPE_CHECKING

from fastope.accumulators.base import Accumulator, BatchSums
from fastope.accumulators.stores import Totals

if TYPE_CHECKING:
    from fastope.kinds.terms import BatchTerms


class LowOverlap(Accumulator):
    name = "low_overlap"
    totals = Totals("mass")

    def applies(self) -> bool:
        return self.settings.fits_propensities

    def add(self, batch: "BatchTerms") -> BatchSums:
        totals = self.totals.zeros(batch.segments, len(batch.pairs))
        for pair, rows in enumerate(batch.pairs):
            assert rows.low_overlap is not None
            count, weight = rows.row_weights or (1.0, 1.0)
            totals[:, pair, 0] = batch.total(count * weight * rows.low_overlap)
        return {self.totals: totals}
