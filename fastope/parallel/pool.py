"""This machine's cores, through the standard thread pool."""

import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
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
_STOP_SECONDS = 1


def thread_count(threads: int | None) -> int:
    return _usable_cores() if threads is None else whole_number("threads", threads, 1, MAX_THREADS)


def map_in_order(
    work: Callable[[S], T], items: Iterable[S], threads: int
) -> Generator[tuple[S, T], None, None]:
    """Each item with its result. Items are drawn on this thread, and a lone one is run here."""
    coming = errors_last(items)
    first = deque(islice(coming, 2 if threads > 1 else 0))
    tasks = map(accept, chain(_popped(first), coming))
    if len(first) < 2:
        yield from ((item, work(item)) for item in tasks)
        return
    with closing(_Pool(threads)) as pool:
        yield from in_order(partial(pool.submit, work), tasks, lambda: 2 * threads + 1)


def chain_in_order(
    produce: Callable[[S], Iterable[T]], items: Iterable[S], threads: int, ahead: int
) -> Generator[T, None, None]:
    """All that each item produces. Since that may not fit in memory, only so many are `ahead`."""

    def begin(item: S) -> Iterator[Any]:
        outcomes = errors_last(produce(item))
        return chain(_popped(deque(islice(outcomes, ahead if threads > 1 else 0))), outcomes)

    with closing(map_in_order(begin, items, threads)) as begun:
        for _, outcomes in begun:
            yield from map(accept, outcomes)


def write_behind(
    write: Callable[[S], object], items: Iterable[S], overlap: bool
) -> Generator[S, None, None]:
    """Each item once it is written: with `overlap` by another thread, while this one draws more."""
    if not overlap:
        yield from (item for item, _ in map_in_order(write, items, 1))
        return
    with closing(_Pool(1, waits=True)) as pool:  # the file must not be closed under a write
        yield from (item for item, _ in in_order(partial(pool.submit, write), items, lambda: 2))


def has_stragglers() -> bool:
    """Whether, a moment after a fold failed, one of its threads still compiles or waits."""
    ours = [each for each in threading.enumerate() if each.name.startswith(_THREAD_NAME)]
    deadline = time.monotonic() + _STOP_SECONDS
    for thread in ours:
        thread.join(max(deadline - time.monotonic(), 0))
    return any(thread.is_alive() for thread in ours)


def _popped(items: deque[T]) -> Iterator[T]:
    """Unlike a list's iterator, it keeps no item alive once it has given it."""
    while items:
        yield items.popleft()


class _Pool:
    """Unless it `waits`, closing leaves running work behind, which may be waiting for a server."""

    def __init__(self, threads: int, waits: bool = False) -> None:
        self._pool, self._waits = ThreadPoolExecutor(threads, _THREAD_NAME), waits

    def submit(self, call: Callable[..., Any], *arguments: Any) -> Future[Any]:
        try:
            return self._pool.submit(call, *arguments)
        except RuntimeError as error:
            if "interpreter shutdown" not in str(error):
                raise
        # Pools take no work once the main thread has ended, though other threads may go on.
        self._pool.shutdown()
        done: Future[Any] = Future()
        done.set_result(call(*arguments))
        return done

    def close(self) -> None:
        self._pool.shutdown(wait=self._waits, cancel_futures=True)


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
