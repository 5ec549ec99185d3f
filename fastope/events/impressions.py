"""A log with a row for each slot, as one with a row for each list.

The rows of a list may lie anywhere. So the log is first copied to a temporary file, each batch in
the order of a hash of the lists' ids, and a split is then a range of that hash in every batch.
"""

import mmap
import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from fastope.errors import InputError
from fastope.events.arrays import numbers
from fastope.events.faults import Faults
from fastope.events.ids import hashed, id_codes, ids
from fastope.logs.arrays import places_within, to_arrow, to_lists, to_numpy
from fastope.logs.arrow_types import without_views
from fastope.logs.batch import Batch, FileId, Kind, Request
from fastope.logs.log import Log

_SPLIT_ROWS = 2**19
_HASHES = 2**16  # so few that NumPy sorts them by radix
_HASH, _POSITION = "\0hash", "\0position"


class ImpressionLog(Log):
    """It serves the one `request`. Only the columns `by_slot` may differ within a list."""

    is_rewritten = True

    def __init__(
        self,
        log: Log,
        request: Request,
        impression: str,
        position: str | None,
        by_slot: Collection[str],
    ) -> None:
        self.name, self._impression, self._position = log.name, impression, position or "position"
        self._by_list = {impression, *request.columns.keys() - by_slot}
        more = {impression: Kind.ID, self._position: Kind.NUMBER}
        optional = request.optional | ({self._position} - {position, *request.columns})
        request = replace(request, columns=more | dict(request.columns), optional=optional)
        self._untyped: frozenset[str] = frozenset()
        self._ignored: Counter[str] = Counter()
        self._files: list[FileId] = []
        self._first_position = np.inf
        self._tables = self._copied(log, request)
        self.weight = max(-(-sum(map(len, self._tables)) // _SPLIT_ROWS), 1)

    def splits(self) -> Iterator["_Split"]:
        count = int(self.weight)
        return (_Split(at, self, () if at else tuple(self._files)) for at in range(count))

    def batch(self, index: int) -> Batch:
        ignored = {} if index else self._ignored
        edges = [(index + end) * _HASHES // int(self.weight) for end in (0, 1)]
        pieces = []
        for table in self._tables:
            start, stop = to_numpy(table[_HASH].chunk(0), np.int64).searchsorted(edges)
            pieces += [table[start:stop]] if stop > start else []
        if not pieces:
            return Batch({}, 0, str, ignored=ignored)
        return replace(self._grouped(_joined(pieces)), ignored=ignored)

    def _copied(self, log: Log, request: Request) -> list[pa.Table]:
        with tempfile.TemporaryFile(prefix="fastope-") as file:
            count = 0
            for split in log.splits():
                for batch in split.batches(request):
                    self._untyped |= batch.untyped
                    self._ignored += Counter(batch.ignored)
                    if batch.rows:
                        record, count = self._by_hash(batch), count + 1
                        with pa.ipc.new_stream(file, record.schema) as writer:
                            writer.write_batch(record)
                self._files += split.files()
            file.flush()
            if not count:
                return []
            source = pa.BufferReader(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        return [pa.ipc.open_stream(source).read_all() for _ in range(count)]

    def _by_hash(self, batch: Batch) -> pa.RecordBatch:
        faults = Faults(batch)
        hashes = hashed([ids(self._impression, faults)], batch.rows) & _HASHES - 1
        columns = {name: _decoded(array) for name, array in batch.columns.items()}
        if self._position in columns:
            positions = numbers(self._position, faults)
            cause = "A slot's position is a whole number."
            faults.refuse(~(positions == np.floor(positions)), self._position, cause)
            self._first_position = min(self._first_position, positions.min())
            columns[_POSITION] = to_arrow(positions)
        columns[_HASH] = to_arrow(hashes)
        return pa.record_batch(columns).take(
            to_arrow(hashes.astype(np.uint16).argsort(kind="stable"))
        )

    def _grouped(self, table: pa.Table) -> Batch:
        codes = id_codes(table[self._impression].combine_chunks(), self._impression)
        owners = to_numpy(to_arrow(codes).dictionary_encode().indices, np.int64)
        lengths, places, columns = np.bincount(owners), np.arange(owners.size), {}
        if _POSITION in table.column_names:
            positions = to_numpy(table[_POSITION].combine_chunks(), np.float64, np.nan)
            places = np.fmin(positions - self._first_position, owners.size).astype(np.int64)
        order = np.argsort(owners * (owners.size + 1) + places, kind="stable")
        firsts, owners = lengths.cumsum() - lengths, owners[order]
        names = table[self._impression].take(to_arrow(order[firsts]))

        def locate(row: int) -> str:
            return f"{self.name}, {self._impression} {names[row].as_py()!r}"

        if _POSITION in table.column_names:
            misplaced = places[order] != places_within(lengths)
            why = f"{self._position!r} must count from {self._first_position:g}, each number once"
            _refuse(misplaced, owners, locate, why)
        for name in set(table.column_names) - {_HASH, _POSITION}:
            values = table[name].take(to_arrow(order)).combine_chunks()
            if name not in self._by_list:
                columns[name] = to_lists(lengths, values)
                continue
            columns[name] = values.take(to_arrow(firsts))
            if not pa.types.is_nested(values.type):
                own = id_codes(values, name)
                _refuse(own != own[firsts][owners], owners, locate, f"{name!r} must be the same")
        return Batch(columns, firsts.size, locate, self._untyped)


@dataclass(frozen=True)
class _Split:
    index: int
    log: ImpressionLog
    file_ids: tuple[FileId, ...]
    weight = 1.0

    def batches(self, request: Request) -> Iterator[Batch]:
        yield self.log.batch(self.index)

    def files(self) -> tuple[FileId, ...]:
        return self.file_ids


def _decoded(array: pa.Array) -> pa.Array:
    """In a type that can be sorted and joined with other batches."""
    array = array.cast(without_views(array.type))
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def _joined(pieces: list[pa.Table]) -> pa.Table:
    try:
        return pa.concat_tables(pieces, promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(
            f"With --impression, a column needs one type in all files: {error}"
        ) from error


def _refuse(bad: np.ndarray, owners: np.ndarray, locate: Callable[[int], str], why: str) -> None:
    if bad.any():
        raise InputError(f"{locate(owners[bad.argmax()])}: in the rows of one list, {why}.")
