"""Loops over the entries of lists: numbering them, and matching their codes row by row."""

import numpy as np

from fastope.kernels.ids import first_slot
from fastope.kernels.jit import helper, kernel
from fastope.kernels.layout import LANES
from fastope.kernels.lists import Lists


@kernel(_nrt=False)
def count_from(firsts: np.ndarray, step: int, lengths: np.ndarray, out: np.ndarray) -> None:
    """`out` needs LANES spare places at its end.

    Whole blocks are written, because the end of a loop of uneven length is mispredicted.
    """
    start = 0
    for row in range(lengths.size):
        at, value, stop = start, firsts[row], start + lengths[row]
        while at < stop:
            for k in range(LANES):
                out[np.uint64(at + k)] = value + k * step
            at, value = at + LANES, value + LANES * step
        start = stop


@helper(forceinline=True)
def _slot(table: np.ndarray, row: int, code: int) -> np.uint64:
    """Where this row's code is in a hash table, or would go.

    A slot holds a row, a code and an entry. That of another row is free, so none need be cleared.
    """
    slot = first_slot(code, len(table))
    while table[slot, 0] == row and table[slot, 1] != code:
        slot = (slot + np.uint64(1)) & np.uint64(len(table) - 1)
    return slot


@kernel(_nrt=False)
def find_by_row(
    among: Lists, lengths: np.ndarray, codes: np.ndarray, table: np.ndarray, out: np.ndarray
) -> None:
    (values, starts, stops), first = among, 0
    for row in range(lengths.size):
        for entry in range(np.uint64(starts[row]), np.uint64(stops[row])):
            slot = _slot(table, row, values[entry])
            table[slot, 2] = -1 if table[slot, 0] == row else np.int64(entry)
            table[slot, 0], table[slot, 1] = row, values[entry]
        for wanted in range(np.uint64(first), np.uint64(first + lengths[row])):
            slot = _slot(table, row, codes[wanted])
            out[wanted] = table[slot, 2] if table[slot, 0] == row else -1
        first += lengths[row]


@kernel(_nrt=False)
def unite_by_row(
    known: Lists,
    more: Lists,
    chances: np.ndarray,
    table: np.ndarray,
    out: np.ndarray,
    lengths: np.ndarray,
) -> int:
    """Each row's `known` codes, then the others of `more` that have a chance. Returns how many."""
    size = 0
    for row in range(lengths.size):
        first = size
        for entry in range(np.uint64(known[1][row]), np.uint64(known[2][row])):
            size = _append_new(table, row, known[0][entry], out, size)
        for entry in range(np.uint64(more[1][row]), np.uint64(more[2][row])):
            if chances[entry] > 0:
                size = _append_new(table, row, more[0][entry], out, size)
        lengths[row] = size - first
    return size


@helper(forceinline=True)
def _append_new(table: np.ndarray, row: int, code: int, out: np.ndarray, size: int) -> int:
    slot = _slot(table, row, code)
    is_new = table[slot, 0] != row
    table[slot, 0], table[slot, 1], out[np.uint64(size)] = row, code, code
    return size + is_new


@kernel(_nrt=False)
def add_means(
    lengths: np.ndarray,
    chances: np.ndarray,
    found: np.ndarray,
    values: np.ndarray,
    absent: float,
    out: np.ndarray,
) -> None:
    """Adds each row's Σ chance · values[found], with `absent` where `found` is negative."""
    first = 0
    for row in range(lengths.size):
        total = 0.0
        for entry in range(np.uint64(first), np.uint64(first + lengths[row])):
            value = absent if found[entry] < 0 else values[np.uint64(found[entry])]
            total += chances[entry] * value if chances[entry] > 0 else 0.0
        out[row], first = out[row] + total, first + lengths[row]
