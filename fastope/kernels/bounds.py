"""The loop for the terms of bounds that the reward sketch lacks."""

import numpy as np

from fastope.kernels.jit import kernel
from fastope.kernels.layout import FLOOR, OCTAVE_SHIFT
from fastope.kernels.pointers import entry, from_row
from fastope.kernels.scalars import lesser
from fastope.kernels.scratch import (
    BLOCK,
    Scratch,
    add_copies,
    add_octaves,
    area_of,
    harvest,
    has_room,
    key,
    locate,
)
from fastope.kernels.weights import RowWeights

# Values, where they count from, and each row's weight and a common factor for that distance.
Distance = tuple[np.ndarray, float, np.ndarray, float]
_KEY = key(0, OCTAVE_SHIFT, 0, floor=FLOOR)


@kernel(_nrt=False)
def sketch_distances(
    scratch: Scratch,
    starts: np.ndarray,
    run: int,
    term: tuple[Distance, Distance, float],
    shares: np.ndarray | float,
    depth: float,
    row_weights: RowWeights,
) -> int:
    """A sum of two distances less a shift, times shares / depth, by signed octave and weighted by
    count. Terms that are 0 are left out.
    """
    table, area = from_row(scratch.table, 0), area_of(scratch)
    work, _, bins = area
    while has_room(scratch, starts, run):
        for begin in range(starts[run], starts[run + 1], BLOCK):
            rows = lesser(BLOCK, starts[run + 1] - begin)
            (x, x_end, v, x_factor), (y, y_end, w, y_factor), shift = from_row(term, begin)
            share, counts = from_row((shares, row_weights), begin)
            for k in range(rows):
                value = (x[k] - x_end) * v[k] * x_factor + (y[k] - y_end) * w[k] * y_factor - shift
                work[k] = value * entry(share, k) / depth
            locate(area, rows, from_row(_KEY, 0))
            add_octaves(table, area, rows, counts)
        add_copies(table, bins)
        run = harvest(scratch, run)
    return run
