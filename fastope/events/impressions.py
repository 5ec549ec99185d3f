"""A log with a row for each slot, as one with a row for each list.

The rows of a list may lie anywhere. So the log is first copied to a temporary file, each batch in
the order of a hash of the lists' ids, and a split is then a range of that hash in every batch.
"""

import mmap
import tempfile
import threading
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa

from fastope.errors import InputError
from fastope.events.arrays import floats, numbers, primitives
from fastope.events.faults import Faults
from fastope.events.ids import hashed, id_codes, ids
from fastope.kernels.slots import order_slots
from fastope.logs.arrays import pooled, to_arrow, to_lists
from fastope.logs.arrow_types import without_views
from fastope.logs.batch import Batch, FileId, Kind, Request, Split
from fastope.logs.log import Log
from fastope.options.kinds import SlateOptions
from fastope.parallel.pool import map_in_order, thread_count

_SPLIT_ROWS = 2**19
_HASH = "\0hash"  # the column of a hash that no two lists share
_BUCKETS = 2**16  # of that hash: so few that NumPy sorts them by radix


class _Copy(NamedTuple):
    """What is known of a batch in the temporary file."""

    offset: int | None  # None if it has no rows
    first_position: float
    untyped: frozenset[str]
    ignored: Counter[str]


class ImpressionLog(Log):
    """It serves the one `request`. Only the columns `by_slot` may differ within a list."""

    is_rewritten = True

    def __init__(
        self,
        log: Log,
        request: Request,
        slate: SlateOptions,
        by_slot: Collection[str],
        threads: int | None,
    ) -> None:
        assert slate.impression
        self.name, self._by_slot = log.name, by_slot
        self._impression, self._position = slate.impression, slate.position or "position"
        more = {self._impression: Kind.ID, self._position: Kind.NUMBER}
        self._unwanted = {_HASH, *more.keys() - request.columns.keys()}
        optional = request.optional | ({self._position} - {slate.position, *request.columns})
        request = replace(request, columns=more | dict(request.columns), optional=optional)
        self._tables, copies, self._files = self._copy_log(log, request, thread_count(threads))
        self._first_position = min((each.first_position for each in copies), default=0.0)
        self._untyped = frozenset[str]().union(*(each.untyped for each in copies))
        self._ignored = sum((each.ignored for each in copies), Counter[str]())
        self.weight = count = max(-(-sum(map(len, self._tables)) // _SPLIT_ROWS), 1)
        # For each table, the row at which each split begins, and then its end.
        edges = np.arange(count + 1) * _BUCKETS // count
        self._bounds = [
            _buckets(table[_HASH].chunk(0)).searchsorted(edges) for table in self._tables
        ]

    def splits(self) -> Iterator["_Split"]:
        return (_Split(at, self, () if at else self._files) for at in range(int(self.weight)))

    def batch(self, index: int) -> Batch:
        ignored = {} if index else self._ignored
        pieces = [
            table[bounds[index] : bounds[index + 1]]
            for table, bounds in zip(self._tables, self._bounds, strict=True)
            if bounds[index] < bounds[index + 1]
        ]
        if not pieces:
            return Batch({}, 0, str, ignored=ignored)
        return replace(self._as_lists(_joined(pieces)), ignored=ignored)

    def _copy_log(
        self, log: Log, request: Request, threads: int
    ) -> tuple[list[pa.Table], list[_Copy], tuple[FileId, ...]]:
        copies, files = list[_Copy](), list[FileId]()
        with tempfile.TemporaryFile(prefix="fastope-") as file:
            work = partial(self._copy_split, request, file, threading.Lock())
            with closing(map_in_order(work, log.splits(), threads)) as results:
                for split, batches in results:
                    copies += batches
                    files += split.files()
            file.flush()
            offsets = [each.offset for each in copies if each.offset is not None]
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if offsets else b""
        tables = [pa.ipc.open_stream(pa.py_buffer(data)[at:]).read_all() for at in offsets]
        return tables, copies, tuple(files)

    def _copy_split(
        self, request: Request, file: IO[bytes], writing: threading.Lock, split: Split
    ) -> list[_Copy]:
        copies = []
        for batch in split.batches(request):
            offset, first = None, np.inf
            if batch.rows:
                record, first = self._by_hash(batch), self._least_position(batch)
                with writing:
                    offset = file.tell()
                    with pa.ipc.new_stream(file, record.schema) as writer:
                        writer.write_batch(record)
            copies.append(_Copy(offset, first, batch.untyped, Counter(batch.ignored)))
        return copies

    def _by_hash(self, batch: Batch) -> pa.RecordBatch:
        hashes = to_arrow(hashed([ids(self._impression, Faults(batch))], batch.rows))
        columns = {name: _decoded(array) for name, array in batch.columns.items()}
        record = pa.record_batch(columns | {_HASH: hashes})
        return record.take(to_arrow(_buckets(hashes).argsort(kind="stable")))

    def _least_position(self, batch: Batch) -> float:
        if self._position not in batch.columns:
            return np.inf
        faults = Faults(batch)
        positions = numbers(self._position, faults)
        is_whole = positions == np.floor(positions, pooled(batch.rows))
        faults.refuse(~is_whole, self._position, "A slot's position is a whole number.")
        return positions.min()

    def _as_lists(self, table: pa.Table) -> Batch:
        owners = primitives(table[_HASH].combine_chunks().dictionary_encode().indices)
        lengths, order = np.bincount(owners), pooled(len(table), np.int64)
        starts, positions = lengths.cumsum() - lengths, None
        if self._position in table.column_names:
            positions = floats(table[self._position].combine_chunks(), self._position)[0]
        misplaced = order_slots(owners, positions, self._first_position, starts, lengths, order)
        if misplaced >= 0:
            why = f"{self._position!r} must count from {self._first_position:g}, each number once"
            raise self._error(table, misplaced, why)
        firsts, columns = order[starts], {}
        for name in set(table.column_names) - self._unwanted:
            values = table[name].combine_chunks()
            if name in self._by_slot and name != self._impression:
                columns[name] = to_lists(lengths, values.take(to_arrow(order)))
                continue
            columns[name] = values.take(to_arrow(firsts))
            if not pa.types.is_nested(values.type):
                differs = id_codes(values, name) != id_codes(columns[name], name)[owners]
                if differs.any():
                    raise self._error(table, differs.argmax(), f"{name!r} must be the same")
        return Batch(
            columns, firsts.size, lambda row: self._locate(table, firsts[row]), self._untyped
        )

    def _locate(self, table: pa.Table, row: int) -> str:
        return f"{self.name}, {self._impression} {table[self._impression][row].as_py()!r}"

    def _error(self, table: pa.Table, row: int, why: str) -> InputError:
        return InputError(f"{self._locate(table, row)}: in the rows of one list, {why}.")


@dataclass(frozen=True)
class _Split(Split):
    index: int
    log: ImpressionLog
    file_ids: tuple[FileId, ...]
    weight = 1.0

    def batches(self, request: Request) -> Iterator[Batch]:
        yield self.log.batch(self.index)

    def files(self) -> tuple[FileId, ...]:
        return self.file_ids


def _buckets(hashes: pa.Array) -> np.ndarray:
    return primitives(hashes).astype(np.uint16)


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
