"""Arrays with a value for each entry of some lists, which are laid end to end."""

import numpy as np

from fastope.events.arrays import Lists, frozen
from fastope.kernels.entries import count_from
from fastope.kernels.layout import LANES
from fastope.logs.arrays import pooled


def entries_from(firsts: np.ndarray, lengths: np.ndarray, step: int = 1) -> np.ndarray:
    """Each list counts on from its own first number."""
    out = pooled(int(lengths.sum()) + LANES, np.int64)
    count_from(frozen(firsts, np.int64), step, frozen(lengths, np.int64), out)
    return out[:-LANES]


def rows_of(lengths: np.ndarray) -> np.ndarray:
    """The number of each entry's list."""
    return entries_from(np.arange(lengths.size), lengths, 0)


def repeated(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """As `np.repeat` for floats, and several times as fast on short lists."""
    return frozen(entries_from(frozen(values).view(np.int64), lengths, 0).view(np.float64))


def packed(values: np.ndarray, lengths: np.ndarray) -> Lists:
    """Lists that follow one another in `values`, of which they are a view."""
    stops = np.cumsum(lengths)
    bounds = frozen(stops - lengths, np.int64), frozen(stops, np.int64)
    return Lists(frozen(values, values.dtype), *bounds)
