"""Decoded blocks, kept between passes up to a budget.

Sent to another process, a cache becomes that process's own, which lasts while it is in use.
"""

import threading
import time
from collections.abc import Callable, Iterator
from typing import Any
from uuid import uuid4

_IDLE_SECONDS = 30.0


class Cache:
    def __init__(self, budget: float, token: str | None = None) -> None:
        self.budget, self.token = budget, token or uuid4().hex
        self.used = 0
        self.last_use = time.monotonic()
        self._kept: dict[int, list[Any]] = {}
        self._too_large: set[int] = set()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _of_this_process, (self.budget, self.token)

    def blocks(self, key: int, read: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        """What `read` gives, from memory if all of it fitted. A block has `nbytes`."""
        self.last_use = time.monotonic()
        if key in self._kept:
            return iter(self._kept[key])
        return read() if key in self._too_large else self._keeping(key, read())

    def clear(self) -> None:
        with self._lock:
            self._kept, self._too_large, self.used = {}, set(), 0

    def _keeping(self, key: int, blocks: Iterator[Any]) -> Iterator[Any]:
        held: list[Any] = []
        for block in blocks:
            with self._lock:
                held.append(block)
                self.used += block.nbytes
                if self.used > self.budget or key in self._too_large:
                    self.used -= sum(each.nbytes for each in held)
                    self._too_large.add(key)
                    held.clear()
            yield block
        if key not in self._too_large:
            self._kept[key] = held


_visitors: dict[str, Cache] = {}
_visitors_lock = threading.Lock()


def _of_this_process(budget: float, token: str) -> Cache:
    """One at a time, so that a worker holds one budget whatever it has served."""
    with _visitors_lock:
        if token not in _visitors:
            _visitors.clear()
            _visitors[token] = Cache(budget, token)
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
