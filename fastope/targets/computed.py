"""Targets that are computed while the log streams: policies and the user's own functions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pyarrow as pa

from fastope.errors import InputError
from fastope.events.arrays import Lists, frozen, matrix_lists
from fastope.events.faults import Faults
from fastope.events.ids import Index, value_codes
from fastope.events.probabilities import Distribution, totals_of
from fastope.events.reading import Events
from fastope.logs.arrays import places_within
from fastope.logs.batch import FileId, Kind
from fastope.logs.identity import shared_files
from fastope.targets.base import Target
from fastope.targets.columns import Probabilities, packed

Context = Sequence[str] | None


@runtime_checkable
class Policy(Protocol):
    @property
    def actions(self) -> Sequence[int | str]: ...

    @property
    def digest(self) -> str: ...

    @property
    def training_files(self) -> Sequence[FileId]: ...

    @property
    def training_digests(self) -> frozenset[int]: ...

    @property
    def knows_its_rows(self) -> bool: ...

    def columns(self, context: Context) -> dict[str, Kind]: ...

    def read_batch(
        self, context: Context, faults: Faults, action: str, places: np.ndarray | None
    ) -> tuple[np.ndarray, bool, int]:
        """Each row's probabilities, or the one at its place; then as `Events.recognised`."""
        ...


class PolicyTarget(Target):
    is_costly = True

    def __init__(self, name: str, policy: Policy, context: Context) -> None:
        self.name, self.policy, self._context = name, policy, context
        self.width = len(policy.actions)
        self._codes = value_codes(policy.actions)
        self._actions = Index(self._codes)

    def columns(self) -> dict[str, Kind]:
        return self.policy.columns(self._context)

    def identity(self) -> dict[str, Any]:
        return {
            "kind": "policy",
            "name": self.name,
            "wary": not self.policy.knows_its_rows,
            "context": list(self.columns()),
            "hash": self.policy.digest,
        }

    def trained_on_all(self, digest: int) -> bool:
        return digest % 2**64 in self.policy.training_digests

    def trained_on_any(self, files: Sequence[FileId]) -> bool:
        return bool(files and shared_files(self.policy.training_files, files))

    def read(self, events: Events) -> np.ndarray | Distribution:
        if events.widths is None:
            return frozen(self._read(events, self._places(events)))
        matrix = self._read(events, None)
        lists = self._in_list_order(matrix, events, events.widths)
        totals = totals_of(lists)
        # Where the policy plays an action that a row does not list, no list describes it.
        if np.abs(totals - 1).max() < 1e-8:
            events.place(lists.lengths, self.name)
            return Distribution(*lists, totals)
        return matrix_lists(matrix).at(self._places(events))

    def _read(self, events: Events, places: np.ndarray | None) -> np.ndarray:
        asked = self._context, events.faults, events.options.action, places
        chances, trained, digest = self.policy.read_batch(*asked)
        events.recognised[self.name] = trained, digest
        return chances

    def _places(self, events: Events) -> np.ndarray:
        """Of the logged actions among the policy's, or outside them."""
        if not self._are_places():
            return self._actions.find(events.action)
        return events.action - 1 if events.options.one_based else events.action

    def _are_places(self) -> bool:
        return np.array_equal(self._codes, np.arange(self.width))

    def _in_list_order(self, matrix: np.ndarray, events: Events, widths: np.ndarray) -> Lists:
        if not events.candidates and self._are_places() and (widths == self.width).all():
            return matrix_lists(matrix)
        rows = np.repeat(np.arange(widths.size), widths)
        codes = places_within(widths)
        if events.candidates:
            codes = events.candidates.values[events.candidates.starts[rows] + codes]
        elif not self._are_places():
            codes += events.options.one_based
        return packed(self._chances(matrix, rows, codes), widths)

    def _chances(self, matrix: np.ndarray, rows: np.ndarray, codes: np.ndarray) -> np.ndarray:
        places = self._actions.find(codes)
        return np.where(places < 0, 0.0, matrix[rows, places])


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

    def read(self, events: Events) -> np.ndarray | Distribution:
        result = self._as_array(self.function(pa.record_batch(dict(events.batch.columns))))
        if len(result) != events.batch.rows:
            raise InputError(
                f"The function of target {self.name!r} gave {len(result)} results for a batch "
                f"of {events.batch.rows} rows."
            )
        column = f"{self.name}(batch)"
        events.add_column(column, result)
        return Probabilities(self.name, column).read(events)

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
