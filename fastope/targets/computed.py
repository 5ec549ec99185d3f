"""Targets that are computed while the log streams: policies and the user's own functions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from fastope.errors import InputError
from fastope.events.arrays import Lists, constant, frozen, matrix_lists
from fastope.events.entries import packed, rows_of
from fastope.events.ids import places_in
from fastope.events.probabilities import Distribution, totals_of
from fastope.events.reading import Events
from fastope.features.inputs import Candidates, Inputs
from fastope.logs.arrays import places_within
from fastope.logs.batch import FileId, Kind
from fastope.policies.base import Policy
from fastope.targets.base import Target
from fastope.targets.columns import Probabilities
from fastope.targets.support import Support, listed_codes

Context = Sequence[str] | None


class PolicyTarget(Target):
    is_costly = True

    def __init__(
        self, name: str, policy: Policy, context: Context, candidates: str | None, fresh: bool
    ) -> None:
        self.name, self.policy, self._fresh = name, policy, fresh
        self._columns = policy.input_columns(context, candidates)
        self.width = 1 if candidates else len(policy.actions)

    def columns(self) -> dict[str, Kind]:
        return self._columns.kinds()

    def identity(self) -> dict[str, Any]:
        offered, wary = self._columns.source.column, not self.policy.history.rows_are_distinct
        return {
            "kind": "policy",
            "name": self.name,
            "wary": wary,
            "context": [column.name for column in self._columns.context],
            "hash": self.policy.digest,
            **({"candidates": offered} if offered else {}),
            **({"fresh": True} if wary and self._fresh else {}),
        }

    def trained_on_all(self, digest: int) -> bool:
        return self.policy.history.has_digest(digest)

    def trained_on_any(self, files: Sequence[FileId]) -> bool:
        return self.policy.history.has_file(files)

    def inputs(self, events: Events) -> Inputs:
        """It also notes whether the policy knows these rows from training."""
        inputs, history = self._columns.read(events.faults), self.policy.history
        events.recognised[self.name] = history.recognise(
            events.batch, inputs.contexts, events.options.action
        )
        return inputs

    def read(self, events: Events) -> np.ndarray | Distribution:
        inputs = self.inputs(events)
        if inputs.candidates is not None:
            return self._among(inputs.candidates, self.policy.batch_probabilities(inputs), events)
        if events.widths is None:
            return frozen(self.policy.probabilities_at(inputs, self._places(events)))
        matrix = self.policy.batch_probabilities(inputs).reshape(inputs.rows, -1)
        lists = self._in_list_order(matrix, events, events.widths)
        totals = totals_of(lists)
        # Where the policy plays an action that a row does not list, no list describes it.
        if np.abs(totals - 1).max() < 1e-8:
            events.place(lists.lengths, self.name)
            return Distribution(*lists, totals)
        return matrix_lists(matrix).at(self._places(events))

    def support(self, events: Events, actions: np.ndarray) -> list[Support]:
        inputs = self._columns.read(events.faults)
        chances, offered = self.policy.batch_probabilities(inputs), inputs.candidates
        if offered is not None:
            return [Support(offered.lengths, offered.codes, chances)]
        codes = self.policy.action_codes + (self._are_places() and events.options.one_based)
        return [Support.over(codes, inputs.rows, chances)]

    def _among(
        self, offered: Candidates, chances: np.ndarray, events: Events
    ) -> np.ndarray | Distribution:
        lists = offered.lists._replace(values=frozen(chances))
        column = str(self._columns.source.column)
        if column == events.options.candidates or (
            events.widths is not None
            and np.array_equal(events.widths, offered.lengths)
            and np.array_equal(listed_codes(events, events.widths), offered.codes)
        ):
            events.place(lists.lengths, self.name)
            return Distribution(*lists, constant(1.0, events.batch.rows))
        places = places_in(offered.lists, events.action)
        events.faults.flag(
            places < 0, events.options.action, f"That is not in the row's {column!r}."
        )
        return lists.at(places)

    def _places(self, events: Events) -> np.ndarray:
        """Of the logged actions among the policy's, or outside them."""
        if not self._are_places():
            return self.policy.action_index.find(events.action)
        return events.action - 1 if events.options.one_based else events.action

    def _are_places(self) -> bool:
        return np.array_equal(self.policy.action_codes, np.arange(self.width))

    def _in_list_order(self, matrix: np.ndarray, events: Events, widths: np.ndarray) -> Lists:
        if self._are_places() and (widths == self.width).all():
            return matrix_lists(matrix)
        codes = places_within(widths) if self._are_places() else listed_codes(events, widths)
        places = self.policy.action_index.find(codes)
        rows = rows_of(widths)
        return packed(np.where(places < 0, 0.0, matrix[rows, places]), widths)


@dataclass
class Function(Target):
    """Maps a record batch to the logged actions' probabilities, or to whole distributions."""

    needs_action = False
    may_need_action = True
    is_costly = True
    name: str
    function: Callable[[pa.RecordBatch], Any]
    context: Context
    version: str | None

    def __post_init__(self) -> None:
        self.needs_every_column = self.context is None

    def columns(self) -> dict[str, Kind]:
        return dict.fromkeys(self.context or (), Kind.ANY)

    def identity(self) -> dict[str, Any]:
        return {"kind": "function", "name": self.name, "version": self.version}

    @property
    def column(self) -> str:
        return f"{self.name}(batch)"

    def read(self, events: Events) -> np.ndarray | Distribution:
        return Probabilities(self.name, self.add_column(events)).read(events)

    def add_column(self, events: Events) -> str:
        """Its results join the batch, to be checked as any column is."""
        result = self._as_array(self.function(pa.record_batch(dict(events.batch.columns))))
        if len(result) != events.batch.rows:
            raise InputError(
                f"The function of target {self.name!r} gave {len(result)} results for a batch "
                f"of {events.batch.rows} rows."
            )
        events.add_column(self.column, result)
        return self.column

    def _as_array(self, result: Any) -> pa.Array:
        try:
            if isinstance(result, np.ndarray) and result.ndim == 2:
                return pa.FixedSizeListArray.from_arrays(result.ravel(), result.shape[1])
            array = result if isinstance(result, pa.Array | pa.ChunkedArray) else pa.array(result)
        except (pa.ArrowException, TypeError, ValueError) as error:
            raise InputError(
                f"The function of target {self.name!r} must return an array with a probability, "
                f"or a list of them, for each row ({error})."
            ) from error
        return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
