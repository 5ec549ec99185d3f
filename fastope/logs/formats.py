"""What a file format has to provide."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar

from fastope.logs.batch import Batch, Request
from fastope.logs.files.file import File, LogFile

T = TypeVar("T")


class Findings:
    """What the parts of a file find out about it. None of it travels to another process."""

    def __init__(self, token: bytes = b"") -> None:
        self._token = token or os.urandom(16)
        self._answers: dict[str, Any] = {}
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _findings_elsewhere, (self._token,)

    def once(self, question: str | Request, find: Callable[[], T]) -> T:
        key = repr(question)
        with self._lock:
            if key not in self._answers:
                self._answers[key] = find()
            return self._answers[key]


@lru_cache(maxsize=8)
def _findings_elsewhere(token: bytes) -> Findings:
    return Findings(token)


@dataclass(frozen=True)
class Part:
    """A piece of a large file, which can be read beside the others."""

    span: range  # of row groups, record batches or bytes, by the format
    findings: Findings


def once_for_file(part: Part | None, question: str | Request, find: Callable[[], T]) -> T:
    """Find something out about a file, once for all of its parts that this process reads."""
    return part.findings.once(question, find) if part else find()


class Format(ABC):
    """One is made for each split, so it may remember what the split's files have in common."""

    def defaults(self, file: LogFile) -> Mapping[str, str]:
        """What a log that begins with this file gives to options left unset: {"cost": "cost"}."""
        return {}

    @abstractmethod
    def parts(self, file: File, asked: int) -> Sequence[Part]:
        """In order, and maybe more or fewer than `asked`. With none, the file is read whole.

        Checkpoints count parts, so where a format cuts a file belongs to their saved format.
        """

    @abstractmethod
    def read(self, file: LogFile, part: Part | None, request: Request) -> Iterator[Batch]:
        """One of `parts`, or the whole file if `part` is None."""
