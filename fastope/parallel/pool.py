"""This machine's cores, through the standard thread pool."""

import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

from fastope.errors import whole_number
from fastope.parallel.window import accept, errors_last, in_order

S = TypeVar("S")
T = TypeVar("T")
MAX_THREADS = 1024
_THREAD_NAME = "fastope"
_BATCHES_AHEAD = 2
_STOP_SECONDS = 1


def thread_count(threads: int | None) -> int:
    return _usable_cores() if threads is None else whole_number("threads", threads, 1, MAX_THREADS)


def map_in_order(
    work: Callable[[S], T], items: Iterable[S], threads: int
) -> Generator[tuple[S, T], None, None]:
    """Each item with its result. Items are drawn on this thread, and a lone one is run here."""
    coming = errors_last(items)
    first = list(islice(coming, min(threads, 2)))
    tasks = map(accept, chain(first, coming))
    if len(first) < 2:
        yield from ((item, work(item)) for item in tasks)
        return
    with _thread_pool(threads) as submit:
        yield from in_order(partial(submit, work), tasks, lambda: 2 * threads + 1)


def has_stragglers() -> bool:
    """Whether, a moment after a fold failed, one of its threads still compiles or waits."""
    ours = [each for each in threading.enumerate() if each.name.startswith(_THREAD_NAME)]
    deadline = time.monotonic() + _STOP_SECONDS
    for thread in ours:
        thread.join(max(deadline - time.monotonic(), 0))
    return any(thread.is_alive() for thread in ours)


@contextmanager
def read_ahead(batches: Iterator[T]) -> Iterator[Iterator[T]]:
    """The same batches, which one other thread starts to read at once."""
    with _thread_pool(1) as submit:
        coming = deque(submit(next, batches, None) for _ in range(_BATCHES_AHEAD))

        def take() -> Iterator[T]:
            while (batch := coming.popleft().result()) is not None:
                coming.append(submit(next, batches, None))
                yield batch

        yield take()


@contextmanager
def _thread_pool(threads: int) -> Iterator[Callable[..., Future[Any]]]:
    pool = ThreadPoolExecutor(threads, _THREAD_NAME)

    def submit(call: Callable[..., Any], *arguments: Any) -> Future[Any]:
        try:
            return pool.submit(call, *arguments)
        except RuntimeError as error:
            if "interpreter shutdown" not in str(error):
                raise
        # Pools take no work once the main thread has ended, though other threads may go on.
        pool.shutdown()
        done: Future[Any] = Future()
        done.set_result(call(*arguments))
        return done

    try:
        yield submit
    finally:  # without waiting: Ctrl-C must not wait with a thread that waits for a server
        pool.shutdown(wait=False, cancel_futures=True)


def _usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _container_quota())


@cache
def _container_quota() -> int:
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return math.ceil(int(quota) / int(period))
    except (OSError, ValueError):  # no limit
        return MAX_THREADS
