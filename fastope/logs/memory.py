"""Splits of the sources that live in this process: frames, queries and iterators."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from fastope.errors import InputError
from fastope.logs.batch import Batch, FileId, Request
from fastope.logs.duck import quoted
from fastope.logs.frames import Frame, as_frame, library_of
from fastope.logs.projection import select_in, select_typed
from fastope.logs.sizing import join_small, split_count
from fastope.logs.stores import reading

_SPLIT_VALUES = 2**18
_FEWEST_SPLIT_ROWS, _MOST_SPLIT_ROWS = 2**12, 2**22

# Gives a source's frames, which need hold only the requested columns.
Scan = Callable[[Request], Iterable[Any]]


@dataclass
class FrameSplit:
    index: int
    name: str
    # A frame, the rows to take from it, and the number of rows that the log has before it.
    pieces: Sequence[tuple[Frame, range, int]]

    @property
    def weight(self) -> float:
        return sum(len(rows) for _, rows, _ in self.pieces)

    def batches(self, request: Request) -> Iterator[Batch]:
        batches: Iterator[Batch] = (
            batch
            for frame, rows, offset in self.pieces
            for batch in frame.batches(request, self.name, rows, offset)
        )
        return batches if len(self.pieces) == 1 else join_small(batches, request)

    def files(self) -> tuple[FileId, ...]:
        return ()


@dataclass
class StreamSplit:
    """A whole stream. It is read on the thread that folds it, as database cursors require."""

    index: int
    name: str
    scan: Scan
    reuses_buffers: bool = False
    weight = 0

    def batches(self, request: Request) -> Iterator[Batch]:
        batches = self._read(request)
        return join_small(map(_copy, batches) if self.reuses_buffers else batches, request)

    def files(self) -> tuple[FileId, ...]:
        return ()

    def _read(self, request: Request) -> Iterator[Batch]:
        offset = 0
        for item in self.scan(request):
            frame = require_frame(item)
            if frame.rows:
                yield from frame.batches(request, self.name, range(frame.rows), offset)
            offset += frame.rows


def require_frame(item: Any) -> Frame:
    frame = as_frame(item)
    if frame is None:
        raise InputError(
            "A list or iterator must hold only paths, or only Arrow batches or tables, data "
            f"frames or dicts of arrays. This one holds a {type(item).__name__}."
        )
    return frame


def frames_of(items: Sequence[Any]) -> list[Frame]:
    """Arrow batches of one schema make one table, which is quicker to read than many."""
    if items and all(type(i) is pa.RecordBatch and i.schema.equals(items[0].schema) for i in items):
        items = [pa.Table.from_batches(items)]
    return [require_frame(item) for item in items]


def frame_splits(frames: Sequence[Frame], name: str) -> Iterator[FrameSplit]:
    size = _split_rows(frames)
    pieces: list[tuple[Frame, range, int]] = []
    index = offset = held = 0
    for frame in frames:
        for start in range(0, frame.rows, size):
            rows = range(start, min(start + size, frame.rows))
            if held >= size:
                yield FrameSplit(index, name, pieces)
                index, pieces, held = index + 1, [], 0
            pieces.append((frame, rows, offset))
            held += len(rows)
        offset += frame.rows
    if pieces:
        yield FrameSplit(index, name, pieces)


def _split_rows(frames: Sequence[Frame]) -> int:
    rows = sum(frame.rows for frame in frames)
    if rows <= _FEWEST_SPLIT_ROWS:
        return _FEWEST_SPLIT_ROWS
    values = rows * max(next(frame for frame in frames if frame.rows).width(), 1)
    splits = split_count(values / _SPLIT_VALUES)
    return -(-rows // max(splits, -(-rows // _MOST_SPLIT_ROWS)))


def as_scan(source: Any) -> tuple[str, Scan] | None:
    """A name and a scan, for a source that can itself leave out the unwanted columns."""
    classes = library_of(source)
    if "pyarrow.Dataset" in classes:
        return "the dataset", lambda request: _scan_dataset(source, request)
    if "pyarrow.Scanner" in classes:
        return "the scanner", lambda _: source.to_batches()
    if "polars.LazyFrame" in classes:
        return "the query", lambda request: _scan_polars(source, request)
    if classes & {"deltalake.DeltaTable", "pyiceberg.Table"}:
        from fastope.logs.lakehouse import scan_delta, scan_iceberg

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
    selected = relation.project(", ".join(map(quoted, names)))
    to_reader = getattr(selected, "to_arrow_reader", None) or selected.fetch_arrow_reader
    return to_reader(request.batch_rows)


def _copy(batch: Batch) -> Batch:
    return replace(batch, columns={name: _own(column) for name, column in batch.columns.items()})


def _own(array: pa.Array) -> pa.Array:
    copy = pa.concat_arrays([array])
    # Concatenation shares a dictionary's values.
    if "dictionary" in str(array.type):
        return copy.copy_to(pa.default_cpu_memory_manager())
    return copy
