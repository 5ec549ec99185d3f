"""Writing batches to a file, streaming and atomically."""

import json
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from fastope.errors import InputError
from fastope.formatting import DECIMAL_PATTERN
from fastope.logs.arrow_types import decoded_type, field_without_views
from fastope.logs.detection import TEXT_FORMATS, format_by_suffix
from fastope.logs.files.file import codec_of
from fastope.parallel.pool import write_behind
from fastope.storage import FilePath, atomic_path, check_output

# Row groups are what threads share out, so a file needs many of them, but none tiny.
_GROUP_ROWS = 2**18
_GROUP_BYTES = 2**25
_SAMPLE_VALUES = 2**12
# A spreadsheet runs a cell that starts like this, unless it is a plain number.
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_PLAIN_NUMBER = f"^{DECIMAL_PATTERN}$"

Write = Callable[[pa.Table], object]
# Begins a stream of tables like the first, which it is shown and does not write.
Writer = Callable[[pa.NativeFile, pa.Table], AbstractContextManager[Write]]


def write_batches(
    path: FilePath, batches: Iterable[pa.RecordBatch], *, overlap: bool = False
) -> int:
    """Write Parquet, or the format that the suffix names, and return the number of rows.

    The first batch sets the schema. A file already at `path` is kept unless all is written.
    With `overlap`, another thread encodes while this one fetches the next batches.
    """
    check_output(path, "log")
    writer, codec = _writer_for(path)
    tables = _grouped(batches)
    with atomic_path(path) as temporary:
        if (first := next(tables, None)) is None:
            raise InputError(f"There are no rows to write to {path}.")
        try:
            with (
                pa.output_stream(temporary, codec) as stream,
                writer(stream, first) as write,
                closing(write_behind(write, chain([first], tables), overlap)) as written,
            ):
                return sum(table.num_rows for table in written)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
            raise InputError(f"Cannot write {path}: {error}") from error


def _writer_for(path: FilePath) -> tuple[Writer, str | None]:
    """With the codec. Both go by the suffix, as they do when the file is read."""
    name = Path(path).name
    format, codec = format_by_suffix(name) or "parquet", codec_of(name)
    if format not in _WRITERS:
        raise InputError(f"Cannot write {path}: fastope writes {', '.join(_WRITERS)}.")
    if codec and format not in TEXT_FORMATS:
        raise InputError(f"Cannot write {path}: only text formats take {Path(path).suffix}.")
    return _WRITERS[format], codec


def _grouped(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    held: list[pa.RecordBatch] = []
    rows = size = 0
    schema = None
    for batch in batches:
        schema = schema or pa.schema(map(field_without_views, batch.schema), batch.schema.metadata)
        held.append(batch if batch.schema == schema else batch.cast(schema))
        rows, size = rows + batch.num_rows, size + held[-1].nbytes
        if rows >= _GROUP_ROWS or size >= _GROUP_BYTES:
            yield pa.Table.from_batches(held)
            held, rows, size = [], 0, 0
    if held:
        yield pa.Table.from_batches(held)


@contextmanager
def _parquet(stream: pa.NativeFile, first: pa.Table) -> Iterator[Write]:
    import pyarrow.parquet as pq

    schema = first.schema
    with pq.ParquetWriter(
        stream,
        schema,
        use_dictionary=[leaf for name in schema.names for leaf in _repetitive(name, first[name])],
        write_statistics=[field.name for field in schema if not pa.types.is_nested(field.type)],
        write_batch_size=2**14,
    ) as writer:
        yield partial(writer.write_table, row_group_size=2 * _GROUP_ROWS)


def _repetitive(path: str, column: pa.ChunkedArray) -> Iterator[str]:
    """The paths of the leaves whose first values repeat. A dictionary only slows the others."""
    import pyarrow.compute as pc

    sample = column[:_SAMPLE_VALUES]
    if pa.types.is_struct(column.type):
        for field, values in zip(column.type, sample.flatten(), strict=True):
            yield from _repetitive(f"{path}.{field.name}", values)
        return
    with suppress(pa.ArrowException):  # maps and the like go without
        if pa.types.is_nested(column.type):
            yield from _repetitive(f"{path}.list.element", pc.list_flatten(sample))
            return
        values = sample.drop_null()
        # Older Polars reads a dictionary column in no other form.
        if pa.types.is_dictionary(column.type) or len(values.unique()) <= 0.99 * len(values):
            yield path


@contextmanager
def _arrow(stream: pa.NativeFile, first: pa.Table) -> Iterator[Write]:
    # An IPC file holds one dictionary for each column, and batches may bring their own.
    plain = pa.schema([field.with_type(decoded_type(field.type)) for field in first.schema])
    with pa.ipc.new_file(stream, plain) as writer:
        yield lambda table: writer.write_table(table.cast(plain))


@contextmanager
def _csv(stream: pa.NativeFile, first: pa.Table, delimiter: str = ",") -> Iterator[Write]:
    from pyarrow import csv

    def as_cells(table: pa.Table) -> pa.Table:
        return pa.Table.from_arrays([_cells(name, table[name]) for name in names], names)

    names, options = first.column_names, csv.WriteOptions(delimiter=delimiter)
    _refuse_formulas("The header", pa.chunked_array([names], pa.string()))
    with csv.CSVWriter(stream, as_cells(first[:0]).schema, write_options=options) as writer:
        yield lambda table: writer.write_table(as_cells(table))


def _cells(name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
    column = column.cast(decoded_type(column.type))
    if pa.types.is_nested(column.type):
        texts = [None if value is None else _json(value) for value in column.to_pylist()]
        return pa.chunked_array([texts], pa.string())
    if column.type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        _refuse_formulas(f"Column {name!r}", column.cast(pa.large_string()))
    return column


def _refuse_formulas(where: str, texts: pa.ChunkedArray) -> None:
    import pyarrow.compute as pc

    suspects = texts.filter(pc.match_substring_regex(texts, _FORMULA))
    formulas = suspects.filter(pc.invert(pc.match_substring_regex(suspects, _PLAIN_NUMBER)))
    if len(formulas):
        raise InputError(
            f"{where} holds {formulas[0].as_py()[:80]!r}, which a spreadsheet would run as a "
            "formula if it were written to CSV. Write .parquet or .jsonl instead."
        )


@contextmanager
def _jsonl(stream: pa.NativeFile, first: pa.Table) -> Iterator[Write]:
    def write(table: pa.Table) -> None:
        for batch in table.to_batches(max_chunksize=4096):
            stream.write("".join(f"{_json(row)}\n" for row in batch.to_pylist()).encode())

    yield write


def _json(value: Any) -> str:
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False, default=str)
    except ValueError:
        return json.dumps(_finite(value), ensure_ascii=False, default=str)


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they are written as text."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


_WRITERS: dict[str, Writer] = {
    "parquet": _parquet,
    "arrow": _arrow,
    "csv": _csv,
    "tsv": partial(_csv, delimiter="\t"),
    "jsonl": _jsonl,
}
