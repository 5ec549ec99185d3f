"""Contexts that recur, and whether their rows are independent draws or copies.

The test for copies bets that a row's action repeats one already logged in its context. After N
such rows, of which m had this row's action, the bet pays (c + m/p)/(c + N). If the action was
drawn afresh with the propensity p, that has a mean of at most 1, whatever the logger.
"""

import math
from typing import NamedTuple

import numpy as np

from fastope.events.ids import Index, hashed
from fastope.folds.draws import Purpose, uniforms

_COMMON_FROM = 5  # events in the sample
_SAMPLED_EVENTS, _TESTED_ROWS, _TESTED_COMMON = 2**18, 2**14, 2**10
_CONCENTRATIONS = (0.1, 0.5, 3.0, 15.0, 100.0, 1000.0)  # c, over the context's number of rows
_FALSE_ALARM = 1e-4
_NONE = np.empty(0, np.int64)


class ContextActions(NamedTuple):
    """For each pair of a context and an action: its number of events, and their top propensity."""

    contexts: np.ndarray = _NONE
    actions: np.ndarray = _NONE
    counts: np.ndarray = np.empty(0)
    propensities: np.ndarray = np.empty(0)

    def merge(self, other: "ContextActions") -> "ContextActions":
        both = ContextActions(*map(np.concatenate, zip(self, other, strict=True)))
        keys, cells = np.unique(hashed(both[:2], len(both.counts)), return_inverse=True)
        one, top = np.empty(len(keys), np.int64), np.zeros(len(keys))
        one[cells] = np.arange(len(cells))
        np.maximum.at(top, cells, both.propensities)
        return ContextActions(
            both.contexts[one], both.actions[one], np.bincount(cells, both.counts), top
        )

    def show_copies(self, among: np.ndarray) -> bool:
        """Whether the cells in this mask are too full for independent draws."""
        from scipy.special import gammaln

        _, contexts = np.unique(self.contexts[among], return_inverse=True)
        counts, p = self.counts[among], self.propensities[among]
        rows = np.bincount(contexts, counts)
        total = np.bincount(contexts, p)[contexts]
        p = np.where(total > 0.99, p / np.minimum(total, 1), p)  # so that 0.333 means a third
        recurring = rows[contexts] > 1
        counts, p, own = counts[recurring], p[recurring], rows[contexts][recurring]
        rows = rows[rows > 1]
        log_wealth = max(
            (gammaln(c * own * p + counts) - gammaln(c * own * p) - counts * np.log(p)).sum()
            - (gammaln(c * rows + rows) - gammaln(c * rows)).sum()
            for c in _CONCENTRATIONS
        )
        return bool(log_wealth > math.log(len(_CONCENTRATIONS) / _FALSE_ALARM))


class Copies(NamedTuple):
    """Where a log evidently holds copies of rows."""

    within_fold: bool = False
    across_folds: bool = False


class Repeats:
    """Gathered over the batches of a log, from their `context_hashes`."""

    def __init__(self) -> None:
        self._sample = [(_NONE, np.empty(0))]  # hashes, and their shares of the sample
        self._cells = ContextActions()

    def add(
        self, batch: ContextActions, first: int, log: tuple[int, float], common: np.ndarray | None
    ) -> None:
        """The batch starts at row `first` of a log of so many rows and events."""
        hashes, (rows, events) = batch.contexts, log
        draws = uniforms(Purpose.REPEATS, 0, first + np.arange(len(hashes)))
        expected = batch.counts * min(_SAMPLED_EVENTS / max(events, 1), 1)
        drawn = np.flatnonzero(draws < expected)
        self._sample.append((hashes[drawn], np.maximum(expected[drawn], 1)))
        tested = hashes < int(min(_TESTED_ROWS / rows, 1) * (2**63 - 1024))
        if common is not None and common.size:
            tested |= Index(common[:_TESTED_COMMON]).find(hashes) >= 0
        some = np.flatnonzero(tested)
        self._cells = self._cells.merge(ContextActions(*(part[some] for part in batch)))

    def merge(self, other: "Repeats") -> "Repeats":
        self._sample += other._sample
        self._cells = self._cells.merge(other._cells)
        return self

    def common(self) -> np.ndarray:
        sampled, counts = map(np.concatenate, zip(*self._sample, strict=True))
        hashes, places = np.unique(sampled, return_inverse=True)
        return hashes[np.bincount(places, counts) >= _COMMON_FROM]

    def copies(self, common: np.ndarray | None) -> Copies:
        contexts = self._cells.contexts
        apart = np.ones(len(contexts), bool) if common is None else np.isin(contexts, common)
        return Copies(self._cells.show_copies(~apart), self._cells.show_copies(apart))
