"""Loops that compare the log with its propensities, and a target with its baseline."""

import numpy as np

from fastope.kernels.jit import REORDER, helper, kernel
from fastope.kernels.lanes import LANES, load, load_until, spread, store
from fastope.kernels.lists import Distribution
from fastope.kernels.moments import RowWeights, weigh_row

_NULL = -(2**63)
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


@helper(forceinline=True)
def _bucket(code: int, bits: int) -> int:
    """Small ids keep their place. Each later block of ids is rotated, so that round ones spread."""
    turn = np.uint64(code >> bits) * _GOLDEN_RATIO >> np.uint64(64 - bits)
    return code + np.int64(turn) & (1 << bits) - 1


@kernel(_nrt=False)
def count_actions(
    action: np.ndarray,
    propensity: np.ndarray,
    row_weights: RowWeights,
    logger: Distribution | None,
    candidates: tuple[np.ndarray, np.ndarray] | None,
    first_id: int,
    rounding: float,
    codes: int,
    table: np.ndarray,
) -> int:
    """Fills the column-major table of `ActionCounts`, and returns how many buckets are in use."""
    bits, used = np.int64(np.log2(len(table))), 0
    for row in range(action.size):
        if action[row] == _NULL:
            continue
        _, first, second = weigh_row(row_weights, row)
        at, own = np.uint64(_bucket(action[row], bits)), action[row] & codes - 1
        table[at, 6], table[at, 7] = max(table[at, 6], own), max(table[at, 7], codes - own)
        used = max(used, np.int64(at) + 1)
        if logger is None:
            inverse = 1.0 / (propensity[row] + rounding)
            table[at, 0] += first * inverse
            table[at, 1] += first
            table[at, 2] += second * inverse * max(inverse - 1.0, 0.0)
        else:
            values, starts, stops, totals = logger
            table[at, 3] += first
            table[at, 5] += second * (1.0 - propensity[row])
            scale, start, size = first / totals[row], starts[row], stops[row] - starts[row]
            if candidates is None and first_id + size <= 1 << bits:  # places are buckets
                for k in range(0, size, LANES):
                    chances = load_until(values, start + k, start + size, spread(0.0))
                    cell = 4 * len(table) + first_id + k
                    store(table, cell, load(table, cell) + chances * spread(scale))
                used = max(used, first_id + size)
                continue
            for k in range(size):
                code = first_id + k if candidates is None else candidates[0][candidates[1][row] + k]
                other = _bucket(code, bits)
                table[np.uint64(other), 4] += scale * values[np.uint64(start + k)]
                used = max(used, other + 1)
    return used


@kernel(fastmath=REORDER, _nrt=False)
def multiply_differences(
    starts: np.ndarray,
    own: tuple[np.ndarray, np.ndarray],
    baseline: tuple[np.ndarray, np.ndarray],
    robust: np.ndarray,
    origin: float,
    row_weights: RowWeights,
    out: np.ndarray,
    maxima: np.ndarray,
) -> None:
    """The sums of `PairedProducts`, for each run. A policy comes as its weights and rewards."""
    for run in range(starts.size - 1):
        size_d = size_x = d1 = v1 = x1 = y1 = dd = dv = dx = dy = vv = vx = vy = xx = yy = 0.0
        above = below = 0  # as bits, whose maximum vectorises
        for i in range(np.uint64(starts[run]), np.uint64(starts[run + 1])):
            _, f, g = weigh_row(row_weights, i)
            w, other, y = own[0][i], baseline[0][i], robust[i]
            d, v = w - other, other - 1.0
            above = max(above, np.float64(d).view(np.int64))
            below = max(below, np.float64(other - w).view(np.int64))
            x = d * (own[1][i] - origin) + other * (own[1][i] - baseline[1][i])
            size_d, size_x = size_d + f * abs(d), size_x + f * abs(x)
            d1, v1, x1, y1 = d1 + g * d, v1 + g * v, x1 + g * x, y1 + g * y
            dd, dv, dx, dy = dd + g * d * d, dv + g * d * v, dx + g * d * x, dy + g * d * y
            vv, vx, vy = vv + g * v * v, vx + g * v * x, vy + g * v * y
            xx, yy = xx + g * x * x, yy + g * y * y
        maxima[run, 0] = np.int64(above).view(np.float64)
        maxima[run, 1] = np.int64(below).view(np.float64)
        sums = size_d, size_x, d1, v1, x1, y1, dd, dv, dx, dy, vv, vx, vy, xx, yy
        for field in range(len(sums)):
            out[run, field] = sums[field]
