"""Logs that live in this process: frames, and streams of them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from fastope.errors import InputError
from fastope.logs.batch import Batch, Request, Split
from fastope.logs.frames import Frame, as_frame
from fastope.logs.log import Log
from fastope.logs.sizing import resized, split_count

_SPLIT_VALUES = 2**18
_FEWEST_SPLIT_ROWS, _MOST_SPLIT_ROWS = 2**12, 2**22

# Gives a source's frames, which need hold only the requested columns.
Scan = Callable[[Request], Iterable[Any]]


@dataclass
class FrameSplit(Split):
    index: int
    name: str
    # A frame, the rows to take from it, and the number of rows that the log has before it.
    pieces: Sequence[tuple[Frame, range, int]]
    weight: float = 0

    def batches(self, request: Request) -> Iterator[Batch]:
        batches: Iterator[Batch] = (
            batch
            for frame, rows, offset in self.pieces
            for batch in frame.batches(request, self.name, rows, offset)
        )
        return batches if len(self.pieces) == 1 else resized(batches, request)


@dataclass
class StreamSplit(Split):
    """A whole stream. It is read on the thread that folds it, as database cursors require."""

    index: int
    name: str
    scan: Scan
    reuses_buffers: bool = False

    def batches(self, request: Request) -> Iterator[Batch]:
        batches = self._read(request)
        return resized(map(_copy, batches) if self.reuses_buffers else batches, request)

    def _read(self, request: Request) -> Iterator[Batch]:
        offset = 0
        for item in self.scan(request):
            frame = _require_frame(item)
            if frame.rows:
                yield from frame.batches(request, self.name, range(frame.rows), offset)
            offset += frame.rows


class FrameLog(Log):
    def __init__(self, frames: Sequence[Frame], name: str) -> None:
        self._frames, self.name = frames, name
        self.weight = sum(frame.rows for frame in frames)

    def splits(self) -> Iterator[FrameSplit]:
        size = _split_rows(self._frames)
        pieces: list[tuple[Frame, range, int]] = []
        index = offset = held = 0
        for frame in self._frames:
            for start in range(0, frame.rows, size):
                rows = range(start, min(start + size, frame.rows))
                if held >= size:
                    yield FrameSplit(index, self.name, pieces, held)
                    index, pieces, held = index + 1, [], 0
                pieces.append((frame, rows, offset))
                held += len(rows)
            offset += frame.rows
        if pieces:
            yield FrameSplit(index, self.name, pieces, held)


class StreamLog(Log):
    def __init__(self, name: str, scan: Scan, repeatable: bool, reuses_buffers: bool) -> None:
        self.name, self.repeatable = name, repeatable
        self._split = StreamSplit(0, name, scan, reuses_buffers)

    def splits(self) -> list[StreamSplit]:
        return [self._split]


def _require_frame(item: Any) -> Frame:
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
    return [_require_frame(item) for item in items]


def _split_rows(frames: Sequence[Frame]) -> int:
    rows = sum(frame.rows for frame in frames)
    if rows <= _FEWEST_SPLIT_ROWS:
        return _FEWEST_SPLIT_ROWS
    values = rows * max(next(frame for frame in frames if frame.rows).width(), 1)
    splits = split_count(values / _SPLIT_VALUES)
    return -(-rows // max(splits, -(-rows // _MOST_SPLIT_ROWS)))


def _copy(batch: Batch) -> Batch:
    return replace(batch, columns={name: _own(column) for name, column in batch.columns.items()})


def _own(array: pa.Array) -> pa.Array:
    copy = pa.concat_arrays([array])
    # Concatenation shares a dictionary's values.
    if "dictionary" in str(array.type):
        return copy.copy_to(pa.default_cpu_memory_manager())
    return copy
