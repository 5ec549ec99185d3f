"""What a file format has to provide."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fastope.logs.batch import Batch, Request
from fastope.logs.files.file import File, LogFile


class Format(ABC):
    """One is made for each split, so it may remember what the split's files have in common."""

    def defaults(self, file: LogFile) -> Mapping[str, str]:
        """What a log that begins with this file gives to options left unset: {"cost": "cost"}."""
        return {}

    @abstractmethod
    def parts(self, file: File, asked: int) -> Sequence[Any]:
        """Picklable pieces of a large file that can be read side by side, in order.

        Their number may differ from the one `asked` for. With none, the file is read whole.
        """

    @abstractmethod
    def read(self, file: LogFile, part: Any, request: Request) -> Iterator[Batch]:
        """One of `parts`, or the whole file if `part` is None."""
