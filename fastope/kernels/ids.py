"""Loops over ids: 64-bit codes for text, and a hash index."""

import numpy as np

from fastope.kernels.jit import helper, kernel

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_ZERO, _NINE, _MINUS, _POINT, _SPACE = b"09-. "
_NOT_AN_INTEGER = -(2**63)


@kernel(forceinline=True)
def _scramble(code: np.uint64) -> np.uint64:
    code = (code ^ (code >> np.uint64(32))) * _GOLDEN
    code = (code ^ (code >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    return code ^ (code >> np.uint64(32))


@kernel(forceinline=True)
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


@kernel()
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


@kernel(forceinline=True)
def _probe(slots: np.ndarray, keys: np.ndarray, code: int) -> int:
    mask = slots.size - 1
    slot = np.int64((np.uint64(code) * _GOLDEN) >> np.uint64(32)) & mask
    while slots[np.uint64(slot)] >= 0 and keys[np.uint64(slots[np.uint64(slot)])] != code:
        slot = (slot + 1) & mask
    return int(slot)


@kernel()
def fill_index(slots: np.ndarray, keys: np.ndarray) -> None:
    """`slots` starts as −1, and its size is a power of two above the number of keys."""
    for place in range(keys.size):
        slots[_probe(slots, keys, keys[place])] = place


@kernel()
def look_up(slots: np.ndarray, keys: np.ndarray, codes: np.ndarray, out: np.ndarray) -> None:
    for row in range(codes.size):
        out[row] = slots[np.uint64(_probe(slots, keys, np.int64(codes[row])))]


@kernel()
def find_in_lists(
    values: np.ndarray, starts: np.ndarray, stops: np.ndarray, codes: np.ndarray, out: np.ndarray
) -> None:
    """The `sole_place` of each row's code in its list."""
    for row in range(codes.size):
        out[row] = sole_place(values, starts[row], stops[row], codes[row])


@helper(forceinline=True)
def sole_place(values: np.ndarray, start: int, stop: int, code: int) -> int:
    """Counted from `start`: −1 if the code is absent or stands twice."""
    place, matches = -1, 0
    for k in range(start, stop):
        if values[k] == code:
            place, matches = k - start, matches + 1
    return place if matches == 1 else -1


@kernel(_nrt=False)
def chances_of_choice(
    chosen: np.ndarray, logged: np.ndarray, floor: np.ndarray | None, top: float, out: np.ndarray
) -> None:
    for row in range(out.size):
        out[row] = top * (chosen[row] == logged[row]) + (0.0 if floor is None else floor[row])


@kernel()
def mark_repeats(codes: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
    """Whether each list holds some code twice."""
    slots = np.empty(0, np.int32)
    for row in range(out.size):
        keys, size = codes[offsets[row] : offsets[row + 1]], 8
        while size < 4 * keys.size:
            size *= 2
        if size > slots.size:
            slots = np.empty(size, np.int32)
        table, out[row] = slots[:size], False
        table[:] = -1
        for place in range(keys.size):
            slot = _probe(table, keys, keys[place])
            out[row] |= table[slot] >= 0
            table[slot] = place
