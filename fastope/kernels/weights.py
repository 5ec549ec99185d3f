"""How much a row counts: its count c, which may be 0, and its sampling weight s."""

import numpy as np

from fastope.kernels.jit import helper

RowWeights = tuple[np.ndarray, np.ndarray] | None  # c and s, unless all are 1


@helper(forceinline=True)
def weigh_row(row_weights: RowWeights, row: int) -> tuple[float, float, float]:
    """c, c s and c s²."""
    if row_weights is None:
        return 1.0, 1.0, 1.0
    count, weight = row_weights[0][row], row_weights[1][row]
    return count, count * weight, count * weight * weight
