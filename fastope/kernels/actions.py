"""One pass over all the actions of a full log, for their sketch and the mass that clips remove.

The rows' lists are packed end to end into the work area, and then summed as flat columns.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from fastope.kernels import layout
from fastope.kernels.adders import STRIDE, add_smooth
from fastope.kernels.jit import REORDER, helper, kernel
from fastope.kernels.lanes import load, load_until, positive_bits, spread, store
from fastope.kernels.layout import LANES
from fastope.kernels.lists import Distribution
from fastope.kernels.pointers import Pointer, from_row, if_given
from fastope.kernels.scalars import lesser
from fastope.kernels.scratch import (
    COPIES,
    Scratch,
    add_copies,
    area_of,
    columns,
    harvest,
    has_room,
    key,
    locate,
)
from fastope.kernels.weights import RowWeights, weigh_row

_ACTIONS = 512
# The logger's, target's and baseline's probabilities; the row's count and its share; and the
# actions that a clip reaches.
_P, _T, _B, _COUNT, _SHARE, _CLIPPED_P, _CLIPPED_D = columns(7, _ACTIONS + 64 + LANES)
_KEY = key(_P, layout.QUARTER_SHIFT, 0, floor=np.nextafter(layout.MIN_PROPENSITY, 0))


@kernel(_nrt=False)
def sum_actions(
    scratch: Scratch,
    starts: np.ndarray,
    run: int,
    logger: Distribution,
    target: Distribution,
    baseline: Distribution | None,
    row_weights: RowWeights,
    clips: np.ndarray,
    tallies: np.ndarray,
    masses: np.ndarray,
) -> int:
    """`tallies` and `masses` are the totals of `ActionSketch` and `ClippedMass`. `clips` rise."""
    area, table = area_of(scratch), from_row(scratch.table, 0)
    work, zeros = area[0], spread(0.0)
    (p, p_starts, p_stops, p_totals), (t, t_starts, _, t_totals) = from_row((logger, target), 0)
    packed = if_given(baseline, from_row(work, _B)), if_given(row_weights, from_row(work, _COUNT))
    while has_room(scratch, starts, run):
        events, size, out = 0.0, np.int64(0), from_row(masses[run], 0)
        for copy in range(COPIES):
            table[copy * STRIDE] = 0.0  # bin 0 takes the actions that the logger never plays
        for i in range(starts[run], starts[run + 1]):
            count, share, _ = weigh_row(row_weights, i)
            p_start, t_start, length = p_starts[i], t_starts[i], p_stops[i] - p_starts[i]
            p_scale, t_scale = spread(1.0 / p_totals[i]), spread(1.0 / t_totals[i])
            events += count
            for k in range(0, length, LANES):
                at = from_row(work, size)
                store(at, _P, load_until(p, p_start + k, p_start + length, zeros) * p_scale)
                store(at, _T, load_until(t, t_start + k, t_start + length, zeros) * t_scale)
                if baseline is not None:
                    b = load_until(from_row(baseline[0], baseline[1][i]), k, length, zeros)
                    store(at, _B, b * spread(1.0 / baseline[3][i]))
                if row_weights is not None:
                    store(at, _COUNT, spread(count))
                    store(at, _SHARE, spread(share))
                size += lesser(length - k, LANES)
                if size >= _ACTIONS:
                    _add_packed(table, area, *packed, size, clips, out)
                    size = np.int64(0)
        _add_packed(table, area, *packed, size, clips, out)
        tallies[run, 0] = masses[run, -1] = events
        for copy in range(COPIES):
            tallies[run, 1] += table[copy * STRIDE]
        add_copies(table, area[2])
        run = harvest(scratch, run)
    return run


@helper()
def _add_packed(
    table: Pointer,
    area: Pointer,
    baseline: Pointer | None,
    counts: Pointer | None,
    size: int,
    clips: np.ndarray,
    masses: Pointer,
) -> None:
    (work, offsets, _), target = area, from_row(area[0], _T)
    shares = if_given(counts, from_row(work, _SHARE))
    _add_clipped(work, target, from_row(work, _P), shares, size, clips, masses)
    if baseline is not None:
        _add_clipped(work, target, baseline, shares, size, clips, from_row(masses, clips.size))
        _add_clipped(work, baseline, target, shares, size, clips, from_row(masses, 2 * clips.size))
    locate(area, size, from_row(_KEY, 0))
    for k in range(size):
        weight = target[k] if counts is None else target[k] * counts[k]
        add_smooth(table, k & (COPIES - 1), offsets[_P + k], (work[_P + k], weight))


@helper(fastmath=REORDER)
def _add_clipped(
    work: Pointer,
    more: Pointer,
    less: Pointer,
    shares: Pointer | None,
    size: int,
    clips: np.ndarray,
    masses: Pointer,
) -> None:
    """For each clip τ, the sum of max(more − less − τ p, 0)."""
    p, kept = from_row(work, _P), 0
    for word in range(0, size, 64):
        reached = 0
        for k in range(word, word + 64, LANES):
            excess = load(more, k) - load(less, k) - spread(clips[0]) * load(p, k)
            reached |= positive_bits(excess) << (k - word)
        if size - word < 64:
            reached &= (1 << (size - word)) - 1
        while reached:
            k, reached = word + trailing_zeros(reached), reached & (reached - 1)
            share = 1.0 if shares is None else shares[k]
            work[_CLIPPED_P + kept] = share * p[k]
            work[_CLIPPED_D + kept] = share * (more[k] - less[k])
            kept += 1
    whole = (kept + 31) // 32 * 32  # zeros up to there spare the loops below a scalar end
    for k in range(kept, whole):
        work[_CLIPPED_P + k] = work[_CLIPPED_D + k] = 0.0
    for level, clip in enumerate(clips):
        mass = 0.0
        for k in range(whole):
            excess = work[_CLIPPED_D + k] - clip * work[_CLIPPED_P + k]
            mass += excess if excess > 0.0 else 0.0
        if not mass:
            break
        masses[level] += mass
