"""Sorting a batch's rows by segment, and leaving out those that are dropped."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastope.errors import InputError
from fastope.events.arrays import as_stored, frozen, is_text, nulls, primitives
from fastope.kernels.rows import copy_except, extremes, place_by_group, scatter
from fastope.logs.arrays import pooled, to_arrow
from fastope.logs.batch import Batch
from fastope.summary.state import MAX_SEGMENTS, Key, require_few_segments


class _Codes(NamedTuple):
    """For each row's value, null included, one of `span` numbers from `low`."""

    values: np.ndarray
    low: int
    span: int

    def from_zero(self) -> np.ndarray:
        return np.subtract(
            self.values, self.low, pooled(self.values.size, np.int64), dtype=np.int64
        )


class Segments:
    """The segments of the rows that are kept. Once arranged, each begins at one of `starts`."""

    def __init__(self, batch: Batch, by: Sequence[str], dropped: np.ndarray | None) -> None:
        self._columns, self._dropped = [batch.columns[column] for column in by], dropped
        self._size = batch.rows - (0 if dropped is None else dropped.size)
        self._places: np.ndarray | None = None
        self.keys: tuple[Key, ...] = ((),) if self._size else ()
        self.starts = np.array([0, self._size])
        if by:
            self._codes = _joint_codes(self._columns, by)
            self._sort()

    def arranged(self, column: Any, dtype: Any = np.float64) -> Any:
        """A column of the batch, or None. If its rows have to move, they become `dtype`."""
        if column is None or (self._places is None and self._dropped is None):
            return column
        out, column = pooled(column.size, dtype), frozen(column, column.dtype)
        if self._places is None:
            copy_except(column, self._dropped, out[: self._size])
        else:
            scatter(column, self._places, out)
        return frozen(out[: self._size], dtype)

    def among(self, rows: np.ndarray) -> tuple[tuple[Key, ...], np.ndarray]:
        """The segments of any rows of the batch, and each row's place among those."""
        if not self._columns:
            return ((),), np.zeros(rows.size, np.int64)
        _, firsts, places = np.unique(self._codes.values[rows], True, True)
        return self._keys_at(rows[firsts]), places

    def _sort(self) -> None:
        groups, low, count = self._codes
        if self._dropped is not None:  # they go last
            groups, low = self._codes.from_zero(), 0
            groups[self._dropped] = count
        starts, examples = np.zeros(count + 3, np.int64), np.empty(count + 1, np.int64)
        places = pooled(groups.size, np.int32)
        place_by_group(frozen(groups, groups.dtype), low, starts, examples, places)
        present = np.flatnonzero(starts[1 : count + 1] - starts[:count])
        require_few_segments(present.size)
        self.starts = np.append(starts[present], self._size)
        self.keys = self._keys_at(examples[present])
        if present.size > 1:
            self._places = places

    def _keys_at(self, rows: np.ndarray) -> tuple[Key, ...]:
        return tuple(zip(*(_labels(column, rows) for column in self._columns), strict=True))


def _joint_codes(arrays: Sequence[pa.Array], names: Sequence[str]) -> _Codes:
    joint = _codes(arrays[0], names[0])
    for more in map(_codes, arrays[1:], names[1:]):
        values = joint.from_zero() * more.span + more.from_zero()
        joint = _Codes(values, 0, joint.span * more.span)
        if joint.span > MAX_SEGMENTS:
            joint = _encoded(to_arrow(values))
    return joint


def _codes(array: pa.Array, column: str) -> _Codes:
    """Two codes may stand for one value: `merged` joins their segments."""
    if pa.types.is_dictionary(array.type):
        array = array.indices
    if pa.types.is_integer(array.type) and (values := as_stored(array)) is not None:
        low, high = extremes(values)
        if high - low < MAX_SEGMENTS and high < 2**62:
            return _Codes(values, low, high - low + 1)
    try:
        return _encoded(array.storage if isinstance(array, pa.ExtensionArray) else array)
    except pa.ArrowException:
        raise InputError(f"Column {column!r} holds {array.type}, which cannot be --by.") from None


def _encoded(array: pa.Array) -> _Codes:
    if pa.types.is_null(array.type):
        return _Codes(np.zeros(len(array), np.int32), 0, 1)
    encoded = array.dictionary_encode()
    codes, count = primitives(encoded.indices), len(encoded.dictionary)
    if encoded.null_count:
        codes = np.where(nulls(encoded.indices), np.int32(count), codes)
    return _Codes(codes, 0, count + 1)


def _labels(array: pa.Array, rows: np.ndarray) -> list[Any]:
    """The values at these rows, as JSON can hold them."""
    if pa.types.is_integer(array.type) and not array.null_count:
        return primitives(array)[rows].tolist()
    if pa.types.is_dictionary(array.type):
        places = _labels(array.indices, rows)
        known = iter(_labels(array.dictionary, np.array([p for p in places if p is not None], int)))
        return [None if place is None else next(known) for place in places]
    if is_text(array.type) and len(array) <= 2 * rows.size:
        return list(map(array.to_pylist().__getitem__, rows.tolist()))
    if pa.types.is_temporal(array.type):
        return [array[row].cast(pa.string()).as_py() for row in rows.tolist()]
    return [_label(array[row].as_py()) for row in rows.tolist()]


def _label(value: Any) -> Any:
    if isinstance(value, float):
        # pandas turns a column of integers with gaps into floats with NaN.
        whole = int(value) if value.is_integer() else value if math.isfinite(value) else str(value)
        return None if math.isnan(value) else whole
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return value if value is None or isinstance(value, str | int) else str(value)
