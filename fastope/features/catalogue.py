"""A catalogue: the ids of items, and their features."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from fastope.errors import InputError
from fastope.events.faults import Faults
from fastope.events.ids import Index, id_codes, ids
from fastope.features.categories import add_labels, commonest
from fastope.features.columns import (
    Contexts,
    FeatureColumn,
    join_contexts,
    kinds,
    read_contexts,
)
from fastope.features.discovery import FIRST_ROWS, describe_columns
from fastope.logs.arrays import to_arrow
from fastope.logs.batch import Batch, Kind, Request
from fastope.logs.log import Log
from fastope.logs.names import plain_name
from fastope.logs.sources import open_log

MAX_ITEMS = 2_000_000
MAX_ITEM_VALUES = 120_000_000  # as float64, what a saved policy can hold
_LABELLED = 5000  # categories in a column


@dataclass(frozen=True, eq=False)
class Catalogue:
    ids: pa.Array  # int64 or string
    columns: tuple[FeatureColumn, ...]
    values: Contexts
    labels: Mapping[int, str] = field(default_factory=dict)  # of the commonest categories

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def codes(self) -> np.ndarray:
        return id_codes(self.ids, "items")

    def find(self, codes: np.ndarray) -> np.ndarray:
        """The row of each id's code, or −1."""
        return self._index.find(codes)

    def updated(self, other: "Catalogue") -> "Catalogue":
        """With the other's items added, in place of any that have the same ids."""
        found = self.find(other.codes)
        _require_size(len(self) + int((found < 0).sum()), self.columns)
        rows = np.append(np.arange(len(self)), len(self) + np.flatnonzero(found < 0))
        rows[found[found >= 0]] = len(self) + np.flatnonzero(found >= 0)
        values = [part[rows] for part in join_contexts([self.values, other.values])]
        return replace(self, ids=_joined([self.ids, other.ids]).take(to_arrow(rows)), values=values)

    @cached_property
    def _index(self) -> Index:
        return Index(self.codes)


def load_catalogue(
    source: Any,
    action: str,
    *,
    categorical: Collection[str] = (),
    columns: Sequence[FeatureColumn] | None = None,
    filesystem: Any = None,
) -> Catalogue:
    """From a file or frame. Ids are in the column named `action`, or else in the first.

    The features are all the other columns, unless `columns` says which to read.
    """
    if isinstance(source, Catalogue):
        return source
    log = open_log(source, filesystem=filesystem)
    if not log.repeatable:
        whole = _batches(log, Request({}, everything=True))
        log = open_log([pa.record_batch(dict(batch.columns)) for batch in whole])
    first_batch = partial(_first_batch, log)
    names = list(first_batch(Request({}, everything=True, batch_rows=FIRST_ROWS)).columns)
    id_name = next((name for name in names if plain_name(name) == plain_name(action)), names[0])
    if columns is None:
        columns = describe_columns(first_batch, [n for n in names if n != id_name], categorical)
    batches = _batches(log, Request({id_name: Kind.ID} | kinds(columns)), columns)
    pieces = [read_contexts(columns, Faults(batch)) for batch in batches]
    catalogue = Catalogue(
        _joined([_plain_ids(batch, id_name) for batch in batches]),
        tuple(columns),
        join_contexts(pieces),
        _labels(columns, batches, pieces),
    )
    repeated = np.flatnonzero(catalogue.find(catalogue.codes) != np.arange(len(catalogue)))
    if repeated.size:
        twice = catalogue.ids[int(repeated[0])].as_py()
        raise InputError(
            f"The item {twice!r} stands twice in column {id_name!r} of the items. Ids are taken "
            f"from the column named {action!r}, or else from the first."
        )
    return catalogue


def _first_batch(log: Log, request: Request) -> Batch:
    if batch := log.first_batch(request):
        return batch
    raise _no_items(log)


def _batches(log: Log, request: Request, columns: Sequence[FeatureColumn] = ()) -> list[Batch]:
    batches, rows = [], 0
    for batch in log.batches(request):
        batches += [batch] * bool(batch.rows)
        _require_size(rows := rows + batch.rows, columns)
    if not batches:
        raise _no_items(log)
    return batches


def _no_items(log: Log) -> InputError:
    return InputError(f"There are no items in {log.name}.")


def _plain_ids(batch: Batch, name: str) -> pa.Array:
    """Integers where the ids are whole numbers, and otherwise text."""
    array, codes = batch.columns[name], to_arrow(ids(name, Faults(batch)))
    text = array.cast(pa.string())
    is_typed_text = "string" in str(array.type) and name not in batch.untyped
    return codes if not is_typed_text and codes.cast(pa.string()).equals(text) else text


def _joined(arrays: list[pa.Array]) -> pa.Array:
    same = len({array.type for array in arrays}) == 1
    return pa.concat_arrays(arrays if same else [array.cast(pa.string()) for array in arrays])


def _labels(
    columns: Sequence[FeatureColumn], batches: list[Batch], pieces: list[Contexts]
) -> dict[int, str]:
    labels: dict[int, str] = {}
    for batch, piece in zip(batches, pieces, strict=True):
        for column, codes in zip(columns, piece, strict=True):
            if column.is_category:
                rows = np.flatnonzero(Index(commonest(codes, _LABELLED, 1)).find(codes) >= 0)
                add_labels(labels, batch.columns[column.name], codes, rows)
    return labels


def _require_size(items: int, columns: Sequence[FeatureColumn]) -> None:
    if items > MAX_ITEMS or items * sum(column.width for column in columns) > MAX_ITEM_VALUES:
        raise InputError(
            f"There are too many items. The limits are {MAX_ITEMS:,} items, and "
            f"{MAX_ITEM_VALUES:,} for items times features."
        )
