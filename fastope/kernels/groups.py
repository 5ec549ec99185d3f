"""The loop that turns a distribution over items into one over their groups."""

import numpy as np

from fastope.kernels.jit import kernel
from fastope.kernels.lists import Distribution


@kernel(_nrt=False)
def number_groups(
    offsets: np.ndarray, groups: np.ndarray, spare: np.ndarray, widths: np.ndarray
) -> None:
    """Renumber each row's `groups` from 0, in order of appearance. `spare` comes as −1s."""
    for row in range(widths.size):
        first, width = offsets[row], 0
        for item in range(first, offsets[row + 1]):
            # An entry from an earlier row is below this row's first item.
            if spare[groups[item]] < first:
                spare[groups[item]], width = first + width, width + 1
            groups[item] = spare[groups[item]] - first
        widths[row] = width


@kernel(_nrt=False)
def add_by_group(
    policy: Distribution,
    offsets: np.ndarray,
    places: np.ndarray,
    starts: np.ndarray,
    out: np.ndarray,
) -> None:
    """`out` comes as zeros, and a row's groups begin at `starts`."""
    values, begins, ends, _ = policy
    for row in range(starts.size):
        begin, first, start = np.uint64(begins[row]), np.uint64(offsets[row]), starts[row]
        for k in range(np.uint64(min(ends[row] - begins[row], offsets[row + 1] - offsets[row]))):
            out[np.uint64(start + places[first + k])] += values[begin + k]
