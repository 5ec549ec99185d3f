"""Adding a block of rewarded rows to the reward sketch."""

import math

import numpy as np

from fastope.kernels import layout
from fastope.kernels.adders import add_octave, add_smooth, add_square, add_step
from fastope.kernels.jit import helper
from fastope.kernels.layout import CROSS, FIRST, FLOOR, OCTAVE_SHIFT, PAIRED, QUARTER_SHIFT, SECOND
from fastope.kernels.pointers import Pointer, from_row
from fastope.kernels.scalars import greater
from fastope.kernels.scratch import columns, key, locate, squeeze_tiny_weights
from fastope.kernels.weights import RowWeights, weigh_row

Scale = tuple[float, float, float, float]  # a metric's origin, worst end, best end and unit

# Columns of the work area. Each key's column is overwritten with its place x in its bin.
_P, _W, _STEP, _GAIN, _LIFT_GAIN, _MISS, _LIFT_MISS, _LOGGER, _TU, _WEIGHT, _U, WORK_END = columns(
    12
)

_BY_P, _BY_W, _BY_GAIN, _BY_STEP, _BY_MISS, _BY_LIFT_GAIN, _BY_LIFT_MISS, _BY_LOGGER = map(
    layout.REWARD_CHANNELS.index,
    ("propensity", "weight", "gain", "threshold", "miss", "lift gain", "lift miss", "logger"),
)
_KEYS = np.array(
    [
        key(_P, QUARTER_SHIFT, _BY_P, 4),
        key(_W, QUARTER_SHIFT, _BY_W, 3),
        key(_GAIN, QUARTER_SHIFT, _BY_GAIN, 3, FLOOR),
        key(_STEP, layout.STEP_SHIFT, _BY_STEP),
        key(_LIFT_GAIN, OCTAVE_SHIFT, _BY_LIFT_GAIN, 1, FLOOR),
        key(_MISS, OCTAVE_SHIFT, _BY_MISS, 1, FLOOR),
        key(_LIFT_MISS, OCTAVE_SHIFT, _BY_LIFT_MISS, 1, FLOOR),
        key(_LOGGER, OCTAVE_SHIFT, _BY_LOGGER, 1, FLOOR),
    ]
)
_OF_MISSES = 1 << _BY_MISS | 1 << _BY_LIFT_MISS | 1 << _BY_LOGGER  # empty where all earn the best


@helper()
def add_gains(
    table: Pointer,
    area: Pointer,
    rewarded: Pointer,
    row_weights: RowWeights,
    rows: int,
    scale: Scale,
    wanted: int,
) -> None:
    """Vector loops compute each key and find its bin. Then one loop makes all of a row's
    additions, whose latencies overlap.
    """
    work, (p, t, r) = area[0], rewarded
    origin, worst, best, unit = scale
    per_unit, has_worst, has_best = 1.0 / unit, math.isfinite(worst), math.isfinite(best)
    best, per_miss, any_miss = best if has_best else origin, per_unit * has_best, False
    for k in range(rows):
        chance, target, value = p[k], t[k], r[k]
        w, u, v = abs(target) / chance, (value - origin) * per_unit, (best - value) * per_miss
        excess = w * (1 - layout.ROUNDING) - 1
        any_miss |= value != best
        work[_P + k], work[_U + k], work[_TU + k] = chance, u, target * u
        work[_W + k] = work[_STEP + k] = work[_WEIGHT + k] = w
        work[_GAIN + k], work[_LIFT_GAIN + k] = w * u, excess * u
        work[_MISS + k], work[_LIFT_MISS + k] = w * v, excess * v
        nearer_best = has_best & ((v < u) | (not has_worst))
        distance = greater(v if nearer_best else u, 2 * FLOOR) * (value != best)
        work[_LOGGER + k] = -distance if nearer_best else distance
    if not any_miss:
        wanted &= ~_OF_MISSES
    by_p, by_w = wanted & (1 << _BY_P), wanted & (1 << _BY_W)
    by_gain, by_step = wanted & (1 << _BY_GAIN), wanted & (1 << _BY_STEP)
    betting, pac_bayes = wanted & (1 << _BY_LIFT_GAIN), wanted & (1 << (_BY_P + PAIRED))
    missing, logger = wanted & (1 << _BY_MISS), wanted & (1 << _BY_LOGGER)
    squeeze_tiny_weights(from_row(work, _W), rows)
    for each in range(len(_KEYS)):
        if wanted & (1 << _KEYS[each, 2]):
            locate(area, rows, from_row(_KEYS[each], 0))

    for k in range(rows):
        at, to, _ = from_row(area, k)
        (c, f, g), u = weigh_row(row_weights, k), at[_U]
        if by_p:
            x, cell, tu = at[_P], to[_P], at[_TU]
            add_smooth(table, _BY_P + FIRST, cell, (x, f * tu))
            add_square(table, _BY_P + SECOND, cell, (x, g * tu, tu))
            if row_weights is not None:
                add_smooth(table, _BY_P + CROSS, cell, (x, g * tu))
            if pac_bayes:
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
