"""Matching a target table's dates and times with a log's, however each stores them."""

import numpy as np
import pyarrow as pa

from fastope.events.arrays import frozen, nulls, undictionary
from fastope.events.instants import nanoseconds
from fastope.logs.arrays import to_numpy
from fastope.logs.arrow_types import decoded_type, is_text


def holds_instants(array: pa.Array) -> bool:
    """By its type, or by its first values if it is text."""
    kind = decoded_type(array.type)
    if is_text(kind):
        return any(nanoseconds(text or "") is not None for text in array[:100].to_pylist())
    return pa.types.is_timestamp(kind) or pa.types.is_date(kind)


def instant_codes(array: pa.Array, codes: np.ndarray) -> np.ndarray:
    """The ids' `codes`, with that of each date or time replaced by its nanoseconds."""
    if is_text(array.type):
        array = array.cast(pa.large_string()).dictionary_encode()
    if pa.types.is_dictionary(array.type):
        found, is_instant = _instants(array.dictionary)
        found, is_instant = (undictionary(array, each, 0) for each in (found, is_instant))
    else:
        found, is_instant = _instants(array)
    return frozen(np.where(is_instant, found, codes), np.int64)


def _instants(array: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Nanoseconds, which wrap around in far centuries, and 1 where a value is an instant."""
    kind = array.type
    if is_text(kind):
        parsed = [nanoseconds(text or "") for text in array.to_pylist()]
        wrapped = np.array([(each or 0) % 2**64 for each in parsed], np.uint64).view(np.int64)
        return wrapped, np.array([each is not None for each in parsed], np.int64)
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        found = to_numpy(array.cast(pa.timestamp("ns"), safe=False), np.int64)
        return found, (~nulls(array)).astype(np.int64)
    return np.zeros(len(array), np.int64), np.zeros(len(array), np.int64)
