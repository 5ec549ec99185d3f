"""Arrays with a value for each entry of some lists, which are laid end to end."""

import numpy as np

from fastope.events.arrays import Lists, frozen
from fastope.kernels.entries import count_from, find_by_row, unite_by_row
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
    return entries_from(frozen(values).view(np.int64), lengths, 0).view(np.float64)


def packed(values: np.ndarray, lengths: np.ndarray) -> Lists:
    """Lists that follow one another in `values`, of which they are a view."""
    stops = np.cumsum(lengths)
    bounds = frozen(stops - lengths, np.int64), frozen(stops, np.int64)
    return Lists(frozen(values, values.dtype), *bounds)


def entries_of(codes: np.ndarray, lengths: np.ndarray, among: Lists) -> np.ndarray:
    """Where each code stands in `among.values`: −1 unless its own row there has it just once."""
    found, table = pooled(codes.size, np.int64), _hash_table(among.lengths)
    find_by_row(tuple(among), frozen(lengths, np.int64), frozen(codes, np.int64), table, found)
    return frozen(found, np.int64)


def united(known: Lists, more: Lists, chances: np.ndarray) -> Lists:
    """Each row's `known` codes, and then those of `more` that are new and have a chance."""
    lengths = known.lengths + more.lengths
    codes, table = pooled(int(lengths.sum()), np.int64), _hash_table(lengths)
    size = unite_by_row(tuple(known), tuple(more), frozen(chances), table, codes, lengths)
    return packed(codes[:size], lengths)


def _hash_table(lengths: np.ndarray) -> np.ndarray:
    """Roomy enough that the codes of one list seldom collide."""
    return np.full((max(4 << int(lengths.max(initial=0)).bit_length(), 512), 3), -1)
