"""Writing batches to a file, streaming and atomically."""

import itertools
import json
import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from fastope.errors import InputError
from fastope.formatting import DECIMAL_PATTERN
from fastope.logs.arrow_types import decoded_type, field_without_views
from fastope.storage import FilePath, atomic_path, check_output

# Row groups are what threads share out, so a file needs many of them, but none tiny.
_GROUP_ROWS = 2**18
_GROUP_BYTES = 2**25
_SAMPLE_VALUES = 2**12
# A spreadsheet runs a cell that starts like this, unless it is a plain number.
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_PLAIN_NUMBER = f"^{DECIMAL_PATTERN}$"
_COMPRESSED = (".gz", ".bz2", ".zst", ".lz4")

_Tables = Iterator[pa.Table]


def write_batches(
    path: FilePath, batches: Iterable[pa.RecordBatch], *, overlap: bool = False
) -> int:
    """Write Parquet, or the format that the suffix names, and return the number of rows.

    The first batch sets the schema. A file already at `path` is kept unless all is written.
    With `overlap`, another thread encodes Parquet while this one fetches the next batches.
    """
    check_output(path, "log")
    write = _writer_for(path) or partial(_write_parquet, overlap=overlap)
    rows = 0

    def counted() -> _Tables:
        nonlocal rows
        for table in _grouped(batches):
            rows += table.num_rows
            yield table

    with atomic_path(path) as temporary:
        tables = counted()
        first = next(tables, None)
        if first is None:
            raise InputError(f"There are no rows to write to {path}.")
        try:
            write(str(temporary), first.schema, itertools.chain([first], tables))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
            raise InputError(f"Cannot write {path}: {error}") from error
    return rows


def _writer_for(path: FilePath) -> Callable[[str, pa.Schema, _Tables], None] | None:
    """None for Parquet."""
    name = Path(path).name.lower()
    suffix = Path(name).suffix
    if suffix in _COMPRESSED:
        name = name.removesuffix(suffix)
    for suffixes, write in _WRITERS.items():
        if name.endswith(suffixes):
            if suffix in _COMPRESSED and write is _write_arrow:
                raise InputError(f"Cannot write {path}: only text formats take {suffix}.")
            return write
    return None


def _grouped(batches: Iterable[pa.RecordBatch]) -> _Tables:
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


def _write_parquet(path: str, schema: pa.Schema, tables: _Tables, overlap: bool) -> None:
    import pyarrow.parquet as pq

    first = next(tables)
    options = {
        "use_dictionary": [
            path for name in schema.names for path in _repetitive(name, first[name])
        ],
        "write_statistics": [field.name for field in schema if not pa.types.is_nested(field.type)],
        "write_batch_size": 2**14,
    }
    with pq.ParquetWriter(path, schema, **options) as writer, ThreadPoolExecutor(1) as thread:
        write, writing = partial(writer.write_table, row_group_size=2 * _GROUP_ROWS), None
        for table in itertools.chain([first], tables):
            if writing:
                writing.result()
            writing = thread.submit(write, table) if overlap else write(table)
        if writing:
            writing.result()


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


def _write_arrow(path: str, schema: pa.Schema, tables: _Tables) -> None:
    # An IPC file holds one dictionary for each column, and batches may bring their own.
    plain = pa.schema([field.with_type(decoded_type(field.type)) for field in schema])
    with pa.ipc.new_file(path, plain) as writer:
        for table in tables:
            writer.write_table(table.cast(plain))


def _write_csv(path: str, schema: pa.Schema, tables: _Tables, delimiter: str = ",") -> None:
    from pyarrow import csv

    _refuse_formulas("The header", pa.chunked_array([schema.names], pa.string()))
    with pa.output_stream(path) as stream:
        for index, table in enumerate(tables):
            cells = [_cells(name, table[name]) for name in schema.names]
            options = csv.WriteOptions(include_header=index == 0, delimiter=delimiter)
            csv.write_csv(pa.Table.from_arrays(cells, schema.names), stream, options)


def _write_tsv(path: str, schema: pa.Schema, tables: _Tables) -> None:
    _write_csv(path, schema, tables, "\t")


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


def _write_jsonl(path: str, schema: pa.Schema, tables: _Tables) -> None:
    with pa.output_stream(path) as stream:
        for table in tables:
            for batch in table.to_batches(max_chunksize=4096):
                stream.write("".join(f"{_json(row)}\n" for row in batch.to_pylist()).encode())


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


_WRITERS: dict[tuple[str, ...], Callable[[str, pa.Schema, _Tables], None]] = {
    (".csv",): _write_csv,
    (".tsv",): _write_tsv,
    (".jsonl", ".ndjson", ".json"): _write_jsonl,
    (".arrow", ".feather", ".ipc"): _write_arrow,
}
