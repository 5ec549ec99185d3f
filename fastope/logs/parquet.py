"""Parquet, decoded by PyArrow one batch at a time."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq

from fastope.errors import InputError
from fastope.logs.batch import Batch, Request
from fastope.logs.file import File
from fastope.logs.names import Selection
from fastope.logs.pace import in_turn, pace, read_ahead
from fastope.logs.projection import Select, is_nested
from fastope.logs.sizing import locate_among, row_locator, rows_per_batch, selected_widths
from fastope.logs.stores import reading

_BUFFER_BYTES = 2**20
_REMOTE_BUFFER_BYTES = 2**23
_PREFETCH_BYTES = 2**26
_PART_ROWS = range(2**18, 2**22)
_WIDE_PART_BYTES = 2**23
_READ_AHEAD_ROWS = 2**19
_CODED_ROWS = 2**13
_STRINGS = (pa.string(), pa.large_string(), pa.string_view())


class Footer:
    """A file's parsed footer, shared by its parts. Another process parses it anew, once."""

    def __init__(self, metadata: pq.FileMetaData | None, token: str) -> None:
        self.metadata, self.token = metadata, token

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
    footer = Footer(metadata, uuid4().hex)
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
        self._known: _Plan | None = None
        self._select, self._empty = select, empty

    def read(self, file: File, part: RowGroups | None, request: Request) -> Iterator[Batch]:
        with file.open_stored() as stream:
            reader = _reader(file, stream, part.footer.metadata if part else None)
            metadata = reader.metadata
            if part:
                part.footer.metadata = metadata
            if not metadata.num_rows:
                return
            groups = part.groups if part else range(metadata.num_row_groups)
            rows = part.rows if part else range(metadata.num_rows)
            plan = self._plan(reader, request, file.name)
            coded = plan.coded(metadata, groups)
            # Requests are slow, so a remote part's columns are fetched at once if they fit.
            stored_bytes = file.stored_bytes * len(rows) / metadata.num_rows
            prefetch = file.store.remote and stored_bytes < _PREFETCH_BYTES
            if coded or prefetch:
                reader = _reader(file, stream, metadata, coded, prefetch)
            spare_cores = pace.spare_cores if len(rows) > _READ_AHEAD_ROWS else 0
            # Arrow decodes columns side by side on a pool of its own, which takes every core.
            records = _decode(reader, groups, plan, spare_cores >= max(pa.cpu_count() - 1, 2))
            yield from _batches(file, read_ahead(records) if spare_cores else records, plan, rows)

    def read_small(self, files: Sequence[File], request: Request) -> Iterator[Batch]:
        """Fetched files, many to a batch.

        Each step is taken for all the files before the next. Threads that went through all the
        steps file by file would spend most of their time waiting for the GIL.
        """
        with in_turn():
            opened = [self._open_small(file, request) for file in files]
        waiting: list[_Opened] = []
        filled = 0.0
        for each in filter(None, opened):
            if waiting and (each.plan is not waiting[0].plan or filled + each.share > 1):
                yield from _decode_together(waiting)
                waiting, filled = [], 0.0
            if each.share > 1 or each.plan.has_dictionaries:
                with reading(each.file.name):
                    yield from self.read(each.file, None, request)
            else:
                waiting.append(each)
                filled += each.share
        yield from _decode_together(waiting)

    def _open_small(self, file: File, request: Request) -> "_Opened | None":
        with reading(file.name):
            reader = _reader(file, file.open_stored(), None)
            metadata = reader.metadata
            if not (rows := metadata.num_rows):
                self._empty.add(file.path)
                return None
            plan = self._plan(reader, request, file.name)
            full = plan.batch_rows(metadata, range(metadata.num_row_groups))
        return _Opened(file, reader, plan, rows, rows / full)

    def _plan(self, reader: pq.ParquetReader, request: Request, name: str) -> "_Plan":
        schema, known = reader.schema_arrow, self._known
        if known is None or known.request is not request or not known.schema.equals(schema):
            known = self._known = _Plan(
                reader, schema, request, self._select(request, schema, name)
            )
        return known


class _Plan:
    """What to read from the files of one schema."""

    def __init__(
        self, reader: pq.ParquetReader, schema: pa.Schema, request: Request, selection: Selection
    ) -> None:
        self.schema, self.request = schema, request
        self.selection = selection
        leaves: dict[str, list[int]] = {name: [] for name in self.selection.kinds}
        for leaf, path in enumerate(reader.column_paths):
            if path[0] in leaves:
                leaves[path[0]].append(leaf)
        types = {name: schema.field(name).type for name in leaves}
        self.leaves = [leaf for found in leaves.values() for leaf in found]
        self.nested = {name: leaves[name] for name in leaves if is_nested(types[name])}
        self.strings = [leaves[name][0] for name in leaves if types[name] in _STRINGS]
        coded = {name for name in leaves if "dictionary<" in str(types[name])}
        self.has_dictionaries = bool(coded)
        # Arrow cannot carry a dictionary inside a list from one row group into the next.
        self.group_by_group = not coded.isdisjoint(self.nested)
        self._flat_rows = rows_per_batch(request, selected_widths(self.selection, lambda _: 1))

    def coded(self, metadata: pq.FileMetaData, groups: range) -> list[int]:
        """The text columns with few distinct values, which are quicker read as dictionaries."""
        if (
            not self.strings
            or not groups
            or (group := metadata.row_group(groups[0])).num_rows < _CODED_ROWS
        ):
            return []
        return [leaf for leaf in self.strings if _has_few_values(group.column(leaf))]

    def batch_rows(self, metadata: pq.FileMetaData, groups: Sequence[int]) -> int:
        if not self.nested:
            return self._flat_rows

        def width(name: str) -> float:
            if name not in self.nested:
                return 1
            return max(
                sum(group.column(leaf).num_values for leaf in self.nested[name])
                / max(group.num_rows, 1)
                for group in map(metadata.row_group, groups)
            )

        return rows_per_batch(self.request, selected_widths(self.selection, width))


class _Opened(NamedTuple):
    file: File
    reader: pq.ParquetReader
    plan: _Plan
    rows: int
    share: float  # of a batch


def _has_few_values(chunk: pq.ColumnChunkMetaData) -> bool:
    """Codes of at most 12 bits, and a short dictionary."""
    return chunk.total_uncompressed_size < 1.6 * chunk.num_values and chunk.has_dictionary_page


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


def _batches(
    file: File, records: Iterator[pa.RecordBatch], plan: _Plan, rows: range
) -> Iterator[Batch]:
    row = rows.start
    for record in records:
        yield Batch(
            plan.selection.assemble(record.column), record.num_rows, row_locator(file.name, row)
        )
        row += record.num_rows
    _check_rows(file, row - rows.start, len(rows))


def _decode_together(opened: Sequence[_Opened]) -> Iterator[Batch]:
    if not opened:
        return
    plan, tables = opened[0].plan, []
    for file, reader, _, rows, _ in opened:
        with reading(file.name):
            tables.append(reader.read_all(plan.leaves, use_threads=False))
        _check_rows(file, tables[-1].num_rows, rows)
    table = pa.concat_tables(tables)
    columns = plan.selection.assemble(lambda name: table.column(name).combine_chunks())
    starts = list(accumulate((each.rows for each in opened), initial=0))
    locators = [row_locator(each.file.name, 0) for each in opened]
    yield Batch(columns, starts[-1], partial(locate_among, starts, locators))


def _decode(
    reader: pq.ParquetReader, groups: range, plan: _Plan, use_threads: bool
) -> Iterator[pa.RecordBatch]:
    rows = plan.batch_rows(reader.metadata, groups)
    for run in [[group] for group in groups] if plan.group_by_group else [groups]:
        yield from reader.iter_batches(rows, run, plan.leaves, use_threads=use_threads)


def _check_rows(file: File, found: int, promised: int) -> None:
    if found != promised:
        raise InputError(
            f"{file.name} is corrupt: it holds {found:,} rows where its footer says {promised:,}."
        )
