"""Decimal text to the nearest float64.

The method is Eisel and Lemire's (Lemire 2021, "Number parsing at a gigabyte per second"). What it
cannot settle, and whatever is not a plain number, is left to the caller.

Cell k lies between `edges[places[k]]` and the next edge, and is null if its place is negative.
A byte that is no digit follows each cell.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import leading_zeros, trailing_zeros
from numba.extending import intrinsic, register_jitable

from fastope.kernels.jit import kernel

# A cell's form. The first three are parsed. UNUSUAL ones, such as 007, may be meant as text.
WHOLE, DECIMAL, UNUSUAL, NULL, OTHER = 1, 2, 4, 8, 16
_U = np.uint64
_ZERO, _MINUS, _PLUS, _E, _POINT, _COMMA, _SPACE, _OPEN, _CLOSE = b"0-+e., []"
_EXPONENTS = range(-130, 61)  # far from overflow and from subnormal numbers
_LOWEST, _HIGHEST = _EXPONENTS[0], _EXPONENTS[-1]
_MOST_DIGITS, _EXACT_DIGITS, _LANES = 19, 15, 32
_TENS = np.array([10**k for k in range(_MOST_DIGITS + 1)], _U)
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
    forms: np.ndarray,
    discern: bool | None,
) -> int:
    """Return the union of the cells' forms.

    If `discern` is None, quicker code is compiled, to which every parsed cell is DECIMAL.
    """
    seen = 0
    for row in range(places.size):
        place, form = places[row], NULL
        if place >= 0 and edges[_U(place)] != edges[_U(place + 1)]:
            stop = np.int64(edges[_U(place + 1)])
            bits[row], end, form = _number(data, np.int64(edges[_U(place)]), stop, point)
            if discern is None:
                form = DECIMAL
            form = form if end == stop else OTHER
        forms[row] = form
        seen |= form
    return seen


@kernel(_nrt=False)
def parse_number_lists(
    data: np.ndarray, edges: np.ndarray, places: np.ndarray, bits: np.ndarray, lengths: np.ndarray
) -> tuple[int, int]:
    """Of cells like [0.2, 0.8]. Return the number of items, or −1, and the union of their forms.

    A null list has length −1.
    """
    count = seen = 0
    for row, place in enumerate(places):
        if place < 0 or edges[place] == edges[place + 1]:
            lengths[row] = -1
            continue
        at, last, first = np.int64(edges[place]), np.int64(edges[place + 1]) - 1, count
        if data[at] != _OPEN or data[last] != _CLOSE:
            return -1, seen
        at += at + 1 == last
        while at < last:
            start = at + 1 + (data[at + 1] == _SPACE)
            bits[count], at, form = _number(data, start, last, _POINT)
            if at < 0 or (at < last and data[at] != _COMMA):
                return -1, seen
            count, seen = count + 1, seen | form
        lengths[row] = count - first
    return count, seen


@_helper
def _number(data: np.ndarray, at: int, stop: int, point: int) -> tuple[Any, int, int]:
    """The float's bits, the offset after it, which is −1 on failure, and its form."""
    negative = data[_U(at)] == _MINUS
    start = at + negative
    digits, at = _few_digits(data, start)
    if at == start or at - start > _MOST_DIGITS:
        return _U(0), -1, OTHER
    exponent, whole_end = 0, at
    is_odd = (data[_U(start)] == _ZERO) & (at - start > 1)
    if at < stop and data[_U(at)] == point:
        fraction, count = _many_digits(data, at + 1)
        shift = min(count, _MOST_DIGITS)  # only after "0." may there be more
        if count < 0 or digits >= _TENS[_U(_MOST_DIGITS - shift)]:
            return _U(0), -1, OTHER
        is_odd |= count == 0
        digits = digits * _TENS[_U(shift)] + fraction
        at, exponent = at + 1 + count, -count
    if at < stop and data[_U(at)] | 0x20 == _E:
        sign = data[at + 1]
        start = at + 1 + ((sign == _MINUS) | (sign == _PLUS))
        power, at = _few_digits(data, start)
        if not 0 < at - start <= 3:
            return _U(0), -1, OTHER
        exponent += -np.int64(power) if sign == _MINUS else np.int64(power)
    if at == whole_end and at - start <= _EXACT_DIGITS:
        is_odd |= negative & (digits == _U(0))
        bits = np.float64(np.int64(digits)).view(np.uint64)
        return bits | _U(negative) << _U(63), at, UNUSUAL if is_odd else WHOLE
    bits, is_sure = _nearest(digits, exponent)
    form = UNUSUAL if is_odd | (at == whole_end) else DECIMAL
    return bits | _U(negative) << _U(63), at if is_sure else -1, form


@_helper
def _few_digits(data: np.ndarray, at: int) -> tuple[Any, int]:
    """The value of a run of digits, which may overflow, and the offset after it."""
    value = _U(0)
    while _ZERO <= data[_U(at)] <= _ZERO + 9:
        value = value * _U(10) + _U(data[_U(at)] - _ZERO)
        at += 1
    return value, at


@_helper
def _many_digits(data: np.ndarray, at: int) -> tuple[Any, int]:
    """The value and the length of a run of digits. The length is −1 if the value is too large."""
    if not _LANES <= at <= len(data) - _LANES or data[_U(at + 1)] < _ZERO:
        value, stop = _few_digits(data, at)
        return value, stop - at if stop - at <= _MOST_DIGITS else -1
    count = np.int64(trailing_zeros(_not_digits(data, at)))
    top, high, middle, low = _eights(data, at + count - _LANES, _LANES - count)
    fits = (count < _LANES) & (top == _U(0)) & (high < _U(1000))
    return (high * _U(10**8) + middle) * _U(10**8) + low, count if fits else -1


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
    if ((rest == half) & (low == _U(0))) | ((rest == half - _U(1)) & (low >= ~_U(1))):
        return _U(0), False
    biased = np.int64(shift) + 128 + _SCALES[power] - np.int64(zeros) + 52 + 1023
    return (_U(biased - 1) << _U(52)) + (high >> shift) + _U(rest >= half), True


def _filled(bits: int, value: Any) -> Any:
    return ir.VectorType(ir.IntType(bits), 8 * _LANES // bits)(value)


def _digit_values(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    zeros = _filled(8, _ZERO)
    start = context.make_array(signature.args[0])(context, builder, args[0]).data
    address = builder.bitcast(builder.gep(start, [args[1]]), zeros.type.as_pointer())
    return builder.sub(builder.load(address, align=1), zeros)


@intrinsic
def _not_digits(_: Any, data: Any, at: Any) -> Any:
    """A bit for each of the next 32 bytes that is no digit."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = _digit_values(context, builder, signature, args)
        return builder.bitcast(builder.icmp_unsigned(">", values, _filled(8, 9)), ir.IntType(32))

    return types.uint32(data, types.int64), emit


@intrinsic
def _eights(_: Any, data: Any, at: Any, skipped: Any) -> Any:
    """The next 32 digits as four numbers of eight, with the first few taken as 0."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lane = ir.IntType(32)
        first = builder.insert_element(_filled(8, None), args[2], lane(0))
        limit = builder.shuffle_vector(first, first, ir.VectorType(lane, _LANES)(None))
        used = builder.icmp_signed(">=", _filled(8, list(range(_LANES))), limit)
        values = _digit_values(context, builder, signature, args)
        values = builder.select(used, values, _filled(8, 0))
        for bits, factor in ((16, 10), (32, 100), (64, 10000)):
            pairs = builder.bitcast(values, _filled(bits, 0).type)
            leading = builder.and_(pairs, _filled(bits, 2 ** (bits // 2) - 1))
            trailing = builder.lshr(pairs, _filled(bits, bits // 2))
            values = builder.add(builder.mul(leading, _filled(bits, factor)), trailing)
        numbers = [builder.extract_element(values, lane(k)) for k in range(4)]
        return context.make_tuple(builder, signature.return_type, numbers)

    return types.UniTuple(types.uint64, 4)(data, types.int64, types.int8), emit


@intrinsic
def _high_product(_: Any, a: Any, b: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(*(builder.zext(word, wide) for word in args))
        return builder.trunc(builder.lshr(product, wide(64)), ir.IntType(64))

    return types.uint64(types.uint64, types.uint64), emit
