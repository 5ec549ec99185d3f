"""Row terms: what every kind of log becomes, and all that accumulators see."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fastope.events.arrays import Lists, frozen, taken
from fastope.events.caching import batch_property
from fastope.events.entries import entries_from, repeated
from fastope.events.options import Metric
from fastope.events.probabilities import Distribution
from fastope.logs.arrays import pooled


@dataclass
class RowTerms:
    """One metric and target over a batch. Arrays are read-only, with an entry for each row.

    The weight w is probability / propensity. Its mean is 1, and that of w · reward is the
    target's value.
    """

    metric: Metric
    propensity: np.ndarray
    probability: np.ndarray
    reward: np.ndarray
    logged_reward: np.ndarray  # what the logger earned: for a single action, `reward` itself
    row_weights: tuple[np.ndarray, np.ndarray] | None = None  # count, and sampling weight
    cluster: np.ndarray | None = None  # a hash
    predicted: np.ndarray | None = None  # the reward, by a model
    expected: np.ndarray | None = None  # the model's mean under the target
    distributions: tuple[Distribution, Distribution] | None = None  # the logger's, the target's
    action: np.ndarray | None = None  # its id's code, if it was read
    logger_expected: np.ndarray | None = None  # the model's mean under the logger, if known
    logger: Distribution | None = None  # on a full log
    candidates: Lists | None = None  # the ids' codes that the distributions run over
    slots: "SlotTerms | None" = None  # of a ranked list
    low_overlap: np.ndarray | None = None  # the target's mass where a fitted logger hardly plays
    sampled_rows: int = 0  # that such a logger was fitted to

    @batch_property
    def weight(self) -> np.ndarray:
        return frozen(np.divide(self.probability, self.propensity, pooled(self.reward.size)))

    @batch_property
    def error(self) -> np.ndarray | None:
        if self.predicted is None:
            return None
        return frozen(np.subtract(self.reward, self.predicted, pooled(self.reward.size)))

    def shares(self, limit: float | None) -> tuple[np.ndarray, np.ndarray] | None:
        """`row_weights`, with each sampling weight as a share of any limit on them."""
        if self.row_weights is None or not limit:
            return self.row_weights
        count, sampling = self.row_weights
        return count, frozen(np.divide(sampling, limit, pooled(sampling.size)))

    def rearranged(self, move: Callable[[Any], Any]) -> "RowTerms":
        """With `move` applied to each array over rows."""
        given = vars(self)
        moved = {k: _moved(given[k], move) for k in self.__match_args__ if given[k] is not None}
        return type(self)(**moved)


class SlotTerms(NamedTuple):
    """Row i is a list, whose slots are the rows of `terms` from `starts[i]` to `stops[i]`."""

    starts: np.ndarray
    stops: np.ndarray
    terms: RowTerms


def _moved(value: Any, move: Callable[[Any], Any]) -> Any:
    if isinstance(value, np.ndarray):
        return move(value)
    if isinstance(value, SlotTerms):
        return SlotTerms(move(value.starts), move(value.stops), value.terms)
    if isinstance(value, Distribution | Lists):
        return type(value)(value.values, *map(move, value[1:]))
    return tuple(_moved(part, move) for part in value) if isinstance(value, tuple) else value


class BatchTerms:
    """The row terms of a batch, in which each segment's rows form one run."""

    def __init__(
        self, starts: np.ndarray, metrics: Sequence[Sequence[RowTerms]], *, trusted: bool = False
    ) -> None:
        self.trusted = trusted  # whether the ranges of its values are still to be checked
        self.starts = starts  # of each run, and then the number of rows
        self.segments = starts.size - 1
        self.metrics = metrics  # by metric, then by target
        self.pairs = [rows for targets in metrics for rows in targets]
        self.is_full = any(rows.distributions for rows in metrics[0])  # for some target

    @batch_property
    def by_slot(self) -> "BatchTerms":
        """With a row for each slot of its lists."""
        assert self.pairs[0].slots
        starts, stops, first = self.pairs[0].slots
        lengths, chosen = stops - starts, None
        slot_starts = np.append(0, self.total(lengths).cumsum())
        if slot_starts[-1] < first.reward.size or self.segments > 1:  # so its rows have moved
            chosen = entries_from(starts, lengths)
        moved: dict[int, np.ndarray] = {}

        def move(values: np.ndarray) -> np.ndarray:
            if id(values) not in moved:
                moved[id(values)] = taken(values, chosen)
            return moved[id(values)]

        def slots_of(rows: RowTerms) -> RowTerms:
            assert rows.slots
            terms = rows.slots.terms.rearranged(move)
            weights = _moved(rows.row_weights, lambda values: frozen(repeated(values, lengths)))
            return replace(terms, row_weights=weights)

        metrics = [list(map(slots_of, targets)) for targets in self.metrics]
        return BatchTerms(slot_starts, metrics)

    def comparisons(self, baseline: int | None) -> list[tuple[RowTerms, RowTerms | None]]:
        """Each of `pairs`, with the baseline's terms for its metric, or None for the logger."""
        return [
            (rows, None if baseline is None else targets[baseline])
            for targets in self.metrics
            for rows in targets
        ]

    def total(self, values: np.ndarray) -> np.ndarray:
        """By segment."""
        return np.add.reduceat(values, self.starts[:-1])
