"""Arrow arrays as NumPy arrays, without a copy where the types allow.

Buffers are read directly, because Arrow's `to_numpy` imports pandas.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastope import kernels
from fastope.errors import InputError
from fastope.events.faults import SKIP_HINT, Faults, derive_hint
from fastope.formatting import DECIMAL_PATTERN
from fastope.logs.arrays import pooled, to_arrow
from fastope.logs.arrow_types import is_text
from fastope.logs.batch import MAX_ACTIONS

_LIST_ARRAYS = (
    *(pa.ListArray, pa.LargeListArray, pa.FixedSizeListArray),
    *(pa.ListViewArray, pa.LargeListViewArray),
)
_VIEW_TYPES = (pa.ListViewType, pa.LargeListViewType)
_FLOAT64 = pa.float64()
_NUMBERS = [np.dtype(f"{kind}{size}") for kind in "iuf" for size in (1, 2, 4, 8)[kind == "f" :]]
_DTYPES = {pa.from_numpy_dtype(dtype).id: dtype for dtype in _NUMBERS}
_KERNEL_DTYPES = {key: dtype for key, dtype in _DTYPES.items() if dtype != np.float16}


class Lists(NamedTuple):
    """Row i is `values[starts[i]:stops[i]]`. A null list is empty."""

    values: np.ndarray
    starts: np.ndarray
    stops: np.ndarray

    @property
    def lengths(self) -> np.ndarray:
        return np.subtract(self.stops, self.starts, pooled(self.starts.size, np.int64))

    def row(self, row: int) -> np.ndarray:
        return self.values[self.starts[row] : self.stops[row]]

    def rows_with(self, mask: np.ndarray) -> np.ndarray:
        """Which rows hold one of the values in the mask."""
        places = np.flatnonzero(mask)
        return np.searchsorted(places, self.stops) > np.searchsorted(places, self.starts)

    def at(self, places: np.ndarray, divisors: np.ndarray | None = None) -> np.ndarray:
        """One value from each row; 0 where the place is outside the list."""
        out = pooled(places.size)
        kernels.lists.pick(*self, frozen(places, np.int64), divisors, out)
        return frozen(out)


def frozen(array: np.ndarray, dtype: Any = np.float64) -> np.ndarray:
    """Contiguous and read-only: Numba would compile a kernel anew for each other form."""
    flags = array.flags
    if array.dtype == dtype and flags.c_contiguous and flags.aligned:
        if not flags.writeable:
            return array
        view = array.view()
    else:
        view = pooled(array.shape, dtype)
        view[...] = array
    view.setflags(write=False)
    return view


def constant(value: float, rows: int) -> np.ndarray:
    return _filled(value, 1 << (rows - 1).bit_length())[:rows]


@lru_cache(maxsize=8)
def _filled(value: float, size: int) -> np.ndarray:
    return frozen(np.full(size, value))


@lru_cache(maxsize=8)
def _multiples(step: int, size: int) -> np.ndarray:
    return frozen(np.arange(size) * step, np.int64)


def marked(kernel: Callable[..., bool], values: np.ndarray, *others: Any) -> np.ndarray | None:
    """The mask from one of the mark_ kernels, or None if it is all false."""
    mask = pooled(values.size, bool)
    return mask if kernel(values, *others, mask) else None


def replaced(values: np.ndarray, bad: np.ndarray, value: float) -> np.ndarray:
    """A float64 copy with `value` in the bad places."""
    copy = pooled(values.size)
    kernels.rows.replace_where(frozen(values), frozen(bad, bool), float(value), copy)
    return frozen(copy)


def taken(array: np.ndarray, rows: np.ndarray | None) -> np.ndarray:
    """Some rows of a column of 64-bit values, or all of them."""
    if rows is None:
        return array
    out = pooled(rows.size, np.int64)
    kernels.rows.gather(frozen(array.view(np.int64), np.int64), frozen(rows, np.int64), out)
    return frozen(out.view(array.dtype), array.dtype)


def is_list(array: pa.Array) -> bool:
    return type(array) in _LIST_ARRAYS


def is_primitive(kind: pa.DataType) -> bool:
    return kind.id in _DTYPES or pa.types.is_boolean(kind)


def primitives(array: pa.Array) -> np.ndarray:
    """The values of a number or boolean array, arbitrary where it is null."""
    rows, dtype = len(array), _DTYPES.get(array.type.id)
    if not rows:
        return np.empty(0, np.int64)
    if dtype is None:
        return _bits(array, 1)
    return np.frombuffer(array.buffers()[1], dtype, rows, array.offset * dtype.itemsize)


def as_stored(array: pa.Array) -> np.ndarray | None:
    """Without a copy, if the array holds numbers that a kernel can read, and no null."""
    dtype = _KERNEL_DTYPES.get(array.type.id)
    return None if dtype is None or array.null_count else frozen(primitives(array), dtype)


def nulls(array: pa.Array) -> np.ndarray:
    if pa.types.is_null(array.type):
        return np.ones(len(array), bool)
    return ~_bits(array, 0) if array.null_count else np.zeros(len(array), bool)


def undictionary(array: pa.DictionaryArray, values: np.ndarray, null: Any) -> np.ndarray:
    """Spread `values`, one for each entry of the dictionary, over the rows."""
    places = primitives(array.indices)
    if array.indices.null_count:
        places = np.where(nulls(array.indices), np.int64(values.size), places)
    return np.append(values, np.array(null, values.dtype)).take(places, mode="clip")


def floats(array: pa.Array, column: str) -> tuple[np.ndarray, np.ndarray | None]:
    """Float64 values with NaN for null, and a mask of any cells of text that is no number."""
    kind = array.type
    if is_primitive(kind):
        values = primitives(array)
        return replaced(values, nulls(array), np.nan) if array.null_count else frozen(values), None
    if pa.types.is_dictionary(kind):
        values, words = floats(array.dictionary, column)
        words = None if words is None else undictionary(array, words, False)
        return frozen(undictionary(array, values, np.nan)), words
    if is_text(kind):
        return _parsed(array, column)
    if pa.types.is_decimal(kind):
        # Through text, which rounds correctly: Arrow's direct cast can turn 0.3 into more than 0.3.
        return _parsed(array.cast(pa.string()), column)
    if pa.types.is_null(kind):
        return frozen(np.full(len(array), np.nan)), None
    raise wrong_type(array, column, "numbers")


def wrong_type(array: pa.Array, column: str, needed: str) -> InputError:
    hint = ""
    if is_list(array):
        hint = f" To take each list's first entry, use {derive_hint(column, '{}[1]')}."
    elif pa.types.is_struct(array.type) and array.type.num_fields:
        hint = f" Name one of its fields, such as {f'{column}.{array.type.field(0).name}'!r}."
    elif pa.types.is_temporal(array.type):
        hint = f" For seconds, use {derive_hint(column, 'epoch({})')}."
    return InputError(f"Column {column!r} holds {array.type}, where {needed} are needed.{hint}")


def numbers(column: str, faults: Faults, *, metric: bool = False) -> np.ndarray:
    """A column of the batch as float64, with NaN for null."""
    values, words = floats(faults.batch.columns[column], column)
    if words is not None:
        faults.flag(words, column, f"That is not a number. {SKIP_HINT}", metric=metric)
    return values


def list_parts(column: str, faults: Faults) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """A list column's values, and where each row starts and stops among them."""
    array = faults.batch.columns[column]
    if not is_list(array):
        raise InputError(f"Column {column!r} holds {array.type}, where lists are needed.")
    values = array.values
    if isinstance(array.type, pa.FixedSizeListType):
        values = values[array.offset * array.type.list_size :]
        offsets = _multiples(array.type.list_size, 1 << len(array).bit_length())[: len(array) + 1]
        starts, stops = offsets[:-1], offsets[1:]
    elif isinstance(array.type, _VIEW_TYPES):
        starts = primitives(array.offsets).astype(np.int64)
        stops = starts + primitives(array.sizes)
    else:
        offsets = frozen(primitives(array.offsets), np.int64)
        starts, stops = offsets[:-1], offsets[1:]
    if array.null_count:
        stops = np.where(nulls(array), starts, stops)
    in_order = not isinstance(array.type, _VIEW_TYPES)
    first, last = map(int, (starts[0], stops[-1]) if in_order else (starts.min(), stops.max()))
    if first:
        starts, stops = starts - first, stops - first
    starts, stops = frozen(starts, np.int64), frozen(stops, np.int64)
    if last - first > MAX_ACTIONS and kernels.lists.longest(starts, stops) > MAX_ACTIONS:
        limit = f"The limit is {MAX_ACTIONS:,} entries in a list."
        faults.refuse(stops - starts > MAX_ACTIONS, column, limit)
    return values[first:last], starts, stops


def number_lists(column: str, faults: Faults) -> Lists:
    """A list column as float64, with NaN for a null entry."""
    values, starts, stops = list_parts(column, faults)
    return Lists(floats(values, column)[0], starts, stops)


def matrix_lists(matrix: np.ndarray) -> Lists:
    offsets = frozen(np.arange(len(matrix) + 1) * matrix.shape[1], np.int64)
    return Lists(frozen(matrix.ravel()), offsets[:-1], offsets[1:])


def _bits(array: pa.Array, buffer: int) -> np.ndarray:
    byte, bit = divmod(array.offset, 8)
    packed = np.frombuffer(array.buffers()[buffer], np.uint8, offset=byte)
    return np.unpackbits(packed, count=bit + len(array), bitorder="little")[bit:].view(bool)


def _parsed(array: pa.Array, column: str) -> tuple[np.ndarray, np.ndarray | None]:
    import pyarrow.compute as pc

    text = array.cast(pa.large_string())
    try:
        return floats(text.cast(_FLOAT64), column)
    except pa.ArrowInvalid:
        text = pc.ascii_trim_whitespace(text)
    pattern = f"(?i)^({DECIMAL_PATTERN}|[-+]?(nan|inf|infinity))$"
    valid = primitives(pc.match_substring_regex(text, pattern)) & ~nulls(text)
    readable = text.filter(to_arrow(valid))
    values = np.full(len(text), np.nan)
    values[valid] = primitives(readable.cast(_FLOAT64))
    return frozen(values), ~valid & ~nulls(text)
