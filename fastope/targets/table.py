"""A target given as a table of probabilities or of choices, keyed by columns of the log."""

import hashlib
import re
from functools import cached_property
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
        self._action = action
        as_written, rows, contexts, self._values, self._played, *codes = self._read(log, column)
        if column and plain_name(column) not in _VALUE_NAMES:
            self._require_distributions(column, codes)
        self._rows = Index(rows)
        # A context has one choice, or one probability for each action.
        unique, index = (rows, self._rows) if column else (contexts, Index(contexts))
        repeated = index.find(unique) != np.arange(rows.size)
        if repeated.any():
            raise InputError(
                f"Row {repeated.argmax() + 1} of the target table {name!r} has the same "
                f"{', '.join(self._keys if column else self._context)} as a later row."
            )
        hashes = as_written if len(self._keys) > 1 else hashed([as_written], rows.size)
        order = np.argsort(hashes)
        content = hashes[order].tobytes() + self._values[order].tobytes()
        self._digest = hashlib.sha256(content).hexdigest()
        self._contexts = Index(contexts) if action in self._keys else None
        if self._contexts:
            self._groups = self._contexts.find(contexts)
            self._values = self._normalised(self._groups, action)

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
        codes = {key: narrow_ids(key, events.faults) for key in self._keys}
        codes = self._with_instants(codes, events.batch)
        places = self._rows.find(_joined(list(codes.values())))
        if all_within(places, 0, MAX_TABLE_ROWS):
            return taken(self._values, places)
        absent = unknown = places < 0
        if self._contexts:
            contexts = hashed([codes[key] for key in self._context], events.batch.rows)
            unknown = self._contexts.find(contexts) < 0
        events.faults.flag(
            unknown,
            (self._context or self._keys)[0],
            lambda row: self._why_unknown(events.batch, row),
        )
        return frozen(np.where(absent, 0.0, self._values.take(places)))

    def support(self, events: Events, actions: np.ndarray) -> Support | None:
        if self._contexts is None:
            return None
        codes = {key: ids(key, events.faults) for key in self._keys}
        codes = self._with_instants(codes, events.batch)
        groups = self._contexts.find(hashed([codes[k] for k in self._context], events.batch.rows))
        order, in_order = self._by_context
        starts, stops = (in_order.searchsorted(groups, side) for side in ("left", "right"))
        rows = np.arange(len(groups)).repeat(stops - starts)
        entries = order[entries_from(starts, stops - starts)]
        return Support(rows, self._played[entries], self._values[entries])

    def support_size(self, actions: int) -> int:
        return int(np.bincount(self._groups).max()) if self._contexts else 1

    @cached_property
    def _by_context(self) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(self._groups, kind="stable")
        return order, self._groups[order]

    def _read(self, log: Log, column: str | None) -> list[np.ndarray]:
        """For each row: the code of its keys as written, which saved summaries know the table by;
        that code as it is looked up; the hash of its context alone; its probability; its action's
        code; and, where the column's name leaves its meaning open, each key's own code.
        """
        parts, count = [], 0
        is_declared = column is None or plain_name(column) in _VALUE_NAMES
        wanted = self.columns() | ({column: Kind.NUMBER} if column else {})
        for batch in log.batches(Request(wanted)):
            if not batch.rows:
                continue
            count += batch.rows
            if count > MAX_TABLE_ROWS:
                raise InputError(f"The limit for a target table is {MAX_TABLE_ROWS:,} rows.")
            faults = Faults(batch)
            codes = {key: ids(key, faults) for key in self._keys}
            as_written = _joined(list(codes.values()))
            codes = self._with_instants(codes, batch)
            rows = _joined(list(codes.values()))
            contexts = hashed([codes[key] for key in self._context], batch.rows)
            values = numbers(column, faults) if column else np.ones(batch.rows)
            if column and (is_declared or all_within(values, 0.0, 1 + SUM_TOLERANCE)):
                values = probabilities(values, column, faults)
            own = [] if is_declared else codes.values()
            parts.append((as_written, rows, contexts, values, codes.get(self._action, rows), *own))
        return [np.concatenate(part) for part in zip(*parts, strict=True)]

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

    def _with_instants(self, codes: dict[str, np.ndarray], batch: Batch) -> dict[str, np.ndarray]:
        return codes | {k: instant_codes(batch.columns[k], codes[k]) for k in self._instants}

    def _normalised(self, context: np.ndarray, action: str) -> np.ndarray:
        totals = np.bincount(context, self._values)[context]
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


def _joined(codes: list[np.ndarray]) -> np.ndarray:
    return codes[0] if len(codes) == 1 else hashed(codes, codes[0].size)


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
