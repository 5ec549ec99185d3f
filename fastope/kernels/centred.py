"""The loop for the centred terms: products of ρ and the metric, in cells by their sizes."""

import numpy as np

from fastope.kernels.adders import add_model_products, add_products
from fastope.kernels.jit import helper, kernel
from fastope.kernels.lanes import prefetch
from fastope.kernels.layout import LANES, OCTAVE_SHIFT
from fastope.kernels.pointers import entry, from_row
from fastope.kernels.scalars import ONE_BITS, bits_of, greater, lesser
from fastope.kernels.scratch import (
    BLOCK,
    COPIES,
    Scratch,
    add_copies,
    area_of,
    columns,
    harvest,
    has_room,
)
from fastope.kernels.weights import RowWeights, weigh_row

Grid = tuple[int, int, int]  # as `accumulators.centred.Grid` describes it
Scaled = tuple[np.ndarray, np.ndarray | float, float]  # (x − y) / z
_RHO, _U, _DIRECT = columns(3)


@helper(forceinline=True)
def _with_digit(number: int, value: float, grid: Grid) -> int:
    split, lowest, highest = grid
    under = (bits_of(value) & (2**63 - 1)) - 1  # since bins are closed on the right
    step = ((under - ONE_BITS) >> (OCTAVE_SHIFT - split)) + 1
    digit = 2 * (lesser(greater(step, lowest), highest) - lowest) + (value < 0)
    return number * 2 * (highest - lowest + 1) + digit


@kernel(_nrt=False)
def sketch_products(
    scratch: Scratch,
    starts: np.ndarray,
    run: int,
    rho: tuple[np.ndarray, np.ndarray, np.ndarray | float],
    u: Scaled,
    direct: Scaled | None,
    u_grid: Grid | None,
    rho_grid: tuple[Grid, float],
    buckets: tuple[np.ndarray, int] | None,
    row_weights: RowWeights,
    moment: int,
) -> int:
    """Products of ρ and u. Or, with a `direct` term d, products of u, d and ρ u + d.

    `rho` holds t, p and what is taken from t / p. A bin's digits are that of u, if it has a grid,
    and that of ρ less an offset, or else a hash's bucket. `moment` picks c, c s or c s².
    """
    table, (work, offsets, bins) = from_row(scratch.table, 0), area_of(scratch)
    while has_room(scratch, starts, run):
        first, last = 2**32, 0
        for begin in range(starts[run], starts[run + 1], BLOCK):
            rows = lesser(BLOCK, starts[run + 1] - begin)
            (t, p, other), (values, origin, unit) = from_row((rho, u), begin)
            model, hashed, weights = from_row((direct, buckets, row_weights), begin)
            for k in range(rows):
                excess = t[k] / p[k] - entry(other, k)
                gain = (values[k] - entry(origin, k)) / unit
                number = 0 if u_grid is None else _with_digit(np.int64(0), gain, u_grid)
                if buckets is None:
                    number = 1 + _with_digit(number, excess - rho_grid[1], rho_grid[0])
                else:
                    number = 1 + number * hashed[1] + (hashed[0][k] & (hashed[1] - 1))
                if direct is not None:
                    work[_DIRECT + k] = (model[0][k] - entry(model[1], k)) / model[2]
                work[_RHO + k], work[_U + k], offsets[k] = excess, gain, number * LANES
                first, last = lesser(first, number), greater(last, number)
            for k in range(rows):
                if not k & (LANES - 1):
                    prefetch((t, p, values), k + BLOCK)
                at, copy, weight = (
                    from_row(work, k),
                    k & (COPIES - 1),
                    weigh_row(weights, k)[moment],
                )
                if direct is None:
                    add_products(table, copy, offsets[k], (at[_RHO], at[_U], weight))
                else:
                    factors = at[_RHO] * at[_U] + at[_DIRECT], at[_U], at[_DIRECT], weight
                    add_model_products(table, copy, offsets[k], factors)
        bins[0], bins[1] = first, last
        add_copies(table, bins)
        run = harvest(scratch, run)
    return run
