"""Parquet, decoded by PyArrow one batch at a time."""

import math
import os
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from fastope.errors import InputError
from fastope.logs.batch import Batch, Request
from fastope.logs.columnar.defaults import declared
from fastope.logs.columnar.parquet_plan import Decoding, Plan
from fastope.logs.files.file import File, LogFile, spooled
from fastope.logs.formats import Format
from fastope.logs.projection import Select
from fastope.logs.sizing import row_locator

_BUFFER_BYTES = 2**15  # pages are larger, and so are read without a copy through it
_REMOTE_BUFFER_BYTES = 2**23
_PREFETCH_BYTES = 2**26
_PART_ROWS = range(2**18, 2**22)
_WIDE_PART_BYTES = 2**23


class Footer:
    """A file's parsed footer, shared by its parts. Another process parses it anew, once."""

    def __init__(self, metadata: pq.FileMetaData | None, token: str) -> None:
        self.metadata, self.token = metadata, token
        # The last plan, which takes long to make for many columns.
        self.planned: tuple[Plan, Decoding] | None = None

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


class Parquet(Format):
    """Reads the files of one split, and works out what to read once for each schema."""

    def __init__(self, select: Select) -> None:
        self._select = select
        self._last: Plan | None = None

    def defaults(self, file: LogFile) -> Mapping[str, str]:
        assert isinstance(file, File)
        with file.open_stored() as stream:
            return declared(pq.read_schema(stream))

    def parts(self, file: File, asked: int) -> list[RowGroups]:
        """Cut a file between row groups, into about so many parts of a sensible size."""
        with file.open_stored() as stream:
            metadata = _open(file, stream).metadata
        footer = Footer(metadata, os.urandom(16).hex())
        groups = range(metadata.num_row_groups)
        starts = list(accumulate((metadata.row_group(g).num_rows for g in groups), initial=0))
        rows = starts[-1]
        _check_rows(file, rows, metadata.num_rows)
        if rows <= 0:
            return []
        # A few wide rows are as much work as many narrow ones.
        fewest = min(_PART_ROWS.start, rows * _WIDE_PART_BYTES / file.stored_bytes)
        count = max(min(asked, round(rows / fewest)), math.ceil(rows / _PART_ROWS.stop))
        count = min(count, 2 * len(groups))
        middles = [(start + stop) / 2 for start, stop in pairwise(starts)]
        cuts = {bisect_left(middles, rows * part / count) for part in range(count)} | {
            0,
            len(groups),
        }
        return [
            RowGroups(footer, groups[a:b], range(starts[a], starts[b]))
            for a, b in pairwise(sorted(cuts))
        ]

    def read(self, file: LogFile, part: RowGroups | None, request: Request) -> Iterator[Batch]:
        if not isinstance(file, File):  # Parquet is read from its end
            with file.open() as pipe, spooled(file.name, pipe) as copy:
                yield from self.read(copy, None, request)
            return
        footer = part.footer if part else Footer(None, "")
        with file.open_stored() as stream:
            reader = _open(file, stream, footer.metadata)
            footer.metadata = metadata = reader.metadata
            if not metadata.num_rows:
                return
            groups = part.groups if part else range(metadata.num_row_groups)
            rows = part.rows if part else range(metadata.num_rows)
            if not groups:
                _check_rows(file, 0, len(rows))
            planned = footer.planned
            if planned is None or planned[0].request != request:
                plan = self._plan(reader.schema_arrow, request, file.name)
                footer.planned = planned = plan, plan.decoding(reader, file.name)
            plan, (batch_rows, as_dictionaries) = planned
            # Requests are slow, so a remote part's columns are fetched at once if they fit.
            prefetch = file.store.remote and file.content is None
            prefetch &= file.stored_bytes * len(rows) / metadata.num_rows < _PREFETCH_BYTES
            if as_dictionaries or prefetch:
                reader = _open(file, stream, metadata, as_dictionaries, prefetch)
            use_threads = request.threads > 1 and file.content is None
            row = rows.start
            for run in [[group] for group in groups] if plan.group_by_group else [groups]:
                for record in reader.iter_batches(batch_rows, run, plan.names, use_threads):
                    yield Batch(plan.columns(record), len(record), row_locator(file.name, row))
                    row += len(record)
            _check_rows(file, row - rows.start, len(rows))

    def _plan(self, schema: pa.Schema, request: Request, name: str) -> Plan:
        plan = self._last
        # The metadata counts too: it may declare sampling weights.
        if not (
            plan and plan.request is request and plan.schema.equals(schema, check_metadata=True)
        ):
            plan = self._last = Plan(schema, request, self._select(request, schema, name))
        return plan


def _open(
    file: File,
    stream: pa.NativeFile,
    metadata: pq.FileMetaData | None = None,
    as_dictionaries: list[str] | None = None,
    prefetch: bool = False,
) -> pq.ParquetFile:
    buffer_size = _REMOTE_BUFFER_BYTES if file.store.remote else _BUFFER_BYTES
    # With pre_buffer, or with no buffer_size, whole row groups are held in memory.
    return pq.ParquetFile(
        stream,
        metadata=metadata,
        read_dictionary=as_dictionaries,
        pre_buffer=prefetch,
        buffer_size=buffer_size if file.content is None else 0,
        page_checksum_verification=True,
        arrow_extensions_enabled=False,
    )


def _check_rows(file: File, found: int, promised: int) -> None:
    if found != promised:
        raise InputError(
            f"{file.name} is corrupt: it holds {found:,} rows where its footer says {promised:,}."
        )
