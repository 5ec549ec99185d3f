"""One file of a log: its name and its bytes."""

import io
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from fastope.errors import InputError
from fastope.logs.batch import FileId
from fastope.logs.files.failures import reading
from fastope.logs.files.identity import NO_ROWS, digest
from fastope.logs.files.stores import LocalStore, Store, Version

CODECS = {"gz": "gzip", "gzip": "gzip", "bz2": "bz2", "zst": "zstd", "zstd": "zstd", "lz4": "lz4"}
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_START_BYTES = 64
# Smaller files are fetched in one read. Arrow fetches the second size anyway, to find a footer.
_FETCH_BYTES, _REMOTE_FETCH_BYTES = 2**20, 2**16

Partitions = tuple[tuple[str, str | None], ...]


@dataclass(slots=True, eq=False)
class File:
    store: Store
    path: str  # resolved
    name: str  # as the user reached it
    stored_bytes: int
    modified: int
    content: bytes | None = None  # of a small file, fetched in one read
    version: Version | None = None  # from the listing; or, if remote, from the first read
    known_id: FileId | None = None
    table_values: Partitions | None = None  # from a lakehouse table, for the columns that it lacks
    repeatable = True

    @property
    def address(self) -> str:
        return self.store.name(self.path)

    @property
    def secrets(self) -> tuple[str, ...]:
        return self.store.secrets

    @property
    def size(self) -> int | None:
        """None if it is compressed, and so cannot be read from the middle."""
        return None if codec_of(self.name) else self.stored_bytes

    @property
    def partitions(self) -> Partitions:
        return self.table_values or _partitions(self.name.rpartition("/")[0])

    def open(self) -> pa.NativeFile:
        return _decompress(self.open_stored(), codec_of(self.name))

    def open_stored(self) -> pa.NativeFile:
        if self.content is None:
            return self.store.open(self.path)
        return pa.BufferReader(self.content)

    def start(self, size: int = _START_BYTES) -> bytes:
        with self.open() as stream:
            return stream.read(size)

    def identify(self) -> FileId:
        if self.known_id is None:
            with reading(self.name, self.secrets):
                self.known_id = FileId(self.address, self.stored_bytes, self._digest())
        return self.known_id

    @contextmanager
    def one_version(self, *, is_whole: bool, identify: bool) -> Iterator["File"]:
        """Yield the file to read, and refuse it if its pieces or passes may see two versions.

        Failures to read it become an InputError that names it.
        """
        limit = _REMOTE_FETCH_BYTES if self.store.remote else _FETCH_BYTES
        with reading(self.name, self.secrets):
            if is_whole and self.stored_bytes <= limit and (fetched := self._fetched()):
                yield fetched
                return
            self.version = self.version or self.store.version(self.path)
            try:
                if identify or not self.store.remote:
                    self.identify()
                yield self
            except (InputError, OSError, pa.ArrowException):  # a change would be the real cause
                self._require_unchanged()
                raise
            self._require_unchanged()

    def _fetched(self) -> "File | None":
        """With its bytes in memory. None if its size is no longer the listed one."""
        # Python's own files open in a third of the time of Arrow's.
        with self.open_stored() if self.store.remote else open(self.path, "rb", 0) as stream:
            content = stream.read(self.stored_bytes + 1)
        if len(content) != self.stored_bytes:
            return None
        fetched = File(self.store, self.path, self.name, len(content), self.modified, content)
        found = FileId(self.address, len(content), fetched._digest())
        if self.known_id and self.known_id.digest not in (found.digest, NO_ROWS):
            raise self._changed()
        self.known_id = found
        return fetched

    def _digest(self) -> str:
        if (content := self.content) is not None:
            return digest(self.stored_bytes, lambda length, at: content[at : at + length])
        with self.open_stored() as stream:
            return digest(self.stored_bytes, stream.read_at)

    def _require_unchanged(self) -> None:
        then, now = self.version, self.store.version(self.path)
        if not (then and now and then.size == self.stored_bytes):
            raise self._changed()
        if now == then:
            return
        # Rows may be appended, and two machines may number one file differently.
        has_grown = now.inode == then.inode and now.size > then.size
        is_renumbered = (now.size, now.stamp) == (then.size, then.stamp)
        may_be_same = (has_grown or is_renumbered) and not self.store.remote
        if not (may_be_same and self.identify().digest == self._digest()):
            raise self._changed()

    def _changed(self) -> InputError:
        return InputError(
            f"{self.name} changed while it was being read, so its rows could mix two versions. "
            "Run again once it is no longer written."
        )


class Pipe:
    """Standard input, or a named pipe. It can be read once."""

    size = None
    secrets: tuple[str, ...] = ()
    repeatable = False

    def __init__(self, path: str) -> None:
        self.path = path
        self.name = "standard input" if path == "-" else path
        self._start, self._opened = b"", False

    @cached_property
    def _stream(self) -> Any:
        stream = sys.stdin.buffer if self.path == "-" else open(self.path, "rb")  # noqa: SIM115
        return _decompress(stream, codec_of(self.name))

    def start(self, size: int = _START_BYTES) -> bytes:
        """The first bytes, which `open` gives again."""
        if size > len(self._start) and not self._opened:
            self._start += self._stream.read(size - len(self._start))
        return self._start[:size]

    def open(self) -> pa.NativeFile:
        if self._opened:
            raise InputError(f"{self.name} can be read only once. Save it to a file first.")
        self.start()
        raw, self._opened = _Replay(self._start, self._stream, closes=self.path != "-"), True
        return pa.PythonFile(io.BufferedReader(raw), "r")


LogFile = File | Pipe


class _Replay(io.RawIOBase):
    """The bytes that were read from a stream, and then the rest of it."""

    def __init__(self, start: bytes, stream: Any, closes: bool) -> None:
        self._start, self._stream, self._closes = io.BytesIO(start), stream, closes

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._start.readinto(buffer) or self._stream.readinto(buffer)

    def close(self) -> None:
        if self._closes:
            self._stream.close()
        super().close()


@contextmanager
def spooled(pipe: LogFile) -> Iterator[File]:
    """A temporary copy, whose stored bytes are not compressed."""
    with tempfile.TemporaryDirectory(prefix="fastope-") as folder:
        path = f"{folder}/input"
        # The copy is closed before it is read: Windows opens no file twice.
        with pipe.open() as stream, open(path, "wb") as copy:
            shutil.copyfileobj(stream, copy, 2**20)
        yield File(LocalStore(), path, pipe.name, os.path.getsize(path), 0)


def codec_of(name: str) -> str | None:
    stem, _, suffix = name.lower().rpartition(".")
    # pandas' manual saves "df.parquet.gzip", whose pages are compressed and whose bytes are not.
    return None if stem.endswith(".parquet") else CODECS.get(suffix)


def _decompress(stream: Any, codec: str | None) -> Any:
    return pa.CompressedInputStream(stream, codec) if codec else stream


@lru_cache(maxsize=256)
def _partitions(folder: str) -> Partitions:
    pairs = (part.partition("=") for part in folder.replace(os.sep, "/").split("/"))
    values = {unquote(key): value for key, equals, value in pairs if key and equals}
    return tuple((k, None if v == _NULL_PARTITION else unquote(v)) for k, v in values.items())
