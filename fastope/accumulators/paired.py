"""What the standard error of a lift over another target needs."""

from typing import TYPE_CHECKING

from fastope import kernels
from fastope.accumulators.base import Accumulator, BatchSums
from fastope.accumulators.stores import Maxima, Totals

if TYPE_CHECKING:
    from fastope.kinds.terms import BatchTerms


class PairedProducts(Accumulator):
    """Sums of four row terms and their products, weighted as for a variance.

    d is the target's weight less the baseline's, and v is the baseline's less 1. x and y are the
    differences of the two IPS terms, from the metric's origin, and of the two doubly robust terms.
    All four are small on average, so these sums need no centring.
    """

    name = "paired_products"
    totals = Totals(
        *("absolute d", "absolute x", "d", "v", "x", "y"),
        *("dd", "dv", "dx", "dy", "vv", "vx", "vy", "xx", "yy"),
    )
    maxima = Maxima("d", "-d")

    def applies(self) -> bool:
        return self.settings.baseline is not None

    def add(self, batch: "BatchTerms") -> BatchSums:
        totals = self.totals.zeros(batch.segments, len(batch.pairs))
        maxima = self.maxima.zeros(batch.segments, len(batch.pairs))
        for pair, (rows, other) in enumerate(batch.comparisons(self.settings.baseline)):
            if other is None or rows is other:
                continue
            policies = [(each.propensity, each.probability, each.reward) for each in (rows, other)]
            models = tuple((each.predicted, each.expected) for each in (rows, other))
            given = None if rows.predicted is None else models
            arguments = *policies, given, rows.metric.origin, rows.row_weights
            kernels.products.multiply_differences(
                batch.starts, *arguments, totals[:, pair], maxima[:, pair]
            )
        return {self.totals: totals, self.maxima: maxima}
