"""One pass over p, t and r, for the exact sums and the reward sketch.

Most clicks are 0, and a row whose reward is the metric's origin adds only to sums of w. So each
block of rows gives those sums, and the other rows, the rewarded ones, are gathered into chunks.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from fastope.errors import UncheckedValue
from fastope.kernels import layout, moments
from fastope.kernels.adders import STRIDE
from fastope.kernels.checks import within
from fastope.kernels.gains import WORK_END, Scale, add_gains
from fastope.kernels.jit import REORDER, helper, kernel
from fastope.kernels.lanes import LANES, load, nonzero_bits, prefetch, spread, store
from fastope.kernels.moments import RowWeights, added, counted, weigh_row
from fastope.kernels.pointers import Pointer, from_row, if_given
from fastope.kernels.scalars import bits_of, float_of, greater, lesser
from fastope.kernels.scratch import (
    BLOCK,
    FLOOR,
    Scratch,
    add_copies,
    add_octaves,
    area_of,
    harvest,
    has_room,
    locate,
)

Limits = tuple[float, float]  # of rewards

_ROWS, _CHUNK = 1024, 2048  # in a block; rewarded rows that make a chunk full
# The work area holds the rewarded rows' pivots, that of the others' w, those w, and the chunk.
_PIVOTS, _W_PIVOT, _W = WORK_END, WORK_END + LANES - 1, WORK_END + LANES
_KEPT_P, _KEPT_T, _KEPT_R, _KEPT_LOGGED, _KEPT_C, _KEPT_S = (
    _W + _ROWS + k * (_CHUNK + _ROWS + LANES) for k in range(6)
)
_ZERO_REWARD = layout.REWARD_CHANNELS.index("zero reward")  # the last, so its copies can follow
_ZERO_REWARD_KEY = np.array([_W, layout.OCTAVE_SHIFT, FLOOR, _ZERO_REWARD, 1])
_LEAST, _ONE = np.array([layout.MIN_PROPENSITY, 1.0]).view(np.int64)
_MINUS_ZERO = np.uint64(2**63)


@kernel(_nrt=False)
def sum_rewards(
    scratch: Scratch,
    starts: np.ndarray,
    run: int,
    columns: tuple[np.ndarray, np.ndarray, np.ndarray],
    logged: np.ndarray | None,
    row_weights: RowWeights,
    scale: Scale,
    limits: Limits,
    trusted: bool,
    wanted: int,
    out: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> int:
    """`columns` are p, t and r, and `out` each run's records, tallies and maxima.

    `wanted` has a bit for each channel of the sketch. It must be 0 with `logged`, which is what
    the logger earned where that is not r. Rows that are `trusted` are checked against `limits`
    here, which spares a pass over them.
    """
    area, table, origin = area_of(scratch), from_row(scratch.table, 0), scale[0]
    work, pivots = area[0], from_row(area[0], _PIVOTS)
    zero_rewards = from_row(table, _ZERO_REWARD * STRIDE)
    chunk = (
        (from_row(work, _KEPT_P), from_row(work, _KEPT_T), from_row(work, _KEPT_R)),
        if_given(logged, from_row(work, _KEPT_LOGGED)),
        if_given(row_weights, (from_row(work, _KEPT_C), from_row(work, _KEPT_S))),
    )
    while has_room(scratch, starts, run):
        records, tallies, maxima = from_row((out[0][run], out[1][run], out[2][run]), 0)
        size, stop = np.int64(0), starts[run + 1]
        store(pivots, 0, spread(0.0))
        for begin in range(starts[run], stop, _ROWS):
            block = from_row((columns, logged, row_weights), begin)
            rows = lesser(_ROWS, stop - begin)
            valid = _add_unrewarded(*block, rows, origin, limits, work, records, tallies, maxima)
            size, before = _gather_rewarded(*block, rows, origin, work, size), size
            if size - before < rows and wanted >> _ZERO_REWARD & 1:
                locate(area, rows, from_row(_ZERO_REWARD_KEY, 0))
                x, offsets, _ = from_row(area, _W)
                add_octaves(zero_rewards, offsets, x, rows, block[2])
            is_full = size >= _CHUNK or begin + rows == stop
            if trusted and not (valid and within(chunk[0][2], size * is_full, *limits)):
                raise UncheckedValue
            if is_full:
                moments.add_rewarded(*chunk, size, (origin, scale[2]), pivots, records, tallies)
                for first in range(0, size if wanted else 0, BLOCK):
                    rewarded, _, weights = from_row(chunk, first)
                    rows = lesser(BLOCK, size - first)
                    add_gains(table, area, rewarded, weights, rows, scale, wanted)
                size = np.int64(0)
        add_copies(zero_rewards, from_row(area[2], 2 * _ZERO_REWARD))
        run = harvest(scratch, run)
    return run


@helper(forceinline=True)
def _is_unrewarded(r: Pointer, logged: Pointer | None, row: int, origin: float) -> bool:
    return (r[row] == origin) & (True if logged is None else logged[row] == origin)


@helper(fastmath=REORDER)
def _add_unrewarded(
    columns: Pointer,
    logged: Pointer | None,
    row_weights: RowWeights,
    rows: int,
    origin: float,
    limits: Limits,
    work: Pointer,
    records: Pointer,
    tallies: Pointer,
    maxima: Pointer,
) -> bool:
    """Sum the unrewarded rows, and store their weights, with 0 for the others. Count all rows.

    Returns whether each p and t is within its limits, and the origin too if it occurs.
    """
    (p, t, r), weights = columns, from_row(work, _W)
    for _ in range(moments.ATTEMPTS):
        pivot, sums, first, second = work[_W_PIVOT], (0.0, 0.0, 0.0), 0.0, 0.0
        events = overlapping = downsampled = at_origin = np.int64(0)
        largest, least_p, most, most_unsigned = bits_of(maxima[1]), _ONE, 0, np.uint64(0)
        for i in range(rows):
            w, least_p = t[i] / p[i], lesser(least_p, bits_of(p[i]))
            most = greater(most, greater(bits_of(p[i]), bits_of(t[i])))
            most_unsigned = greater(most_unsigned, np.uint64(bits_of(t[i])))
            largest = greater(largest, bits_of(w))
            (_, f, g), is_own = weigh_row(row_weights, i), _is_unrewarded(r, logged, i, origin)
            sums = added(sums, w - pivot if is_own else 0.0, f, g)
            at_origin += counted(row_weights, i, is_own)
            overlapping += counted(row_weights, i, w != 0.0)
            if row_weights is not None:
                first, second = first + f * is_own, second + g * is_own
                events += counted(row_weights, i, True)
                downsampled += counted(row_weights, i, row_weights[1][i] != 1.0)
            weights[i] = w if is_own else 0.0
        if row_weights is None:
            events, first, second = rows, float(at_origin), float(at_origin)
        if moments.recentre(work, np.int64(_W_PIVOT), second, sums):
            break
    moments.add_unrewarded((first, second), pivot, sums, origin, records)
    size_ips = size_lift = 0.0
    for i in range(rows if origin else 0):
        f = weigh_row(row_weights, i)[1] * _is_unrewarded(r, logged, i, origin)
        size_ips, size_lift = size_ips + f * abs(weights[i]), size_lift + f * abs(weights[i] - 1.0)
    tallies[moments.SIZE_LOGGER] += abs(origin) * first
    tallies[moments.SIZE_IPS] += abs(origin) * size_ips
    tallies[moments.SIZE_LIFT] += abs(origin) * size_lift
    tallies[moments.AT_ORIGIN] += at_origin
    tallies[moments.EVENTS] += events
    tallies[moments.OVERLAPPING] += overlapping
    tallies[moments.DOWNSAMPLED] += downsampled
    maxima[0], maxima[1] = 1.0 if least_p < _ONE else maxima[0], float_of(largest)
    are_probabilities = least_p >= _LEAST and most <= _ONE and most_unsigned <= _MINUS_ZERO
    return are_probabilities and (not at_origin or limits[0] <= origin <= limits[1])


@helper()
def _gather_rewarded(
    columns: Pointer,
    logged: Pointer | None,
    row_weights: RowWeights,
    rows: int,
    origin: float,
    work: Pointer,
    size: int,
) -> int:
    """Returns the chunk's new size. A bit for each row spares a branch that is hard to guess."""
    p, t, r = columns
    for word in range(0, rows, 64):
        rewarded, whole = 0, lesser(64, rows - word & -LANES)
        for k in range(0, whole, LANES):
            prefetch(columns, word + k + _ROWS)
            rewarded |= nonzero_bits(load(r, word + k) - spread(origin)) << k
            if logged is not None:
                rewarded |= nonzero_bits(load(logged, word + k) - spread(origin)) << k
        for k in range(whole, lesser(64, rows - word)):
            rewarded |= np.int64(not _is_unrewarded(r, logged, word + k, origin)) << k
        while rewarded:
            i, rewarded = word + trailing_zeros(rewarded), rewarded & rewarded - 1
            at, size = from_row(work, size), size + 1
            at[_KEPT_P], at[_KEPT_T], at[_KEPT_R] = p[i], t[i], r[i]
            if logged is not None:
                at[_KEPT_LOGGED] = logged[i]
            if row_weights is not None:
                at[_KEPT_C], at[_KEPT_S] = row_weights[0][i], row_weights[1][i]
    return size
