"""A target given as a table of probabilities or of choices, keyed by columns of the log."""

import hashlib
import re
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa

from fastope.errors import InputError
from fastope.events.arrays import floats, frozen, numbers, taken
from fastope.events.entries import entries_from
from fastope.events.faults import Faults
from fastope.events.ids import Index, hashed, ids, narrow_ids
from fastope.events.probabilities import SUM_TOLERANCE, probabilities
from fastope.events.reading import Events
from fastope.kernels.checks import all_within
from fastope.logs.arrow_types import is_text
from fastope.logs.batch import Batch, Kind, Request
from fastope.logs.log import Log
from fastope.logs.names import plain_name
from fastope.targets.base import Target
from fastope.targets.instants import holds_instants, instant_codes
from fastope.targets.support import Support

MAX_TABLE_ROWS = 20_000_000
_VALUE_NAMES = ("probability", "target", "prob")
# The row numbers that pandas saves beside a frame.
_INDEX = re.compile(r"\s*|unnamed(_|: )\d+|__index_level_\d+__", re.IGNORECASE)

Codes = dict[str, np.ndarray]  # by key column


class Table(Target):
    """If the action is among the keys, one that a context does not list has probability 0."""

    needs_action = False

    def __init__(self, name: str, log: Log, action: str) -> None:
        self.name = name
        if not log.repeatable:
            raise InputError("A target table is a file or a frame, not a stream.")
        first = log.first_batch(Request({}, everything=True))
        if first is None:
            raise InputError(f"The target table {name!r} has no rows.")
        # A table may spell the action's column in another case, as a log may.
        action = next(
            (key for key in first.columns if plain_name(key) == plain_name(action)), action
        )
        self._keys, column = _roles(name, first, action)
        self._instants = [key for key in self._keys if holds_instants(first.columns[key])]
        self._context = [key for key in self._keys if key != action]
        written, codes, self._values = self._read(log, column)
        self._digest = _digest(written, self._values)
        if column and plain_name(column) not in _VALUE_NAMES:
            self._require_distributions(column, list(codes.values()))
        if not column:  # a context has one choice
            self._unique_index(codes, self._context)
        self._rows = self._unique_index(codes, self._keys)
        self._contexts: Index | None = None
        if action in codes:
            contexts = _joined(codes, self._context)
            self._contexts, self._played = Index(contexts), codes[action]
            self._groups = self._contexts.find(contexts)  # each row's context, by its last row
            self._values = self._normalised(action)

    def columns(self) -> dict[str, Kind]:
        return dict.fromkeys(self._keys, Kind.ID)

    def identity(self) -> dict[str, Any]:
        return {
            "kind": "table",
            "name": self.name,
            "keys": self._keys,
            "hash": self._digest,
        }

    def read(self, events: Events) -> np.ndarray:
        codes = self._codes(events.faults)
        places = self._rows.find(_joined(codes, self._keys))
        if places.min() >= 0:
            return taken(self._values, places)
        absent = unknown = places < 0
        if self._contexts:
            unknown = self._contexts.find(_joined(codes, self._context)) < 0
        events.faults.flag(
            unknown,
            (self._context or self._keys)[0],
            lambda row: self._why_unknown(events.batch, row),
        )
        return frozen(np.where(absent, 0.0, self._values.take(places)))

    def support(self, events: Events, actions: np.ndarray) -> list[Support]:
        if self._contexts is None:
            return []
        groups = self._contexts.find(_joined(self._codes(events.faults), self._context))
        order, starts, sizes = self._by_context
        lengths = np.where(groups < 0, 0, sizes[groups])
        entries = taken(order, entries_from(starts[groups], lengths))
        return [Support(lengths, taken(self._played, entries), taken(self._values, entries))]

    def support_size(self, actions: int) -> int:
        return int(np.bincount(self._groups).max()) if self._contexts else 1

    @cached_property
    def _by_context(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows in order of their group, and each group's start and size in that order."""
        sizes = np.bincount(self._groups)
        return np.argsort(self._groups, kind="stable"), sizes.cumsum() - sizes, sizes

    def _codes(self, faults: Faults) -> Codes:
        """An instant has one code, however it is written."""
        codes = {key: narrow_ids(key, faults) for key in self._keys}
        columns = faults.batch.columns
        return codes | {key: instant_codes(columns[key], codes[key]) for key in self._instants}

    def _read(self, log: Log, column: str | None) -> tuple[np.ndarray, Codes, np.ndarray]:
        """A hash of each row's keys as they are written, their `_codes`, and the values."""
        written, codes, values, count = [], [], [], 0
        wanted = self.columns() | ({column: Kind.NUMBER} if column else {})
        for batch in filter(attrgetter("rows"), log.batches(Request(wanted))):
            count += batch.rows
            if count > MAX_TABLE_ROWS:
                raise InputError(f"The limit for a target table is {MAX_TABLE_ROWS:,} rows.")
            faults = Faults(batch)
            written.append(hashed([ids(key, faults) for key in self._keys], batch.rows))
            codes.append(self._codes(faults))
            values.append(_values(column, faults) if column else np.ones(batch.rows))
        by_key = {
            k: np.concatenate([each[k] for each in codes], dtype=np.int64) for k in self._keys
        }
        return np.concatenate(written), by_key, np.concatenate(values)

    def _unique_index(self, codes: Codes, keys: list[str]) -> Index:
        joined = _joined(codes, keys)
        index = Index(joined)
        if (repeated := index.find(joined) != np.arange(joined.size)).any():
            raise InputError(
                f"Row {repeated.argmax() + 1} of the target table {self.name!r} has the same "
                f"{', '.join(keys)} as a later row."
            )
        return index

    def _require_distributions(self, column: str, codes: list[np.ndarray]) -> None:
        """Scores and ids can lie between 0 and 1 too, but do not sum to 1 over a key."""
        values = self._values

        def sums_to_one(over: int) -> bool:
            contexts = hashed(codes[:over] + codes[over + 1 :], values.size)
            totals = np.bincount(np.unique(contexts, return_inverse=True)[1], values)
            return bool((np.abs(totals - 1) <= SUM_TOLERANCE).all())

        has_fractions = ((values > 0) & (values < 1)).any()
        if not (has_fractions and values.min() >= 0 and any(map(sums_to_one, range(len(codes))))):
            raise InputError(
                f"The last column of the target table {self.name!r}, {column!r}, is not plainly a "
                "probability for each action. If it is one, name it 'probability'. If it holds "
                "the chosen actions, name it as the log's action column, and give --action. "
                "Scores must first become probabilities or choices."
            )

    def _normalised(self, action: str) -> np.ndarray:
        totals = np.bincount(self._groups, self._values)[self._groups]
        bad = np.abs(totals - 1) > SUM_TOLERANCE
        if bad.any():
            raise InputError(
                f"In the target table {self.name!r}, the probabilities over {action!r} sum to "
                f"{totals[bad.argmax()]:.6g}, not 1, in the context of row {bad.argmax() + 1}."
            )
        return self._values / totals

    def _why_unknown(self, batch: Batch, row: int) -> str:
        key = ", ".join(f"{key} = {batch.columns[key][row]}" for key in self._context)
        hint = "" if self._contexts else " If it leaves out actions on purpose, give --action."
        return f"The target table {self.name!r} has no row for {key}.{hint}"


def _joined(codes: Codes, keys: list[str]) -> np.ndarray:
    """One code for the values of these keys in each row."""
    rows = len(next(iter(codes.values())))
    return codes[keys[0]] if len(keys) == 1 else hashed([codes[key] for key in keys], rows)


def _values(column: str, faults: Faults) -> np.ndarray:
    """Those of a column with another name may be scores, which get a message of their own."""
    values = numbers(column, faults)
    if plain_name(column) in _VALUE_NAMES or all_within(values, 0.0, 1 + SUM_TOLERANCE):
        return probabilities(values, column, faults)
    return values


def _digest(hashes: np.ndarray, values: np.ndarray) -> str:
    """Saved summaries know a table by it, whatever the order of its rows."""
    order = np.argsort(hashes)
    return hashlib.sha256(np.append(hashes[order], values[order].view(np.int64)).data).hexdigest()


def _roles(name: str, batch: Batch, action: str) -> tuple[list[str], str | None]:
    """The key columns, and that of probabilities, which a table of choices does not have."""
    columns = [key for key in batch.columns if not _INDEX.fullmatch(key)]
    if len(columns) < 2:
        raise InputError(
            f"The target table {name!r} needs key columns, and a column of probabilities or of "
            "the chosen actions."
        )
    value = next(
        (key for key in columns if plain_name(key) in _VALUE_NAMES and key != action), None
    )
    if value is None and not (action in columns and _holds_ids(batch, columns[-1], action)):
        value = columns[-1]
    return sorted(key for key in columns if key != value), value


def _holds_ids(batch: Batch, column: str, action: str) -> bool:
    array = batch.columns[column]
    if column == action or is_text(array.type):
        return column == action or floats(array, column)[1] is not None
    return pa.types.is_integer(array.type) and bool((floats(array, column)[0] > 1).any())
