"""What a fold tells the readers under it: who can help them, and when to stop."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import TypeVar

from fastope.logs.crew import Crew

T = TypeVar("T")


class _Pace(threading.local):
    crew: Crew | None = None  # where some cores may have no split
    is_stopped: Callable[[], bool] | None = None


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
    is_stopped = pace.is_stopped
    for item in items:
        if is_stopped and is_stopped():
            raise CancelledError
        yield item
