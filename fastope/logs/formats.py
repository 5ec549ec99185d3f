"""What a file format has to provide."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import pyarrow as pa

from fastope.logs.batch import Batch, Request


class LogFile(Protocol):
    """A local or remote file, or standard input."""

    @property
    def name(self) -> str:
        """For messages; free of credentials."""
        ...

    @property
    def size(self) -> int | None:
        """None unless the file is seekable and not compressed."""
        ...

    @property
    def repeatable(self) -> bool:
        """Whether it can be opened more than once."""
        ...

    def start(self, size: int) -> bytes:
        """The first bytes, which `open` gives again even for a pipe."""
        ...

    def open(self) -> pa.NativeFile:
        """The decompressed bytes from the start; seekable where `size` is known."""
        ...


class Format(Protocol):
    def defaults(self, file: LogFile) -> Mapping[str, str]:
        """What a log that begins with this file gives to options left unset: {"cost": "cost"}."""
        ...

    def parts(self, file: LogFile) -> Sequence[Any]:
        """Picklable pieces of a large file that can be read side by side, in order."""
        ...

    def read(self, file: LogFile, part: Any, request: Request) -> Iterator[Batch]:
        """One of `parts`, or the whole file if `part` is None."""
        ...
