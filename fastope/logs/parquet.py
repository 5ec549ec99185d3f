"""Parquet, decoded by PyArrow one batch at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import Any
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq

from fastope.errors import InputError
from fastope.logs.batch import Batch, Request
from fastope.logs.file import File
from fastope.logs.names import Selection
from fastope.logs.pace import pace, read_ahead
from fastope.logs.projection import is_nested, select_in
from fastope.logs.sizing import row_locator, rows_per_batch, selected_widths

_BUFFER_BYTES = 2**20
_REMOTE_BUFFER_BYTES = 2**23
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
    first_row: int


def parts(file: File, pieces: int) -> list[RowGroups]:
    """Cut a file between row groups, into about `pieces` parts of a sensible size."""
    with file.open_stored() as stream:
        metadata = _reader(file, stream, None).metadata
    footer = Footer(metadata, uuid4().hex)
    groups = range(metadata.num_row_groups)
    starts = list(accumulate((metadata.row_group(g).num_rows for g in groups), initial=0))
    smallest = 2**17 * starts[-1] / max(starts[-1], file.stored_bytes / 64, 1)
    wanted = min(max(starts[-1] / pieces, smallest), 2**22)
    found, first = [], 0
    for end in range(1, len(starts)):
        if starts[end] - starts[first] >= 0.9 * wanted or end == len(groups):
            found.append(RowGroups(footer, groups[first:end], starts[first]))
            first = end
    return found


class ParquetReader:
    """Reads the files of one split, and works out what to read once for each schema."""

    def __init__(self) -> None:
        self._known: tuple[pa.Schema, Request, _Plan] | None = None

    def read(self, file: File, part: RowGroups | None, request: Request) -> Iterator[Batch]:
        with file.open_stored() as stream:
            reader = _reader(file, stream, part.footer.metadata if part else None)
            metadata = reader.metadata
            if part:
                part.footer.metadata = metadata
            if not metadata.num_rows:
                return
            groups = part.groups if part else range(metadata.num_row_groups)
            plan = self._plan(reader, request, file.name)
            if coded := plan.coded(metadata, groups):
                reader = _reader(file, stream, metadata, coded)
            pieces = _decode(reader, groups, plan, request)
            if pace.spare_cores and metadata.num_rows > _READ_AHEAD_ROWS:
                pieces = read_ahead(pieces)
            row = first = part.first_row if part else 0
            for piece in pieces:
                columns = plan.selection.assemble(piece.column)
                yield Batch(columns, piece.num_rows, row_locator(file.name, row))
                row += piece.num_rows
            promised = sum(metadata.row_group(g).num_rows for g in groups) if part else None
            _check_rows(file, row - first, metadata.num_rows if promised is None else promised)

    def _plan(self, reader: pq.ParquetReader, request: Request, name: str) -> "_Plan":
        schema, known = reader.schema_arrow, self._known
        if known is None or known[1] is not request or not known[0].equals(schema):
            selection = select_in(request, schema, name)
            known = self._known = schema, request, _Plan.of(reader, schema, selection)
        return known[2]


@dataclass(frozen=True)
class _Plan:
    selection: Selection
    leaves: list[int]
    nested: dict[str, list[int]]  # the leaves of each list column
    strings: list[int]
    group_by_group: bool

    @classmethod
    def of(cls, reader: pq.ParquetReader, schema: pa.Schema, selection: Selection) -> "_Plan":
        by_name: dict[str, list[int]] = {name: [] for name in selection.kinds}
        for leaf, path in enumerate(reader.column_paths):
            if path[0] in by_name:
                by_name[path[0]].append(leaf)
        types = {name: schema.field(name).type for name in by_name}
        nested = {name: by_name[name] for name in by_name if is_nested(types[name])}
        # Arrow cannot carry a dictionary inside a list from one row group into the next.
        group_by_group = any("dictionary<" in str(types[name]) for name in nested)
        leaves = [leaf for found in by_name.values() for leaf in found]
        strings = [by_name[name][0] for name in by_name if types[name] in _STRINGS]
        return cls(selection, leaves, nested, strings, group_by_group)

    def coded(self, metadata: pq.FileMetaData, groups: range) -> list[int]:
        """The text columns with few distinct values, which are quicker read as dictionaries."""
        if not self.strings or (group := metadata.row_group(groups[0])).num_rows < _CODED_ROWS:
            return []
        return [leaf for leaf in self.strings if _has_few_values(group.column(leaf))]

    def batch_rows(self, metadata: pq.FileMetaData, groups: Sequence[int], request: Request) -> int:
        def width(name: str) -> float:
            if name not in self.nested:
                return 1
            return max(
                sum(group.column(leaf).num_values for leaf in self.nested[name])
                / max(group.num_rows, 1)
                for group in map(metadata.row_group, groups)
            )

        return rows_per_batch(request, selected_widths(self.selection, width))


def _has_few_values(chunk: pq.ColumnChunkMetaData) -> bool:
    """Codes of at most 12 bits, and a short dictionary."""
    return chunk.total_uncompressed_size < 1.6 * chunk.num_values and chunk.has_dictionary_page


def _reader(
    file: File, stream: pa.NativeFile, metadata: Any, coded: list[int] | None = None
) -> pq.ParquetReader:
    buffer_size = _REMOTE_BUFFER_BYTES if file.store.remote else _BUFFER_BYTES
    reader = pq.ParquetReader()
    # Without both of these buffer settings, a whole row group is held in memory.
    reader.open(
        stream,
        metadata=metadata,
        read_dictionary=coded,
        pre_buffer=False,
        buffer_size=buffer_size if file.content is None else 0,
        page_checksum_verification=True,
    )
    return reader


def _decode(
    reader: pq.ParquetReader, groups: range, plan: _Plan, request: Request
) -> Iterator[pa.RecordBatch]:
    rows = plan.batch_rows(reader.metadata, groups, request)
    for run in [[group] for group in groups] if plan.group_by_group else [groups]:
        yield from reader.iter_batches(rows, run, plan.leaves, use_threads=False)


def _check_rows(file: File, found: int, promised: int) -> None:
    if found != promised:
        raise InputError(
            f"{file.name} is corrupt: its pages hold {found:,} rows where its footer says "
            f"{promised:,}."
        )
