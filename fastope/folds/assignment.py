"""Deals a log's events at random to roles, such as training and certifying.

The deal depends on the seed and on a row's place in the log, or on its cluster: never on its action
or reward, on batches or on threads. The events of a row with a count are dealt one by one.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from fastope.events.arrays import taken
from fastope.events.options import EventOptions
from fastope.events.reading import Events, Outcomes, event_request
from fastope.features.columns import Contexts, FeatureColumn, kinds, read_contexts
from fastope.folds.draws import Purpose, uniforms
from fastope.folds.splits import NumberedSplit
from fastope.logs.batch import Request

_BATCH_VALUES = 2**18


class Role(IntEnum):
    HOLDOUT = 0  # the hold-out, or what a PAC-Bayes bound leaves out to fit its prior
    VALIDATION = 1
    TUNING = 2
    REST = 3


class Subset(NamedTuple):
    """Some events: their rows in the batch, their metric's values and any counts."""

    rows: np.ndarray
    values: np.ndarray
    counts: np.ndarray | None


class AssignedBatch(NamedTuple):
    first: int  # the number of rows before this batch
    events: Events
    contexts: Contexts
    outcomes: Outcomes  # of skipped rows too
    # Each outcome's role or, where its count is shared out, the counts as (outcomes, roles).
    roles: np.ndarray

    def subset(self, *roles: Role, with_skipped: bool = False) -> Subset:
        rows, values, count = self.outcomes
        if self.roles.ndim == 2:
            count = self.roles[:, list(roles)].sum(axis=1, dtype=float)
            held = count > 0
        else:
            held = np.isin(list(Role), roles)[self.roles]
        if (bad := self.events.faults.bad) is not None and not with_skipped:
            held &= ~(bad if rows is None else bad[rows])
        mine = np.flatnonzero(held)
        count = None if count is None else taken(count, mine)
        return Subset(mine if rows is None else rows[mine], taken(values, mine), count)


@dataclass(frozen=True)
class FoldAssigner:
    options: EventOptions
    columns: tuple[FeatureColumn, ...]
    shares: tuple[float, ...]  # by role
    seed: int

    @property
    def request(self) -> Request:
        request = event_request(self.options, kinds(self.columns), needs_action=True)
        # Several copies of a batch's contexts are alive at once, on every thread.
        rows = max(1024, _BATCH_VALUES // max(sum(column.width for column in self.columns), 1))
        return replace(request, batch_rows=min(rows, request.batch_rows))

    def assign(self, part: NumberedSplit) -> Iterator[AssignedBatch]:
        random = np.random.default_rng([Purpose.FOLDS, self.seed, part.first])
        for first, batch in part.numbered(self.request):
            events = Events(batch, self.options)
            contexts = read_contexts(self.columns, events.faults)
            _ = events.action  # checked now, so that its faults are known to every hand
            outcomes = events.outcomes(0)
            if outcomes.repeats is not None and events.cluster is None:
                roles = random.multinomial(outcomes.repeats.astype(np.int64), self.shares)
            else:
                keys = first + np.arange(batch.rows) if events.cluster is None else events.cluster
                roles = self._roles(taken(keys, outcomes.rows))
            yield AssignedBatch(first, events, contexts, outcomes, roles)

    def _roles(self, keys: np.ndarray) -> np.ndarray:
        draws = uniforms(Purpose.FOLDS, self.seed, keys)
        roles = np.zeros(len(keys), np.int8)
        for cut in np.cumsum(self.shares)[:-1]:
            roles += draws >= cut
        return roles
