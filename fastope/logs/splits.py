"""Sharing files out into splits: large files are cut, and small ones go together."""

import math
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

from fastope.logs.batch import Batch, FileId, Request, Split
from fastope.logs.files.failures import reading
from fastope.logs.files.file import File, Pipe
from fastope.logs.files.identity import NO_ROWS
from fastope.logs.formats import Part
from fastope.logs.readers import ReadOptions, with_partitions
from fastope.logs.sizing import resized, split_count

_UNIT_BYTES = 2**22
_SPLIT_BYTES = range(2**19, 2**26)
_OPENING_BYTES = 2**15  # opening a file costs as much as decoding this
_TINY_WEIGHT = _OPENING_BYTES + 2**16
_turn = threading.Lock()
_TURN_SECONDS = 0.1


class Piece(NamedTuple):
    file: File
    part: Part | None = None  # None for the whole file
    number: int = 0  # among the file's parts
    parts: int = 1
    asked: int = 1  # the number of parts that was asked for, which decides where the cuts fall


@dataclass
class FileSplit(Split):
    index: int
    pieces: Sequence[Piece]
    options: ReadOptions

    def __post_init__(self) -> None:
        self.weight = sum(file_weight(piece.file) / piece.parts for piece in self.pieces)

    def batches(self, request: Request) -> Iterator[Batch]:
        batches = resized(self._read(request), request)
        is_local = not any(piece.file.store.remote for piece in self.pieces)
        are_tiny = len(self.pieces) > 1 and self.weight < len(self.pieces) * _TINY_WEIGHT
        return _in_turns(batches) if is_local and are_tiny else batches

    def files(self) -> tuple[FileId, ...]:
        return tuple(piece.file.identify() for piece in self.pieces if piece.number == 0)

    def _read(self, request: Request) -> Iterator[Batch]:
        reader = cache(self.options.reader)
        for file, part, number, _, _ in self.pieces:
            rows = 0
            if file.stored_bytes:
                with file.one_version(is_whole=part is None, identify=number == 0) as source:
                    read = partial(reader(self.options.format_of(source)).read, source, part)
                    for batch in with_partitions(read, request, file.partitions):
                        rows += batch.rows
                        yield batch
            if part is None and not rows:
                file.known_id = FileId(file.address, file.stored_bytes, NO_ROWS)


def _in_turns(batches: Iterator[Batch]) -> Iterator[Batch]:
    """One thread at a time reads tiny files, while the others work on their batches.

    Each file takes a dozen short calls that release the GIL, and threads that pass it back and
    forth so often are slower than one. With the timeout, a slow disk holds nobody up for long.
    """
    while True:
        has_turn = _turn.acquire(timeout=_TURN_SECONDS)
        try:
            batch = next(batches, None)
        finally:
            if has_turn:
                _turn.release()
        if batch is None:
            return
        yield batch


@dataclass
class PipeSplit(Split):
    index: int
    pipe: Pipe
    options: ReadOptions

    def batches(self, request: Request) -> Iterator[Batch]:
        return resized(self._read(request), request)

    def _read(self, request: Request) -> Iterator[Batch]:
        with reading(self.pipe.name):
            if self.pipe.start():
                reader = self.options.reader(self.options.format_of(self.pipe))
                yield from reader.read(self.pipe, None, request)


def file_weight(file: File) -> int:
    return file.stored_bytes + _OPENING_BYTES


def split_bytes(files: Iterable[File]) -> int:
    total = sum(map(file_weight, files))
    share = math.ceil(total / max(split_count(total / _UNIT_BYTES), 2))
    return min(max(share, _SPLIT_BYTES.start), _SPLIT_BYTES.stop)


def share_out(files: Iterable[File], size: int, options: ReadOptions) -> Iterator[list[Piece]]:
    """The pieces of each split, of about `size` bytes. Only files larger than that are opened."""
    small: list[Piece] = []
    held = 0
    for file in files:
        is_large = file.stored_bytes > size
        if small and (is_large or held >= size):
            yield small
            small, held = [], 0
        if is_large:
            yield from (
                [piece] for piece in cut_file(file, math.ceil(file.stored_bytes / size), options)
            )
        else:
            small.append(Piece(file))
            held += file_weight(file)
    if small:
        yield small


def cut_file(file: File, asked: int, options: ReadOptions) -> list[Piece]:
    with file.one_version(is_whole=False, identify=False):
        parts = options.reader(options.format_of(file)).parts(file, asked)
    pieces = [Piece(file, part, number, len(parts), asked) for number, part in enumerate(parts)]
    return pieces or [Piece(file)]
