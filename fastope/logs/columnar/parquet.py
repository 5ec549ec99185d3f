"""Parquet, decoded by PyArrow one batch at a time."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import accumulate, pairwise

import pyarrow as pa
import pyarrow.parquet as pq

from fastope.errors import InputError
from fastope.logs.batch import Batch, Request
from fastope.logs.columnar.defaults import declared, select_with_weights
from fastope.logs.columnar.parquet_plan import Decoding, Plan
from fastope.logs.files.file import File, LogFile, spooled
from fastope.logs.formats import Findings, Format, Part, once_for_file
from fastope.logs.sizing import row_locator

_BUFFER_BYTES = 2**15  # pages are larger, and so are read without a copy through it
_REMOTE_BUFFER_BYTES = 2**23
_PREFETCH_BYTES = 2**26
_PART_ROWS = range(2**18, 2**22)
_WIDE_PART_BYTES = 2**23


class Parquet(Format):
    """Reads the files of one split, and works out what to read once for each schema."""

    def __init__(self, log_defaults: Mapping[str, str]) -> None:
        self._log_defaults = log_defaults
        self._last: Plan | None = None

    def defaults(self, file: LogFile) -> Mapping[str, str]:
        assert isinstance(file, File)
        with file.open_stored() as stream:
            return declared(pq.read_schema(stream))

    def parts(self, file: File, asked: int) -> list[Part]:
        """Cut a file between row groups, into about so many parts of a sensible size."""
        findings = Findings()
        with file.open_stored() as stream:
            footer, starts = findings.once("footer", partial(_footer, file, stream))
        rows, groups = starts[-1], footer.num_row_groups
        if rows <= 0:
            return []
        # A few wide rows are as much work as many narrow ones.
        fewest = min(_PART_ROWS.start, rows * _WIDE_PART_BYTES / file.stored_bytes)
        count = max(min(asked, round(rows / fewest)), math.ceil(rows / _PART_ROWS.stop))
        count = min(count, 2 * groups)
        middles = [(start + stop) / 2 for start, stop in pairwise(starts)]
        cuts = {bisect_left(middles, rows * part / count) for part in range(count)}
        return [Part(range(*ends), findings) for ends in pairwise(sorted({0, *cuts, groups}))]

    def read(self, file: LogFile, part: Part | None, request: Request) -> Iterator[Batch]:
        if not isinstance(file, File):  # Parquet is read from its end
            with spooled(file) as copy:
                yield from self.read(copy, None, request)
            return
        with file.open_stored() as stream:
            reader, groups, rows = _open_part(file, stream, part)
            if not rows:
                return
            planning = partial(self._plan, reader, request, file.name)
            plan, (batch_rows, as_dictionaries) = once_for_file(part, request, planning)
            # Requests are slow, so a remote part's columns are fetched at once if they fit.
            prefetch = file.store.remote and file.content is None
            prefetch &= file.stored_bytes * len(rows) / reader.metadata.num_rows < _PREFETCH_BYTES
            if as_dictionaries or prefetch:
                reader = _open(file, stream, reader.metadata, as_dictionaries, prefetch)
            use_threads = request.threads > 1 and file.content is None
            row = rows.start
            for run in [[group] for group in groups] if plan.group_by_group else [groups]:
                for record in reader.iter_batches(batch_rows, run, plan.names, use_threads):
                    yield Batch(plan.columns(record), len(record), row_locator(file.name, row))
                    row += len(record)
            _check_rows(file, row - rows.start, len(rows))

    def _plan(self, reader: pq.ParquetFile, request: Request, name: str) -> tuple[Plan, Decoding]:
        plan, schema = self._last, reader.schema_arrow
        # The metadata counts too: it may declare sampling weights.
        if not (plan and plan.request == request and plan.schema.equals(schema, True)):
            selection = select_with_weights(request, schema, name, self._log_defaults)
            plan = self._last = Plan(schema, request, selection)
        return plan, plan.decoding(reader, name)


def _footer(file: File, stream: pa.NativeFile) -> tuple[pq.FileMetaData, list[int]]:
    """With the row at which each group starts, and then the number of rows."""
    footer = _open(file, stream).metadata
    sizes = (footer.row_group(group).num_rows for group in range(footer.num_row_groups))
    starts = list(accumulate(sizes, initial=0))
    _check_rows(file, starts[-1], footer.num_rows)
    return footer, starts


def _open_part(
    file: File, stream: pa.NativeFile, part: Part | None
) -> tuple[pq.ParquetFile, range, range]:
    """A reader, with the row groups and the rows that it is to read."""
    if part:
        footer, starts = part.findings.once("footer", partial(_footer, file, stream))
        rows = range(starts[part.span.start], starts[part.span.stop])
        return _open(file, stream, footer), part.span, rows
    reader = _open(file, stream)
    footer = reader.metadata
    if footer.num_rows < 0 or not footer.num_row_groups:
        _check_rows(file, 0, footer.num_rows)
    return reader, range(footer.num_row_groups), range(footer.num_rows)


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
