"""What is known before a choice: each row's context, and the candidates that it offers."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastope.errors import InputError, require_choice
from fastope.events.arrays import Lists, frozen, list_parts
from fastope.events.entries import entries_from, rows_of
from fastope.events.faults import SKIP_HINT, Faults
from fastope.events.ids import NULL_CODE, hashed, id_codes, split_ids
from fastope.events.options import EventOptions
from fastope.features.catalogue import Catalogue
from fastope.features.columns import (
    Contexts,
    FeatureColumn,
    join_contexts,
    kinds,
    read_contexts,
)
from fastope.features.discovery import FirstBatch, describe, first_rows, require_known_before
from fastope.kernels.ids import mark_repeats
from fastope.logs.arrays import take
from fastope.logs.batch import Batch, Kind

Rows = np.ndarray | slice  # a slice has both its ends, and they lie within the rows


class Candidates(NamedTuple):
    """Lists laid end to end: row i offers the entries from `offsets[i]` up to `offsets[i + 1]`."""

    offsets: np.ndarray
    codes: np.ndarray  # of the entries' ids
    item_rows: np.ndarray  # of the entries, in `catalogue`
    catalogue: Contexts  # the features of all its items, if there is one
    fields: Contexts  # the entries' own features

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    @property
    def lists(self) -> Lists:
        offsets = frozen(self.offsets, np.int64)
        return Lists(frozen(self.codes, np.int64), offsets[:-1], offsets[1:])

    @property
    def rows(self) -> np.ndarray:
        """The row of each entry."""
        return rows_of(self.lengths)

    @property
    def features(self) -> Contexts:
        """Of each entry."""
        return [*(_take(part, self.item_rows) for part in self.catalogue), *self.fields]

    def set_hashes(self) -> np.ndarray:
        """Of each row's ids, in any order."""
        sums = np.append(0, hashed([self.codes], len(self.codes)).cumsum())
        return np.diff(sums[self.offsets])

    def take(self, rows: Rows) -> "Candidates":
        if isinstance(rows, slice):
            offsets = self.offsets[rows.start : rows.stop + 1]
            return self._with(slice(offsets[0], offsets[-1]), offsets - offsets[0])
        lengths = self.offsets[rows + 1] - self.offsets[rows]
        return self._with(entries_from(self.offsets[rows], lengths), np.append(0, lengths.cumsum()))

    def take_entries(self, entries: np.ndarray) -> "Candidates":
        """Each of these entries as a row of its own."""
        return self._with(entries, np.arange(len(entries) + 1))

    @classmethod
    def join(cls, pieces: Sequence["Candidates"]) -> "Candidates":
        offsets, codes, item_rows, catalogues, fields = zip(*pieces, strict=True)
        ends = np.concatenate([[0], *map(np.diff, offsets)]).cumsum()
        entries = np.concatenate(codes), np.concatenate(item_rows)
        return cls(ends, *entries, catalogues[0], join_contexts(fields))

    def _with(self, entries: Rows, offsets: np.ndarray) -> "Candidates":
        codes, item_rows, *fields = (
            _take(part, entries) for part in (self.codes, self.item_rows, *self.fields)
        )
        return Candidates(offsets, codes, item_rows, self.catalogue, fields)


class Inputs(NamedTuple):
    rows: int
    contexts: Contexts
    candidates: Candidates | None = None  # None where every action is offered

    def take(self, rows: Rows) -> "Inputs":
        count = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
        offered = self.candidates and self.candidates.take(rows)
        return Inputs(count, [_take(part, rows) for part in self.contexts], offered)

    @classmethod
    def join(cls, pieces: Sequence["Inputs"]) -> "Inputs":
        rows, contexts, offered = zip(*pieces, strict=True)
        return cls(sum(rows), join_contexts(contexts), offered[0] and Candidates.join(offered))


def _take(part: np.ndarray, rows: Rows) -> np.ndarray:
    return part[rows] if isinstance(rows, slice) else part.take(rows, axis=0)


@dataclass(frozen=True)
class CandidateSource:
    """Where candidates and their features come from."""

    column: str | None = None  # of lists of ids, or of structs
    id_name: str = "action"  # the id's field in a struct, or its column in a catalogue
    fields: tuple[FeatureColumn, ...] = ()  # of the structs
    catalogue: Catalogue | None = None

    @property
    def has_items(self) -> bool:
        return bool(self.catalogue or self.fields)

    @property
    def item_columns(self) -> tuple[FeatureColumn, ...]:
        return (*(self.catalogue.columns if self.catalogue else ()), *self.fields)

    def entries(self, faults: Faults) -> tuple[np.ndarray, pa.Array, dict[str, pa.Array]]:
        """The column's offsets, its ids, and the other fields of its structs."""
        assert self.column is not None
        values, starts, stops = list_parts(self.column, faults)
        lengths = stops - starts
        if (starts[1:] != stops[:-1]).any():
            values = take(values, entries_from(starts, lengths))
        return np.append(0, lengths.cumsum()), *split_ids(values, self.id_name)

    def with_fields(
        self, first_batch: FirstBatch, categorical: Collection[str]
    ) -> "CandidateSource":
        """Those that the column's structs have."""
        if not self.column:
            return self
        batch = first_rows(first_batch, {self.column: Kind.ID})
        offsets, _, fields = self.entries(Faults(batch))
        entries = self._entry_batch(batch, offsets, fields)
        return replace(self, fields=describe(entries, list(fields), categorical))

    def read(self, faults: Faults) -> Candidates:
        offsets, ids, fields = self.entries(faults)
        name, repeats = str(self.column), np.empty(faults.batch.rows, bool)
        codes = id_codes(ids, name)
        lists = Lists(codes, offsets[:-1], offsets[1:])
        mark_repeats(codes, offsets, repeats)
        unusable = repeats | (lists.lengths == 0) | lists.rows_with(codes == NULL_CODE)
        faults.flag(unusable, name, f"Candidates are one or more distinct ids. {SKIP_HINT}")
        item_rows = self.catalogue.find(codes) if self.catalogue else np.arange(len(codes))
        faults.flag(
            lists.rows_with(item_rows < 0),
            name,
            lambda row: (
                f"The item {ids[offsets[row] + item_rows[offsets[row] :].argmin()]} is not among "
                f"the items. Add it with --items. {SKIP_HINT}"
            ),
        )
        own = self._read_fields(faults, lists, offsets, fields) if self.fields else []
        return self.candidates(offsets, codes, np.maximum(item_rows, 0), own)

    def candidates(
        self, offsets: np.ndarray, codes: np.ndarray, item_rows: np.ndarray, own: Contexts
    ) -> Candidates:
        """From the entries' rows in the catalogue, and their own fields."""
        catalogue = self.catalogue.values if self.catalogue else []
        return Candidates(offsets, codes, item_rows, catalogue, own)

    def every(self, codes: np.ndarray, rows: int) -> Candidates:
        """Every row offers all these ids, which are the catalogue's if there is one."""
        places = np.tile(np.arange(len(codes)), rows)
        return self.candidates(np.arange(rows + 1) * len(codes), codes[places], places, [])

    def _read_fields(
        self, faults: Faults, lists: Lists, offsets: np.ndarray, fields: dict[str, pa.Array]
    ) -> Contexts:
        if not offsets[-1]:
            return [np.zeros(0 if c.is_category else (0, c.width), int) for c in self.fields]
        if missing := [column.name for column in self.fields if column.name not in fields]:
            raise InputError(
                f"{faults.batch.locate(0)}: the candidates in {self.column!r} must be structs "
                f"with the field {missing[0]!r}, which the policy scores."
            )
        entries = self._entry_batch(faults.batch, offsets, fields)
        inner = Faults(entries, "skip" if faults.skipping else "error")
        values = read_contexts(self.fields, inner)
        if inner.bad is not None:
            cause = "A candidate's features must be finite numbers, in lists of one length."
            faults.flag(lists.rows_with(inner.bad), str(self.column), cause)
        return values

    def _entry_batch(self, batch: Batch, offsets: np.ndarray, fields: dict[str, pa.Array]) -> Batch:
        def locate(entry: int) -> str:
            row = int(np.searchsorted(offsets, entry, "right")) - 1
            return f"{batch.locate(row)}, candidate {entry - offsets[row] + 1} of {self.column!r}"

        return Batch(fields, int(offsets[-1]), locate)


@dataclass(frozen=True)
class InputColumns:
    context: tuple[FeatureColumn, ...]
    source: CandidateSource = CandidateSource()

    @classmethod
    def describe(
        cls,
        first_batch: FirstBatch,
        context: tuple[FeatureColumn, ...],
        events: EventOptions,
        catalogue: Catalogue | None,
        categorical: Collection[str],
    ) -> "InputColumns":
        """For a model that is to be fitted to a log."""
        require_known_before([column.name for column in context], events)
        source = CandidateSource(events.candidates, events.action, catalogue=catalogue)
        source = source.with_fields(first_batch, categorical)
        known = [column.name for column in (*context, *source.item_columns)]
        for name in categorical:
            require_choice("context column in categorical:", name, known)
        return cls(context, source)

    @property
    def width(self) -> int:
        """The number of values in a context and one item."""
        return sum(column.width for column in (*self.context, *self.source.item_columns))

    def kinds(self) -> dict[str, Kind]:
        return kinds(self.context) | ({self.source.column: Kind.ID} if self.source.column else {})

    def read(self, faults: Faults) -> Inputs:
        """A bad row is marked in `faults`, and holds harmless values."""
        contexts = read_contexts(self.context, faults)
        offered = self.source.read(faults) if self.source.column else None
        return Inputs(faults.batch.rows, contexts, offered)
