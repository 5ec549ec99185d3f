"""Whatever the user holds, as a log: a sequence of splits."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count, groupby
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from fastope.errors import InputError, require_choice
from fastope.logs.batch import Request, Split
from fastope.logs.file import File, Pipe
from fastope.logs.frames import Frame, as_frame, library_of
from fastope.logs.log import Log
from fastope.logs.memory import Scan, StreamSplit, as_scan, frame_splits, frames_of
from fastope.logs.spark import SparkLog
from fastope.logs.uris import public_name
from fastope.storage import is_path

if TYPE_CHECKING:
    from fastope.logs.readers import ReadOptions


class FrameLog(Log):
    def __init__(self, frames: Sequence[Frame], name: str) -> None:
        self.frames, self.name = frames, name
        self.weight = sum(frame.rows for frame in frames)

    def splits(self) -> Iterable[Split]:
        return frame_splits(self.frames, self.name)


class StreamLog(Log):
    def __init__(self, name: str, scan: Scan, repeatable: bool, reuses_buffers: bool) -> None:
        self.name, self.repeatable = name, repeatable
        self._split = StreamSplit(0, name, scan, reuses_buffers)

    def splits(self) -> Iterable[Split]:
        return [self._split]


class FileLog(Log):
    def __init__(self, name: str, found: Sequence[File | Pipe], options: "ReadOptions") -> None:
        from fastope.logs.splits import file_weight, split_bytes

        self.name, self.options, self._found = name, options, found
        self.files = [file for file in found if isinstance(file, File)]
        every = filter(None, [*found, options.predictions])
        self.repeatable = self.portable = all(file.repeatable for file in every)
        self.weight = sum(map(file_weight, self.files)) if self.repeatable else 0
        self.split_bytes = split_bytes(self.files)
        self.defaults = options.defaults

    def splits(self) -> Iterator[Split]:
        from fastope.logs.splits import FileSplit, PipeSplit, share_out

        index = count()
        for kind, group in groupby(self._found, type):
            run: Any = group
            if kind is Pipe:
                yield from (PipeSplit(next(index), pipe, self.options) for pipe in run)
            else:
                shares = share_out(run, self.split_bytes, self.options)
                yield from (FileSplit(next(index), pieces, self.options) for pieces in shares)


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
    from fastope.logs.detection import FORMATS, saved_among_logs
    from fastope.logs.lakehouse import NeedsLibrary
    from fastope.logs.listing import list_files
    from fastope.logs.readers import ReadOptions

    if format is not None:
        require_choice("format", format, FORMATS)
    try:
        found = list_files(paths, filesystem)
    except NeedsLibrary as needs:
        if needs.table is None or len(paths) > 1:
            raise
        return open_log(needs.table, predictions=predictions)
    if saved := [file.name for file in found if file.name.endswith((".summary", ".policy"))]:
        raise saved_among_logs(saved[0])
    if predictions is not None:
        predictions, *others = list_files([os.fsdecode(predictions)], filesystem)
        if others or len(found) > 1:
            raise InputError("One predictions file goes with one log file, block for block.")
    first = "standard input" if paths[0] == "-" else public_name(paths[0])
    name = first if len(paths) == 1 else f"{first} and {len(paths) - 1:,} more"
    return FileLog(name, found, ReadOptions(format, predictions).with_defaults(found))
