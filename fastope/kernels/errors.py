"""One pass over a reward model's errors, for their exact sums and their sketch."""

import numpy as np

from fastope.errors import UncheckedValue
from fastope.kernels import layout, moments
from fastope.kernels.adders import add_model_step, add_smooth, add_square
from fastope.kernels.checks import within
from fastope.kernels.jit import helper, kernel
from fastope.kernels.lanes import prefetch, spread, store
from fastope.kernels.layout import CROSS, FIRST, LANES, PAIRED, QUARTER_SHIFT, SECOND
from fastope.kernels.pointers import Pointer, from_row
from fastope.kernels.scalars import lesser
from fastope.kernels.scratch import (
    BLOCK,
    Scratch,
    area_of,
    columns,
    harvest,
    has_room,
    key,
    locate,
    squeeze_tiny_weights,
)
from fastope.kernels.weights import RowWeights, weigh_row

_P, _W, _STEP, _WEIGHT, _E, _TE, _PIVOTS = columns(7)
_CHUNK = 1024
_BY_P, _BY_W, _BY_STEP = map(layout.MODEL_CHANNELS.index, ("propensity", "weight", "threshold"))
_KEYS = np.array(
    [
        key(_P, QUARTER_SHIFT, _BY_P, 4),
        key(_W, QUARTER_SHIFT, _BY_W, 4),
        key(_STEP, layout.STEP_SHIFT, _BY_STEP),
    ]
)


@kernel(_nrt=False)
def sum_errors(
    scratch: Scratch,
    starts: np.ndarray,
    run: int,
    terms: tuple[np.ndarray, ...],
    row_weights: RowWeights,
    largest: float,
    trusted: bool,
    sketched: bool,
    records: np.ndarray,
) -> int:
    """`terms` are p, t, r, q, m and what the logger earned.

    Where they are `trusted`, q and m are checked against `largest` here, which spares a pass.
    """
    area, table = area_of(scratch), from_row(scratch.table, 0)
    pivots = from_row(area[0], _PIVOTS)
    while has_room(scratch, starts, run):
        store(pivots, 0, spread(0.0))
        for begin in range(starts[run], starts[run + 1], _CHUNK):
            chunk = from_row((terms, row_weights), begin)
            size = lesser(_CHUNK, starts[run + 1] - begin)
            moments.add_errors(*chunk, size, pivots, from_row(records[run], 0))
            for predictions in chunk[0][3:5]:
                if trusted and not within(predictions, size, -largest, largest):
                    raise UncheckedValue
            if sketched:
                for first in range(0, size, BLOCK):
                    _sketch(table, area, *from_row(chunk, first), lesser(BLOCK, size - first))
        run = harvest(scratch, run)
    return run


@helper()
def _sketch(
    table: Pointer, area: Pointer, terms: Pointer, row_weights: RowWeights, rows: int
) -> None:
    work, (p, t, r, q, m, _) = area[0], terms
    for k in range(rows):
        chance, target, error = p[k], t[k], r[k] - q[k]
        work[_P + k], work[_E + k], work[_TE + k] = chance, error, target * error
        work[_W + k] = work[_STEP + k] = work[_WEIGHT + k] = abs(target) / chance
    squeeze_tiny_weights(from_row(work, _W), rows)
    for each in range(len(_KEYS)):
        locate(area, rows, from_row(_KEYS[each], 0))
    for k in range(rows):
        at, to, _ = from_row(area, k)
        if not k & (LANES - 1):
            prefetch(terms[:5], k + _CHUNK)
        (_, f, g), error, model = weigh_row(row_weights, k), at[_E], m[k]
        for family, x, cell, term in (
            (_BY_P, at[_P], to[_P], at[_TE]),
            (_BY_W, at[_W], to[_W], error),
        ):
            add_smooth(table, family + FIRST, cell, (x, f * term))
            add_square(table, family + SECOND, cell, (x, g * term, term))
            add_square(table, family + PAIRED, cell, (x, g * term, model))
            if row_weights is not None:
                add_smooth(table, family + CROSS, cell, (x, g * term))
        add_model_step(table, _BY_STEP, to[_STEP], (error, at[_WEIGHT], model, f, g))
