"""What a fold tells the readers under it: whether cores are spare, and when to stop."""

import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


class _Pace(threading.local):
    spare_cores = False
    stop: threading.Event | None = None


pace = _Pace()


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
