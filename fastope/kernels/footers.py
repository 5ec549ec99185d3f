"""Copying the row groups out of Parquet footers, which are in Thrift's compact protocol."""

import numpy as np

from fastope.kernels.jit import kernel

# What is found in each footer: where it starts, where its schema ends, its numbers of rows and of
# row groups, and where those groups end.
START, SCHEMA_END, ROWS, GROUPS, GROUPS_END = range(5)
_BYTE, _I16, _I64, _DOUBLE, _BINARY, _LIST, _STRUCT = 3, 4, 6, 7, 8, 9, 12
_MAX_DEPTH = 12


@kernel()
def copy_row_groups(data: np.ndarray, ends: np.ndarray, found: np.ndarray, out: np.ndarray) -> int:
    """Copy the groups of files that lie end to end, with page offsets counted from the first.

    Returns the bytes written, or −1 for a footer that is damaged or out of the ordinary.
    """
    written = base = 0
    fields = np.zeros(_MAX_DEPTH, np.int64)  # the last field of a struct, or a list's element type
    left = np.zeros(_MAX_DEPTH, np.int64)  # the elements left in a list, or −1 in a struct
    for file in range(ends.size):
        end = ends[file] - 8
        length = 0
        for place in range(4 if end >= base else 0):
            length |= np.int64(data[end + place]) << 8 * place
        if not 0 < length <= end - base - 4:
            return -1
        found[file, START] = end - length
        written = _copy_footer(data, base, end, found[file], out, written, fields, left)
        if written < 0:
            return -1
        base = ends[file]
    return written


@kernel()
def _copy_footer(
    data: np.ndarray,
    base: int,
    end: int,
    found: np.ndarray,
    out: np.ndarray,
    written: int,
    fields: np.ndarray,
    left: np.ndarray,
) -> int:
    at, depth, fields[0], left[0] = found[START], 0, 0, -1
    while at < end and depth < _MAX_DEPTH - 1:
        first, in_groups, value = at, depth > 0 and fields[0] == 4, 0
        if left[depth] == 0 or (left[depth] < 0 and data[at] == 0):
            kind, at, depth = 0, at + (left[depth] < 0), depth - 1
        elif left[depth] > 0:
            kind, left[depth] = max(fields[depth], _BYTE), left[depth] - 1
        else:
            kind, step, at = np.int64(data[at] & 15), data[at] >> 4, at + 1
            fields[depth] += step
            if step == 0 or kind == 0 or (depth == 0 and fields[0] > 4):
                return -1
        if depth < 0:
            return -1
        header_end = at
        if kind in (_BYTE, _DOUBLE):
            at += 1 if kind == _BYTE else 8
        elif _I16 <= kind <= _I64 or kind == _BINARY:
            value, at = _varint(data, at, end)
            at += min(value, end) if kind == _BINARY else 0
        elif kind == _LIST:
            value, fields[depth + 1], at = np.int64(data[at] >> 4), data[at] & 15, at + 1
            if value == 15:
                value, at = _varint(data, at, end)
            left[depth + 1] = value
        elif kind == _STRUCT:
            fields[depth + 1], left[depth + 1] = 0, -1
        elif kind > _LIST:
            return -1
        if at > end or written + at - first + 10 > out.size:
            return -1
        if depth == 0 and kind == _I64 and fields[0] == 3:
            found[SCHEMA_END], found[ROWS] = first, value >> 1
        if depth == 0 and kind == _LIST and fields[0] == 4:
            found[GROUPS] = value
            if fields[1] != _STRUCT:
                return -1
        # row_groups[].columns[].meta_data holds the offsets of data, index and dictionary pages.
        is_offset = depth == 5 and fields[2] == 1 and fields[4] == 3 and 9 <= fields[5] <= 11
        is_offset = is_offset and in_groups and kind == _I64 and value > 0
        for place in range(first, header_end if is_offset else at if in_groups else first):
            out[written], written = data[place], written + 1
        if is_offset:
            if value & 1 or base + (value >> 1) > found[START]:
                return -1
            written = put_varint(value + 2 * base, out, written)
        if in_groups and depth == 0:
            found[GROUPS_END] = at
            return written if found[SCHEMA_END] else -1
        depth += kind in (_LIST, _STRUCT)
    return -1


@kernel()
def _varint(data: np.ndarray, at: int, end: int) -> tuple[int, int]:
    """The value and the place after it, which is past `end` if it is cut short or too large."""
    value = 0
    for count in range(min(8, end - at)):
        value |= np.int64(data[at + count] & 127) << 7 * count
        if data[at + count] < 128:
            return value, at + count + 1
    return 0, end + 1


@kernel()
def put_varint(value: int, out: np.ndarray, at: int) -> int:
    while value > 127:
        out[at], at, value = value & 127 | 128, at + 1, value >> 7
    out[at] = value
    return at + 1
