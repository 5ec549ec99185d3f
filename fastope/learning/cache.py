"""Decoded blocks, kept between passes up to a budget.

Sent to another process, a cache becomes that process's own, which lasts while it is in use.
"""

import os
import pickle
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np

_IDLE_SECONDS = 30.0


class _Spilled(NamedTuple):
    offset: int
    length: int


class Cache:
    """With `spills`, what exceeds the budget goes to a nameless temporary file."""

    def __init__(self, budget: float, spills: bool = False, token: str | None = None) -> None:
        self.budget, self.spills, self.token = budget, spills, token or uuid4().hex
        self.used = 0
        self.last_use = time.monotonic()
        self._kept: dict[int, list[Any]] = {}
        self._too_large: set[int] = set()
        self._spill_file: Any = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _of_this_process, (self.budget, self.spills, self.token)

    @property
    def overflows(self) -> bool:
        return bool(self._too_large)

    def blocks(self, key: int, read: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        """What `read` gives, without calling it if all of that was kept."""
        self.last_use = time.monotonic()
        if key in self._kept:
            return map(self._fetched, self._kept[key])
        return read() if key in self._too_large else self._keeping(key, read())

    def clear(self) -> None:
        with self._lock:
            self._kept, self._too_large, self.used = {}, set(), 0
            if self._spill_file:
                self._spill_file.truncate(0)

    def _keeping(self, key: int, blocks: Iterator[Any]) -> Iterator[Any]:
        held: list[Any] = []
        for block in blocks:
            with self._lock:
                if key not in self._too_large and (entry := self._stored(block)) is not None:
                    held.append(entry)
                else:
                    self.used -= sum(map(_nbytes, held))
                    self._too_large.add(key)
                    held.clear()
            yield block
        if key not in self._too_large:
            self._kept[key] = held

    def _stored(self, block: Any) -> Any:
        if self.used + (size := _nbytes(block)) <= self.budget:
            self.used += size
            return block
        if not self.spills:
            return None
        try:
            if self._spill_file is None:
                self._spill_file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                weakref.finalize(self, self._spill_file.close)
            offset, content = self._spill_file.seek(0, os.SEEK_END), pickle.dumps(block, 4)
            written = self._spill_file.write(content)
            return _Spilled(offset, written) if written == len(content) else None
        except OSError:  # without room there, the log is read again
            return None

    def _fetched(self, entry: Any) -> Any:
        if not isinstance(entry, _Spilled):
            return entry
        with self._lock:
            self._spill_file.seek(entry.offset)
            content = self._spill_file.read(entry.length)
        return pickle.loads(content)


def _nbytes(value: Any) -> int:
    """Of an array, or of those within tuples."""
    if isinstance(value, tuple):
        return sum(map(_nbytes, value))
    return value.nbytes if isinstance(value, np.ndarray) else 0


_visitors: dict[str, Cache] = {}
_visitors_lock = threading.Lock()


def _of_this_process(budget: float, spills: bool, token: str) -> Cache:
    """One at a time, so that a worker holds one budget whatever it has served."""
    with _visitors_lock:
        if token not in _visitors:
            _visitors.clear()
            _visitors[token] = Cache(budget, spills, token)
            threading.Thread(target=_expire, args=(token,), daemon=True).start()
        return _visitors[token]


def _expire(token: str) -> None:
    while True:
        time.sleep(_IDLE_SECONDS)
        with _visitors_lock:
            if token not in _visitors:
                return
            if time.monotonic() - _visitors[token].last_use > _IDLE_SECONDS:
                del _visitors[token]
                return
