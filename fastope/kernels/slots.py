"""Loops over the slots of ranked lists. List i has the slots from `offsets[i]` to the next."""

import math

import numpy as np

from fastope.kernels.jit import kernel
from fastope.kernels.lanes import load_until, spread, store, total
from fastope.kernels.layout import LANES
from fastope.kernels.lists import Lists
from fastope.kernels.scratch import Scratch, harvest, has_room
from fastope.kernels.weights import RowWeights, weigh_row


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
    zeros, ones = spread(0.0), spread(1.0)
    for row in range(offsets.size - 1):
        weights = products = sums = zeros
        at, stop = offsets[row], offsets[row + 1]
        while at < stop:
            w = load_until(ratio[0], at, stop, zeros) / load_until(ratio[1], at, stop, ones)
            weights, products = weights + w, products + w * load_until(weighed, at, stop, zeros)
            sums, at = sums + load_until(plain, at, stop, zeros), at + LANES
        out[0, row], out[1, row], out[2, row] = total(weights), total(products), total(sums)


@kernel(_nrt=False)
def divide_within(totals: np.ndarray, weights: np.ndarray, low: float, high: float) -> None:
    """In place. Where the weight is 0, so is the total, and it stays so until it is clipped."""
    for row in range(totals.size):
        totals[row] = min(max(totals[row] / (weights[row] if weights[row] else 1.0), low), high)


@kernel(_nrt=False)
def count_slots(
    starts: np.ndarray, stops: np.ndarray, lengths: np.ndarray, offsets: np.ndarray
) -> tuple[int, int]:
    """An empty list is given one slot. Returns the least and the greatest true length."""
    least, most = stops[0] - starts[0], 0
    offsets[0] = size = 0
    for row in range(starts.size):
        length = stops[row] - starts[row]
        least, most, size = min(least, length), max(most, length), size + max(length, 1)
        lengths[row], offsets[row + 1] = max(length, 1), size
    return least, most


@kernel()
def order_slots(
    owners: np.ndarray,
    positions: np.ndarray | None,
    first_position: float,
    starts: np.ndarray,
    lengths: np.ndarray,
    order: np.ndarray,
) -> int:
    """Sorts rows by their list, and then by position if there is one.

    Returns a row whose position is outside its list or is taken already, or else −1.
    """
    seen = np.zeros(starts.size, np.int64)
    order[:] = -1
    for row in range(owners.size):
        owner = np.uint64(owners[row])
        place = seen[owner] if positions is None else positions[row] - first_position
        if not place < lengths[owner] or order[starts[owner] + int(place)] >= 0:
            return row
        order[starts[owner] + int(place)] = row
        seen[owner] += 1
    return -1


@kernel(_nrt=False)
def plackett_luce(
    offsets: np.ndarray,
    places: np.ndarray,
    scores: Lists,
    temperature: float,
    spare: np.ndarray,
    out: np.ndarray,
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
            spare[k] = values[starts[row] + k] / temperature
            possible, valid = possible + (spare[k] > -np.inf), valid & (spare[k] < np.inf)
        for slot in range(first, last):
            inside = 0 <= places[slot] < width
            out[slot] = spare[places[slot]] if inside else -np.inf
            spare[places[slot] if inside else width] = -np.inf
        top, mass = -1e308, 0.0
        for k in range(width):
            top = max(top, spare[k])
        for k in range(width):
            mass += math.exp(spare[k] - top)
        for slot in range(last - 1, first - 1, -1):
            higher = max(top, out[slot])
            own = math.exp(out[slot] - higher)
            top, mass = higher, mass * math.exp(top - higher) + own
            out[slot] = own / mass if own else 0.0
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
) -> int:
    """A bin is a position, with Σ c, Σ c s times w r, the logged r and w, and then Σ c s² w²."""
    (p, t, r, logged), work = terms, scratch.work
    zeros, ones = spread(0.0), spread(1.0)
    work[:LANES] = 1.0  # loaded as a list is, these count its slots
    while has_room(scratch, starts, run):
        first, longest = 0, 1
        while first < longest:  # a lane for each of eight positions
            count = value = earned = weight = squares = zeros
            for row in range(np.uint64(starts[run]), np.uint64(starts[run + 1])):
                c, f, g = weigh_row(row_weights, row)
                at, stop = lists[0][row] + first, lists[1][row]
                w = load_until(t, at, stop, zeros) / load_until(p, at, stop, ones)
                count = count + spread(c) * load_until(work, 0, stop - at, zeros)
                value = value + spread(f) * w * load_until(r, at, stop, zeros)
                earned = earned + spread(f) * load_until(logged, at, stop, zeros)
                weight, squares = weight + spread(f) * w, squares + spread(g) * w * w
                longest = max(longest, stop - lists[0][row])
            for field, sums in enumerate((count, value, earned, weight, squares)):
                store(work, LANES, sums)
                for lane in range(LANES):
                    scratch.table[(1 + first + lane) * LANES + field] = work[LANES + lane]
            first += LANES
        scratch.ranges[0, 1] = longest
        run = harvest(scratch, run)
    return run
