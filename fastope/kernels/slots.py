"""Loops over the slots of ranked lists. List i has the slots from `offsets[i]` to the next."""

import math

import numpy as np

from fastope.kernels.jit import kernel
from fastope.kernels.layout import LANES
from fastope.kernels.lists import Lists
from fastope.kernels.moments import RowWeights, weigh_row
from fastope.kernels.scratch import Scratch, add_each, harvest, has_room


@kernel(_nrt=False)
def running_products(offsets: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    for row in range(offsets.size - 1):
        product = 1.0
        for slot in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            product *= values[slot]
            out[slot] = product


@kernel(_nrt=False)
def weigh_slots(
    offsets: np.ndarray,
    ratio: tuple[np.ndarray, np.ndarray],
    weighed: np.ndarray,
    plain: np.ndarray,
    out: np.ndarray,
) -> None:
    """The rows of `out` get each list's Σ w, Σ w · weighed and Σ plain, where w is the `ratio`."""
    for row in range(offsets.size - 1):
        weight = product = total = 0.0
        # A counted loop would be vectorised, which costs more than it gains on a short list.
        slot, stop = np.uint64(offsets[row]), np.uint64(offsets[row + 1])
        while slot < stop:
            w = ratio[0][slot] / ratio[1][slot]
            weight, product, total = weight + w, product + w * weighed[slot], total + plain[slot]
            slot += np.uint64(1)
        out[0, row], out[1, row], out[2, row] = weight, product, total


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
def sketch_positions(
    scratch: Scratch,
    starts: np.ndarray,
    run: int,
    lists: tuple[np.ndarray, np.ndarray],
    terms: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    row_weights: RowWeights,
) -> tuple[int, int]:
    """A bin is a position, with Σ c, Σ c s times w r, the logged r and w, and then Σ c s² w²."""
    (p, t, r, logged), used = terms, np.int64(0)
    while has_room(starts, run, used):
        longest = 0
        for row in range(np.uint64(starts[run]), np.uint64(starts[run + 1])):
            (c, f, g), length = weigh_row(row_weights, row), lists[1][row] - lists[0][row]
            for place in range(length):
                slot = np.uint64(lists[0][row] + place)
                w = t[slot] / p[slot]
                sums = c, f * w * r[slot], f * logged[slot], f * w, g * w * w, 0.0, 0.0, 0.0
                add_each(scratch.table, 0, (place + 1) * LANES, sums)
            longest = max(longest, length)
        scratch.ranges[0, 1] = longest
        used, run = harvest(scratch, run, used), run + 1
    return run, used
