"""Loops over ids: 64-bit codes for text, and a hash index."""

import numpy as np

from fastope.kernels.jit import helper, kernel

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_ZERO, _NINE, _MINUS, _POINT, _SPACE = b"09-. "
_NOT_AN_INTEGER = -(2**63)


@helper(forceinline=True)
def _scramble(code: np.uint64) -> np.uint64:
    code = (code ^ (code >> np.uint64(32))) * _GOLDEN
    code = (code ^ (code >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    return code ^ (code >> np.uint64(32))


@helper(forceinline=True)
def _integer(text: np.ndarray, start: int, stop: int) -> int:
    """The integer that prints as this text: "7", " 7" or "7.0", but not "007"."""
    while start < stop and text[start] == _SPACE:
        start += 1
    while start < stop and text[stop - 1] == _SPACE:
        stop -= 1
    if stop - start > 2 and text[stop - 2] == _POINT and text[stop - 1] == _ZERO:
        stop -= 2
    negative = start < stop and text[start] == _MINUS
    start += negative
    if not 0 < stop - start <= 20 or (text[start] == _ZERO and stop - start > 1):
        return _NOT_AN_INTEGER
    value = 0
    for i in range(start, stop):
        if not _ZERO <= text[i] <= _NINE:
            return _NOT_AN_INTEGER
        value = value * 10 + (text[i] - _ZERO)
    # Twenty digits fit a uint64 only up to 1.8e19; beyond that the sum above wraps.
    if stop - start == 20 and (text[start] != _ZERO + 1 or value >= 0):
        return _NOT_AN_INTEGER
    return -value if negative else value


@kernel(_nrt=False)
def text_codes(text: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
    """An integer's own value, so that CSV and Parquet agree; a hash of any other text."""
    for row in range(out.size):
        start, stop = offsets[row], offsets[row + 1]
        out[row] = _integer(text, start, stop)
        if out[row] == _NOT_AN_INTEGER:
            code = _GOLDEN + np.uint64(stop - start)
            for word in range(start, stop, 8):
                packed = np.uint64(0)
                for i in range(word, min(word + 8, stop)):
                    packed = packed << np.uint64(8) | np.uint64(text[i])
                code = _scramble(_scramble(code) ^ packed)
            out[row] = np.int64(code)


@kernel()
def mix_into(hashes: np.ndarray, codes: np.ndarray) -> None:
    for row in range(codes.size):
        so_far = _scramble(np.uint64(hashes[row]) + _GOLDEN)
        hashes[row] = np.int64(_scramble(so_far ^ np.uint64(codes[row])))


@helper(forceinline=True)
def first_slot(code: int, size: int) -> np.uint64:
    """In a hash table whose size is a power of two."""
    return (np.uint64(code) * _GOLDEN >> np.uint64(32)) & np.uint64(size - 1)


@helper(forceinline=True)
def _probe(slots: np.ndarray, keys: np.ndarray, code: int, first: int) -> np.uint64:
    """A slot holds a place among the keys, and is free if that is below `first`."""
    slot = first_slot(code, slots.size)
    while slots[slot] >= first and keys[np.uint64(slots[slot])] != code:
        slot = (slot + np.uint64(1)) & np.uint64(slots.size - 1)
    return slot


@kernel(_nrt=False)
def fill_index(slots: np.ndarray, keys: np.ndarray) -> None:
    """`slots` starts as −1, and its size is a power of two above the number of keys."""
    for place in range(keys.size):
        slots[_probe(slots, keys, keys[place], np.int64(0))] = place


@kernel(_nrt=False)
def look_up(slots: np.ndarray, keys: np.ndarray, codes: np.ndarray, out: np.ndarray) -> None:
    for row in range(codes.size):
        out[row] = slots[_probe(slots, keys, np.int64(codes[row]), np.int64(0))]


@kernel(_nrt=False)
def find_in_lists(
    values: np.ndarray, starts: np.ndarray, stops: np.ndarray, codes: np.ndarray, out: np.ndarray
) -> None:
    """The place of each row's code in its list: −1 if it is absent or stands twice."""
    for row in range(codes.size):
        place, matches = -1, 0
        for k in range(np.uint64(starts[row]), np.uint64(stops[row])):
            if values[k] == codes[row]:
                place, matches = np.int64(k), matches + 1
        out[row] = place - starts[row] if matches == 1 else -1


@kernel()
def mark_repeats(codes: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
    """Whether each list holds some code twice."""
    longest, size = 0, 1024
    for row in range(out.size):
        longest = max(longest, offsets[row + 1] - offsets[row])
    while size < 8 * longest:
        size *= 2
    slots = np.full(size, -1)
    for row in range(out.size):
        first, repeats = offsets[row], False
        for entry in range(first, offsets[row + 1]):
            slot = _probe(slots, codes, codes[np.uint64(entry)], first)
            repeats |= slots[slot] >= first
            slots[slot] = entry
        out[row] = repeats
