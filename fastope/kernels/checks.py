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


@kernel(_nrt=False)
def mark_outside(values: np.ndarray, low: float, high: float, out: np.ndarray) -> bool:
    """Each mark_ kernel marks the rows that are at fault, and tells whether any is."""
    found = False
    for i in range(values.size):
        bad = ~((values[i] >= low) & (values[i] <= high))
        out[i], found = bad, found | bad
    return found


@kernel(_nrt=False)
def mark_uncountable(values: np.ndarray, most: np.ndarray, out: np.ndarray) -> bool:
    found = False
    for i in range(values.size):
        bad = ~((values[i] >= 0.0) & (values[i] <= most[i]) & (values[i] == np.floor(values[i])))
        out[i], found = bad, found | bad
    return found


@kernel(_nrt=False)
def mark_averages(
    values: np.ndarray, count: np.ndarray, low: float, high: float, out: np.ndarray
) -> bool:
    found = False
    for i in range(values.size):
        bad = (count[i] > 1.0) & (values[i] > low) & (values[i] < high)
        out[i], found = bad, found | bad
    return found


@kernel()
def list_totals(values: np.ndarray, starts: np.ndarray, stops: np.ndarray, out: np.ndarray) -> None:
    """NaN for a list that holds NaN or a negative number."""
    for row in range(starts.size):
        total = least = 0.0
        for k in range(np.uint64(starts[row]), np.uint64(stops[row])):
            total, least = total + values[k], values[k] if values[k] < least else least
        out[row] = np.nan if least < 0.0 else total
