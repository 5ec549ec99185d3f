"""Datasets, queries and lakehouse tables, which can themselves leave out unwanted columns."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from fastope.logs.batch import Request
from fastope.logs.duck import arrow_reader, quoted
from fastope.logs.files.failures import reading, reading_table
from fastope.logs.frames import library_of
from fastope.logs.memory import Scan
from fastope.logs.names import select_in, select_typed


def as_scan(source: Any) -> tuple[str, Scan] | None:
    """A name and a scan, if the source is one of these."""
    for kind, (name, scan) in _SCANS.items():
        # DuckDB's classes move between modules from one version to the next.
        if kind in library_of(source) or kind == type(source).__name__:
            return name, partial(scan, source)
    return None


def _scan_dataset(dataset: Any, request: Request) -> Iterator[pa.RecordBatch]:
    from pyarrow.dataset import ParquetFileFormat, ParquetFragmentScanOptions

    options = ParquetFragmentScanOptions(
        use_buffered_stream=True,
        buffer_size=2**20,
        pre_buffer=False,
        page_checksum_verification=True,
    )
    is_parquet = isinstance(getattr(dataset, "format", None), ParquetFileFormat)
    with reading("the dataset"):
        yield from dataset.to_batches(
            columns=select_in(request, dataset.schema, "the dataset").names,
            batch_readahead=4,
            fragment_readahead=2,
            fragment_scan_options=options if is_parquet else None,
        )


def _scan_polars(query: Any, request: Request) -> Iterable[Any]:
    import polars as pl

    schema = query.collect_schema()
    names = schema.names()
    selection = select_typed(request, names, "the query", lambda name: schema[name].is_nested())
    positions = [names.index(name) for name in selection.names]
    selected = query.select(pl.nth(positions))  # a name could pass for a pattern
    return (
        selected.collect_batches() if hasattr(selected, "collect_batches") else [selected.collect()]
    )


def _scan_duckdb(relation: Any, request: Request) -> Iterable[pa.RecordBatch]:
    types = dict(zip(relation.columns, map(str, relation.types), strict=True))
    names = select_typed(request, relation.columns, "the relation", lambda n: "[" in types[n]).names
    return arrow_reader(relation.project(", ".join(map(quoted, names))), request.batch_rows)


def _scan_delta(table: Any, request: Request) -> Iterator[pa.RecordBatch]:
    name = "the Delta Lake table"
    with reading_table(name):
        columns = select_in(request, pa.schema(table.schema().to_arrow()), name).names
        yield from pa.RecordBatchReader.from_stream(table.scan(columns=columns))


def _scan_iceberg(table: Any, request: Request) -> Iterator[pa.RecordBatch]:
    from pyiceberg.io.pyarrow import ArrowScan

    name = "the Iceberg table"
    with reading_table(name):
        schema = table.schema()
        projection = schema.select(*select_in(request, schema.as_arrow(), name).names)
        scan = table.scan()
        reader = ArrowScan(table.metadata, table.io, projection, scan.row_filter)
        for task in scan.plan_files():  # given all at once, it would hold them all in memory
            yield from reader.to_record_batches([task])


_SCANS: dict[str, tuple[str, Callable[[Any, Request], Iterable[Any]]]] = {
    "pyarrow.Dataset": ("the dataset", _scan_dataset),
    "pyarrow.Scanner": ("the scanner", lambda scanner, _: scanner.to_batches()),
    "polars.LazyFrame": ("the query", _scan_polars),
    "deltalake.DeltaTable": ("the table", _scan_delta),
    "pyiceberg.Table": ("the table", _scan_iceberg),
    "DuckDBPyRelation": ("the relation", _scan_duckdb),
}
