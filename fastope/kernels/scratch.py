"""The scratch table in which sketches are summed: finding a key's cell, and listing it.

A sketch kernel adds a run of rows to the table, then moves the cells in use to a list, which leaves
the table clear. It starts at `run`, stops when the list could overflow, and returns the next run.
"""

import math
from typing import NamedTuple

import numpy as np

from fastope.kernels import layout
from fastope.kernels.adders import STRIDE, add_octave
from fastope.kernels.jit import helper
from fastope.kernels.lanes import load, nonzero_bits, spread, store
from fastope.kernels.layout import LANES, OCTAVE_SHIFT
from fastope.kernels.pointers import Pointer, from_row
from fastope.kernels.scalars import ONE_BITS, bits_of, float_of, greater, lesser
from fastope.kernels.weights import RowWeights, weigh_row

MAX_CHANNELS = 24  # for one kernel
TABLE_SIZE = MAX_CHANNELS * STRIDE
LIST_CELLS = 2**18
_CELLS_PER_RUN = 2**15  # more than the bins that one kernel can reach
# Rows go through the work area a block at a time, in columns that do not share cache sets.
BLOCK = 256
COLUMN = BLOCK + LANES
WORK_SIZE = 2**15
COPIES = 4  # of a channel with few bins, since rows that hit one cell wait for each other

USED, RUN_STEP, FIRST_KEY = range(3)  # in the cursor
_COARSE_BELOW, _FINE_OCTAVES, _COARSE_ABOVE = layout.STEP_OCTAVES


class Scratch(NamedTuple):
    table: np.ndarray
    work: np.ndarray
    offsets: np.ndarray  # of each key's cell within a channel, laid out as `work`
    ranges: np.ndarray  # each channel's first and last bin in use; zeros if none is
    keys: np.ndarray
    moments: np.ndarray
    cursor: np.ndarray  # the list's length; what each run adds to a key; what all keys start from


def columns(count: int, size: int = COLUMN, start: int = 0) -> range:
    """Where so many columns of the work area begin."""
    assert start + count * size <= WORK_SIZE
    return range(start, start + count * size, size)


@helper(forceinline=True)
def area_of(scratch: Scratch) -> Pointer:
    """The work area, with the offsets and ranges that `locate` fills."""
    return from_row((scratch.work, scratch.offsets, scratch.ranges), 0)


@helper(forceinline=True)
def has_room(scratch: Scratch, starts: np.ndarray, run: int) -> bool:
    return run < starts.size - 1 and scratch.cursor[USED] < LIST_CELLS - _CELLS_PER_RUN


@helper()
def squeeze_tiny_weights(w: Pointer, rows: int) -> None:
    found = False
    for i in range(rows):
        found |= (w[i] > 0.0) & (w[i] <= layout.TINY)
    if found:
        for i in range(rows):
            if 0.0 < w[i] <= layout.TINY:
                w[i] = -math.log2(w[i]) * layout.TINY_OCTAVE


def key(column: int, shift: int, channel: int, channels: int = 1, floor: float = 0.0) -> np.ndarray:
    """For `locate`: a column of the work area that is the key of so many channels in a row.

    A value no larger than the floor goes to bin 0, which is never listed.
    """
    return np.array([column, shift, channel, channels, np.float64(floor).view(np.int64)])


@helper()
def locate(area: Pointer, rows: int, key: Pointer) -> None:
    """Find each value's cell. Unless the bins are steps, overwrite it with its place x there."""
    column, shift, channel, channels, floor = key[0], key[1], key[2], key[3], key[4]
    (work, offsets), ranges = from_row(area[:2], column), area[2]
    signed, dropped = np.int64(shift == OCTAVE_SHIFT), (1 << shift) - 1
    stretch = float(1 << (OCTAVE_SHIFT - shift))
    below, last = np.uint64(2**32), 0
    for i in range(rows):
        bits = bits_of(work[i])
        size = bits & ~(signed << 63)
        under = size - 1  # since bins are closed on the right
        if shift == layout.STEP_SHIFT:
            octave, fine = (under - ONE_BITS) >> OCTAVE_SHIFT, (under - ONE_BITS) >> shift
            number = 1 + lesser(greater(octave + _COARSE_BELOW + 1, 0), _COARSE_BELOW + 1)
            number += lesser(greater(fine, 0), _FINE_OCTAVES * 64)
            number += lesser(greater(octave - _FINE_OCTAVES, 0), _COARSE_ABOVE)
        else:
            number = ((under >> shift) << signed) - (bits >> 63) if size > floor else 0
            work[i] = (float_of((under & dropped) | ONE_BITS) - (1 - 2.0**-52)) * stretch
        offsets[i] = number * LANES
        below, last = lesser(below, np.uint64(number - 1)), greater(last, number)
    if last:
        for each in range(2 * channel, 2 * (channel + channels), 2):
            ranges[each] = lesser(np.int64(below) + 1, ranges[each] or last)
            ranges[each + 1] = greater(ranges[each + 1], last)


@helper()
def add_octaves(cells: Pointer, area: Pointer, rows: int, counts: RowWeights) -> None:
    """Add the located column at the start of `area` by count, to a channel and its copies."""
    (x, offsets, _), whole = area, rows - rows % COPIES
    for first in range(0, whole, COPIES):
        for copy in range(COPIES):
            k = first + copy
            add_octave(cells, copy, offsets[k], (x[k], weigh_row(counts, k)[0]))
    for k in range(whole, rows):
        add_octave(cells, 0, offsets[k], (x[k], weigh_row(counts, k)[0]))


@helper()
def add_copies(cells: Pointer, bins: Pointer) -> None:
    """Empty the copies that follow a channel into it. `bins` is its entry in the ranges."""
    for copy in range(STRIDE, COPIES * STRIDE, STRIDE):
        for cell in range(bins[0] * LANES, (bins[1] + 1) * LANES, LANES):
            store(cells, cell, load(cells, cell) + load(cells, copy + cell))
            store(cells, copy + cell, spread(0.0))


@helper()
def harvest(scratch: Scratch, run: int) -> int:
    """List the cells in use, and return the next run."""
    table, keys, moments = from_row((scratch.table, scratch.keys, scratch.moments), 0)
    used, slot = scratch.cursor[USED], run * scratch.cursor[RUN_STEP] + scratch.cursor[FIRST_KEY]
    for channel in range(MAX_CHANNELS):
        cells, bins = from_row(table, channel * STRIDE), from_row(scratch.ranges, 2 * channel)
        for number in range(greater(bins[0], 1), bins[1] + 1):
            sums = load(cells, number * LANES)
            store(moments, used * LANES, sums)
            store(cells, number * LANES, spread(0.0))
            keys[used] = slot + (channel << layout.BIN_BITS) + number
            used += nonzero_bits(sums) != 0
        bins[0] = bins[1] = 0
    scratch.cursor[USED] = used
    return run + 1
