"""Sharing files out into splits: large files are cut, and small ones go together."""

import math
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby
from typing import Any, NamedTuple

from fastope.logs import ipc, parquet
from fastope.logs.batch import Batch, FileId, Request
from fastope.logs.file import File, Pipe
from fastope.logs.identity import NO_ROWS
from fastope.logs.readers import FileReader, ReadOptions
from fastope.logs.sizing import join_small, split_count
from fastope.logs.stores import LocalStore, reading

_UNIT_BYTES = 2**22
_SPLIT_BYTES = range(2**19, 2**26)
_OPENING_BYTES = 2**15  # opening a file costs as much as decoding this
_FETCH_BYTES = 2**20
_REMOTE_FETCH_BYTES = 2**16  # what Arrow fetches in any case, to find the footer
_FETCHED_AT_ONCE = 2**22  # bytes


class Piece(NamedTuple):
    file: File
    part: Any = None  # None for the whole file
    number: int = 0  # among the file's parts
    parts: int = 1
    asked: int = 1  # the number of parts that was asked for, which decides where the cuts fall


@dataclass
class FileSplit:
    index: int
    pieces: Sequence[Piece]
    options: ReadOptions
    _identified: dict[str, FileId] = field(default_factory=dict)

    @property
    def weight(self) -> float:
        return sum(file_weight(piece.file) / piece.parts for piece in self.pieces)

    def batches(self, request: Request) -> Iterator[Batch]:
        return join_small(self._read(request), request)

    def files(self) -> tuple[FileId, ...]:
        return tuple(self._identify(piece.file) for piece in self.pieces if piece.number == 0)

    def _identify(self, file: File) -> FileId:
        if file.path not in self._identified:
            with reading(file.name, file.store.secrets):
                self._identified[file.path] = file.identify()
        return self._identified[file.path]

    def _read(self, request: Request) -> Iterator[Batch]:
        reader = FileReader(self.options, request)
        for is_small, run in groupby(self.pieces, _is_small):
            if is_small:
                for files in _fetches(piece.file for piece in run if piece.file.stored_bytes):
                    yield from reader.read_small(self._fetch(files))
            else:
                yield from chain.from_iterable(reader.read(p.file, p.part) for p in run)
        for file, *_ in self.pieces:
            if not file.stored_bytes or file.path in reader.empty:
                self._identified[file.path] = FileId(file.address, file.stored_bytes, NO_ROWS)

    def _fetch(self, files: list[File]) -> list[File]:
        fetched = [_fetched(file) for file in files]
        self._identified |= {file.path: file.identify() for file in fetched}
        return fetched


def _is_small(piece: Piece) -> bool:
    limit = _REMOTE_FETCH_BYTES if piece.file.store.remote else _FETCH_BYTES
    return piece.part is None and piece.file.stored_bytes <= limit


def _fetches(files: Iterable[File]) -> Iterator[list[File]]:
    group: list[File] = []
    held = 0
    for file in files:
        group.append(file)
        held += file_weight(file)
        if held >= _FETCHED_AT_ONCE:
            yield group
            group, held = [], 0
    yield group


def _fetched(file: File) -> File:
    with reading(file.name, file.store.secrets):
        return file.fetched()


@dataclass
class PipeSplit:
    index: int
    pipe: Pipe
    options: ReadOptions
    weight = 0

    def batches(self, request: Request) -> Iterator[Batch]:
        return join_small(self._read(request), request)

    def files(self) -> tuple[FileId, ...]:
        return ()

    def _read(self, request: Request) -> Iterator[Batch]:
        with reading(self.pipe.name):
            if not self.pipe.start():
                return
            name = self.options.format_of(self.pipe)
            if name == "parquet":
                yield from self._spooled(request)
            elif name == "arrow":
                yield from ipc.read(self.pipe, None, request, self.options.select)
            else:
                yield from self.options.text(name).read(self.pipe, None, request)

    def _spooled(self, request: Request) -> Iterator[Batch]:
        """Parquet is read from its end."""
        with tempfile.NamedTemporaryFile(prefix="fastope-") as copy, self.pipe.open() as stream:
            shutil.copyfileobj(stream, copy, 2**20)
            copy.flush()
            file = File(LocalStore(), copy.name, self.pipe.name, copy.tell(), 0)
            yield from parquet.ParquetReader(self.options.select, set()).read(file, None, request)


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
    parts: Sequence[Any]
    with reading(file.name, file.store.secrets):
        name = options.format_of(file)
        if name == "parquet":
            parts = parquet.parts(file, asked)
        elif name == "arrow":
            parts = ipc.parts(file, asked)
        else:
            parts = options.text(name).parts(file)
    pieces = [Piece(file, part, number, len(parts), asked) for number, part in enumerate(parts)]
    return pieces or [Piece(file)]
