"""One file of a log: its name and its bytes."""

import io
import os
import sys
from dataclasses import dataclass
from functools import lru_cache
from typing import IO, cast
from urllib.parse import unquote

import pyarrow as pa

from fastope.errors import InputError
from fastope.logs.batch import FileId
from fastope.logs.identity import digest
from fastope.logs.stores import Store

CODECS = {"gz": "gzip", "gzip": "gzip", "bz2": "bz2", "zst": "zstd", "zstd": "zstd", "lz4": "lz4"}
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_START_BYTES = 64
_OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)

Partitions = tuple[tuple[str, str | None], ...]


@dataclass(slots=True, eq=False)
class File:
    store: Store
    path: str  # resolved
    name: str  # as the user reached it
    stored_bytes: int
    modified: int
    content: bytes | None = None  # of a small file, fetched in one read

    @property
    def address(self) -> str:
        return self.store.name(self.path)

    @property
    def codec(self) -> str | None:
        return codec_of(self.name)

    @property
    def size(self) -> int | None:
        return None if self.codec else self.stored_bytes

    @property
    def partitions(self) -> Partitions:
        return _partitions(self.name.rpartition("/")[0])

    def open(self) -> pa.NativeFile:
        return _decompress(self.open_stored(), self.codec)

    def open_stored(self) -> pa.NativeFile:
        if self.content is None:
            return self.store.open(self.path)
        return pa.BufferReader(self.content)

    def fetched(self) -> "File":
        """With its bytes in memory. For small files, where each system call counts."""
        if self.store.remote:
            with self.open_stored() as stream:
                content = stream.read()
        else:
            descriptor = os.open(self.path, _OPEN_FLAGS)
            try:
                content = os.read(descriptor, self.stored_bytes)
            finally:
                os.close(descriptor)
        if len(content) != self.stored_bytes:
            raise InputError(f"{self.name} changed while it was being read.")
        return File(self.store, self.path, self.name, len(content), self.modified, content)

    def start(self) -> bytes:
        with self.open() as stream:
            return stream.read(_START_BYTES)

    def identify(self) -> FileId:
        size, content = self.stored_bytes, self.content
        if content is not None:
            return FileId(self.address, size, digest(size, lambda n, at: content[at : at + n]))
        with self.open_stored() as stream:
            return FileId(self.address, size, digest(size, stream.read_at))


class Pipe:
    """Standard input, or a named pipe. It can be read once."""

    size = None

    def __init__(self, path: str) -> None:
        self.path = path
        self.name = "standard input" if path == "-" else path
        self._raw: _Replay | None = None
        self._opened = False

    def start(self) -> bytes:
        return self._replay().start

    def open(self) -> pa.NativeFile:
        if self._opened:
            raise InputError(f"{self.name} can be read only once. Save it to a file first.")
        self._opened = True
        stream = pa.PythonFile(io.BufferedReader(self._replay()), "r")
        return _decompress(stream, codec_of(self.name))

    def _replay(self) -> "_Replay":
        if self._raw is None:
            own = self.path != "-"
            self._raw = _Replay(open(self.path, "rb") if own else sys.stdin.buffer, own)  # noqa: SIM115
        return self._raw


class _Replay(io.RawIOBase):
    """A stream whose first bytes are known before it is read."""

    def __init__(self, stream: IO[bytes], own: bool) -> None:
        self._stream, self._own = cast(io.BufferedReader, stream), own
        self.start = self._unread = stream.read(_START_BYTES)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        if not self._unread:
            return self._stream.readinto1(buffer)
        given, self._unread = self._unread[: len(buffer)], self._unread[len(buffer) :]
        buffer[: len(given)] = given
        return len(given)

    def close(self) -> None:
        if self._own:
            self._stream.close()
        super().close()


def codec_of(name: str) -> str | None:
    stem, _, suffix = name.lower().rpartition(".")
    # pandas' manual saves "df.parquet.gzip", whose pages are compressed and whose bytes are not.
    return None if stem.endswith(".parquet") else CODECS.get(suffix)


def _decompress(stream: pa.NativeFile, codec: str | None) -> pa.NativeFile:
    return pa.CompressedInputStream(stream, codec) if codec else stream


@lru_cache(maxsize=256)
def _partitions(folder: str) -> Partitions:
    pairs = (part.partition("=") for part in folder.replace(os.sep, "/").split("/"))
    values = {unquote(key): value for key, equals, value in pairs if key and equals}
    return tuple((k, None if v == _NULL_PARTITION else unquote(v)) for k, v in values.items())
