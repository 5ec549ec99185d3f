"""A batch of ranked lists, as a batch with a row for each slot."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from fastope.errors import InputError
from fastope.events.arrays import frozen, is_list, list_parts
from fastope.events.caching import batch_property
from fastope.events.entries import entries_from, rows_of
from fastope.events.faults import SKIP_HINT, Faults
from fastope.kernels.ids import mark_repeats
from fastope.kernels.slots import count_slots, running_products, weigh_slots
from fastope.logs.arrays import pooled, take
from fastope.logs.batch import Batch
from fastope.options.kinds import MAX_SLOTS

Ratio = tuple[np.ndarray, np.ndarray]  # numerators and denominators


class LongerList(InputError):
    """A list has more slots than were allowed for."""


class Slots:
    """The lists of `column` say how many slots each row has. A bad row has at least one."""

    def __init__(self, faults: Faults, column: str, limit: int, *, is_metric: bool = False) -> None:
        self._faults, self._column = faults, column
        _, starts, stops = self._parts(column)
        lengths, offsets = pooled(starts.size, np.int64), pooled(starts.size + 1, np.int64)
        least, most = count_slots(starts, stops, lengths, offsets)
        if most > limit:
            self._refuse_longer(lengths, limit)
        if least < 1:
            cause = f"A list needs at least one slot. {SKIP_HINT}"
            faults.flag(stops <= starts, column, cause, metric=is_metric)
        self.lengths, self.offsets = frozen(lengths, np.int64), frozen(offsets, np.int64)
        self.starts, self.stops, self.size = self.offsets[:-1], self.offsets[1:], int(offsets[-1])

    @batch_property
    def rows(self) -> np.ndarray:
        """Each slot's row."""
        return rows_of(self.lengths)

    @batch_property
    def positions(self) -> np.ndarray:
        """Each slot's place in its list, from 0."""
        return entries_from(np.zeros_like(self.lengths), self.lengths)

    def batch(self, lists: Iterable[str], repeated: Iterable[str] = ()) -> Batch:
        """With the entries of `lists`, and a row's value of `repeated` in each of its slots."""
        batch = self._faults.batch
        columns = {name: take(batch.columns[name], self.rows) for name in repeated}
        columns |= {name: self._entries(name) for name in lists}
        return Batch(columns, self.size, self._locate, batch.untyped)

    def pass_on(self, slot_faults: Faults) -> None:
        """Mark the rows that have a bad slot."""
        if slot_faults.bad is not None:
            bad = np.logical_or.reduceat(slot_faults.bad, self.starts)
            subject, metric = "a slot is invalid", slot_faults.in_metric
            self._faults.flag(bad, subject, lambda _: slot_faults.first or "", metric=metric)

    def refuse_repeats(self, codes: np.ndarray, column: str) -> None:
        bad = np.empty(self.lengths.size, bool)
        mark_repeats(codes, self.offsets, bad)
        self._faults.flag(bad, column, f"An item stands twice in that list. {SKIP_HINT}")

    def totals(self, weights: Ratio, weighed: np.ndarray, plain: np.ndarray) -> np.ndarray:
        """For each row, over its slots: Σ w, Σ w · weighed and Σ plain."""
        totals = pooled((3, self.lengths.size))
        weigh_slots(self.offsets, weights, weighed, plain, totals)
        return totals

    def running_product(self, values: np.ndarray) -> np.ndarray:
        products = pooled(self.size)
        running_products(self.offsets, values, products)
        return frozen(products)

    def _parts(self, column: str) -> tuple[pa.Array, np.ndarray, np.ndarray]:
        if not is_list(self._faults.batch.columns[column]):
            raise InputError(
                f"{self._faults.batch.locate(0)}: under --slate, column {column!r} must be a list "
                "by slot. If the log has a row for each slot, name its lists' id with --impression."
            )
        return list_parts(column, self._faults)

    def _entries(self, column: str) -> pa.Array:
        values, starts, stops = self._parts(column)
        if np.array_equal(starts, self.starts) and np.array_equal(stops, self.stops):
            return values
        lengths = stops - starts
        self._faults.flag(
            lengths != self.lengths,
            column,
            lambda row: (
                f"It has {lengths[row]} slots, but {self._column!r} has {self.lengths[row]}: "
                f"a row's lists by slot must be of equal length. {SKIP_HINT}"
            ),
        )
        present = self.positions < lengths[self.rows]
        return take(values, entries_from(starts, self.lengths), present)

    def _refuse_longer(self, lengths: np.ndarray, limit: int) -> None:
        where, most = self._faults.batch.locate(int(lengths.argmax())), int(lengths.max())
        found = f"{where}: the list in {self._column!r} has {most:,} slots"
        if most > MAX_SLOTS:
            raise InputError(f"{found}. The limit is {MAX_SLOTS}.")
        raise LongerList(f"{found}, where {limit} were allowed for. Give --slots {most}.")

    def _locate(self, slot: int) -> str:
        row = int(self.offsets.searchsorted(slot, "right")) - 1
        return f"{self._faults.batch.locate(row)}, slot {slot - self.offsets[row] + 1}"
