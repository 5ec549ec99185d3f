"""A batch as logged decisions, every value checked."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastope.errors import InputError
from fastope.events import metrics
from fastope.events.arrays import Lists, constant, frozen, is_list, number_lists, numbers, taken
from fastope.events.caching import batch_property
from fastope.events.faults import Faults
from fastope.events.ids import hashed, id_codes, id_lists, ids, places_in
from fastope.events.options import EventOptions
from fastope.events.probabilities import Distribution, distribution, probabilities
from fastope.kernels.checks import all_within
from fastope.kernels.layout import MIN_PROPENSITY
from fastope.kernels.rows import split_trials
from fastope.logs.arrays import pooled
from fastope.logs.batch import Batch, Kind, Request


class Outcomes(NamedTuple):
    """Rows of a batch (None for all, in order), each with one value that `repeats` events had."""

    rows: np.ndarray | None
    values: np.ndarray
    repeats: np.ndarray | None


def event_request(
    options: EventOptions, columns: dict[str, Kind], *, needs_action: bool
) -> Request:
    """A request for the events' columns and the caller's own."""
    numeric = [metric.name for metric in options.metrics]
    numeric += filter(None, (options.propensity, options.count, options.trials, options.weight))
    wanted = dict(columns)
    wanted |= dict.fromkeys(filter(None, (options.candidates, options.cluster)), Kind.ID)
    wanted |= dict.fromkeys(numeric, Kind.NUMBER)
    optional = {options.weight} if options.weight and options.weight_is_optional else set()
    indexes = set() if needs_action or options.action in wanted else {options.action}
    wanted.setdefault(options.action, Kind.ID)
    return Request(
        wanted,
        optional=frozenset(optional | indexes),
        indexes=frozenset(indexes),
        skip_invalid=options.on_invalid == "skip",
    )


def layers(
    values: np.ndarray, count: np.ndarray | None, are_successes: bool
) -> list[tuple[np.ndarray, Any]]:
    """Values for all rows, with the number of events that had them, which may be 0."""
    if not are_successes:
        return [(values, count)]
    assert count is not None
    ones, failures = pooled(values.size), pooled(values.size)
    split_trials(values, count, ones, failures)
    return [(frozen(ones), values), (constant(0.0, values.size), frozen(failures))]


class Events:
    """Arrays over all the rows of a batch, which must have some.

    Under on_invalid="skip" a bad row holds harmless values and is marked in `faults`. Check any
    further columns through the same `faults`, and only then call `dropped`.
    """

    def __init__(self, batch: Batch, options: EventOptions, *, trusting: bool = False) -> None:
        self.batch, self.options = batch, options
        self.faults = faults = Faults(batch, options.on_invalid, trusting=trusting)
        # For each policy that read them: whether it was trained on some of these rows, and their
        # digest, which adds up over batches.
        self.recognised: dict[str, tuple[bool, int]] = {}
        self._action: np.ndarray | None = None
        self._place: np.ndarray | None = None
        offered = options.candidates
        self.candidates = id_lists(offered, faults, options.action) if offered else None
        # The number of actions in each row and the column that showed it, once a list has.
        self._widths: tuple[np.ndarray, str] | None = None
        if self.candidates and options.candidates:
            self._widths = self.candidates.lengths, options.candidates
        self.logger: Distribution | None = None
        self.propensity = self._read_propensity()
        counted = options.count or options.trials
        self.count = metrics.counts(counted, faults) if counted else None
        self.metrics = [self._read_metric(index) for index in range(len(options.metrics))]
        self.weight: np.ndarray | None = None
        if options.weight and options.weight in batch.columns:
            self.weight = metrics.sampling_weights(options.weight, options.sampling_limit, faults)
        self.cluster: np.ndarray | None = None
        if options.cluster:
            self.cluster = hashed([ids(options.cluster, faults)], batch.rows)

    @property
    def action(self) -> np.ndarray:
        """The logged action's id code."""
        if self._action is None:
            if self.options.action not in self.batch.columns:
                raise InputError(
                    f"{self.batch.locate(0)}: there is no column {self.options.action!r}. Lists "
                    "over actions need the logged action: name its column with --action."
                )
            self._action = ids(self.options.action, self.faults)
        return self._action

    @batch_property
    def known_action(self) -> np.ndarray | None:
        """As `action`, if anything has needed it, or else a named column with its nulls."""
        column = self.options.action
        if self._action is None and self.options.checks_action and column in self.batch.columns:
            return id_codes(self.batch.columns[column], column)
        return self._action

    @property
    def widths(self) -> np.ndarray | None:
        """The number of actions in each row, if a list has shown it."""
        return self._widths[0] if self._widths else None

    def place(self, lengths: np.ndarray, column: str) -> np.ndarray:
        """The logged action's place, from 0, in lists that must be as long as the row's others."""
        widths, first = self._widths = self._widths or (lengths, column)
        if lengths is not widths:
            self.faults.flag(
                lengths != widths,
                column,
                lambda row: (
                    f"It covers {lengths[row]} actions, but {first!r} covers {widths[row]}: "
                    "lists over a row's actions must be of equal length."
                ),
            )
        if self._place is None:
            self._place = self.place_of(self.action, self.options.action)
        return self._place

    def chance(self, target: np.ndarray | Distribution) -> np.ndarray:
        """The logged action's probability, from lists that `place` has seen."""
        if not isinstance(target, Distribution):
            return target
        assert self._place is not None
        return target.at(self._place)

    def place_of(self, codes: np.ndarray, column: str) -> np.ndarray:
        """The place of an action in each row's lists, once `widths` is known; 0 in a bad row."""
        widths = self.widths
        assert widths is not None
        if self.candidates:
            places = places_in(self.candidates, codes)
        else:
            places = codes - 1 if self.options.one_based else codes
        outside = places.view(np.uint64) >= widths.view(np.uint64)
        if not outside.any():
            return places
        self.faults.flag(outside, column, lambda row: self._why_outside(places[row], widths[row]))
        return np.where(outside, 0, places)

    def add_column(self, name: str, array: pa.Array) -> None:
        """Let computed values be checked, and named in messages, as a column is."""
        columns = {**self.batch.columns, name: array}
        self.batch = self.faults.batch = replace(self.batch, columns=columns)

    def dropped(self) -> np.ndarray | None:
        """The rows that are bad or stand for no event, or None if there is none."""
        idle = self.faults.bad
        if self.count is not None and not all_within(self.count, 1.0, math.inf):
            idle = self.count == 0 if idle is None else idle | (self.count == 0)
        return None if idle is None else frozen(np.flatnonzero(idle), np.int64)

    def outcomes(self, metric: int) -> Outcomes:
        """Each row's events, in order. A row of trials gives successes, then failures."""
        found = layers(self.metrics[metric], self.count, bool(self.options.trials))
        (values, count), *failures = found
        if count is None or (not failures and count.all()):
            return Outcomes(None, values, count)
        values, count = (np.column_stack(each).ravel() for each in zip(*found, strict=True))
        present = np.flatnonzero(count)
        return Outcomes(present // len(found), taken(values, present), taken(count, present))

    def _read_propensity(self) -> np.ndarray:
        column, faults = self.options.propensity, self.faults
        if is_list(self.batch.columns[column]):
            lists = number_lists(column, faults)
            lists = Lists(self._as_probability(lists.values), lists.starts, lists.stops)
            self.logger = distribution(lists, column, faults)
            values = self.logger.at(self.place(lists.lengths, column))
        else:
            values = self._as_probability(numbers(column, faults))
        return probabilities(values, column, faults, MIN_PROPENSITY)

    def _as_probability(self, values: np.ndarray) -> np.ndarray:
        if not (self.options.log_propensity or self.options.inverse_propensity):
            return values
        convert = np.exp if self.options.log_propensity else np.reciprocal
        with np.errstate(all="ignore"):  # the checks that follow name such values
            return frozen(convert(frozen(values), pooled(values.size)))

    def _read_metric(self, index: int) -> np.ndarray:
        metric = self.options.metrics[index]
        if self.options.trials and self.count is not None:
            return metrics.successes(metric, self.count, self.faults)
        values = metrics.metric_values(metric, self.faults)
        if self.count is not None and not self.options.exact_rewards:
            metrics.refuse_averages(metric, values, self.count, self.faults)
        return values

    def _why_outside(self, place: int, width: int) -> str:
        if self.candidates:
            return f"That id must stand exactly once in the row's {self.options.candidates!r}."
        first = int(self.options.one_based)
        hint = "For ids that are not places in the lists, name a list of them with --candidates."
        if place == width and not first:
            hint = "If the ids are 1-based, use --one-based."
        return f"That is outside the row's {width} actions, which count from {first}. {hint}"
