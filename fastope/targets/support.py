"""The actions that a policy may play in each row of a batch, with their chances."""

from typing import NamedTuple, Self

import numpy as np

from fastope.events.entries import entries_from
from fastope.events.ids import Index, hashed
from fastope.events.probabilities import Distribution
from fastope.events.reading import Events


class Support(NamedTuple):
    """An entry for each pair of a row and an action. Chances of one pair add up."""

    rows: np.ndarray
    codes: np.ndarray  # of the actions' ids
    chances: np.ndarray

    @classmethod
    def certain(cls, codes: np.ndarray) -> Self:
        return cls(np.arange(len(codes)), codes, np.ones(len(codes)))

    @classmethod
    def over(cls, codes: np.ndarray, chances: np.ndarray) -> Self:
        """The same actions in every row. `chances` is (rows, actions)."""
        rows = len(chances)
        return cls(np.arange(rows).repeat(len(codes)), np.tile(codes, rows), chances.ravel())

    @classmethod
    def listed(cls, played: Distribution, events: Events) -> Self:
        assert events.widths is not None
        lengths = np.minimum(played.stops - played.starts, events.widths)  # a bad row's differ
        rows = np.arange(len(lengths)).repeat(lengths)
        chances = played.values[entries_from(played.starts, lengths)] / played.totals[rows]
        return cls(rows, listed_codes(events, lengths), chances)

    def take(self, entries: np.ndarray) -> Self:
        return type(self)(*(part[entries] for part in self))

    def joined(self, other: "Support") -> Self:
        return type(self)(*map(np.concatenate, zip(self, other, strict=True)))

    def find(self, other: "Support") -> np.ndarray:
        """For each of the other's entries, ours of the same row and action, or −1."""
        return Index(self._keys()).find(other._keys())

    def mean(self, values: np.ndarray, rows: int) -> np.ndarray:
        """In each row, of a value for each entry."""
        return np.bincount(self.rows, self.chances * values, rows).astype(np.float64, copy=False)

    def _keys(self) -> np.ndarray:
        return hashed([self.rows, self.codes], len(self.rows))


def listed_codes(
    events: Events, widths: np.ndarray, rows: np.ndarray | slice = slice(None)
) -> np.ndarray:
    """The ids that the rows' lists run over, laid end to end."""
    if not events.candidates:
        return entries_from(np.full(widths.size, events.options.one_based), widths)
    return events.candidates.values[entries_from(events.candidates.starts[rows], widths)]
