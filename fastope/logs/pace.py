"""What a fold tells the readers under it: how many cores are spare, and when to stop."""

import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")


class _Pace(threading.local):
    spare_cores = 0
    stop: threading.Event | None = None


pace = _Pace()
_turn = threading.Lock()
_TURN_SECONDS = 0.01


@contextmanager
def in_turn() -> Iterator[None]:
    """Around a run of short calls that each release the GIL.

    Two threads doing that at once are slower than one. A thread that waits on a slow disk holds
    nobody up for long.
    """
    has_turn = _turn.acquire(timeout=_TURN_SECONDS)
    try:
        yield
    finally:
        if has_turn:
            _turn.release()


def stoppable(items: Iterator[T]) -> Iterator[T]:
    stop = pace.stop
    for item in items:
        if stop is not None and stop.is_set():
            raise CancelledError
        yield item


def read_ahead(items: Iterator[T], depth: int = 2) -> Iterator[T]:
    """Produce the items, none of which is None, on a thread of their own."""
    pool = ThreadPoolExecutor(1, "fastope-reader")
    try:
        coming = [pool.submit(next, items, None) for _ in range(depth)]
        while (item := coming.pop(0).result()) is not None:
            coming.append(pool.submit(next, items, None))
            yield item
    finally:
        pool.shutdown(cancel_futures=True)
