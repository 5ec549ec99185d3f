"""Finding the top-level keys and values of JSON objects, one a line.

The same code runs interpreted, on bytes, for logs too small to be worth compiling it.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import overload, register_jitable

from fastope.kernels.csv_cells import STEP, matches
from fastope.kernels.jit import kernel

FINE, BROKEN, TOO_MANY_KEYS = range(3)
_QUOTE, _BACKSLASH, _COMMA, _COLON, _SPACE, _TAB, _FEED, _RETURN = b'"\\,: \t\n\r'
_OPEN, _CLOSE, _OPEN_LIST, _CLOSE_LIST = b"{}[]"
_N, _U, _L, _POINT = b"nul."
_FOLD = 0x20  # the bit in which a brace differs from a bracket
# Nothing here allocates, and counting references would take most of the time.
_INLINED: Any = {"_nrt": False, "forceinline": True}
_helper = register_jitable(**_INLINED)


@kernel(_nrt=False)
def find_fields(
    data: np.ndarray,
    row_starts: np.ndarray,
    row_fields: np.ndarray,
    field_keys: np.ndarray,
    field_rows: np.ndarray,
    field_edges: np.ndarray,
    key_edges: np.ndarray,
    table: np.ndarray,
) -> tuple[int, int, int]:
    """Return a status and the numbers of rows and keys. On a fault, the last row has it.

    `data` ends with a line end, which bounds every loop. Row r starts at `row_starts[r]`, and its
    fields at `row_fields[r]`. Field f has a key and a row, and its value lies between
    `field_edges[2 * f]` and the next edge; likewise key k in `key_edges`. Null values give a key
    but no field, and a line that starts with "[" a row without fields. `table` is all −1.
    """
    at = rows = fields = keys = 0
    while at < len(data):
        at = _after_spaces(data, at)
        if _ends_line(data[at]):
            at += 1
            continue
        row_starts[rows], row_fields[rows] = at, fields
        rows += 1
        if data[at] == _OPEN_LIST:
            while not _ends_line(data[at]):
                at += 1
            continue
        if data[at] != _OPEN:
            return BROKEN, rows, keys
        at = _after_spaces(data, at + 1)
        more, key = data[at] != _CLOSE, -1
        while more:
            key += 1  # most lines have their keys in the same order
            if key >= keys or not _is_key(data, at, key_edges, key):
                stop = _after_string(data, at) if data[at] == _QUOTE else -1
                if stop < 0:
                    return BROKEN, rows, keys
                slot = _slot(data, at, stop, key_edges, table)
                if table[slot] < 0:
                    if 2 * keys == len(key_edges):
                        return TOO_MANY_KEYS, rows, keys
                    table[slot], key_edges[2 * keys], key_edges[2 * keys + 1] = keys, at, stop
                    keys += 1
                key = table[slot]
            stop = at + key_edges[2 * key + 1] - key_edges[2 * key]
            at = _after_spaces(data, stop)
            if data[at] != _COLON:
                return BROKEN, rows, keys
            at = _after_spaces(data, at + 1)
            stop = _after_value(data, at)
            if stop <= at:
                return BROKEN, rows, keys
            if not _is_null(data, at, stop):
                field_keys[fields], field_rows[fields] = key, rows - 1
                field_edges[2 * fields], field_edges[2 * fields + 1] = at, stop
                fields += 1
            at = _after_spaces(data, stop)
            more = data[at] == _COMMA
            if more:
                at = _after_spaces(data, at + 1)
        if data[at] != _CLOSE:
            return BROKEN, rows, keys
        at = _after_spaces(data, at + 1)
        if not _ends_line(data[at]):
            return BROKEN, rows, keys
    row_fields[rows] = fields
    return FINE, rows, keys


def is_cached() -> bool:
    """Whether some process has compiled `find_fields`. Numba has no public way to ask."""
    try:
        return bool(find_fields._cache._cache_file._load_index())
    except (AttributeError, OSError):
        return False


@_helper
def _ends_line(byte: int) -> bool:
    return (byte == _FEED) | (byte == _RETURN)


@_helper
def _after_spaces(data: np.ndarray, at: int) -> int:
    while data[at] == _SPACE or data[at] == _TAB:
        at += 1
    return at


@_helper
def _after_string(data: np.ndarray, at: int) -> int:
    """−1 if the line ends first."""
    while True:
        at += 1
        byte = data[at]
        if byte == _QUOTE:
            return at + 1
        if byte == _BACKSLASH:
            at += 1
            byte = data[at]
        if byte <= _RETURN and _ends_line(byte):
            return -1


@_helper
def _after_value(data: np.ndarray, at: int) -> int:
    """Within lists and objects only the quotes and the balance of brackets are checked."""
    byte = data[at]
    if byte == _QUOTE:
        return _after_string(data, at)
    if byte | _FOLD != _OPEN:
        while byte > _QUOTE and byte != _COMMA and byte | _FOLD != _CLOSE and byte != _OPEN:
            at += 1
            byte = data[at]
        return at
    depth = 0
    while True:
        byte = data[at]
        at = _after_string(data, at) if byte == _QUOTE else at + 1
        if byte | _FOLD == _OPEN:
            depth += 1
        elif byte | _FOLD == _CLOSE:
            depth -= 1
            if not depth:
                return at
        elif at < 0 or _ends_line(byte):
            return -1
        elif byte == _POINT:
            at = _past_numbers(data, at)


def _past_numbers(data: np.ndarray, at: int) -> int:
    """Skip some way ahead, but past no quote, bracket or line end. Only compiled code does."""
    return at


@overload(_past_numbers, jit_options=_INLINED)
def _past_numbers_compiled(data, at):  # type: ignore[no-untyped-def]
    def skip(data, at):  # type: ignore[no-untyped-def]
        while at + STEP < len(data):
            found = np.uint64(0)
            for byte in (_QUOTE, _OPEN, _CLOSE, _OPEN_LIST, _CLOSE_LIST, _FEED, _RETURN):
                found |= matches(data, at, byte)
            if found:
                return at + np.int64(trailing_zeros(found))
            at += STEP
        return at

    return skip


@_helper
def _is_null(data: np.ndarray, at: int, stop: int) -> bool:
    if data[at] != _N or stop - at != 4:
        return False
    return data[at + 1] == _U and data[at + 2] == _L and data[at + 3] == _L


@_helper
def _slot(data: np.ndarray, at: int, stop: int, key_edges: np.ndarray, table: np.ndarray) -> int:
    """The table's slot that holds this key, or the free one where it belongs."""
    hashed = 0
    for k in range(at + 1, stop - 1):
        hashed = (hashed * 33 + data[k]) & 0xFFFFFFF
    slot = (hashed * 0x9E3779B1 >> 15) & (len(table) - 1)
    while table[slot] >= 0 and not _is_key(data, at, key_edges, table[slot]):
        slot = (slot + 1) & (len(table) - 1)
    return slot


@_helper
def _is_key(data: np.ndarray, at: int, key_edges: np.ndarray, key: int) -> bool:
    """A key holds no line end, so the comparison stops within the line."""
    for known in range(key_edges[2 * key], key_edges[2 * key + 1]):
        if data[known] != data[at]:
            return False
        at += 1
    return True
