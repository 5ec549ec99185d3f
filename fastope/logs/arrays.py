"""Between Arrow and NumPy by way of buffers, because pa.array() and to_numpy() import pandas."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from fastope.logs.arrow_types import without_views

Bytes = bytes | bytearray | memoryview
_MOST_POOLED_BYTES = 2**25


def to_arrow(values: np.ndarray, valid: np.ndarray | None = None) -> pa.Array:
    data = _bitmap(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    validity = None if valid is None or valid.all() else _bitmap(valid)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, data])


def to_numpy(array: pa.Array, dtype: type, null: float = 0) -> np.ndarray:
    array = array.cast(pa.from_numpy_dtype(dtype))
    if not len(array):
        return np.empty(0, dtype)
    values: np.ndarray = np.frombuffer(array.buffers()[1], dtype, array.offset + len(array))
    values = values[array.offset :]
    return np.where(flags(array.is_valid()), values, dtype(null)) if array.null_count else values


def flags(array: pa.Array) -> np.ndarray:
    """A boolean array, with False for null."""
    return to_numpy(array, np.uint8).view(bool)


def strings(values: Iterable[str]) -> pa.Array:
    encoded = [value.encode(errors="replace") for value in values]
    return between(b"".join(encoded), np.cumsum([0, *map(len, encoded)])).view(pa.string())


def between(data: Bytes, offsets: np.ndarray) -> pa.Array:
    """The bytes from each offset to the next, without a copy."""
    buffers = [None, pa.py_buffer(offsets.astype(np.int32, copy=False)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)


def spans(data: Bytes, starts: np.ndarray, stops: np.ndarray) -> pa.Array:
    """The bytes from each start to its stop. The spans are in order and do not overlap."""
    edges = np.append(np.column_stack([starts, stops]).ravel(), len(data))
    return between(data, edges).take(to_arrow(np.arange(0, 2 * len(starts), 2)))


def to_lists(lengths: np.ndarray, items: pa.Array, valid: np.ndarray | None = None) -> pa.Array:
    offsets = to_arrow(np.append(0, np.cumsum(lengths)).astype(np.int32))
    return pa.ListArray.from_arrays(
        offsets, items, mask=None if valid is None else to_arrow(~valid)
    )


def list_lengths(lists: pa.Array) -> np.ndarray:
    return to_numpy(lists.value_lengths(), np.int64)


def with_items(lists: pa.Array, items: pa.Array) -> pa.Array:
    """Lists of the same shape, with `items` in place of their flattened items."""
    return to_lists(list_lengths(lists), items, flags(lists.is_valid()))


def places_within(lengths: np.ndarray) -> np.ndarray:
    """For lists of these lengths laid end to end, each entry's place in its list."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def take(array: pa.Array, places: np.ndarray, valid: np.ndarray | None = None) -> pa.Array:
    """Of an array of any type. Null where a place is not `valid`."""
    return array.cast(without_views(array.type)).take(to_arrow(places, valid))


def nulled(array: pa.Array, unwanted: np.ndarray) -> pa.Array:
    return take(array, np.arange(len(array)), ~unwanted) if unwanted.any() else array


def pooled(shape: int | tuple[int, ...], dtype: Any = np.float64) -> np.ndarray:
    """Uninitialised, from Arrow's pool: malloc would fault in fresh pages for every block."""
    size = math.prod(shape) if isinstance(shape, tuple) else shape
    size *= np.dtype(dtype).itemsize
    if size > _MOST_POOLED_BYTES:  # the pool would keep it, on top of what it keeps already
        pa.default_memory_pool().release_unused()
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, pa.allocate_buffer(size))


def concatenated(arrays: Sequence[np.ndarray]) -> np.ndarray:
    shape = sum(map(len, arrays)), *arrays[0].shape[1:]
    return np.concatenate(arrays, out=pooled(shape, arrays[0].dtype))


def where_byte(data: Bytes, byte: bytes) -> np.ndarray:
    return np.equal(np.frombuffer(data, np.uint8), byte[0], out=pooled(len(data), bool))


def has_byte(data: Bytes, byte: bytes) -> bool:
    return bool(where_byte(data, byte).any())


def _bitmap(mask: np.ndarray) -> pa.Buffer:
    return pa.py_buffer(np.packbits(mask, bitorder="little"))
