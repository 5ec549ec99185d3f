"""Arrow IPC, as a file (Feather) or as a stream."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from fastope.logs.batch import Batch, Request
from fastope.logs.columnar.defaults import declared, select_with_weights
from fastope.logs.files.failures import reading
from fastope.logs.files.file import File, LogFile
from fastope.logs.formats import Findings, Format, Part
from fastope.logs.sizing import Locate, cut, row_locator

_FILE_START = b"ARROW1"
_SMALLEST_PART_BYTES = 2**22


@dataclass(frozen=True)
class ArrowIpc(Format):
    log_defaults: Mapping[str, str]

    def defaults(self, file: LogFile) -> Mapping[str, str]:
        with file.open() as stream:
            return declared(_open(file, stream).schema)

    def parts(self, file: File, asked: int) -> list[Part]:
        """Runs of record batches. A stream has no index, and so no parts."""
        if not _is_indexed(file):
            return []
        with file.open() as stream:
            count = pa.ipc.open_file(stream).num_record_batches
        wanted = max(file.stored_bytes // asked, _SMALLEST_PART_BYTES)
        step = max(1, round(count * wanted / file.stored_bytes))
        findings = Findings()
        return [Part(range(count)[at : at + step], findings) for at in range(0, count, step)]

    def read(self, file: LogFile, part: Part | None, request: Request) -> Iterator[Batch]:
        with file.open() as stream:
            reader, row = _open(file, stream), 0
            selection = select_with_weights(request, reader.schema, file.name, self.log_defaults)
            if _is_indexed(file):
                fields = list(map(reader.schema.get_field_index, selection.names))
                reader = _open(file, stream, fields if len(fields) < len(reader.schema) else [])
                span = part.span if part else range(reader.num_record_batches)
                reader = map(reader.get_batch, span)
            locator = partial(_late_locator, file, part.span.start if part else 0)
            for record in (each.select(selection.names) for each in reader):
                record.validate(full=True)  # nothing else keeps a damaged offset from a crash
                columns = dict(zip(selection.names, record.columns, strict=True))
                yield from cut(columns, len(record), selection, request, locator, row)
                row += len(record)


def _late_locator(file: LogFile, batches_before: int, first: int) -> Locate:
    """The index holds no row counts, so the batches before a part are counted only on demand."""
    if not batches_before:
        return row_locator(file.name, first)

    def locate(row: int) -> str:
        with reading(file.name, file.secrets), file.open() as stream:
            reader = _open(file, stream, [0])
            before = sum(reader.get_batch(i).num_rows for i in range(batches_before))
        return row_locator(file.name, before + first)(row)

    return locate


def _is_indexed(file: LogFile) -> bool:
    return file.size is not None and file.start().startswith(_FILE_START)


def _open(file: LogFile, stream: pa.NativeFile, fields: list[int] | None = None) -> Any:
    if _is_indexed(file):
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields or [])
        return pa.ipc.open_file(stream, options=options)
    stream.read(8 * file.start().startswith(_FILE_START))  # after its magic, a file is a stream
    return pa.ipc.open_stream(stream)
