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

    def open(self) -> pa.NativeFile:
        """The decompressed bytes from the start; seekable where `size` is known."""
        ...


class Format(Protocol):
    # The format's own column for an option that the user left unset, such as {"cost": "cost"}.
    @property
    def defaults(self) -> Mapping[str, str]: ...

    def parts(self, file: LogFile) -> Sequence[Any]:
        """Picklable pieces of a large file that can be read side by side, in order."""
        ...

    def read(self, file: LogFile, part: Any, request: Request) -> Iterator[Batch]:
        """One of `parts`, or the whole file if `part` is None."""
        ...
