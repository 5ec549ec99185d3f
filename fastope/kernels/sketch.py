"""Loops that add rows to sketches (see `layout`).

Rows go a block at a time through a small work area: vector loops compute each key and find its
bin, then one loop makes all of a row's additions, whose latencies overlap.

Each sketch_ kernel starts at `run`, stops when the list of cells could overflow, and returns the
next run and the number of cells listed.
"""

import math
from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from fastope.kernels import layout
from fastope.kernels.jit import REORDER, helper, kernel
from fastope.kernels.lanes import load_until, prefetch, spread, store
from fastope.kernels.layout import CROSS, FIRST, LANES, PAIRED, SECOND
from fastope.kernels.lists import Distribution
from fastope.kernels.moments import RowWeights, weigh_row
from fastope.kernels.scratch import (
    Scratch,
    add_copies,
    add_each,
    add_model_step,
    add_octave,
    add_smooth,
    add_square,
    add_step,
    harvest,
    has_room,
    locate,
)

# Columns of the work area. Each key's column is overwritten with its place x in its bin.
_BLOCK = 256
_COLUMN = _BLOCK + 8
_P, _W, _STEP, _GAIN, _LIFT_GAIN, _MISS, _LIFT_MISS, _LOGGER = range(0, 8 * _COLUMN, _COLUMN)
_T, _WEIGHT, _U, _C, _F, _G = range(8 * _COLUMN, 14 * _COLUMN, _COLUMN)
WORK_SIZE = 14 * _COLUMN

_BY_P, _BY_W, _BY_GAIN, _BY_STEP, _BY_MISS, _BY_LIFT_GAIN, _BY_LIFT_MISS, _BY_LOGGER = map(
    layout.REWARD_CHANNELS.index,
    ("propensity", "weight", "gain", "threshold", "miss", "lift gain", "lift miss", "logger"),
)
_MODEL_BY_STEP = layout.MODEL_CHANNELS.index("threshold")
# Rows that hit one cell wait for each other, so this channel, the last, has three copies.
_ZERO_REWARD = layout.REWARD_CHANNELS.index("zero reward")

Scale = tuple[float, float, float, float]  # a metric's origin, worst end, best end and unit
# Values, where they count from, and each row's weight and a common factor for that distance.
Distance = tuple[np.ndarray, float, np.ndarray, float]
_FLOOR = int(np.float64(layout.FLOOR).view(np.int64))
_QUARTER, _OCTAVE = layout.QUARTER_SHIFT, layout.OCTAVE_SHIFT
# What `locate` needs of each key: its column, shift and floor, its first channel, and how many.
_GAIN_KEYS = np.array(
    [
        (_P, _QUARTER, 0, _BY_P, 4),
        (_W, _QUARTER, 0, _BY_W, 3),
        (_GAIN, _QUARTER, _FLOOR, _BY_GAIN, 3),
        (_STEP, layout.STEP_SHIFT, 0, _BY_STEP, 1),
        (_LIFT_GAIN, _OCTAVE, _FLOOR, _BY_LIFT_GAIN, 1),
        (_MISS, _OCTAVE, _FLOOR, _BY_MISS, 1),
        (_LIFT_MISS, _OCTAVE, _FLOOR, _BY_LIFT_MISS, 1),
        (_LOGGER, _OCTAVE, _FLOOR, _BY_LOGGER, 1),
    ]
)
_MODEL_KEYS = np.array(
    [
        (_P, _QUARTER, 0, _BY_P, 4),
        (_W, _QUARTER, 0, _BY_W, 4),
        (_STEP, layout.STEP_SHIFT, 0, _MODEL_BY_STEP, 1),
    ]
)
_ZERO_REWARD_KEY = np.array([_W, _OCTAVE, _FLOOR, _ZERO_REWARD, 1])
_ACTION_KEY = np.array([_P, _QUARTER, 0, 0, 1])
_TERM_KEY = np.array([_P, _OCTAVE, _FLOOR, 0, 1])
_INSIDE_ONLY = 1 << _BY_MISS | 1 << _BY_LIFT_MISS | 1 << _BY_LOGGER


@helper()
def _squeeze_tiny_weights(work: np.ndarray, rows: int) -> None:
    found = False
    for i in range(np.uint64(_W), np.uint64(_W + rows)):
        found |= (work[i] > 0.0) & (work[i] <= layout.TINY)
    for i in range(np.uint64(_W), np.uint64(_W + rows * found)):
        if 0.0 < work[i] <= layout.TINY:
            work[i] = -math.log2(work[i]) * layout.TINY_OCTAVE


@helper()
def _add_gains(
    scratch: Scratch, rows: int, row_weights: RowWeights, scale: Scale, wanted: int
) -> None:
    """The rows in the work area, whose columns _T and _U hold t and r so far."""
    table, work, offsets = scratch.table, scratch.work, scratch.offsets
    origin, worst, best, unit = scale
    per_unit, has_worst, has_best = 1.0 / unit, math.isfinite(worst), math.isfinite(best)
    best, per_miss, inside = best if has_best else origin, per_unit * has_best, False
    for i in range(rows):
        w, r = abs(work[_T + i]) / work[_P + i], work[_U + i]
        u, v = (r - origin) * per_unit, (best - r) * per_miss
        excess = w * (1 - layout.ROUNDING) - 1
        inside |= r != best
        work[_U + i], work[_T + i] = u, work[_T + i] * u
        work[_W + i] = work[_STEP + i] = work[_WEIGHT + i] = w
        work[_GAIN + i], work[_LIFT_GAIN + i] = w * u, excess * u
        work[_MISS + i], work[_LIFT_MISS + i] = w * v, excess * v
        nearer_best = has_best & ((v < u) | (not has_worst))
        distance = max(v if nearer_best else u, 2 * layout.FLOOR) * (r != best)
        work[_LOGGER + i] = -distance if nearer_best else distance
    by_p, by_w = wanted >> _BY_P & 1, wanted >> _BY_W & 1
    by_gain, by_step = wanted >> _BY_GAIN & 1, wanted >> _BY_STEP & 1
    wanted &= -1 if inside else ~_INSIDE_ONLY
    betting, full = wanted >> _BY_LIFT_GAIN & 1, wanted >> _BY_P + PAIRED & 1
    missing, logger = wanted >> _BY_MISS & 1, wanted >> _BY_LOGGER & 1
    _squeeze_tiny_weights(work, rows * by_w)
    for key in range(len(_GAIN_KEYS)):
        if wanted >> _GAIN_KEYS[key, 3] & 1:
            locate(scratch, rows, _GAIN_KEYS[key])

    c = f = g = 1.0
    for row in range(rows):
        at, to = work[row:], offsets[row:]
        if row_weights is not None:
            c, f, g = at[_C], at[_F], at[_G]
        u = at[_U]
        if by_p:
            x, cell, tu = at[_P], to[_P], at[_T]
            add_smooth(table, _BY_P + FIRST, cell, (x, f * tu))
            add_square(table, _BY_P + SECOND, cell, (x, g * tu, tu))
            if row_weights is not None:
                add_smooth(table, _BY_P + CROSS, cell, (x, g * tu))
            if full:
                add_square(table, _BY_P + PAIRED, cell, (x, c * tu, u))
        if by_w:
            x, cell = at[_W], to[_W]
            add_smooth(table, _BY_W + FIRST, cell, (x, f * u))
            add_square(table, _BY_W + SECOND, cell, (x, g * u, u))
            if row_weights is not None:
                add_smooth(table, _BY_W + CROSS, cell, (x, g * u))
        if by_gain:
            add_smooth(table, _BY_GAIN + FIRST, to[_GAIN], (at[_GAIN], f))
            if row_weights is not None:
                add_smooth(table, _BY_GAIN + CROSS, to[_GAIN], (at[_GAIN], g))
        if by_step:
            add_step(table, _BY_STEP, to[_STEP], (u, at[_WEIGHT], c, f, g))
        if betting:
            add_octave(table, _BY_LIFT_GAIN, to[_LIFT_GAIN], (at[_LIFT_GAIN], c))
        if missing:
            add_octave(table, _BY_MISS, to[_MISS], (at[_MISS], c))
            add_octave(table, _BY_LIFT_MISS, to[_LIFT_MISS], (at[_LIFT_MISS], c))
        if logger:
            add_octave(table, _BY_LOGGER, to[_LOGGER], (at[_LOGGER], c))


@helper()
def _add_unrewarded(
    scratch: Scratch, columns: Any, start: int, rows: int, row_weights: RowWeights, origin: float
) -> None:
    (p, t, r), work, offsets = columns, scratch.work, scratch.offsets
    for k in range(rows):
        i = np.uint64(start + k)
        work[_W + k] = t[i] / p[i] * (r[i] == origin)
    locate(scratch, rows, _ZERO_REWARD_KEY)
    for k in range(rows):
        c, j = (
            1.0 if row_weights is None else row_weights[0][np.uint64(start + k)],
            np.uint64(_W + k),
        )
        add_octave(scratch.table, _ZERO_REWARD + (k & 3), offsets[j], (work[j], c))


@kernel(_nrt=False)
def sketch_rewards(
    scratch: Scratch,
    starts: np.ndarray,
    run: int,
    p: np.ndarray,
    t: np.ndarray,
    r: np.ndarray,
    row_weights: RowWeights,
    scale: Scale,
    wanted: int,
) -> tuple[int, int]:
    """`wanted` has a bit for each channel."""
    work, origin = scratch.work, scale[0]
    used = np.int64(0)
    while has_room(starts, run, used):
        gathered, stop = np.int64(0), starts[run + 1]
        for block in range(starts[run], stop, _BLOCK):
            rows, unrewarded = min(_BLOCK, stop - block), 0
            # Most clicks are 0, and such a row adds to one sum only. A bit for each row picks
            # out the others without a branch that the processor would guess wrong.
            for word in range(block, block + rows, 64):
                gaining, size = 0, min(64, stop - word)
                for ahead in range(word + _BLOCK, word + _BLOCK + 64, LANES):
                    prefetch((p, t, r), ahead)
                for k in range(size):
                    gaining |= np.int64(r[np.uint64(word + k)] != origin) << k
                unrewarded += size + gathered
                while gaining:
                    i, gaining = np.uint64(word + trailing_zeros(gaining)), gaining & gaining - 1
                    at = work[np.uint64(gathered) :]
                    at[_P], at[_T], at[_U] = p[i], t[i], r[i]
                    if row_weights is not None:
                        at[_C], at[_F], at[_G] = weigh_row(row_weights, i)
                    gathered += 1
                unrewarded -= gathered
                if gathered > _BLOCK - 64 or word + size == stop:
                    _add_gains(scratch, gathered, row_weights, scale, wanted)
                    gathered = 0
            if unrewarded and wanted >> _ZERO_REWARD & 1:
                _add_unrewarded(scratch, (p, t, r), block, rows, row_weights, origin)
        add_copies(scratch, np.int64(_ZERO_REWARD), np.int64(3))
        used, run = harvest(scratch, run, used), run + 1
    return run, used


@kernel(_nrt=False)
def sketch_errors(
    scratch: Scratch,
    starts: np.ndarray,
    run: int,
    p: np.ndarray,
    t: np.ndarray,
    e: np.ndarray,
    m: np.ndarray,
    row_weights: RowWeights,
) -> tuple[int, int]:
    table, work, offsets = scratch.table, scratch.work, scratch.offsets
    used = np.int64(0)
    while has_room(starts, run, used):
        for block in range(starts[run], starts[run + 1], _BLOCK):
            rows = min(_BLOCK, starts[run + 1] - block)
            for k in range(rows):
                i = np.uint64(block + k)
                chance, w = p[i], abs(t[i]) / p[i]
                work[_P + k], work[_W + k], work[_STEP + k], work[_WEIGHT + k] = chance, w, w, w
            _squeeze_tiny_weights(work, rows)
            for key in range(len(_MODEL_KEYS)):
                locate(scratch, rows, _MODEL_KEYS[key])
            for k in range(rows):
                i, at, to = np.uint64(block + k), work[np.uint64(k) :], offsets[np.uint64(k) :]
                _, f, g = weigh_row(row_weights, i)
                prefetch((p, t, e, m), block + k + _BLOCK)
                error, model, w = e[i], m[i], at[_WEIGHT]
                for family, x, cell, term in (
                    (_BY_P, at[_P], to[_P], t[i] * error),
                    (_BY_W, at[_W], to[_W], error),
                ):
                    add_smooth(table, family + FIRST, cell, (x, f * term))
                    add_square(table, family + SECOND, cell, (x, g * term, term))
                    add_square(table, family + PAIRED, cell, (x, g * term, model))
                    if row_weights is not None:
                        add_smooth(table, family + CROSS, cell, (x, g * term))
                add_model_step(table, _MODEL_BY_STEP, to[_STEP], (error, w, model, f, g))
        used, run = harvest(scratch, run, used), run + 1
    return run, used


@kernel(_nrt=False)
def sketch_actions(
    scratch: Scratch,
    starts: np.ndarray,
    run: int,
    logger: Distribution,
    target: Distribution,
    row_weights: RowWeights,
    least: float,
    tallies: np.ndarray,
) -> tuple[int, int]:
    work, zeros, used = scratch.work, spread(0.0), np.int64(0)
    while has_room(starts, run, used):
        events, unsupported, gathered = 0.0, 0.0, np.int64(0)
        for i in range(np.uint64(starts[run]), np.uint64(starts[run + 1])):
            c = 1.0 if row_weights is None else row_weights[0][i]
            p_start, t_start, size = logger[1][i], target[1][i], logger[2][i] - logger[1][i]
            p_scale, t_scale = spread(1.0 / logger[3][i]), spread(c / target[3][i])
            events += c
            for k in range(0, size, LANES):
                p = load_until(logger[0], p_start + k, p_start + size, zeros)
                t = load_until(target[0], t_start + k, t_start + size, zeros)
                store(work, _P + gathered, p * p_scale)
                store(work, _T + gathered, t * t_scale)
                gathered += min(size - k, LANES)
                if gathered >= _BLOCK:
                    unsupported, gathered = unsupported + _add_actions(scratch, gathered, least), 0
        unsupported += _add_actions(scratch, gathered, least)
        tallies[run, 0], tallies[run, 1] = events, unsupported
        used, run = harvest(scratch, run, used), run + 1
    return run, used


@helper(fastmath=REORDER)
def _add_actions(scratch: Scratch, rows: int, least: float) -> float:
    """Returns the target's mass on actions whose propensity is under `least`, and leaves it out."""
    work, unsupported = scratch.work, 0.0
    for i in range(rows):
        unsupported += work[_T + i] * (work[_P + i] < least)
        work[_P + i] *= work[_P + i] >= least
    locate(scratch, rows, _ACTION_KEY)
    for row in range(np.uint64(rows)):
        at = scratch.work[row:]
        add_smooth(scratch.table, 0, scratch.offsets[row], (at[_P], at[_T]))
    return unsupported


@kernel(_nrt=False)
def sketch_distances(
    scratch: Scratch,
    starts: np.ndarray,
    run: int,
    term: tuple[Distance, Distance, float],
    shares: np.ndarray | None,
    depth: float,
    row_weights: RowWeights,
) -> tuple[int, int]:
    """A sum of two distances less a shift, times shares / depth, by signed octave and weighted by
    count. Terms that are 0 are left out.
    """
    (x, x_end, v, x_factor), (y, y_end, w, y_factor), shift = term
    work, used = scratch.work, np.int64(0)
    while has_room(starts, run, used):
        for block in range(starts[run], starts[run + 1], _BLOCK):
            rows = min(_BLOCK, starts[run + 1] - block)
            for k in range(rows):
                i = np.uint64(block + k)
                value = (x[i] - x_end) * v[i] * x_factor + (y[i] - y_end) * w[i] * y_factor - shift
                work[_P + k] = (value if shares is None else value * shares[i]) / depth
            locate(scratch, rows, _TERM_KEY)
            for k in range(np.uint64(rows)):
                c = weigh_row(row_weights, np.uint64(block) + k)[0]
                add_octave(scratch.table, k & 7, scratch.offsets[k], (work[k], c))
        add_copies(scratch, np.int64(0), np.int64(7))
        used, run = harvest(scratch, run, used), run + 1
    return run, used


@kernel(_nrt=False)
def sketch_buckets(
    scratch: Scratch,
    starts: np.ndarray,
    run: int,
    hashes: np.ndarray,
    terms: np.ndarray,
    bits: int,
) -> tuple[int, int]:
    """Sum eight `terms`, the rows of that array, by bucket of clusters."""
    used = np.int64(0)
    while has_room(starts, run, used):
        for i in range(np.uint64(starts[run]), np.uint64(starts[run + 1])):
            bucket = 1 + (hashes[i] & (1 << bits) - 1)
            low = (terms[0, i], terms[1, i], terms[2, i], terms[3, i])
            high = (terms[4, i], terms[5, i], terms[6, i], terms[7, i])
            add_each(scratch.table, 0, bucket * LANES, low + high)
        scratch.ranges[0, 1] = 1 << bits
        used, run = harvest(scratch, run, used), run + 1
    return run, used
