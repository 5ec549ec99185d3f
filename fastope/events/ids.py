"""Ids of actions, users and keys as 64-bit codes, so that 7, 7.0 and "7" are one id."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from fastope.events.arrays import (
    Lists,
    as_stored,
    frozen,
    is_primitive,
    list_parts,
    nulls,
    primitives,
    undictionary,
    wrong_type,
)
from fastope.events.faults import SKIP_HINT, Faults, where_hint
from fastope.kernels.ids import fill_index, find_in_lists, look_up, mix_into, text_codes
from fastope.logs.arrays import pooled

NULL_CODE = -(2**63)
# Ids of these types are known by their text, as a CSV file or a partition would give it.
_PRINTED = (pa.types.is_temporal, pa.types.is_floating, pa.types.is_decimal, pa.types.is_null)


def id_codes(array: pa.Array, column: str) -> np.ndarray:
    """A whole number's own value, a hash of any other id, and NULL_CODE for null or NaN."""
    if pa.types.is_dictionary(array.type):
        codes = undictionary(array, id_codes(array.dictionary, column), NULL_CODE)
    elif is_primitive(array.type):
        codes = primitives(array)
        if codes.dtype.kind == "f":
            codes = _float_codes(array, column)
    else:
        codes = _text_codes(array, column)
    codes = frozen(codes, np.int64)
    return frozen(np.where(nulls(array), NULL_CODE, codes), np.int64) if array.null_count else codes


def value_codes(ids: Iterable[int | str]) -> np.ndarray:
    """The codes of Python ids."""
    encoded = [str(value).encode() for value in ids]
    offsets = np.cumsum([0, *map(len, encoded)])
    return frozen(_hashed(np.frombuffer(b"".join(encoded), np.uint8), offsets), np.int64)


def ids(column: str, faults: Faults) -> np.ndarray:
    """The codes of a column of the batch, in which null is a fault."""
    return frozen(narrow_ids(column, faults), np.int64)


def narrow_ids(column: str, faults: Faults) -> np.ndarray:
    """As `ids`, but signed integers keep their own width."""
    array = faults.batch.columns[column]
    if (codes := as_stored(array)) is not None and codes.dtype.kind == "i":
        return codes
    codes = id_codes(array, column)
    if codes.min() == NULL_CODE:
        cause = f"An id is needed here. {where_hint(column)} {SKIP_HINT}"
        faults.flag(codes == NULL_CODE, column, cause)
    return codes


def id_lists(column: str, faults: Faults, id_field: str = "id") -> Lists:
    values, starts, stops = list_parts(column, faults)
    return Lists(id_codes(split_ids(values, id_field)[0], column), starts, stops)


def split_ids(entries: pa.Array, id_field: str) -> tuple[pa.Array, dict[str, pa.Array]]:
    """Ids and any other fields. In a struct the id is `id_field`, or else "id", or the first."""
    if not (pa.types.is_struct(entries.type) and entries.type.num_fields):
        return entries, {}
    fields = dict(zip(entries.type.names, entries.flatten(), strict=True))
    return fields.pop(next(name for name in (id_field, "id", *fields) if name in fields)), fields


def places_in(lists: Lists, codes: np.ndarray) -> np.ndarray:
    """The place of each row's id in its own list: −1 if it is absent or stands twice."""
    places = pooled(codes.size, np.int64)
    find_in_lists(*lists, codes, places)
    return places


def hashed(columns: Iterable[np.ndarray], rows: int, seed: int = 0) -> np.ndarray:
    """One well-mixed 64-bit hash of each row's codes, the same on every machine."""
    hashes = pooled(rows, np.int64)
    hashes[:] = seed
    for codes in columns:
        mix_into(hashes, frozen(codes, np.int64))
    return frozen(hashes, np.int64)


class Index:
    """Finds codes among a fixed set."""

    def __init__(self, keys: np.ndarray) -> None:
        self._keys = keys
        self._slots = np.full(4 << keys.size.bit_length(), -1, np.int32)
        fill_index(self._slots, frozen(keys, np.int64))

    def find(self, codes: np.ndarray) -> np.ndarray:
        """Each code's (last) place among the keys, or −1."""
        places = pooled(codes.size, np.int64)
        keys = frozen(self._keys, np.int64)
        look_up(frozen(self._slots, np.int32), keys, frozen(codes, codes.dtype), places)
        return places


def _float_codes(array: pa.Array, column: str) -> np.ndarray:
    values = primitives(array).astype(np.float64)
    whole = (values == np.floor(values)) & (np.abs(values) < 2.0**63)
    codes = np.where(whole, values, 0).astype(np.int64)
    if (whole | np.isnan(values) | nulls(array)).all():
        return np.where(whole, codes, NULL_CODE)
    return np.where(np.isnan(values), NULL_CODE, np.where(whole, codes, _text_codes(array, column)))


def _text_codes(array: pa.Array, column: str) -> np.ndarray:
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    try:
        if any(test(array.type) for test in _PRINTED):
            array = array.cast(pa.string())
        elif array.type not in (pa.string(), pa.large_string()):
            array = array.cast(pa.large_binary())
    except pa.ArrowException:
        raise wrong_type(array, column, "ids") from None
    if not len(array):
        return np.empty(0, np.int64)
    width = 4 if array.type == pa.string() else 8
    _, offsets, text = array.buffers()
    return _hashed(
        np.frombuffer(text or b"", np.uint8),
        np.frombuffer(offsets, f"i{width}", len(array) + 1, array.offset * width),
    )


def _hashed(text: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    codes = pooled(offsets.size - 1, np.int64)
    text_codes(frozen(text, np.uint8), frozen(offsets, np.int64), codes)
    return codes
