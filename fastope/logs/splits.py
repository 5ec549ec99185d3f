"""Sharing files out into splits: large files are cut, and small ones go together."""

import math
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastope.errors import InputError
from fastope.logs import ipc, parquet
from fastope.logs.batch import Batch, FileId, Request
from fastope.logs.file import File, Partitions, Pipe, format_by_content, format_by_suffix
from fastope.logs.files import NO_ROWS
from fastope.logs.formats import Format
from fastope.logs.names import plain_name
from fastope.logs.pace import stoppable
from fastope.logs.sizing import join_small
from fastope.logs.stores import LocalStore, reading
from fastope.logs.text import text_format

# A log is cut into about this many splits, as far as the limits on their size allow.
_SPLITS = 16
_SPLIT_BYTES = range(2**19, 2**25)
_OPENING_BYTES = 2**15  # opening a file costs as much as decoding this
_FETCH_BYTES = 2**18


@dataclass(frozen=True)
class Reading:
    """The options that say how to read every file of a log."""

    format: str | None = None
    predictions: File | Pipe | None = None

    def format_of(self, file: File | Pipe) -> str:
        return self.format or format_by_suffix(file.name) or format_by_content(file)

    def text(self, name: str) -> Format:
        return text_format(name, self.predictions)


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
    reading: Reading
    _identified: dict[str, FileId] = field(default_factory=dict)

    @property
    def weight(self) -> float:
        return sum(file_weight(piece.file) / piece.parts for piece in self.pieces)

    def batches(self, request: Request) -> Iterator[Batch]:
        return join_small(stoppable(self._read(request)), request)

    def files(self) -> tuple[FileId, ...]:
        return tuple(self._identify(piece.file) for piece in self.pieces if piece.number == 0)

    def _identify(self, file: File) -> FileId:
        if file.path not in self._identified:
            with reading(file.name, file.store.secrets):
                self._identified[file.path] = file.identify()
        return self._identified[file.path]

    def _read(self, request: Request) -> Iterator[Batch]:
        reader = _Reader(self.reading, request)
        for file, part, *_ in self.pieces:
            rows = 0
            with reading(file.name, file.store.secrets):
                if part is None and file.stored_bytes <= _FETCH_BYTES and not file.store.remote:
                    file = file.fetched()
                    self._identified[file.path] = file.identify()
                for batch in reader.read(file, part) if file.stored_bytes else ():
                    rows += batch.rows
                    yield batch
            if part is None and not rows:
                self._identified[file.path] = FileId(file.address, file.stored_bytes, NO_ROWS)


@dataclass
class PipeSplit:
    index: int
    pipe: Pipe
    reading: Reading
    weight = 0

    def batches(self, request: Request) -> Iterator[Batch]:
        return join_small(stoppable(self._read(request)), request)

    def files(self) -> tuple[FileId, ...]:
        return ()

    def _read(self, request: Request) -> Iterator[Batch]:
        with reading(self.pipe.name):
            if not self.pipe.start():
                return
            name = self.reading.format_of(self.pipe)
            if name == "parquet":
                yield from self._spooled(request)
            elif name == "arrow":
                yield from ipc.read(self.pipe, None, request)
            else:
                yield from self.reading.text(name).read(self.pipe, None, request)

    def _spooled(self, request: Request) -> Iterator[Batch]:
        """Parquet is read from its end."""
        with tempfile.NamedTemporaryFile(prefix="fastope-") as copy, self.pipe.open() as stream:
            shutil.copyfileobj(stream, copy, 2**20)
            copy.flush()
            file = File(LocalStore(), copy.name, self.pipe.name, copy.tell(), 0)
            yield from parquet.ParquetReader().read(file, None, request)


def file_weight(file: File) -> int:
    return file.stored_bytes + _OPENING_BYTES


def split_bytes(files: Iterable[File]) -> int:
    share = sum(map(file_weight, files)) // _SPLITS
    return min(max(share, _SPLIT_BYTES.start), _SPLIT_BYTES.stop)


def share_out(files: Iterable[File], size: int, how: Reading) -> Iterator[list[Piece]]:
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
                [piece] for piece in cut_file(file, math.ceil(file.stored_bytes / size), how)
            )
        else:
            small.append(Piece(file))
            held += file_weight(file)
    if small:
        yield small


def cut_file(file: File, asked: int, how: Reading) -> list[Piece]:
    parts: Sequence[Any]
    with reading(file.name, file.store.secrets):
        name = how.format_of(file)
        if name == "parquet":
            parts = parquet.parts(file, asked)
        elif name == "arrow":
            parts = ipc.parts(file, asked)
        else:
            parts = how.text(name).parts(file)
    pieces = [Piece(file, part, number, len(parts), asked) for number, part in enumerate(parts)]
    return pieces or [Piece(file)]


class _Reader:
    """Reads files of any format, and adds the columns that their folders name."""

    def __init__(self, how: Reading, request: Request) -> None:
        self._how, self._request = how, request
        self._parquet = parquet.ParquetReader()
        self._relaxed: dict[frozenset[str], Request] = {}

    def read(self, file: File, part: Any) -> Iterator[Batch]:
        values = _partition_values(file.partitions, self._request)
        if not values:
            return self._read(file, part, self._request)
        names = frozenset(values)
        if names not in self._relaxed:
            self._relaxed[names] = replace(self._request, optional=self._request.optional | names)
        return (_with_partitions(b, values) for b in self._read(file, part, self._relaxed[names]))

    def _read(self, file: File, part: Any, request: Request) -> Iterator[Batch]:
        name = self._how.format_of(file)
        if name not in ("parquet", "arrow"):
            return self._how.text(name).read(file, part, request)
        if self._how.predictions is not None:
            raise InputError(
                f"A predictions file goes with format 'vw', and {file.name} is {name}."
            )
        if name == "arrow":
            return ipc.read(file, part, request)
        return self._parquet.read(file, part, request)


def _partition_values(partitions: Partitions, request: Request) -> dict[str, str | None]:
    if not partitions:
        return {}
    wanted = {plain_name(name): name for name in request.columns}
    return {
        wanted.get(plain_name(key), key): value
        for key, value in partitions
        if request.everything or plain_name(key) in wanted
    }


def _with_partitions(batch: Batch, values: dict[str, str | None]) -> Batch:
    """A column in the file itself comes before a folder's."""
    added = {n: _constant(v, batch.rows) for n, v in values.items() if n not in batch.columns}
    return replace(batch, columns={**batch.columns, **added}, untyped=batch.untyped | set(added))


def _constant(value: str | None, rows: int) -> pa.Array:
    if value is None:
        return pa.nulls(rows, pa.dictionary(pa.int32(), pa.string()))
    zeros = pa.Array.from_buffers(pa.int32(), rows, [None, pa.py_buffer(np.zeros(rows, np.int32))])
    return pa.DictionaryArray.from_arrays(zeros, _one_string(value), safe=False)


@lru_cache(maxsize=256)
def _one_string(value: str) -> pa.Array:
    """Built by hand, because pa.array() imports pandas."""
    text = value.encode(errors="replace")
    offsets = np.array([0, len(text)], np.int32)
    return pa.Array.from_buffers(pa.string(), 1, [None, pa.py_buffer(offsets), pa.py_buffer(text)])
