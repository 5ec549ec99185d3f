"""Finding the cells of regular CSV, 64 bytes at a time."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic, register_jitable

from fastope.kernels.jit import kernel

_U = np.uint64
_QUOTE, _FEED, _RETURN = b'"\n\r'
STEP = 64
_helper = register_jitable(_nrt=False, forceinline=True)


@kernel(_nrt=False)
def find_cells(data: np.ndarray, delimiter: int, wanted: np.ndarray, edges: np.ndarray) -> int:
    """Write where each wanted cell starts and stops, within its quotes, and return the rows.

    `data` ends with a line end, and `wanted` has a flag for each column. Empty lines are left out.
    Return −1 for a stray quote, a row of another width, or one that may be blank.
    """
    rows = written = column = start = row_start = 0
    quoted = _U(0)  # all ones while a quote is open
    for base in range(0, len(data), STEP):
        quotes = matches(data, base, _QUOTE)
        line_ends = matches(data, base, _FEED) | matches(data, base, _RETURN)
        borders = line_ends | matches(data, base, delimiter)
        if quotes | quoted:
            within = _running_parity(quotes) ^ quoted
            if not _are_regular(data, base, quotes, within, delimiter):
                return -1
            borders &= ~within
            quoted = _U(np.int64(within) >> 63)
        while borders:
            bit = trailing_zeros(borders)
            borders &= borders - _U(1)
            at = base + np.int64(bit)
            ends_line = line_ends >> bit & _U(1)
            if ends_line and at == row_start:
                start = row_start = at + 1
                continue
            if column == len(wanted):
                return -1
            if wanted[_U(column)]:
                inset = np.int64(data[_U(start)] == _QUOTE)
                edges[_U(written)], edges[_U(written + 1)] = start + inset, at - inset
                written += 2
            column, start = column + 1, at + 1
            if ends_line:
                if column != len(wanted) or _is_blank(data, row_start, at, delimiter):
                    return -1
                rows, column, row_start = rows + 1, 0, start
    return -1 if quoted else rows


@_helper
def _are_regular(data: np.ndarray, base: int, quotes: Any, within: Any, delimiter: int) -> bool:
    """Whether each quote opens a cell, closes one, or stands next to another."""
    while quotes:
        bit = trailing_zeros(quotes)
        quotes &= quotes - _U(1)
        beside = base + np.int64(bit) + (-1 if within >> bit & _U(1) else 1)
        byte = data[beside]  # at −1 this is the last line end
        if not ((byte == delimiter) | (byte == _FEED) | (byte == _RETURN) | (byte == _QUOTE)):
            return False
    return True


@_helper
def _is_blank(data: np.ndarray, at: int, stop: int, delimiter: int) -> bool:
    while at < stop and (data[_U(at)] <= _QUOTE or data[_U(at)] == delimiter):
        at += 1
    return at == stop


@_helper
def _running_parity(bits: Any) -> Any:
    for shift in (1, 2, 4, 8, 16, 32):
        bits ^= bits << _U(shift)
    return bits


@_helper
def matches(data: np.ndarray, base: int, byte: int) -> Any:
    """A bit for each of the next 64 bytes that is this byte. `data` has at least 64."""
    inside = min(base, len(data) - STEP)
    return _compare(data, inside, byte) >> _U(base - inside)


@intrinsic
def _compare(_: Any, data: Any, at: Any, byte: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector, index = ir.VectorType(ir.IntType(8), STEP), ir.IntType(32)
        start = context.make_array(signature.args[0])(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(start, [args[1]]), vector.as_pointer())
        first = builder.insert_element(vector(None), args[2], index(0))
        copies = builder.shuffle_vector(first, first, ir.VectorType(index, STEP)(None))
        equal = builder.icmp_unsigned("==", builder.load(address, align=1), copies)
        return builder.bitcast(equal, ir.IntType(STEP))

    return types.uint64(data, types.int64, types.uint8), emit
