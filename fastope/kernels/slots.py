"""Loops over the slots of ranked lists. List i has the slots from `offsets[i]` to the next."""

import math

import numpy as np

from fastope.kernels.jit import kernel
from fastope.kernels.lists import Lists
from fastope.kernels.moments import RowWeights, weigh_row


@kernel(_nrt=False)
def running_products(offsets: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    for row in range(offsets.size - 1):
        product = 1.0
        for slot in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            product *= values[slot]
            out[slot] = product


@kernel(_nrt=False)
def slot_totals(
    offsets: np.ndarray,
    values: np.ndarray | None,
    ratio: tuple[np.ndarray, np.ndarray] | None,
    out: np.ndarray,
) -> None:
    """Σ value · p / q over each list, for a `ratio` (p, q). What is None counts as 1."""
    for row in range(out.size):
        # A counted loop would be vectorised, which costs more than it gains on a short list.
        total, slot, stop = 0.0, np.uint64(offsets[row]), np.uint64(offsets[row + 1])
        while slot < stop:
            term = 1.0 if values is None else values[slot]
            total += term if ratio is None else term * (ratio[0][slot] / ratio[1][slot])
            slot += np.uint64(1)
        out[row] = total


@kernel(_nrt=False)
def find_in_rows(offsets: np.ndarray, codes: np.ndarray, lists: Lists, out: np.ndarray) -> None:
    """The place of each slot's code in its row of `lists`: −1 if it is absent or stands twice."""
    values, starts, stops = lists
    for row in range(offsets.size - 1):
        for slot in range(offsets[row], offsets[row + 1]):
            place, matches = -1, 0
            for k in range(starts[row], stops[row]):
                if values[k] == codes[slot]:
                    place, matches = k - starts[row], matches + 1
            out[slot] = place if matches == 1 else -1


@kernel(_nrt=False)
def plackett_luce(
    offsets: np.ndarray, places: np.ndarray, scores: Lists, spare: np.ndarray, out: np.ndarray
) -> None:
    """Each slot's softmax probability among the items that are not above it.

    Sums run from the last slot up, so nothing is subtracted. A row's first slot gets NaN if a
    score is NaN or +inf, or if there are fewer scores above −inf than slots.
    """
    values, starts, stops = scores
    for row in range(offsets.size - 1):
        first, last, width = offsets[row], offsets[row + 1], stops[row] - starts[row]
        possible, valid = 0, True
        for k in range(width):
            spare[k] = values[starts[row] + k]
            possible, valid = possible + (spare[k] > -np.inf), valid & (spare[k] < np.inf)
        for slot in range(first, last):
            inside = 0 <= places[slot] < width
            out[slot] = spare[places[slot]] if inside else -np.inf
            spare[places[slot] if inside else width] = -np.inf
        top, total = -1e308, 0.0
        for k in range(width):
            top = max(top, spare[k])
        for k in range(width):
            total += math.exp(spare[k] - top)
        for slot in range(last - 1, first - 1, -1):
            higher = max(top, out[slot])
            own = math.exp(out[slot] - higher)
            top, total = higher, total * math.exp(top - higher) + own
            out[slot] = own / total if own else 0.0
        if not valid or possible < last - first:
            out[first] = np.nan


@kernel(_nrt=False)
def sum_by_position(
    starts: np.ndarray,
    lists: tuple[np.ndarray, np.ndarray],
    terms: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    row_weights: RowWeights,
    out: np.ndarray,
) -> None:
    """By run and position: Σ c, Σ c s, and Σ c s times w r, the logged r, w; then Σ c s² w²."""
    p, t, r, logged = terms
    for run in range(starts.size - 1):
        for row in range(np.uint64(starts[run]), np.uint64(starts[run + 1])):
            c, f, g = weigh_row(row_weights, row)
            first = np.uint64(lists[0][row])
            for place in range(np.uint64(lists[1][row]) - first):
                sums, slot = out[run, place], first + place
                w = t[slot] / p[slot]
                sums[0], sums[1] = sums[0] + c, sums[1] + f
                sums[2], sums[3] = sums[2] + f * w * r[slot], sums[3] + f * logged[slot]
                sums[4], sums[5] = sums[4] + f * w, sums[5] + g * w * w
