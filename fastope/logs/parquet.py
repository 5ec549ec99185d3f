"""Parquet, decoded by PyArrow one batch at a time."""

import math
import os
from bisect import bisect_left
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from fastope.errors import InputError
from fastope.logs.batch import Batch, Request
from fastope.logs.file import File
from fastope.logs.parquet_plan import Plan
from fastope.logs.projection import Select
from fastope.logs.sizing import locate_among, row_locator
from fastope.logs.stores import reading

_BUFFER_BYTES = 2**15  # pages are larger, and so are read without a copy through it
_REMOTE_BUFFER_BYTES = 2**23
_PREFETCH_BYTES = 2**26
_PART_ROWS = range(2**18, 2**22)
_WIDE_PART_BYTES = 2**23
_STITCHED_FILES = 32
_READ_AHEAD_ROWS = 2**18
_STREAMS_PER_THREAD = 2  # columns differ in cost, so one each would leave threads idle

Records = tuple[pa.RecordBatch, ...]  # different columns of the same rows


class Footer:
    """A file's parsed footer, shared by its parts. Another process parses it anew, once."""

    def __init__(self, metadata: pq.FileMetaData | None, token: str) -> None:
        self.metadata, self.token = metadata, token
        self.plan: Plan | None = None  # the last one, which takes long to make for many columns

    def __reduce__(self) -> tuple[Any, ...]:
        return _footer_elsewhere, (self.token,)


@lru_cache(maxsize=4)
def _footer_elsewhere(token: str) -> Footer:
    return Footer(None, token)


@dataclass(frozen=True)
class RowGroups:
    footer: Footer
    groups: range
    rows: range


def parts(file: File, pieces: int) -> list[RowGroups]:
    """Cut a file between row groups, into about `pieces` parts of a sensible size."""
    with file.open_stored() as stream:
        metadata = _reader(file, stream, None).metadata
    footer = Footer(metadata, os.urandom(16).hex())
    groups = range(metadata.num_row_groups)
    starts = list(accumulate((metadata.row_group(g).num_rows for g in groups), initial=0))
    rows = starts[-1]
    _check_rows(file, rows, metadata.num_rows)
    if rows <= 0:
        return []
    # A few wide rows are as much work as many narrow ones.
    fewest = min(_PART_ROWS.start, rows * _WIDE_PART_BYTES / file.stored_bytes)
    count = max(min(pieces, round(rows / fewest)), math.ceil(rows / _PART_ROWS.stop))
    count = min(count, 2 * len(groups))
    middles = [(start + stop) / 2 for start, stop in pairwise(starts)]
    cuts = {bisect_left(middles, rows * part / count) for part in range(count)} | {0, len(groups)}
    return [
        RowGroups(footer, groups[a:b], range(starts[a], starts[b]))
        for a, b in pairwise(sorted(cuts))
    ]


class ParquetReader:
    """Reads the files of one split, and works out what to read once for each schema."""

    def __init__(self, select: Select, empty: set[str]) -> None:
        """`empty` gathers the paths of the small files that turn out to have no rows."""
        self._known: Plan | None = None
        self._opened: list[_Opened | None] = []
        self._select, self._empty = select, empty

    def read(self, file: File, part: RowGroups | None, request: Request) -> Iterator[Batch]:
        with file.open_stored() as stream:
            reader = _reader(file, stream, part.footer.metadata if part else None)
            metadata = reader.metadata
            if part:
                part.footer.metadata = metadata
            if not metadata.num_rows:
                return
            whole = range(metadata.num_row_groups), range(metadata.num_rows)
            groups, rows = (part.groups, part.rows) if part else whole
            plan = part.footer.plan if part else None
            if plan is None or plan.request is not request:
                plan = self._plan(reader, request, file.name)
                if part:
                    part.footer.plan = plan
            with closing(_records(file, stream, reader, plan, groups, len(rows))) as records:
                yield from _batches(file, records, plan, rows)

    def read_small(self, files: Sequence[File], request: Request) -> Iterator[Batch]:
        """Fetched files, many to a batch. Where they are few, they are opened at once."""
        if len(files) >= _STITCHED_FILES:
            return self._read_stitched(files, request)
        return self._read_apart(files, request)

    def _read_stitched(self, files: Sequence[File], request: Request) -> Iterator[Batch]:
        batch = None
        with suppress(InputError, OSError, pa.ArrowException):  # read apart, the file is named
            batch = self._stitched(files, request)
        yield from [batch] if batch else self._read_apart(files, request)

    def _stitched(self, files: Sequence[File], request: Request) -> Batch | None:
        from fastope.logs.stitching import stitch, without_repeat

        if not (stitched := stitch([file.content or b"" for file in [*files, files[0]]])):
            return None
        data, metadata, rows = stitched
        whole = replace(files[0], content=data, stored_bytes=len(data))
        reader = _reader(whole, whole.open_stored(), metadata)
        plan = self._plan(reader, request, whole.name)
        if metadata.num_rows - rows[0] > plan.batch_rows(
            whole, metadata, range(metadata.num_row_groups)
        ):
            return None
        table = without_repeat(reader.read_all(plan.leaves, False), rows[0])
        return None if table is None else _joined([table], plan, files, rows[:-1])

    def _read_apart(self, files: Sequence[File], request: Request) -> Iterator[Batch]:
        # Closing a reader releases the GIL too, so the last ones are kept to be closed here.
        self._opened = []
        self._opened = [self._open_small(file, request) for file in files]
        return self._read_opened(self._opened, request)

    def _read_opened(self, opened: list["_Opened | None"], request: Request) -> Iterator[Batch]:
        waiting: list[_Opened] = []
        filled = 0.0
        for each in filter(None, opened):
            if waiting and (each.plan is not waiting[0].plan or filled + each.share > 1):
                yield from self._read_together(waiting, filled, request)
                waiting, filled = [], 0.0
            waiting.append(each)
            filled += each.share
        yield from self._read_together(waiting, filled, request)

    def _read_together(
        self, opened: list["_Opened"], filled: float, request: Request
    ) -> Iterator[Batch]:
        if opened and filled <= 1:
            files, readers, plans, rows, _ = zip(*opened, strict=True)
            if batch := _joined(
                (r.read_all(plans[0].leaves, False) for r in readers), plans[0], files, rows
            ):
                yield batch
                return
        for file, *_ in opened:
            with reading(file.name):
                yield from self.read(file, None, request)

    def _open_small(self, file: File, request: Request) -> "_Opened | None":
        with reading(file.name):
            reader = _reader(file, file.open_stored(), None)
            metadata, plan = reader.metadata, self._known
            if not (rows := metadata.num_rows):
                self._empty.add(file.path)
                return None
            # Comparing Parquet's schemas is many times quicker than making Arrow's.
            if not (
                plan and plan.request is request and plan.stored.equals(pq.ParquetSchema(metadata))
            ):
                plan = self._plan(reader, request, file.name)
            full = plan.batch_rows(file, metadata, range(metadata.num_row_groups))
        return _Opened(file, reader, plan, rows, rows / full)

    def _plan(self, reader: pq.ParquetReader, request: Request, name: str) -> Plan:
        schema, known = reader.schema_arrow, self._known
        if known is None or known.request is not request or not known.schema.equals(schema):
            known = self._known = Plan(reader, schema, request, self._select(request, schema, name))
        return known


class _Opened(NamedTuple):
    file: File
    reader: pq.ParquetReader
    plan: Plan
    rows: int
    share: float  # of a batch


def _reader(
    file: File,
    stream: pa.NativeFile,
    metadata: Any,
    coded: list[int] | None = None,
    prefetch: bool = False,
) -> pq.ParquetReader:
    buffer_size = _REMOTE_BUFFER_BYTES if file.store.remote else _BUFFER_BYTES
    reader = pq.ParquetReader()
    # With pre_buffer, or with no buffer_size, whole row groups are held in memory.
    reader.open(
        stream,
        metadata=metadata,
        read_dictionary=coded,
        pre_buffer=prefetch,
        buffer_size=buffer_size if file.content is None else 0,
        page_checksum_verification=True,
    )
    return reader


def _records(
    file: File,
    stream: pa.NativeFile,
    reader: pq.ParquetReader,
    plan: Plan,
    groups: range,
    rows: int,
) -> Generator[Records, None, None]:
    metadata = reader.metadata
    stored_bytes = file.stored_bytes * rows / metadata.num_rows
    # Requests are slow, so a remote part's columns are fetched at once if they fit.
    prefetch = file.store.remote and stored_bytes < _PREFETCH_BYTES
    if (coded := plan.coded(file, metadata, groups)) or prefetch:
        reader = _reader(file, stream, metadata, coded, prefetch)
    batch_rows = plan.batch_rows(file, metadata, groups)
    runs = [[group] for group in groups] if plan.group_by_group else [groups]

    def decoded(leaves: list[int]) -> Iterator[pa.RecordBatch]:
        each = (
            reader.iter_batches(batch_rows, run, leaves, plan.request.threads > 1) for run in runs
        )
        return chain.from_iterable(each)

    yield from ((record,) for record in decoded(plan.leaves))


def _batches(file: File, decoded: Iterator[Records], plan: Plan, rows: range) -> Iterator[Batch]:
    row = rows.start
    places: dict[str, tuple[int, int]] = {}
    for records in decoded:
        places = places or {
            name: (share, place)
            for share, record in enumerate(records)
            for place, name in enumerate(record.schema.names)
        }
        columns = {name: records[share].column(place) for name, (share, place) in places.items()}
        yield Batch(plan.columns(columns.__getitem__), len(records[0]), row_locator(file.name, row))
        row += len(records[0])
    _check_rows(file, row - rows.start, len(rows))


def _joined(
    tables: Iterable[pa.Table], plan: Plan, files: Sequence[File], rows: Sequence[int]
) -> Batch | None:
    """None if the files do not join, or if one is damaged. They must then be read one by one."""
    try:
        table = pa.concat_tables(list(tables))
        columns = plan.columns(lambda name: _one_array(table.column(name)))
    except (OSError, pa.ArrowException):
        return None
    starts = list(accumulate(rows, initial=0))
    locate = partial(locate_among, starts, [row_locator(file.name, 0) for file in files])
    return Batch(columns, starts[-1], locate) if table.num_rows == starts[-1] else None


def _one_array(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _check_rows(file: File, found: int, promised: int) -> None:
    if found != promised:
        raise InputError(
            f"{file.name} is corrupt: it holds {found:,} rows where its footer says {promised:,}."
        )
