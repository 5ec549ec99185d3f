"""Sorting a batch's rows by segment, and leaving out those that are dropped."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastope.accumulators.state import MAX_SEGMENTS, Key, require_few_segments
from fastope.errors import InputError
from fastope.events.arrays import as_stored, frozen, nulls, primitives
from fastope.kernels.rows import copy_except, extremes, gather, place_by_group, scatter
from fastope.logs.arrays import pooled, to_arrow
from fastope.logs.arrow_types import is_text


class _Codes(NamedTuple):
    """For each row's value, null included, one of `span` numbers from `low`."""

    values: np.ndarray
    low: int
    span: int

    def from_zero(self) -> np.ndarray:
        return np.subtract(
            self.values, self.low, pooled(self.values.size, np.int64), dtype=np.int64
        )


class Runs:
    """Some rows of a batch in order of segment. Each segment begins at one of `starts`."""

    def __init__(
        self, keys: tuple[Key, ...], starts: np.ndarray, move: Any = None, rows: Any = None
    ) -> None:
        """`move(column, rows, out)` is the kernel that puts a column in that order, if any is."""
        self.keys, self.starts, self.move, self._rows = keys, starts, move, rows
        self._arranged: dict[int, np.ndarray] = {}

    def arranged(self, column: np.ndarray) -> np.ndarray:
        """A column that several metrics or targets share is moved once."""
        if id(column) not in self._arranged:
            self._arranged[id(column)] = self._moved(column)
        return self._arranged[id(column)]

    def _moved(self, column: np.ndarray) -> np.ndarray:
        size = column.size if self.move is scatter else self.starts[-1]
        out = pooled(size, column.dtype)
        self.move(frozen(column, column.dtype), self._rows, out)
        return frozen(out[: self.starts[-1]], column.dtype)


class Segments:
    """The segments of a batch's rows."""

    def __init__(self, rows: int, columns: Sequence[pa.Array], names: Sequence[str]) -> None:
        self._columns, self._rows = columns, rows
        self._codes = _joint_codes(columns, names) if columns else None

    def without(self, dropped: np.ndarray | None) -> Runs:
        size = self._rows - (0 if dropped is None else dropped.size)
        if self._codes is None:
            move = None if dropped is None else copy_except
            return Runs(((),) if size else (), np.array([0, size]), move, dropped)
        groups, low, count = self._codes
        if dropped is not None:  # they go last
            groups, low = self._codes.from_zero(), 0
            groups[dropped] = count
        starts, examples = np.zeros(count + 3, np.int64), np.full(count + 1, -1)
        places = pooled(groups.size, np.int32)
        moves = place_by_group(frozen(groups, groups.dtype), low, starts, examples, places)
        present = np.flatnonzero(starts[1 : count + 1] - starts[:count])
        require_few_segments(present.size)
        move = scatter if moves or dropped is not None else None
        keys = self._keys_at(examples[present])
        return Runs(keys, np.append(starts[present], size), move, places)

    def among(self, rows: np.ndarray) -> Runs:
        """For a few rows."""
        if self._codes is None:
            return Runs(((),), np.array([0, rows.size]), gather, rows)
        rows = rows[np.argsort(self._codes.values[rows], kind="stable")]
        _, starts = np.unique(self._codes.values[rows], return_index=True)
        return Runs(self._keys_at(rows[starts]), np.append(starts, rows.size), gather, rows)

    def _keys_at(self, rows: np.ndarray) -> tuple[Key, ...]:
        return tuple(zip(*(_labels(column, rows) for column in self._columns), strict=True))


def _joint_codes(arrays: Sequence[pa.Array], names: Sequence[str]) -> _Codes:
    joint = _codes(arrays[0], names[0])
    for more in map(_codes, arrays[1:], names[1:]):
        values = joint.from_zero()
        values *= more.span
        values += more.from_zero()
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
