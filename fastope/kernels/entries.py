"""The loop that numbers the entries of lists."""

import numpy as np

from fastope.kernels.jit import kernel
from fastope.kernels.layout import LANES


@kernel(_nrt=False)
def count_from(firsts: np.ndarray, step: int, lengths: np.ndarray, out: np.ndarray) -> None:
    """`out` needs LANES spare places at its end.

    Whole blocks are written, because the end of a loop of uneven length is mispredicted.
    """
    start = 0
    for row in range(lengths.size):
        at, value, stop = start, firsts[row], start + lengths[row]
        while at < stop:
            for k in range(LANES):
                out[np.uint64(at + k)] = value + k * step
            at, value = at + LANES, value + LANES * step
        start = stop
