"""Whatever the user holds, as a log: a sequence of splits."""

import os
from collections.abc import Iterable
from itertools import chain
from typing import Any

import pyarrow as pa

from fastope.errors import InputError
from fastope.logs.batch import Request
from fastope.logs.files.lakehouse import NeedsLibrary
from fastope.logs.frames import as_frame, library_of
from fastope.logs.log import Log
from fastope.logs.memory import FrameLog, StreamLog, frames_of
from fastope.logs.queries import as_scan
from fastope.logs.spark import SparkLog
from fastope.storage import is_path


def open_log(
    source: Any, *, format: str | None = None, filesystem: Any = None, predictions: Any = None
) -> Log:
    if isinstance(source, Log):
        return source
    frame = as_frame(source)
    log = FrameLog([frame], "the table") if frame else _open_query(source)
    if log is None:
        source, is_paths = _peek(source)
        if is_paths:
            return _open_files(
                [os.fsdecode(path) for path in source], format, filesystem, predictions
            )
        log = _open_batches(source)
    if predictions is not None:
        raise InputError(
            "A predictions file goes with a log file in one of Vowpal Wabbit's formats."
        )
    return log


def _open_query(source: Any) -> Log | None:
    if is_path(source):
        return None
    if "pyspark.DataFrame" in library_of(source):
        return SparkLog(source)
    if scan := as_scan(source):
        # A query may give its rows in another order each time, or other rows.
        return StreamLog(*scan, "pyarrow.Dataset" in library_of(source), reuses_buffers=False)
    return None


def _peek(source: Any) -> tuple[Iterable[Any], bool]:
    """The items of a source, and whether they are paths."""
    if is_path(source):
        return [source], True
    if hasattr(source, "__arrow_c_stream__") and not hasattr(source, "dtype"):
        is_reader = isinstance(source, pa.RecordBatchReader)
        return source if is_reader else pa.RecordBatchReader.from_stream(source), False
    # An open file or another library's frame would yield strings, which would pass for paths.
    misleads = (
        isinstance(source, bytes) or hasattr(source, "readline") or hasattr(source, "columns")
    )
    if misleads or not isinstance(source, Iterable):
        raise InputError(
            f"Cannot read a log from a {type(source).__name__}. Pass a path, pattern, folder or "
            "URI, an Arrow table, a pandas, Polars or Spark frame, a DuckDB relation, a dict of "
            "arrays, or a list or iterator of batches."
        )
    if isinstance(source, (set, frozenset)):
        source = sorted(source, key=str)
    if not isinstance(source, (list, tuple)):
        items = iter(source)
        first = next(items, None)
        source = [] if first is None else chain([first], items)
        if not is_path(first):
            return source, False
        source = list(source)
    return source, bool(source) and all(map(is_path, source))


def _open_batches(source: Iterable[Any]) -> Log:
    if isinstance(source, (list, tuple)):
        return FrameLog(frames_of(source), "the batches")
    unread = [source]

    def scan(_: Request) -> Iterable[Any]:
        if not unread:
            raise InputError("An iterator of batches can be read only once.")
        return unread.pop()

    return StreamLog("the batches", scan, repeatable=False, reuses_buffers=True)


def _open_files(paths: list[str], format: str | None, filesystem: Any, predictions: Any) -> Log:
    from fastope.logs.file_log import open_files  # late, since a table in memory needs no reader

    try:
        return open_files(paths, format, filesystem, predictions)
    except NeedsLibrary as needs:
        if needs.table is None or len(paths) > 1:
            raise
        return open_log(needs.table, predictions=predictions)
