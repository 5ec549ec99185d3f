"""One pass over p, t and r, for the exact sums and the reward sketch.

Most clicks are 0, and a row whose reward is the metric's origin adds only to sums of w. So each
block of rows gives those sums, and the other rows, the rewarded ones, are gathered into chunks.
"""

import math

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from fastope.errors import UncheckedValue
from fastope.kernels import layout, moments
from fastope.kernels.adders import STRIDE
from fastope.kernels.checks import within
from fastope.kernels.gains import WORK_END, Scale, add_gains
from fastope.kernels.jit import REORDER, helper, kernel
from fastope.kernels.lanes import (
    largest,
    least,
    load_until,
    maximum,
    minimum,
    nonzero_bits,
    spread,
    store,
    total,
    where_zero,
)
from fastope.kernels.layout import LANES
from fastope.kernels.pointers import Pointer, from_row, if_given
from fastope.kernels.scalars import greater, lesser
from fastope.kernels.scratch import (
    BLOCK,
    COPIES,
    MAX_CHANNELS,
    Scratch,
    add_copies,
    add_octaves,
    area_of,
    columns,
    harvest,
    has_room,
    key,
    locate,
)
from fastope.kernels.weights import RowWeights, weigh_row

Limits = tuple[float, float]  # of rewards

_ROWS, _CHUNK = 1024, 2048  # in a block; rewarded rows that make a chunk full
# The work area holds the rewarded rows' pivots; the pivot and the records of the others' w; a block
# of those w; and the chunk.
_PIVOTS, _W_PIVOT, _W_RECORDS, _, _W = columns(5, LANES, WORK_END)
_KEPT_P, _KEPT_T, _KEPT_R, _KEPT_LOGGED, _KEPT_C, _KEPT_S = columns(
    6, _CHUNK + _ROWS + LANES, _W + _ROWS
)
_ZERO_REWARD = layout.REWARD_CHANNELS.index("zero reward")  # the last, so its copies can follow
_ZERO_REWARD_KEY = key(_W, layout.OCTAVE_SHIFT, _ZERO_REWARD, floor=layout.FLOOR)
assert _ZERO_REWARD + COPIES <= MAX_CHANNELS


@kernel(_nrt=False)
def sum_rewards(
    scratch: Scratch,
    starts: np.ndarray,
    run: int,
    terms: tuple[np.ndarray, np.ndarray, np.ndarray],
    logged: np.ndarray | None,
    row_weights: RowWeights,
    scale: Scale,
    limits: Limits,
    trusted: bool,
    wanted: int,
    out: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> int:
    """`terms` are p, t and r, and `out` each run's records, tallies and maxima.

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
        for at in range(_PIVOTS, _W):
            work[at] = 0.0
        for begin in range(starts[run], stop, _ROWS):
            block = from_row((terms, logged, row_weights), begin)
            rows = lesser(_ROWS, stop - begin)
            before = size
            size, valid = _separate(*block, rows, origin, work, size, tallies, maxima)
            if size - before < rows:
                valid &= limits[0] <= origin <= limits[1]
                if origin:
                    _add_sizes(*block, rows, origin, tallies)
                if wanted & (1 << _ZERO_REWARD):
                    locate(area, rows, from_row(_ZERO_REWARD_KEY, 0))
                    add_octaves(zero_rewards, from_row(area, _W), rows, block[2])
            valid &= within(from_row(work, _KEPT_R + before), size - before, *limits)
            if trusted and not valid:
                raise UncheckedValue
            if size >= _CHUNK or begin + rows == stop:
                moments.add_rewarded(*chunk, size, (origin, scale[2]), pivots, records, tallies)
                if wanted:
                    for first in range(0, size, BLOCK):
                        rewarded, _, weights = from_row(chunk, first)
                        rows = lesser(BLOCK, size - first)
                        add_gains(table, area, rewarded, weights, rows, scale, wanted)
                size = np.int64(0)
        moments.add_unrewarded(from_row(work, _W_RECORDS), origin, records)
        add_copies(zero_rewards, from_row(area[2], 2 * _ZERO_REWARD))
        run = harvest(scratch, run)
    return run


@helper()
def _separate(
    terms: Pointer,
    logged: Pointer | None,
    row_weights: RowWeights,
    rows: int,
    origin: float,
    work: Pointer,
    size: int,
    tallies: Pointer,
    maxima: Pointer,
) -> tuple[int, bool]:
    """Count a block's rows, sum the unrewarded ones, and add the others to the chunk.

    It stores the unrewarded rows' w, with 0 for the others. Returns the chunk's new size, and
    whether each p and t is a probability, with no p under the least.
    """
    (p, t, r), before = terms, size
    zeros, ones = spread(0.0), spread(1.0)
    for _ in range(moments.ATTEMPTS):
        pivot, size = work[_W_PIVOT], before
        least_p, least_t, most, most_w, all_w = ones, zeros, ones, zeros, zeros
        events = overlapping = downsampled = at_origin = zeros
        first = second = first_sum = second_sum = squares = zeros
        for word in range(0, rows, 64):
            rewarded, stop = 0, lesser(word + 64, rows)
            for k in range(word, stop, LANES):
                chance, target = load_until(p, k, rows, ones), load_until(t, k, rows, zeros)
                w, c, s = target / chance, ones, ones
                gain = load_until(r, k, rows, spread(np.nan)) - spread(origin)
                if logged is not None:
                    earned = load_until(logged, k, rows, zeros)
                    gain = where_zero(gain, earned - spread(origin), gain)
                if row_weights is not None:
                    c = load_until(row_weights[0], k, rows, zeros)
                    s = load_until(row_weights[1], k, rows, ones)
                    events, downsampled = events + c, downsampled + where_zero(s - ones, zeros, c)
                least_p, least_t = minimum(least_p, chance), minimum(least_t, target)
                most, most_w = maximum(most, maximum(chance, target)), maximum(most_w, w)
                all_w, overlapping = all_w + w, overlapping + where_zero(w, zeros, c)
                own, d = where_zero(gain, c, zeros), where_zero(gain, w - spread(pivot), zeros)
                at_origin, first, second = at_origin + own, first + own * s, second + own * s * s
                first_sum, second_sum = first_sum + c * s * d, second_sum + c * s * s * d
                squares = squares + c * s * s * d * d
                store(work, _W + k, where_zero(gain, w, zeros))
                rewarded |= nonzero_bits(gain) << (k - word)
            if stop - word < 64:
                rewarded &= (1 << (stop - word)) - 1
            if rewarded == -1:  # as is usual with continuous rewards
                for k in range(64):
                    _keep(terms, logged, row_weights, word + k, from_row(work, size + k))
                size, rewarded = size + 64, 0
            while rewarded:  # a bit for each row spares a branch that the processor cannot guess
                row, rewarded = word + trailing_zeros(rewarded), rewarded & (rewarded - 1)
                _keep(terms, logged, row_weights, row, from_row(work, size))
                size += 1
        sums = total(first_sum), total(second_sum), total(squares)
        if moments.recentre(work, np.int64(_W_PIVOT), total(second), sums):
            break
    totals = total(first), total(second)
    moments.add_statistic(from_row(work, _W_RECORDS), np.int64(0), totals, pivot, sums)
    tallies[moments.EVENTS] += rows if row_weights is None else total(events)
    tallies[moments.OVERLAPPING] += total(overlapping)
    tallies[moments.DOWNSAMPLED] += total(downsampled)
    tallies[moments.AT_ORIGIN] += total(at_origin)
    if least(least_p) < 1.0:
        maxima[moments.RANDOMISED] = 1.0
    maxima[moments.LARGEST_WEIGHT] = greater(maxima[moments.LARGEST_WEIGHT], largest(most_w))
    has_nan, in_range = math.isnan(total(all_w)), least(least_t) >= 0.0 and largest(most) <= 1.0
    return size, in_range and least(least_p) >= layout.MIN_PROPENSITY and not has_nan


@helper(forceinline=True)
def _keep(
    terms: Pointer, logged: Pointer | None, row_weights: RowWeights, row: int, at: Pointer
) -> None:
    at[_KEPT_P], at[_KEPT_T], at[_KEPT_R] = terms[0][row], terms[1][row], terms[2][row]
    if logged is not None:
        at[_KEPT_LOGGED] = logged[row]
    if row_weights is not None:
        at[_KEPT_C], at[_KEPT_S] = row_weights[0][row], row_weights[1][row]


@helper(fastmath=REORDER)
def _add_sizes(
    terms: Pointer,
    logged: Pointer | None,
    row_weights: RowWeights,
    rows: int,
    origin: float,
    tallies: Pointer,
) -> None:
    """The absolute terms of unrewarded rows, which are 0 if the origin is."""
    (p, t, r), size_logger, size_ips, size_lift = terms, 0.0, 0.0, 0.0
    for i in range(rows):
        is_own = (r[i] == origin) & (True if logged is None else logged[i] == origin)
        f, w = weigh_row(row_weights, i)[1] * abs(origin) * is_own, t[i] / p[i]
        size_logger, size_ips = size_logger + f, size_ips + f * abs(w)
        size_lift += f * abs(w - 1.0)
    tallies[moments.SIZE_LOGGER] += size_logger
    tallies[moments.SIZE_IPS] += size_ips
    tallies[moments.SIZE_LIFT] += size_lift
