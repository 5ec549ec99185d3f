"""A log of continuous actions, whose weights are ratios of densities."""

from dataclasses import replace

import numpy as np

from fastope.errors import InputError
from fastope.events.arrays import frozen, marked, numbers, replaced
from fastope.events.faults import SKIP_HINT, Faults
from fastope.events.options import MAX_MAGNITUDE
from fastope.events.reading import Events
from fastope.kernels.checks import mark_outside
from fastope.kernels.targets import densities_of_choice
from fastope.kinds.single_action import Play, SingleAction
from fastope.logs.arrays import pooled
from fastope.logs.batch import Batch, Kind, Request
from fastope.targets.base import Target
from fastope.targets.columns import Choice, Probabilities
from fastope.targets.computed import Function

# Within these, a weight is no larger than one of probabilities can be.
_LEAST_DENSITY, _MOST_DENSITY = 1e-50, 1e50
_NO_CHANCE = f"An action that was logged needs a finite density above 0. {SKIP_HINT}"
_NO_DENSITY = f"A finite density, 0 or more, is needed here. {SKIP_HINT}"


class _DensityEvents(Events):
    known_action = None  # a number is no id, whose counts could be checked

    def _read_propensity(self) -> np.ndarray:
        column = self.options.propensity
        values = self._as_probability(numbers(column, self.faults))
        return _within(values, _LEAST_DENSITY, _MOST_DENSITY, column, _NO_CHANCE, self.faults)


class Densities(SingleAction):
    may_trust = False

    def __post_init__(self) -> None:
        self._ends = self.settings.action_range or (-MAX_MAGNITUDE, MAX_MAGNITUDE)
        self._chosen_columns = [
            target.column for target in self.targets if isinstance(target, Choice)
        ]
        for target in self.targets:
            is_plain_choice = isinstance(target, Choice) and not target.epsilon
            if not (is_plain_choice or isinstance(target, Probabilities | Function)):
                raise InputError(
                    f"Under --density, target {target.name!r} must be a density (--target), or "
                    "name an action (--target-action) with a --bandwidth."
                )
        if self._chosen_columns and not self.settings.bandwidth:
            raise InputError(
                "No logged action is exactly the one that a target names. Give --bandwidth, the "
                "distance on each side over which to spread it."
            )

    def request(self) -> Request:
        request, action = super().request(), self.settings.events.action
        columns = dict(request.columns) | dict.fromkeys(
            [action, *self._chosen_columns], Kind.NUMBER
        )
        is_read = (
            self._chosen_columns or self.settings.action_range or action not in request.indexes
        )
        if not is_read:
            del columns[action]
        optional = request.optional - {action} if self.settings.action_range else request.optional
        return replace(request, columns=columns, optional=optional, indexes=frozenset())

    def _events(self, batch: Batch, trusting: bool) -> Events:
        events = _DensityEvents(batch, self.settings.events)
        if self.settings.action_range:
            self._actions(events.options.action, events.faults)
        return events

    def _play(self, target: Target, events: Events) -> Play:
        if isinstance(target, Choice):
            return self._spread(target, events), None
        assert isinstance(target, Probabilities | Function)
        column = target.add_column(events) if isinstance(target, Function) else target.column
        values = numbers(column, events.faults)
        return _within(values, 0.0, _MOST_DENSITY, column, _NO_DENSITY, events.faults), None

    def _spread(self, target: Choice, events: Events) -> np.ndarray:
        logged = self._actions(events.options.action, events.faults)
        chosen, out = self._actions(target.column, events.faults), pooled(logged.size)
        densities_of_choice(chosen, logged, self.settings.bandwidth, tuple(self._ends), out)
        return frozen(out)

    def _actions(self, column: str, faults: Faults) -> np.ndarray:
        low, high = self._ends
        cause = f"An action is a number in --action-range, [{low:g}, {high:g}]. {SKIP_HINT}"
        # An end such as 0.1 rounds outwards in float32.
        slack = 1e-7 * max(abs(low), abs(high))
        return _within(numbers(column, faults), low - slack, high + slack, column, cause, faults)


def _within(
    values: np.ndarray, low: float, high: float, column: str, cause: str, faults: Faults
) -> np.ndarray:
    if (bad := marked(mark_outside, values, low, high)) is None:
        return values
    faults.flag(bad, column, cause)
    return replaced(values, bad, min(max(1.0, low), high))
