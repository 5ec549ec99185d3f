"""The actions that a policy may play in each row of a batch, with their chances."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from fastope.events.arrays import Lists, constant, frozen, taken
from fastope.events.entries import entries_from, entries_of, packed, repeated
from fastope.events.probabilities import Distribution
from fastope.events.reading import Events
from fastope.kernels.entries import add_means
from fastope.logs.arrays import pooled


class Support(NamedTuple):
    """Each row has so many entries: the code of an action's id, and its chance."""

    lengths: np.ndarray
    codes: np.ndarray
    chances: np.ndarray

    @classmethod
    def certain(cls, codes: np.ndarray, chance: float = 1.0) -> Self:
        return cls(np.ones(codes.size, np.int64), codes, constant(chance, codes.size))

    @classmethod
    def over(cls, codes: np.ndarray, rows: int, chances: np.ndarray) -> Self:
        """The same actions in every row."""
        tiled = pooled((rows, codes.size), np.int64)
        tiled[:] = codes
        return cls(np.full(rows, codes.size), tiled.ravel(), chances.ravel())

    @classmethod
    def listed(cls, played: Distribution, events: Events) -> Self:
        assert events.widths is not None
        lengths = np.minimum(played.stops - played.starts, events.widths)  # a bad row's differ
        values = taken(played.values, entries_from(played.starts, lengths))
        chances = np.divide(values, repeated(played.totals, lengths), pooled(values.size))
        return cls(lengths, listed_codes(events, lengths), chances)

    @property
    def actions(self) -> Lists:
        return packed(frozen(self.codes, np.int64), self.lengths)


def means(
    parts: Sequence[Support], actions: Lists, values: np.ndarray, absent: float
) -> np.ndarray:
    """Each row's mean, under a policy in `parts`, of the `values` of its `actions`.

    Any other action has the value `absent`.
    """
    totals = np.zeros(actions.starts.size)
    for lengths, codes, chances in parts:
        found = entries_of(codes, lengths, actions)
        add_means(frozen(lengths, np.int64), frozen(chances), found, frozen(values), absent, totals)
    return frozen(totals)


def listed_codes(
    events: Events, widths: np.ndarray, rows: np.ndarray | slice = slice(None)
) -> np.ndarray:
    """The ids that the rows' lists run over, laid end to end."""
    if not events.candidates:
        return entries_from(np.full(widths.size, events.options.one_based), widths)
    return events.candidates.values[entries_from(events.candidates.starts[rows], widths)]
