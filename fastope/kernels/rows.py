"""Loops that pick, drop, split and reorder rows."""

import numpy as np

from fastope.kernels.jit import kernel
from fastope.kernels.lanes import prefetch
from fastope.kernels.scalars import greater, lesser

_PREFETCHED = 16  # places ahead


@kernel(_nrt=False)
def gather(values: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    for place in range(rows.size):
        out[place] = values[np.uint64(rows[place])]


@kernel(_nrt=False)
def scatter(values: np.ndarray, places: np.ndarray, out: np.ndarray) -> None:
    """For a sort by few keys this reads each cache line once, where `gather` would eight times."""
    for row in range(places.size):
        prefetch((out,), places[row] + _PREFETCHED)  # processors follow only a few streams
        out[np.uint64(places[row])] = values[row]


@kernel(_nrt=False)
def copy_except(values: np.ndarray, dropped: np.ndarray, out: np.ndarray) -> None:
    """`dropped` is increasing. Rows from the end fill the gaps, so most rows stay in place."""
    for row in range(out.size):
        out[row] = values[row]
    spare, last = values.size - 1, dropped.size - 1
    for gap in dropped:
        if gap >= out.size:
            break
        while dropped[last] == spare:
            spare, last = spare - 1, last - 1
        out[gap], spare = values[spare], spare - 1


@kernel(_nrt=False)
def replace_where(values: np.ndarray, mask: np.ndarray, value: float, out: np.ndarray) -> None:
    for row in range(out.size):
        own = values[row]
        out[row] = value if mask[row] else own


@kernel(_nrt=False)
def split_trials(
    successes: np.ndarray, trials: np.ndarray, values: np.ndarray, failures: np.ndarray
) -> None:
    """A success is worth 1. Where there is none it is given 0, on which sketches are quickest."""
    for row in range(successes.size):
        values[row] = successes[row] > 0
        failures[row] = trials[row] - successes[row]


@kernel(_nrt=False)
def extremes(values: np.ndarray) -> tuple[int, int]:
    low = high = values[0]
    for row in range(values.size):
        low, high = lesser(low, values[row]), greater(high, values[row])
    return low, high


@kernel(_nrt=False)
def place_by_group(
    groups: np.ndarray, low: int, starts: np.ndarray, examples: np.ndarray, places: np.ndarray
) -> bool:
    """A stable counting sort of groups numbered from `low`, which also finds a row of each.

    `starts` comes as zeros, two more than there are groups, and `examples` as −1s. Returns whether
    any row moves.
    """
    for row in range(groups.size):
        starts[np.uint64(np.int64(groups[row]) - low + 2)] += 1
    missing = 0
    for group in range(2, starts.size):
        missing += starts[group] > 0
        starts[group] += starts[group - 1]
    for row in range(groups.size):
        group = np.int64(groups[row]) - low
        if examples[group] < 0:
            examples[group], missing = row, missing - 1
            if not missing:
                break
    moved = 0
    for row in range(groups.size):
        following = np.uint64(np.int64(groups[row]) - low + 1)
        place = starts[following]
        places[row], starts[following] = place, place + 1
        moved |= place ^ row
    return moved != 0
