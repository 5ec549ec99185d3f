"""Loops that add rows to sketches (see `layout`).

Each kernel adds one run of rows at a time to a scratch table, then moves the cells that it
touched to an output list, leaving the table clear. It starts at `run`, stops when the list
could overflow, and returns the next run and the number of cells listed.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from fastope.kernels import layout
from fastope.kernels.jit import kernel
from fastope.kernels.layout import CROSS, FIRST, LANES, PAIRED, SECOND
from fastope.kernels.moments import Mass

# An odd stride keeps one panel's cells in neighbouring channels from sharing a cache set.
_STRIDE = 2**layout.PANEL_BITS + 37
_CELLS_PER_FLAG = 16
TABLE_CELLS = 2**18 + 2**15
FLAG_WORDS = TABLE_CELLS // _CELLS_PER_FLAG // 8
LIST_CELLS = 2**16
_CELLS_PER_RUN = 2**15  # more than the panels that one kernel can reach
# Rows that hit one cell wait for each other, so IDLE, the last channel, has four copies.
_TINY_BITS = np.float64(layout.TINY).view(np.uint64)
_STEP_OF = tuple(
    int(np.float64(w).view(np.int64)) - 1 >> layout.STEP_SHIFT
    for w in (layout.LOWEST_STEP, layout.HIGHEST_STEP, 1.0, layout.FINE_STEPS_END)
)

# The table, flags of touched cells (eight to a word), and the listed keys and lanes.
Scratch = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
Four = tuple[float, float, float, float]
_DOUBLE, _INT, _BYTE = ir.DoubleType(), ir.IntType(64), ir.IntType(8)


def _vector(builder: Any, values: list[Any]) -> Any:
    vector = ir.Constant(ir.VectorType(_DOUBLE, len(values)), None)
    for lane, value in enumerate(values):
        vector = builder.insert_element(vector, value, ir.IntType(32)(lane))
    return vector


def _emit_add(context: Any, builder: Any, kind: Any, args: Any, panel: Any, lanes: Any) -> None:
    """Add a vector to a cell and flag it. `args` starts with the scratch and the channel."""
    table, flags = (
        context.make_array(kind[part])(context, builder, builder.extract_value(args[0], part)).data
        for part in (0, 1)
    )
    cell = builder.add(builder.mul(args[1], _INT(_STRIDE)), panel)
    first_lane = builder.gep(table, [builder.mul(cell, _INT(LANES))])
    address = builder.bitcast(first_lane, lanes.type.as_pointer())
    total = builder.fadd(builder.load(address, align=8), lanes, flags=["contract"])
    builder.store(total, address, align=8)
    flag = builder.udiv(cell, _INT(_CELLS_PER_FLAG))
    builder.store(_BYTE(1), builder.gep(builder.bitcast(flags, _BYTE.as_pointer()), [flag]))


def _moment_adder(shift: int, moments: int, floor: float) -> Callable[..., None]:
    """`add(scratch, channel, key, weight)`, which adds weight·x^k for every k in one vector.

    A key up to `floor` in size goes to panel 0, which is never listed. LLVM shares the powers
    among calls with one key.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        key, weight = args[2:]
        bits = builder.bitcast(key, _INT)
        below = builder.sub(bits, _INT(1))  # closes panels on the right
        size = builder.and_(bits, _INT(2**63 - 1)) if shift == layout.OCTAVE_SHIFT else bits
        counts = builder.icmp_signed(">", size, _INT(int(np.float64(floor).view(np.int64))))
        panel = builder.select(counts, builder.lshr(below, _INT(shift)), _INT(0))
        place = builder.add(builder.and_(below, _INT(2**shift - 1)), _INT(1))
        x = builder.fmul(builder.sitofp(place, _DOUBLE), _DOUBLE(2.0**-shift))
        square = _vector(builder, [x] * moments)
        powers = ir.Constant(square.type, [1.0] * moments)
        for bit in range(moments.bit_length() - 1):
            lanes = [k >> bit & 1 for k in range(moments)]
            mask = ir.Constant(ir.VectorType(ir.IntType(1), moments), lanes)
            powers = builder.select(mask, builder.fmul(powers, square), powers)
            square = builder.fmul(square, square)
        weighted = builder.fmul(powers, _vector(builder, [weight] * moments), flags=["contract"])
        _emit_add(context, builder, signature.args[0], args, panel, weighted)

    def add(typing: Any, scratch: Any, channel: Any, key: Any, weight: Any) -> Any:
        return types.void(scratch, types.int64, types.float64, types.float64), generate

    return intrinsic(add)


_add_smooth: Any = _moment_adder(layout.QUARTER_SHIFT, 8, 0.0)
_add_gain: Any = _moment_adder(layout.QUARTER_SHIFT, 8, layout.FLOOR)
_add_octave: Any = _moment_adder(layout.OCTAVE_SHIFT, 4, layout.FLOOR)


def _lane_adder(typing: Any, scratch: Any, channel: Any, panel: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        values = [builder.extract_value(args[3], lane) for lane in range(len(lanes))]
        _emit_add(context, builder, scratch, args, args[2], _vector(builder, values))

    floats = types.UniTuple(types.float64, len(lanes))
    return types.void(scratch, types.int64, types.int64, floats), generate


_add_lanes: Any = intrinsic(_lane_adder)


@kernel(forceinline=True, _nrt=False)
def _add_step(scratch: Scratch, channel: int, w: float, sums: Four, factors: Four) -> None:
    lowest, highest, fine = _STEP_OF[0], _STEP_OF[1], _STEP_OF[2:]
    step = np.float64(w).view(np.int64) - 1 >> layout.STEP_SHIFT
    step = min(max(step, lowest), highest)
    # All ones outside the fine steps, by arithmetic: a branch here is often guessed wrong.
    coarse = (step - fine[0] - 1 | fine[1] - step) >> 63
    weighted = sums[0] * factors[0], sums[1] * factors[1], sums[2] * factors[2]
    lanes = sums + weighted + (sums[3] * factors[3],)
    _add_lanes(scratch, channel, (step | coarse & 63) - layout.STEP_BASE, lanes)


@kernel(forceinline=True, _nrt=False)
def _differing(values: np.ndarray, start: int, count: int, value: float) -> int:
    bits = 0
    for k in range(count):
        bits |= np.int64(values[np.uint64(start + k)] != value) << k
    return int(bits)


@kernel(forceinline=True, _nrt=False)
def _weight_key(w: float) -> float:
    # One test for 0 < w ≤ TINY: zeros are common, and would make a second one a poor guess.
    if np.uint64(np.float64(w).view(np.int64) - 1) < _TINY_BITS:
        return -math.log2(w) * layout.TINY_OCTAVE
    return w


@kernel(_nrt=False)
def _harvest(scratch: Scratch, run: int, used: int) -> int:
    table, flags, keys, lanes = scratch
    for word in range(flags.size):
        touched, first = flags[word], word * 8 * _CELLS_PER_FLAG
        flags[word] = 0
        while touched:
            for cell in range(first, first + _CELLS_PER_FLAG * (touched & 1)):
                filled = False
                for lane in range(LANES):
                    lanes[used, lane] = table[cell * LANES + lane]
                    filled |= lanes[used, lane] != 0.0
                    table[cell * LANES + lane] = 0.0
                channel, panel = min(cell // _STRIDE, layout.IDLE), cell % _STRIDE
                keys[used] = run << layout.SLOT_SHIFT | channel << layout.PANEL_BITS | panel
                used += filled & (panel > 0)
            touched, first = touched >> 8, first + _CELLS_PER_FLAG
    return used


@kernel(_nrt=False)
def sketch_rewards(
    scratch: Scratch,
    starts: np.ndarray,
    run: int,
    p: np.ndarray,
    t: np.ndarray,
    weights: np.ndarray,
    r: np.ndarray,
    mass: Mass,
    scale: tuple[float, float, float],
    wanted: int,
) -> tuple[int, int]:
    """`scale` is the metric's origin, best end and unit; `wanted` has a bit for each channel."""
    origin, best, per_unit = scale[0], scale[1], 1.0 / scale[2]
    per_miss = per_unit if math.isfinite(best) else 0.0
    best = best if per_miss else origin
    betting = wanted >> layout.MISS & 1
    c = f = g = 1.0
    used = 0
    while run < starts.size - 1 and used < LIST_CELLS - _CELLS_PER_RUN:
        for block in range(starts[run], starts[run + 1], 64):
            # Most clicks are 0, and such a row adds to one sum only. A bit for each row tells
            # the two kinds apart without a branch that the processor would guess wrong.
            rows = min(64, starts[run + 1] - block)
            gaining = _differing(r, block, rows, origin)
            idle = ~gaining & (-1 if rows == 64 else (1 << rows) - 1) if betting else 0
            while idle:
                i, idle = np.uint64(block + trailing_zeros(idle)), idle & idle - 1
                if mass is not None:
                    c = mass[0][i]
                _add_octave(scratch, layout.IDLE + (np.int64(i) & 3), weights[i], c)

            while gaining:
                i, gaining = np.uint64(block + trailing_zeros(gaining)), gaining & gaining - 1
                if mass is not None:
                    c, f, g = mass[0][i], mass[1][i], mass[2][i]
                u, w = (r[i] - origin) * per_unit, weights[i]
                if wanted >> layout.PROPENSITY & 1:
                    key, tu = p[i], t[i] * u
                    _add_smooth(scratch, layout.PROPENSITY + FIRST, key, f * tu)
                    _add_smooth(scratch, layout.PROPENSITY + SECOND, key, g * tu * tu)
                    if mass is not None:
                        _add_smooth(scratch, layout.PROPENSITY + CROSS, key, g * tu)
                    if wanted >> layout.ACTIONS & 1:
                        _add_smooth(scratch, layout.PROPENSITY + PAIRED, key, c * tu * u)
                if wanted >> layout.WEIGHT & 1:
                    key = _weight_key(w)
                    _add_smooth(scratch, layout.WEIGHT + FIRST, key, f * u)
                    _add_smooth(scratch, layout.WEIGHT + SECOND, key, g * u * u)
                    if mass is not None:
                        _add_smooth(scratch, layout.WEIGHT + CROSS, key, g * u)
                if wanted >> layout.GAIN & 1:
                    _add_gain(scratch, layout.GAIN + FIRST, w * u, f)
                    if mass is not None:
                        _add_gain(scratch, layout.GAIN + CROSS, w * u, g)
                if wanted >> layout.STEPS & 1:
                    sums = (c, f * u, g * u * u, g * u)
                    _add_step(scratch, layout.STEPS, w, sums, (w, w, w * w, w))
                if betting:
                    excess = w * (1 - layout.ROUNDING) - 1
                    _add_octave(scratch, layout.LIFT_GAIN, excess * u, c)
                    if r[i] != best:
                        v = (best - r[i]) * per_miss
                        _add_octave(scratch, layout.MISS, w * v, c)
                        _add_octave(scratch, layout.LIFT_MISS, excess * v, c)
                        if wanted >> layout.LOGGER_GAIN & 1:
                            _add_octave(scratch, layout.LOGGER_GAIN, u, c)
                            _add_octave(scratch, layout.LOGGER_MISS, v, c)
        used = _harvest(scratch, run, used)
        run += 1
    return run, used


@kernel(_nrt=False)
def sketch_errors(
    scratch: Scratch,
    starts: np.ndarray,
    run: int,
    p: np.ndarray,
    t: np.ndarray,
    weights: np.ndarray,
    e: np.ndarray,
    m: np.ndarray,
    mass: Mass,
) -> tuple[int, int]:
    f = g = 1.0
    used = 0
    while run < starts.size - 1 and used < LIST_CELLS - _CELLS_PER_RUN:
        for i in range(np.uint64(starts[run]), np.uint64(starts[run + 1])):
            if mass is not None:
                f, g = mass[1][i], mass[2][i]
            w, error, model = weights[i], e[i], m[i]
            key, te = p[i], t[i] * error
            _add_smooth(scratch, layout.MODEL_PROPENSITY + FIRST, key, f * te)
            _add_smooth(scratch, layout.MODEL_PROPENSITY + SECOND, key, g * te * te)
            _add_smooth(scratch, layout.MODEL_PROPENSITY + PAIRED, key, g * te * model)
            if mass is not None:
                _add_smooth(scratch, layout.MODEL_PROPENSITY + CROSS, key, g * te)
            key, fe, ge = _weight_key(w), f * error, g * error
            _add_smooth(scratch, layout.MODEL_WEIGHT + FIRST, key, fe)
            _add_smooth(scratch, layout.MODEL_WEIGHT + SECOND, key, ge * error)
            _add_smooth(scratch, layout.MODEL_WEIGHT + PAIRED, key, ge * model)
            if mass is not None:
                _add_smooth(scratch, layout.MODEL_WEIGHT + CROSS, key, ge)
            sums = (fe, ge * error, ge, ge * model)
            _add_step(scratch, layout.MODEL_STEPS, w, sums, (w, w * w, w, w))
        used = _harvest(scratch, run, used)
        run += 1
    return run, used


@kernel(_nrt=False)
def sketch_actions(
    scratch: Scratch,
    starts: np.ndarray,
    run: int,
    logger: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    target: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    mass: Mass,
    min_propensity: float,
    tallies: np.ndarray,
) -> tuple[int, int]:
    """Each distribution is its values, and each row's start, stop and total."""
    c = 1.0
    used = 0
    while run < starts.size - 1 and used < LIST_CELLS - _CELLS_PER_RUN:
        unsupported = 0.0
        for i in range(np.uint64(starts[run]), np.uint64(starts[run + 1])):
            if mass is not None:
                c = mass[0][i]
            p_start, t_start = np.uint64(logger[1][i]), np.uint64(target[1][i])
            p_scale, t_scale = 1.0 / logger[3][i], c / target[3][i]
            for k in range(np.uint64(logger[2][i]) - p_start):
                p, t = logger[0][p_start + k] * p_scale, target[0][t_start + k] * t_scale
                if p >= min_propensity:
                    _add_smooth(scratch, layout.ACTIONS, p, t)
                else:
                    unsupported += t
        tallies[run, layout.UNSUPPORTED] = unsupported
        tallies[run, layout.FULL_EVENTS] = tallies[run, layout.EVENTS]
        used = _harvest(scratch, run, used)
        run += 1
    return run, used


@kernel(_nrt=False)
def sketch_clusters(
    scratch: Scratch,
    starts: np.ndarray,
    run: int,
    hashes: np.ndarray,
    terms: np.ndarray,
    channel: int,
) -> tuple[int, int]:
    """Sum up to eight `terms` (one in each row of that array) by bucket of clusters."""
    used = 0
    while run < starts.size - 1 and used < LIST_CELLS - _CELLS_PER_RUN:
        for i in range(np.uint64(starts[run]), np.uint64(starts[run + 1])):
            bucket = 1 + (hashes[i] & 2**layout.BUCKET_BITS - 1)
            low = (terms[0, i], terms[1, i], terms[2, i], terms[3, i])
            high = (terms[4, i], terms[5, i], terms[6, i], terms[7, i])
            _add_lanes(scratch, channel, bucket, low + high)
        used = _harvest(scratch, run, used)
        run += 1
    return run, used
