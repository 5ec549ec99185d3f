"""The fold on this machine's cores."""

import math
import os
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, nullcontext
from functools import cache, partial
from itertools import chain, count, islice
from pathlib import Path
from typing import Any, Generic, TypeVar

from fastope.errors import whole_number
from fastope.execution.bundles import Results
from fastope.execution.window import accept, errors_last, in_order
from fastope.logs.batch import Split
from fastope.logs.crew import Crew
from fastope.logs.pace import pace

S = TypeVar("S")
T = TypeVar("T")
MAX_THREADS = 1024
_MOST_SHARED = 6  # batches of one split in memory at once


def thread_count(threads: int | None) -> int:
    return _usable_cores() if threads is None else whole_number("threads", threads, 1, MAX_THREADS)


def on_threads(work: Callable[[Split], T], splits: Iterable[Split], threads: int) -> Results[T]:
    window = 2 * threads + 1
    coming: Iterator[Any] = errors_last(splits)
    first = list(islice(coming, window))
    # A short job cannot afford to wake this thread for each result. A long one needs it free.
    is_short = len(first) < window
    job = _Job(work, threads, len(first) if is_short else None)
    numbered = enumerate(map(accept, chain(first, coming)))
    if threads == 1 or len(first) < 2:
        yield from (([split], job.run(number, split)) for number, split in numbered)
        return
    helpers = min(threads, len(first)) - is_short
    with Crew([None] * helpers, helpers, with_caller=is_short) as crew:
        results = in_order(lambda each: crew.submit(job.run, *each), numbered, lambda: window)
        try:
            yield from (([split], result) for (_, split), result in results)
        finally:
            job.last = -1
            results.close()


def shared_map(work: Callable[[S], T], items: Iterable[S]) -> Generator[T, None, None]:
    """As `map`, within a split, with the help of any cores that have no split of their own."""
    crew = pace.crew
    if crew is None:
        yield from map(work, items)
        return
    with closing(errors_last(items)) as coming:
        if crew.is_alone:
            for item in coming:
                yield work(accept(item))
                if not crew.is_alone:
                    break
        first = list(islice(coming, 2))
        in_turn = map(accept, chain(_emptied(first), coming))
        if len(first) < 2:
            yield from map(work, in_turn)
            return
        window = min(crew.size + 1, _MOST_SHARED)
        with closing(in_order(partial(crew.submit, work), in_turn, lambda: window)) as results:
            yield from (result for _, result in results)


def _emptied(items: list[S]) -> Iterator[S]:
    while items:
        yield items.pop(0)


class _Job(Generic[T]):
    """Runs splits. Given their number, it has cores that find none left help with the others."""

    def __init__(self, work: Callable[[Split], T], threads: int, splits: int | None) -> None:
        self.last = math.inf  # the number of the last split that is still wanted
        self._work = work
        self._helpers = min(math.ceil(threads / splits), threads - 1) if splits else 0
        self._idle_cores = [None] * (threads - (splits or threads))
        self._unstarted = count((splits or 0) - threads, -1)

    def run(self, number: int, split: Split) -> T:
        before = pace.crew, pace.is_stopped
        try:
            with Crew(self._idle_cores, self._helpers) if self._helpers else nullcontext() as crew:
                pace.crew, pace.is_stopped = crew, lambda: number > self.last
                result = self._work(split)
        except BaseException:
            self.last = min(self.last, number)
            raise
        finally:
            pace.crew, pace.is_stopped = before
        if next(self._unstarted) <= 0:
            self._idle_cores.append(None)
        return result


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
