"""Loops that check columns."""

import numpy as np

from fastope.kernels.jit import kernel


@kernel()
def all_within(values: np.ndarray, low: float, high: float) -> bool:
    """False for NaN. There is no early exit, so that the loop vectorises."""
    inside = True
    for i in range(values.size):
        inside &= (values[i] >= low) & (values[i] <= high)
    return inside


@kernel()
def list_totals(values: np.ndarray, starts: np.ndarray, stops: np.ndarray, out: np.ndarray) -> None:
    for row in range(starts.size):
        total = 0.0
        for k in range(np.uint64(starts[row]), np.uint64(stops[row])):
            total += values[k]
        out[row] = total
