"""The scratch table in which sketches are summed: finding a key's cell, adding to it, listing it.

A kernel adds a run of rows to the table, then moves the cells in use to a list, which leaves the
table clear.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastope.kernels import layout
from fastope.kernels.jit import helper
from fastope.kernels.lanes import any_nonzero, load, spread, store
from fastope.kernels.layout import LANES, OCTAVE_SHIFT

# An odd stride keeps one bin's cells in neighbouring channels from sharing a cache set.
_STRIDE = layout.SKETCH_BINS + 37
MAX_CHANNELS = 24  # for one kernel
TABLE_SIZE = MAX_CHANNELS * _STRIDE * LANES
LIST_CELLS = 2**16
_CELLS_PER_RUN = 2**15  # more than the bins that one kernel can reach

_ONE = int(np.float64(1.0).view(np.int64))
_COARSE_BELOW, _FINE_OCTAVES, _COARSE_ABOVE = layout.STEP_OCTAVES


class Scratch(NamedTuple):
    table: np.ndarray
    ranges: np.ndarray  # each channel's first and last bin in use; zeros if none is
    work: np.ndarray
    offsets: np.ndarray  # of each key's cell within a channel, laid out as `work`
    keys: np.ndarray
    moments: np.ndarray


def _adder(*exponents: tuple[int, ...]) -> Any:
    """`add(table, channel, offset, factors)`, which adds products to a cell as one vector.

    Lane k gets Π_j factors[j] ** exponents[j][k]. LLVM shares work among calls that start with
    the same factors.
    """
    double, integer, width = ir.DoubleType(), ir.IntType(64), len(exponents[0])
    vector, flags = ir.VectorType(double, width), ir.VectorType(ir.IntType(1), width)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        lanes = vector([1.0] * width)
        for place, powers in enumerate(exponents):
            factor = builder.insert_element(
                vector(None), builder.extract_value(args[3], place), integer(0)
            )
            factor = builder.shuffle_vector(
                factor, factor, ir.VectorType(ir.IntType(32), width)(None)
            )
            for bit in range(max(powers).bit_length()):
                product = builder.fmul(lanes, factor, flags=["contract"])
                lanes = builder.select(flags([k >> bit & 1 for k in powers]), product, lanes)
                factor = builder.fmul(factor, factor)
        table = context.make_array(signature.args[0])(context, builder, args[0]).data
        cell = builder.gep(
            builder.gep(table, [args[2]]), [builder.mul(args[1], integer(_STRIDE * LANES))]
        )
        address = builder.bitcast(cell, vector.as_pointer())
        total = builder.fadd(builder.load(address, align=8), lanes, flags=["contract"])
        builder.store(total, address, align=8)

    def add(typing: Any, table: Any, channel: Any, offset: Any, factors: Any) -> Any:
        floats = types.UniTuple(types.float64, len(exponents))
        return types.void(table, types.int64, types.int64, floats), generate

    return intrinsic(add)


_ALL = (1,) * LANES
add_smooth = _adder(tuple(range(LANES)), _ALL)  # x, weight
add_square = _adder(tuple(range(LANES)), _ALL, _ALL)  # x, and two factors of the weight
add_octave = _adder((0, 1, 2, 3), (1, 1, 1, 1))  # x, weight
add_step = _adder(  # u, w, c, c s, c s²
    (0, 1, 2, 1) * 2, (0, 0, 0, 0, 1, 1, 2, 1), (1, 0, 0, 0) * 2, (0, 1, 0, 0) * 2, (0, 0, 1, 1) * 2
)
add_model_step = _adder(  # e, w, m, c s, c s²
    (1, 2, 1, 1) * 2, (0, 0, 0, 0, 1, 2, 1, 1), (0, 0, 0, 1) * 2, (1, 0, 0, 0) * 2, (0, 1, 1, 1) * 2
)
add_products = _adder((0, 0, 0, 1, 1, 2, 2, 2), (0, 1, 2, 0, 1, 0, 1, 2), _ALL)  # ρ, u, weight
add_model_products = _adder(  # y, e, d, weight
    (0, 1, 2, 0, 0, 0, 0, 0), (0, 0, 0, 1, 2, 0, 0, 1), (0, 0, 0, 0, 0, 1, 2, 1), _ALL
)
add_each = _adder(*(tuple(int(k == lane) for k in range(LANES)) for lane in range(LANES)))


@helper()
def has_room(starts: np.ndarray, run: int, used: int) -> bool:
    return run < starts.size - 1 and used < LIST_CELLS - _CELLS_PER_RUN


@helper()
def locate(scratch: Scratch, rows: int, key: np.ndarray) -> None:
    """Find the bins of a column of keys, for a number of channels in a row.

    A key no larger than the floor goes to bin 0, which is never listed.
    """
    column, shift, floor, channel, channels = key[0], key[1], key[2], key[3], key[4]
    work, offsets = scratch.work, scratch.offsets
    signed = np.int64(shift == OCTAVE_SHIFT)
    below, last = np.uint64(2**32), 0
    for i in range(np.uint64(column), np.uint64(column + rows)):
        bits = np.float64(work[i]).view(np.int64)
        if shift == layout.STEP_SHIFT:
            octave, fine = bits - 1 - _ONE >> OCTAVE_SHIFT, bits - 1 - _ONE >> layout.STEP_SHIFT
            number = 1 + min(max(octave + _COARSE_BELOW + 1, 0), _COARSE_BELOW + 1)
            number += min(max(fine, 0), _FINE_OCTAVES * 64)
            number += min(max(octave - _FINE_OCTAVES, 0), _COARSE_ABOVE)
        else:
            size = bits & ~(signed << 63)
            number = (size - 1 >> shift << signed) - (bits >> 63) if size > floor else 0
            within = ((size - 1 & (1 << shift) - 1) + 1 << OCTAVE_SHIFT - shift) + _ONE
            work[i] = np.int64(within).view(np.float64) - 1.0
        offsets[i] = number * LANES
        below, last = min(below, np.uint64(number - 1)), max(last, number)
    for each in range(channel, channel + channels * (last > 0)):
        first = scratch.ranges[each, 0]
        scratch.ranges[each, 0] = min(np.int64(below) + 1, first if first else last)
        scratch.ranges[each, 1] = max(scratch.ranges[each, 1], last)


@helper()
def add_copies(scratch: Scratch, channel: int, copies: int) -> None:
    """Empty the channels that follow this one into it."""
    table, start = scratch.table, channel * _STRIDE * LANES
    first, last = scratch.ranges[channel, 0], scratch.ranges[channel, 1]
    for copy in range(1, copies + 1):
        for cell in range(start + first * LANES, start + (last + 1) * LANES, LANES):
            other = cell + copy * _STRIDE * LANES
            store(table, cell, load(table, cell) + load(table, other))
            store(table, other, spread(0.0))


@helper()
def harvest(scratch: Scratch, run: int, used: int) -> int:
    """List the cells in use, with the run as their slot. Returns the new length of the list."""
    table, ranges, moments = scratch.table, scratch.ranges, scratch.moments
    for channel in range(MAX_CHANNELS):
        for number in range(max(ranges[channel, 0], 1), ranges[channel, 1] + 1):
            cell = (channel * _STRIDE + number) * LANES
            sums = load(table, cell)
            store(moments, used * LANES, sums)
            store(table, cell, spread(0.0))
            listed = channel << layout.BIN_BITS
            scratch.keys[np.uint64(used)] = run << layout.SLOT_SHIFT | listed | number
            used += any_nonzero(sums)
        ranges[channel, 0] = ranges[channel, 1] = 0
    return used
