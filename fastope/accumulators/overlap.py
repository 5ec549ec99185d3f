"""What limits fitted propensities: poor overlap, and the size of the sample behind them."""

from typing import TYPE_CHECKING

import numpy as np

from fastope.accumulators.base import Accumulator, BatchSums
from fastope.accumulators.stores import Totals

if TYPE_CHECKING:
    from fastope.kinds.terms import BatchTerms


class LowOverlap(Accumulator):
    name = "low_overlap"
    totals = Totals("mass", "rows for each sampled")

    def applies(self) -> bool:
        return self.settings.fits_propensities

    def add(self, batch: "BatchTerms") -> BatchSums:
        totals = self.totals.zeros(batch.segments, len(batch.pairs))
        for pair, rows in enumerate(batch.pairs):
            assert rows.low_overlap is not None
            totals[:, pair, 1] = np.diff(batch.starts) / rows.sampled_rows
            count, weight = rows.row_weights or (1.0, 1.0)
            totals[:, pair, 0] = batch.total(count * weight * rows.low_overlap)
        return {self.totals: totals}
