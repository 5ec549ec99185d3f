"""How often each action was logged, and how often its propensities say it should have been."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastope import kernels
from fastope.accumulators.base import Accumulator, BatchSums
from fastope.accumulators.stores import ONCE, Regrouping, Store
from fastope.kernels.layout import ACTION_BITS
from fastope.logs.arrays import pooled

if TYPE_CHECKING:
    from fastope.kinds.terms import BatchTerms

# Each block of BUCKETS ids has one in every bucket. Ids are kept modulo CODES, to fit in a float.
BUCKETS, CODES = 2**ACTION_BITS, 2**50
# How far storing a probability with six decimals can move it.
DECIMAL_ROUNDING = 5e-7
_SUMS = 6  # the fields after these are maxima


class ByBucket(Store[dict[str, np.ndarray]]):
    """One table for the whole log, whatever its segments, up to the last bucket in use."""

    def merged(self, parts: Sequence[Any], regrouping: Regrouping) -> np.ndarray:
        tables = [part for part in parts if part is not None]
        total = np.zeros((max(map(len, tables)), len(self.fields)))
        for table in tables:
            own = total[: len(table)]
            own[:, :_SUMS] += table[:, :_SUMS]
            np.maximum(own[:, _SUMS:], table[:, _SUMS:], out=own[:, _SUMS:])
        return total

    def view(self, data: Any, segments: np.ndarray, place: int) -> dict[str, np.ndarray]:
        table = np.zeros((0, len(self.fields))) if data is None else data
        return dict(zip(self.fields, table.T, strict=True))

    def arrays(self, data: np.ndarray) -> dict[str, np.ndarray]:
        return {self.name: data}

    def loaded(self, arrays: Mapping[str, np.ndarray], segments: int, places: int) -> Any:
        table = arrays.get(self.name)
        if table is not None and not (
            table.dtype == np.float64
            and table.shape[1:] == (len(self.fields),)
            and ((table >= 0) & (table < np.inf)).all()
        ):
            raise ValueError("action counts that no log could give")
        return table


class ActionCounts(Accumulator):
    name = "action_counts"
    table = ByBucket(
        *("inverse", "rows", "inverse variance"),  # of a scalar log: Σ 1/p over the action's rows
        *("observed", "expected", "variance"),  # of a full log: its rows, and Σ p over all rows
        *("last id", "ids from first"),  # the largest id, and CODES less the smallest
        scope=ONCE,
    )

    def add(self, batch: "BatchTerms") -> BatchSums:
        rows = batch.pairs[0]
        if rows.action is None:
            return {}
        table = pooled((kernels.counts.TABLE_ROWS, len(self.table.fields)))
        used = kernels.counts.count_actions(
            rows.action,
            rows.propensity,
            rows.row_weights,
            rows.logger and tuple(rows.logger),
            rows.candidates[:2] if rows.logger and rows.candidates else None,
            int(self.settings.events.one_based),
            DECIMAL_ROUNDING,
            CODES,
            table,
        )
        return {self.table: table[:used].copy()}
