"""A reward model's checked predictions."""

from typing import Protocol

import numpy as np

from fastope.errors import InputError
from fastope.events.arrays import Lists, frozen, is_list, number_lists, numbers, replaced
from fastope.events.faults import SKIP_HINT, Faults
from fastope.events.options import MAX_MAGNITUDE
from fastope.events.probabilities import Distribution
from fastope.events.reading import Events
from fastope.kernels.checks import all_within
from fastope.kernels.lists import expectations
from fastope.kinds.settings import Model

_CAUSE = f"A prediction must be a finite number within ±{MAX_MAGNITUDE:g}. {SKIP_HINT}"


class RewardModel(Protocol):
    """One metric's predictions for a batch."""

    @property
    def logged(self) -> np.ndarray: ...

    def expected(self, index: int, name: str, target: Distribution | None) -> np.ndarray: ...

    def mean_under(self, logger: Distribution | None, /) -> np.ndarray | None: ...


class Predictions:
    """`logged` is q, the prediction for the logged action."""

    def __init__(self, model: Model, events: Events) -> None:
        self._model, self._faults = model, events.faults
        self._lists: Lists | None = None
        column = model.predicted
        if is_list(events.batch.columns[column]):
            self._lists = _finite_lists(column, events.faults)
            self.logged = self._lists.at(events.place(self._lists.lengths, column))
        else:
            self.logged = _finite(column, events.faults)

    def expected(self, index: int, name: str, target: Distribution | None) -> np.ndarray:
        """m, the mean prediction under a target."""
        if self._model.expected:
            return _finite(self._model.expected[index], self._faults)
        if (means := self.mean_under(target)) is None:
            lacking = self._model.predicted if self._lists is None else name
            raise InputError(
                f"{lacking!r} gives no list over each row's actions, so the target's mean "
                "prediction cannot be worked out. Name a column that holds it with --expected."
            )
        return means

    def mean_under(self, policy: Distribution | None) -> np.ndarray | None:
        """None unless both the policy and the model are known for every action."""
        if self._lists is None or policy is None:
            return None
        means = np.empty(self.logged.size)
        expectations(tuple(policy), tuple(self._lists), means)
        return frozen(means)


def _finite(column: str, faults: Faults) -> np.ndarray:
    values = numbers(column, faults)
    if not (faults.trusting or all_within(values, -MAX_MAGNITUDE, MAX_MAGNITUDE)):
        bad = ~(np.abs(values) <= MAX_MAGNITUDE)
        faults.flag(bad, column, _CAUSE)
        return replaced(values, bad, 0.0)
    return values


def _finite_lists(column: str, faults: Faults) -> Lists:
    lists = number_lists(column, faults)
    if not all_within(lists.values, -MAX_MAGNITUDE, MAX_MAGNITUDE):
        bad = ~(np.abs(lists.values) <= MAX_MAGNITUDE)
        faults.flag(lists.rows_with(bad), column, _CAUSE)
        return lists._replace(values=replaced(lists.values, bad, 0.0))
    return lists
