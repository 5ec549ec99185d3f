"""Arrow IPC, as a file (Feather) or as a stream."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from fastope.logs.batch import Batch, Request
from fastope.logs.file import File, Pipe
from fastope.logs.projection import select_in
from fastope.logs.sizing import cut

_FILE_START = b"ARROW1"
_PART_BYTES = range(2**22, 2**27)


def parts(file: File, pieces: int) -> list[range]:
    """Runs of record batches. A stream has no index, and so no parts."""
    if not _is_indexed(file):
        return []
    with _open(file) as stream:
        count = pa.ipc.open_file(stream).num_record_batches
    wanted = min(max(file.stored_bytes // pieces, _PART_BYTES.start), _PART_BYTES.stop)
    step = max(1, round(count * wanted / file.stored_bytes))
    return [range(count)[start : start + step] for start in range(0, count, step)]


def read(file: File | Pipe, part: range | None, request: Request) -> Iterator[Batch]:
    if isinstance(file, File) and _is_indexed(file):
        yield from _read_indexed(file, part, request)
        return
    is_file = file.start().startswith(_FILE_START)
    with file.open() as stream:
        stream.read(8 * is_file)  # after its magic bytes, a file is a stream
        reader = pa.ipc.open_stream(stream)
        yield from _batches(reader, reader.schema, request, file.name)


def _read_indexed(file: File, part: range | None, request: Request) -> Iterator[Batch]:
    with _open(file) as stream:
        schema = pa.ipc.open_file(stream).schema
        names = select_in(request, schema, file.name).names
        reader = _open_columns(stream, [schema.get_field_index(name) for name in names])
        part = range(reader.num_record_batches) if part is None else part
        for batch in _batches(map(reader.get_batch, part), schema, request, file.name):
            yield _placed(batch, file, part.start) if part.start else batch


def _batches(
    records: Iterable[pa.RecordBatch], schema: pa.Schema, request: Request, name: str
) -> Iterator[Batch]:
    selection = select_in(request, schema, name)
    row = 0
    for record in records:
        columns = {column: record.column(column) for column in selection.kinds}
        for column in columns.values():
            column.validate(full=True)  # nothing else stands between a damaged offset and a crash
        yield from cut(columns, record.num_rows, selection, request, name, row)
        row += record.num_rows


@dataclass(frozen=True)
class _LateLocator:
    """The index holds no row counts, so earlier batches are counted only for a message."""

    file: File
    batches_before: int
    first: int

    def __call__(self, row: int) -> str:
        with _open(self.file) as stream:
            reader = _open_columns(stream, [0])
            before = sum(reader.get_batch(i).num_rows for i in range(self.batches_before))
        return f"{self.file.name}, row {before + self.first + row}"


def _placed(batch: Batch, file: File, batches_before: int) -> Batch:
    first = int(batch.locate(0).rpartition(" ")[2])
    return Batch(batch.columns, batch.rows, _LateLocator(file, batches_before, first))


def _is_indexed(file: File) -> bool:
    return file.size is not None and file.start().startswith(_FILE_START)


def _open(file: File) -> pa.NativeFile:
    is_mappable = not file.store.remote and file.content is None
    return pa.memory_map(file.path) if is_mappable else file.open_stored()


def _open_columns(stream: pa.NativeFile, fields: list[int]) -> pa.ipc.RecordBatchFileReader:
    options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
    return pa.ipc.open_file(stream, options=options)
