"""A target given as a table of probabilities, keyed by columns of the log."""

import hashlib
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastope.errors import InputError
from fastope.events.arrays import frozen, numbers, taken
from fastope.events.faults import Faults
from fastope.events.ids import Index, hashed, ids, narrow_ids
from fastope.events.probabilities import SUM_TOLERANCE, probabilities
from fastope.events.reading import Events
from fastope.kernels.checks import all_within
from fastope.logs.batch import Batch, Kind, Request
from fastope.logs.log import Log
from fastope.targets.base import Target
from fastope.targets.instants import holds_instants, instant_codes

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
        first = next(_batches(log, Request({}, everything=True)), None)
        if first is None:
            raise InputError(f"The target table {name!r} has no rows.")
        self._keys, column = _roles(name, first)
        self._instants = [key for key in self._keys if holds_instants(first.columns[key])]
        self._context = [key for key in self._keys if key != action]
        as_written, rows, contexts, self._values = self._read(log, column)
        self._rows = Index(rows)
        repeated = self._rows.find(rows) != np.arange(rows.size)
        if repeated.any():
            raise InputError(
                f"Row {repeated.argmax() + 1} of the target table {name!r} has the same "
                f"{', '.join(self._keys)} as a later row."
            )
        hashes = as_written if len(self._keys) > 1 else hashed([as_written], rows.size)
        order = np.argsort(hashes)
        content = hashes[order].tobytes() + self._values[order].tobytes()
        self._digest = hashlib.sha256(content).hexdigest()
        self._contexts = Index(contexts) if action in self._keys else None
        if self._contexts:
            self._values = self._normalised(self._contexts.find(contexts), action)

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

    def _read(self, log: Any, column: str) -> list[np.ndarray]:
        """For each row: the code of its keys as written, which saved summaries know the table by;
        that code as it is looked up; the hash of its context alone; and its probability.
        """
        parts, count = [], 0
        for batch in _batches(log, Request(self.columns() | {column: Kind.NUMBER})):
            count += batch.rows
            if count > MAX_TABLE_ROWS:
                raise InputError(f"The limit for a target table is {MAX_TABLE_ROWS:,} rows.")
            faults = Faults(batch)
            codes = {key: ids(key, faults) for key in self._keys}
            as_written = _joined(list(codes.values()))
            codes = self._with_instants(codes, batch)
            rows = _joined(list(codes.values()))
            contexts = hashed([codes[key] for key in self._context], batch.rows)
            values = probabilities(numbers(column, faults), column, faults)
            parts.append((as_written, rows, contexts, values))
        return [np.concatenate(part) for part in zip(*parts, strict=True)]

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


def _batches(log: Any, request: Request) -> Iterator[Batch]:
    return (batch for batch in log.batches(request) if batch.rows)


def _roles(name: str, batch: Batch) -> tuple[list[str], str]:
    """The key columns, and the one of probabilities: known by its name, or else the last."""
    columns = [key for key in batch.columns if not _INDEX.fullmatch(key)]
    if len(columns) < 2:
        raise InputError(f"The target table {name!r} needs key columns and a 'probability' column.")
    value = next((key for key in columns if key.strip().lower() in _VALUE_NAMES), columns[-1])
    return sorted(key for key in columns if key != value), value
