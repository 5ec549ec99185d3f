"""Sums of the products of several row terms."""

import numpy as np

from fastope.kernels.jit import REORDER, kernel


@kernel(fastmath=REORDER, _nrt=False)
def sum_products(starts: np.ndarray, terms: np.ndarray, out: np.ndarray) -> None:
    """For each run, over each pair of the rows of `terms`, in the order of np.triu_indices."""
    for run in range(starts.size - 1):
        place = 0
        for first in range(len(terms)):
            for second in range(first, len(terms)):
                total = 0.0
                for i in range(np.uint64(starts[run]), np.uint64(starts[run + 1])):
                    total += terms[first, i] * terms[second, i]
                out[run, place] = total
                place += 1
