"""Sorting a batch's rows by segment."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from fastope.errors import InputError
from fastope.events.arrays import frozen, nulls, primitives, undictionary
from fastope.kernels.ids import order_by_group
from fastope.logs.arrays import pooled
from fastope.logs.batch import Batch
from fastope.summary.state import MAX_SEGMENTS, Key, require_few_segments


class Segments:
    """The segments of the kept rows, and `rows`, which lists those rows segment by segment."""

    def __init__(self, batch: Batch, by: Sequence[str], kept: np.ndarray | None) -> None:
        self.rows, self._size = kept, batch.rows
        self.keys: tuple[Key, ...] = ((),)
        if by:
            self._sort(batch.columns, by, kept)

    def _sort(
        self, columns: Mapping[str, pa.Array], by: Sequence[str], kept: np.ndarray | None
    ) -> None:
        self._groups, count = _codes(columns[by[0]], by[0])
        for column in by[1:]:
            codes, more = _codes(columns[column], column)
            self._groups, count = self._groups * np.int64(more) + codes, count * more
            if count > MAX_SEGMENTS:
                self._groups, count = _encoded(pa.array(self._groups))
        groups = self._groups if kept is None else self._groups.take(kept)
        starts, order = np.zeros(count + 2, np.int64), pooled(groups.size, np.int32)
        order_by_group(frozen(groups, np.int32), starts, order)
        self._starts = starts[np.diff(starts, prepend=-1) > 0]
        require_few_segments(self._starts.size - 1)
        if self._starts.size > 2:
            self.rows = order if kept is None else kept.take(order)
        firsts = [0] if self.rows is None else self.rows.take(self._starts[:-1])
        values = (_labels(columns[column], firsts) for column in by)
        self.keys = tuple(zip(*values, strict=True))

    def runs(self, rows: np.ndarray | None) -> np.ndarray:
        """Where each segment starts among `rows`, which are ours with some perhaps twice."""
        if len(self.keys) == 1 or rows is None:
            return np.array([0, self._size if rows is None else rows.size])
        if rows is self.rows:
            return self._starts
        return np.append(np.flatnonzero(np.diff(self._groups.take(rows), prepend=-1)), rows.size)


def _codes(array: pa.Array, column: str) -> tuple[np.ndarray, int]:
    """A small number for each row's value, null included, and how many there could be."""
    if pa.types.is_dictionary(array.type):
        codes, count = _codes(array.dictionary, column)
        return undictionary(array, codes, count), count + 1
    if pa.types.is_integer(array.type) and len(array) and not array.null_count:
        values = primitives(array)
        low, high = int(values.min()), int(values.max())
        if high - low < MAX_SEGMENTS and high < 2**63:
            codes = pooled(values.size, np.int32)
            return np.subtract(values, low, codes, dtype=np.int64, casting="unsafe"), high - low + 1
    try:
        return _encoded(array.storage if isinstance(array, pa.ExtensionArray) else array)
    except pa.ArrowException:
        raise InputError(f"Column {column!r} holds {array.type}, which cannot be --by.") from None


def _encoded(array: pa.Array) -> tuple[np.ndarray, int]:
    if pa.types.is_null(array.type):
        return np.zeros(len(array), np.int64), 1
    encoded = array.dictionary_encode()
    count = len(encoded.dictionary)
    codes = primitives(encoded.indices).copy()
    if encoded.null_count:
        codes[nulls(encoded.indices)] = count
    return codes, count + 1


def _labels(array: pa.Array, rows: Any) -> list[Any]:
    """The values at these rows, as JSON can hold them."""
    if pa.types.is_temporal(array.type):
        return [array[row].cast(pa.string()).as_py() for row in rows]
    return [_label(array[row].as_py()) for row in rows]


def _label(value: Any) -> Any:
    if isinstance(value, float):
        # pandas turns a column of integers with gaps into floats with NaN.
        whole = int(value) if value.is_integer() else value if math.isfinite(value) else str(value)
        return None if math.isnan(value) else whole
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return value if value is None or isinstance(value, str | int) else str(value)
