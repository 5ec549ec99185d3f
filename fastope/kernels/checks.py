"""Loops that check columns."""

import numpy as np

from fastope.kernels.jit import helper, kernel
from fastope.kernels.lanes import load_until, nan_if_negative, spread, total
from fastope.kernels.layout import LANES
from fastope.kernels.pointers import Pointer, from_row


@helper()
def within(values: Pointer, size: int, low: float, high: float) -> bool:
    """False for NaN. There is no early exit, so that the loop vectorises."""
    inside = True
    for i in range(size):
        inside &= (values[i] >= low) & (values[i] <= high)
    return inside


@kernel(_nrt=False)
def all_within(values: np.ndarray, low: float, high: float) -> bool:
    """`values` are contiguous."""
    return within(from_row(values, 0), values.size, low, high)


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
    zeros = spread(0.0)
    for row in range(starts.size):
        sums, at, stop = zeros, starts[row], stops[row]
        while at < stop:
            sums, at = sums + nan_if_negative(load_until(values, at, stop, zeros)), at + LANES
        out[row] = total(sums)
