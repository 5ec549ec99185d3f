"""Loops for the centred terms: cells by the size of ρ, and the mass that clipping ρ removes."""

import numpy as np

from fastope.kernels.jit import REORDER, helper, kernel
from fastope.kernels.layout import LANES, OCTAVE_SHIFT
from fastope.kernels.lists import Distribution
from fastope.kernels.scratch import Scratch, add_model_products, add_products, harvest, has_room

_ONE = int(np.float64(1.0).view(np.int64))
_BLOCK = 512


@kernel(_nrt=False)
def append_digit(
    values: np.ndarray, split: int, lowest: int, highest: int, bins: np.ndarray
) -> None:
    """Add a digit to each bin, as `accumulators.centred.Grid` describes it."""
    for i in range(values.size):
        bits = np.float64(values[i]).view(np.int64)
        step = ((bits & 2**63 - 1) - 1 - _ONE >> OCTAVE_SHIFT - split) + 1
        digit = 2 * (min(max(step, lowest), highest) - lowest) + (values[i] < 0)
        bins[i] = bins[i] * 2 * (highest - lowest + 1) + digit


@kernel(_nrt=False)
def sketch_products(
    scratch: Scratch,
    starts: np.ndarray,
    run: int,
    bins: np.ndarray,
    weights: np.ndarray | None,
    rho: np.ndarray,
    u: np.ndarray,
    direct: np.ndarray | None,
) -> tuple[int, int]:
    """Products of ρ and u. Or, with a `direct` term d, products of u, d and ρ u + d."""
    used = np.int64(0)
    while has_room(starts, run, used):
        rows = range(np.uint64(starts[run]), np.uint64(starts[run + 1]))
        first = last = bins[starts[run]]
        for i in rows:
            first, last = min(first, bins[i]), max(last, bins[i])
        for i in rows:
            cell, weight = (1 + bins[i]) * LANES, 1.0 if weights is None else weights[i]
            if direct is None:
                add_products(scratch.table, 0, cell, (rho[i], u[i], weight))
            else:
                factors = rho[i] * u[i] + direct[i], u[i], direct[i], weight
                add_model_products(scratch.table, 0, cell, factors)
        scratch.ranges[0, 0], scratch.ranges[0, 1] = 1 + first, 1 + last
        used, run = harvest(scratch, run, used), run + 1
    return run, used


@kernel()
def clipped_mass(
    starts: np.ndarray,
    logger: Distribution,
    target: Distribution,
    baseline: Distribution | None,
    weights: np.ndarray | None,
    taus: np.ndarray,
    totals: np.ndarray,
) -> None:
    """For each run and τ, which increase: the sum over rows and actions of max(t − b − τ p, 0)."""
    p, d, least = np.empty(_BLOCK), np.empty(_BLOCK), taus[0]
    for run in range(starts.size - 1):
        gathered = np.int64(0)
        for i in range(np.uint64(starts[run]), np.uint64(starts[run + 1])):
            weight = 1.0 if weights is None else weights[i]
            p_scale, t_scale = weight / logger[3][i], weight / target[3][i]
            p_start, t_start = np.uint64(logger[1][i]), np.uint64(target[1][i])
            if baseline is not None:
                b_start, b_scale = np.uint64(baseline[1][i]), weight / baseline[3][i]
            for k in range(np.uint64(logger[2][i] - logger[1][i])):
                chance, extra = logger[0][p_start + k] * p_scale, target[0][t_start + k] * t_scale
                if baseline is not None:
                    extra -= baseline[0][b_start + k] * b_scale
                # Only actions that the least τ clips are kept, without a branch to guess wrong.
                p[np.uint64(gathered)], d[np.uint64(gathered)] = chance, extra
                gathered += extra > least * chance
                if gathered == _BLOCK:
                    _add_clipped(p, d, gathered, taus, totals[run])
                    gathered = 0
        _add_clipped(p, d, gathered, taus, totals[run])


@helper(fastmath=REORDER)
def _add_clipped(
    p: np.ndarray, d: np.ndarray, size: int, taus: np.ndarray, totals: np.ndarray
) -> None:
    for level, tau in enumerate(taus):
        mass = 0.0
        for k in range(np.uint64(size)):
            excess = d[k] - tau * p[k]
            mass += excess if excess > 0.0 else 0.0
        if not mass:
            break
        totals[level] += mass
