"""What shows whether a user's reward model was fixed before the log's actions were drawn."""

from itertools import combinations_with_replacement
from typing import TYPE_CHECKING

from fastope import kernels
from fastope.accumulators.base import Accumulator, BatchSums
from fastope.accumulators.stores import Totals

if TYPE_CHECKING:
    from fastope.kinds.terms import BatchTerms

# If it was, each has a mean of 0, however wrong the model is. q and m count from the origin.
_TERMS = "w q − m", "w − 1", "(w q − m) m", "(w − 1) m"


class ModelAgreement(Accumulator):
    name = "model_agreement"
    totals = Totals(*_TERMS)
    products = Totals(*map(" × ".join, combinations_with_replacement(_TERMS, 2)))

    def applies(self) -> bool:
        settings = self.settings
        return any(settings.models) and not (settings.fitted or settings.item_group)

    def add(self, batch: "BatchTerms") -> BatchSums:
        stores = self.totals, self.products
        sums: BatchSums = {store: store.zeros(batch.segments, len(batch.pairs)) for store in stores}
        for pair, rows in enumerate(batch.pairs):
            if rows.predicted is None or rows.expected is None:
                continue
            columns = rows.probability, rows.propensity, rows.predicted, rows.expected
            arguments = columns, float(rows.metric.origin), rows.row_weights, rows.row_weights
            outputs = (data[:, pair] for data in sums.values())
            kernels.products.sum_products(batch.starts, *arguments, *outputs)
        return sums
