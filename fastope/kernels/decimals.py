"""Decimal text to the nearest float64, eight digits at a time.

The method is Eisel and Lemire's (Lemire 2021, "Number parsing at a gigabyte per second"). What it
cannot settle, and whatever is not a plain number, is left to the caller.

Cell k lies between `edges[places[k]]` and the next edge, and is null if its place is negative.
`data` has at least eight bytes, and no digit follows a cell.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import leading_zeros, trailing_zeros
from numba.extending import intrinsic, register_jitable

from fastope.kernels.jit import kernel

PARSED, NULL, OTHER = range(3)
_U = np.uint64
_ZERO, _MINUS, _PLUS, _E, _POINT, _COMMA, _SPACE, _OPEN, _CLOSE = b"0-+e., []"
_EXPONENTS = range(-130, 61)  # far from overflow and from subnormal numbers
_LOWEST, _HIGHEST = _EXPONENTS[0], _EXPONENTS[-1]
_TENS = np.array([10**k for k in range(20)], _U)
_helper = register_jitable(_nrt=False, forceinline=True)


def _power_of_ten(exponent: int) -> tuple[int, int, int]:
    """The top 128 bits of 10^exponent in two words, and the power of two that scales them."""
    scaled = 10**exponent << 1024 if exponent >= 0 else (1 << 1024) // 10**-exponent
    dropped = scaled.bit_length() - 128
    return *divmod(scaled >> dropped, 2**64), dropped - 1024


_HIGH, _LOW, _SCALES = (
    np.array(part, kind)
    for part, kind in zip(
        zip(*map(_power_of_ten, _EXPONENTS), strict=True), (_U, _U, np.int64), strict=True
    )
)


@kernel(_nrt=False)
def parse_numbers(
    data: np.ndarray,
    edges: np.ndarray,
    places: np.ndarray,
    point: int,
    bits: np.ndarray,
    outcomes: np.ndarray,
) -> None:
    for row, place in enumerate(places):
        if place < 0 or edges[place] == edges[place + 1]:
            outcomes[row] = NULL
        else:
            stop = np.int64(edges[place + 1])
            bits[row], end = _number(data, np.int64(edges[place]), stop, point)
            outcomes[row] = PARSED if end == stop else OTHER


@kernel(_nrt=False)
def parse_number_lists(
    data: np.ndarray, edges: np.ndarray, places: np.ndarray, bits: np.ndarray, lengths: np.ndarray
) -> int:
    """Of cells like [0.2, 0.8]. Return the number of items, or −1. A null list has length −1."""
    count = 0
    for row, place in enumerate(places):
        if place < 0 or edges[place] == edges[place + 1]:
            lengths[row] = -1
            continue
        at, last, first = np.int64(edges[place]), np.int64(edges[place + 1]) - 1, count
        if data[at] != _OPEN or data[last] != _CLOSE:
            return -1
        at += at + 1 == last
        while at < last:
            bits[count], at = _number(data, at + 1 + (data[at + 1] == _SPACE), last, _POINT)
            if at < 0 or (at < last and data[at] != _COMMA):
                return -1
            count += 1
        lengths[row] = count - first
    return count


@_helper
def _number(data: np.ndarray, at: int, stop: int, point: int) -> tuple[Any, int]:
    """The float's bits and the offset after it, which is −1 on failure."""
    negative = data[_U(at)] == _MINUS
    at += negative
    start, digits, exponent = at, _U(0), 0
    while at < stop and _is_digit(data[_U(at)]):
        digits = digits * _U(10) + _U(data[_U(at)] - _ZERO)
        at += 1
    if at == start or at - start > 19:
        return _U(0), -1
    if at < stop and data[_U(at)] == point:
        at += 1
        count = 8
        while count == 8:
            value, count = _eight_digits(data, at)
            if digits >= _TENS[_U(19 - count)]:
                return _U(0), -1
            digits = digits * _TENS[_U(count)] + value
            at, exponent = at + count, exponent - count
    if at < stop and data[_U(at)] | 0x20 == _E:
        sign = data[at + 1]
        at += 1 + ((sign == _MINUS) | (sign == _PLUS))
        value, count = _eight_digits(data, at)
        if not count:
            return _U(0), -1
        at += count
        exponent += -np.int64(value) if sign == _MINUS else np.int64(value)
    bits, is_sure = _nearest(digits, exponent)
    return bits | _U(negative) << _U(63), at if is_sure else -1


@_helper
def _is_digit(byte: int) -> bool:
    return _ZERO <= byte <= _ZERO + 9


@_helper
def _eight_digits(data: np.ndarray, at: int) -> tuple[Any, int]:
    """The value and the length of the run of digits here, up to eight."""
    inside = min(at, len(data) - 8)
    word = (_load(data, inside) >> _U(8 * min(at - inside, 7))) ^ _U(0x3030303030303030)
    others = ((word + _U(0x7676767676767676)) | word) & _U(0x8080808080808080)
    count = np.int64(trailing_zeros(others)) >> 3
    word = word << _U(32 - 4 * count) << _U(32 - 4 * count)
    word = (word * _U(10) + (word >> _U(8))) & _U(0x00FF00FF00FF00FF)
    word = (word * _U(100) + (word >> _U(16))) & _U(0x0000FFFF0000FFFF)
    return (word * _U(10000) + (word >> _U(32))) & _U(0xFFFFFFFF), count


@_helper
def _nearest(digits: Any, exponent: int) -> tuple[Any, bool]:
    """The bits of the float nearest to digits × 10^exponent, and whether that is certain."""
    if not digits:
        return _U(0), True
    if not _LOWEST <= exponent <= _HIGHEST:
        return _U(0), False
    power, zeros = _U(exponent - _LOWEST), leading_zeros(digits)
    digits <<= zeros
    carried = _high_product(digits, _LOW[power])
    low = digits * _HIGH[power] + carried
    high = _high_product(digits, _HIGH[power]) + _U(low < carried)
    # The exact product lies less than 2 above (high, low), so only a near tie is in doubt.
    shift = _U(10) + (high >> _U(63))
    half = _U(1) << (shift - _U(1))
    rest = high & (half + half - _U(1))
    if (rest == half and low == _U(0)) or (rest == half - _U(1) and low >= ~_U(1)):
        return _U(0), False
    biased = np.int64(shift) + 128 + _SCALES[power] - np.int64(zeros) + 52 + 1023
    return (_U(biased - 1) << _U(52)) + (high >> shift) + _U(rest >= half), True


@intrinsic
def _load(_: Any, data: Any, at: Any) -> Any:
    """Eight bytes, the first of them lowest."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = context.make_array(signature.args[0])(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(start, [args[1]]), ir.IntType(64).as_pointer())
        return builder.load(address, align=1)

    return types.uint64(data, types.int64), emit


@intrinsic
def _high_product(_: Any, a: Any, b: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(*(builder.zext(word, wide) for word in args))
        return builder.trunc(builder.lshr(product, wide(64)), ir.IntType(64))

    return types.uint64(types.uint64, types.uint64), emit
