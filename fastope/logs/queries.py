"""Datasets, queries and lakehouse tables, which can themselves leave out unwanted columns."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from fastope.logs.batch import Request
from fastope.logs.duck import arrow_reader, quoted
from fastope.logs.files.lakehouse import scan_delta, scan_iceberg
from fastope.logs.files.stores import reading
from fastope.logs.frames import library_of
from fastope.logs.memory import Scan
from fastope.logs.projection import select_in, select_typed


def as_scan(source: Any) -> tuple[str, Scan] | None:
    """A name and a scan, if the source is one of these."""
    classes = library_of(source)
    if "pyarrow.Dataset" in classes:
        return "the dataset", lambda request: _scan_dataset(source, request)
    if "pyarrow.Scanner" in classes:
        return "the scanner", lambda _: source.to_batches()
    if "polars.LazyFrame" in classes:
        return "the query", lambda request: _scan_polars(source, request)
    if classes & {"deltalake.DeltaTable", "pyiceberg.Table"}:
        scan = scan_iceberg if "pyiceberg.Table" in classes else scan_delta
        return "the table", lambda request: scan(source, request)
    if type(source).__name__ == "DuckDBPyRelation":
        return "the relation", lambda request: _scan_duckdb(source, request)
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
