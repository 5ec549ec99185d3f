"""Assigns a log's events at random to folds, such as training and hold-out.

An event's fold depends on the seed and on its unit: its cluster, or else its context and
candidates, so that the copies of a row share a fold. It never depends on the action or the reward,
on batches or on threads. A context that many events have would be missing from the other folds, so
each of its events is a unit, even within a row with a count.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastope.events.arrays import taken
from fastope.events.faults import Faults
from fastope.events.ids import Index
from fastope.events.options import EventOptions
from fastope.events.reading import Events, Outcomes, event_request
from fastope.features.hashing import row_hashes
from fastope.features.inputs import InputColumns, Inputs
from fastope.folds.draws import Purpose, uniforms
from fastope.folds.lists import ListBatch, read_lists
from fastope.folds.splits import NumberedSplit
from fastope.logs.batch import Batch, Kind, Request
from fastope.options.kinds import SlateOptions

_BATCH_VALUES = 2**18


class Subset(NamedTuple):
    """Some events: their rows in the batch, their metric's values and any counts."""

    rows: np.ndarray
    values: np.ndarray
    counts: np.ndarray | None


class AssignedBatch(NamedTuple):
    first: int  # the number of rows before this batch
    events: Events
    inputs: Inputs
    places: np.ndarray | None  # of the logged actions among their rows' candidates
    units: np.ndarray  # a key for each row, which decides its fold
    outcomes: Outcomes  # of the first metric, for skipped rows too
    # Each outcome's fold or, where its count is shared out, the counts as (outcomes, folds).
    folds: np.ndarray
    lists: ListBatch | None = None  # if the events and their inputs are the slots of lists

    @property
    def whole(self) -> tuple[Faults, Inputs]:
        """Of the log's own rows, which may be lists."""
        return self.lists[:2] if self.lists else (self.events.faults, self.inputs)

    def owners(self, rows: np.ndarray) -> np.ndarray:
        """The log's own row of each of these."""
        return self.lists.slots.rows[rows] if self.lists else rows

    def subset(self, *folds: int, with_skipped: bool = False) -> Subset:
        rows, values, count = self.outcomes
        if self.folds.ndim == 2:
            count = self.folds[:, list(folds)].sum(axis=1, dtype=float)
            held = count > 0
        else:
            held = np.logical_or.reduce([self.folds == fold for fold in folds])
        if (bad := self.events.faults.bad) is not None and not with_skipped:
            held &= ~(bad if rows is None else bad[rows])
        mine = np.flatnonzero(held)
        count = None if count is None else taken(count, mine)
        return Subset(mine if rows is None else rows[mine], taken(values, mine), count)


@dataclass(frozen=True, eq=False)
class FoldAssigner:
    options: EventOptions
    columns: InputColumns
    shares: tuple[float, ...]  # by fold
    seed: int
    # The `context_hashes` that are too common to be units. None makes every row a unit.
    common: np.ndarray | None = None
    slate: SlateOptions | None = None  # the slots of a list share its fold

    @property
    def request(self) -> Request:
        request = decision_request(self.options, self.columns.kinds(), self.slate)
        # Several copies of a batch's contexts are alive at once, on every thread.
        columns = (*self.columns.context, *self.columns.source.fields)
        rows = max(1024, _BATCH_VALUES // max(sum(column.width for column in columns), 1))
        return replace(
            request, batch_rows=min(rows // 4 if self.slate else rows, request.batch_rows)
        )

    def assign(self, split: NumberedSplit) -> Iterator[AssignedBatch]:
        random = np.random.default_rng([Purpose.FOLDS, self.seed, split.first])
        for first, batch in split.numbered_batches(self.request):
            if self.slate:
                yield self._assign_lists(first, batch, self.slate)
                continue
            events = Events(batch, self.options)
            inputs, places = self.columns.read(events.faults), None
            _ = events.action  # checked now, so that every subset knows its faults
            if inputs.candidates is not None:
                places = events.place(inputs.candidates.lengths, str(self.columns.source.column))
            units, outcomes = self.units(first, events, inputs), events.outcomes(0)
            folds = self.folds_of(taken(units, outcomes.rows))
            if outcomes.repeats is not None and events.cluster is None:
                counts = outcomes.repeats.astype(np.int64)
                together = counts[:, None] * (folds[:, None] == np.arange(len(self.shares)))
                apart = (units == first + np.arange(batch.rows))[outcomes.rows].reshape(-1, 1)
                folds = np.where(apart, random.multinomial(counts, self.shares), together)
            yield AssignedBatch(first, events, inputs, places, units, outcomes, folds)

    def folds_of(self, units: np.ndarray) -> np.ndarray:
        draws = uniforms(Purpose.FOLDS, self.seed, units)
        folds = np.zeros(len(units), np.int8)
        for cut in np.cumsum(self.shares)[:-1]:
            folds += draws >= cut
        return folds

    def units(self, first: int, events: Events, inputs: Inputs) -> np.ndarray:
        if events.cluster is not None:
            return events.cluster
        if self.common is None:
            return first + np.arange(inputs.rows)
        hashes = context_hashes(inputs)
        if not self.common.size:
            return hashes
        return np.where(self._common.find(hashes) >= 0, first + np.arange(inputs.rows), hashes)

    def _assign_lists(self, first: int, batch: Batch, slate: SlateOptions) -> AssignedBatch:
        lists, events, inputs, places = read_lists(batch, self.options, slate, self.columns)
        units = self.units(first, events, lists.inputs)
        units = units[lists.slots.rows] if events.cluster is None else units
        outcomes, folds = events.outcomes(0), self.folds_of(units)
        return AssignedBatch(first, events, inputs, places, units, outcomes, folds, lists)

    @cached_property
    def _common(self) -> Index:
        assert self.common is not None
        return Index(self.common)


def decision_request(
    options: EventOptions, columns: dict[str, Kind], slate: SlateOptions | None
) -> Request:
    request = event_request(options, columns, needs_action=True)
    unread = options.propensity if slate and slate.examination else None
    return replace(request, columns={k: v for k, v in request.columns.items() if k != unread})


def context_hashes(inputs: Inputs) -> np.ndarray:
    """Of the context and the set of candidates, whose order may show the logged action."""
    offered = [inputs.candidates.set_hashes()] if inputs.candidates else []
    return row_hashes(inputs.contexts + offered, inputs.rows)
