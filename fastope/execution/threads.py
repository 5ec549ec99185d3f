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
from fastope.execution.window import Refusal, accept, errors_last, in_order
from fastope.logs.batch import Split
from fastope.logs.crew import Crew
from fastope.logs.pace import pace

S = TypeVar("S")
T = TypeVar("T")
MAX_THREADS = 1024
# Limits on the batches of one split that are worked on at once.
_MOST_SHARED, _SHARED_BYTES = 6, 2**25


def thread_count(threads: int | None) -> int:
    return _usable_cores() if threads is None else whole_number("threads", threads, 1, MAX_THREADS)


def on_threads(
    work: Callable[[Split], T], splits: Iterable[Split], threads: int, *, may_stall: bool = False
) -> Results[T]:
    """`may_stall` keeps this thread off work in which it might not hear Ctrl-C."""
    window = 2 * threads + 1
    coming: Iterator[Any] = errors_last(splits)
    first = list(islice(coming, window))
    seen, is_short = len(first), len(first) < window
    job = _Job(work, threads, seen if is_short else None)
    numbered = enumerate(map(accept, chain(_emptied(first), coming)))
    if threads == 1 or seen < 2:
        yield from (([split], job.run(number, split)) for number, split in numbered)
        return
    # A short job cannot afford to wake this thread for each result. A long one needs it free.
    with_caller = is_short and not may_stall
    helpers = min(threads, seen) - with_caller
    with Crew([None] * helpers, helpers, with_caller=with_caller) as crew:
        results = in_order(lambda each: crew.submit(job.run, *each), numbered, lambda: window)
        try:
            yield from (([split], result) for (_, split), result in results)
        finally:
            job.last = -1
            results.close()


def shared_map(
    work: Callable[[S], T], items: Iterable[S], bytes_of: Callable[[S], int] = lambda _: 0
) -> Generator[T, None, None]:
    """As `map`, within a split, with the help of any cores that have no split of their own."""
    crew = pace.crew
    with closing(errors_last(items)) as coming:
        while crew is None or crew.is_alone:
            if (item := next(coming, None)) is None:
                return
            yield work(accept(item))
            del item
        first = list(islice(coming, 2))
        size = max((bytes_of(each) for each in first if not isinstance(each, Refusal)), default=0)
        window = min(crew.size + 1, _MOST_SHARED, _SHARED_BYTES // max(size, 1))
        rest = map(accept, chain(_emptied(first), coming))
        if window < 2 or len(first) < 2:
            yield from (work(item) for item in rest)
            return
        with closing(in_order(partial(crew.submit, _apart, work), rest, lambda: window)) as results:
            yield from (result for _, result in results)


def _apart(work: Callable[[S], T], item: S) -> T:
    """A user's function that reads a log must not take on the tasks that call it."""
    crew, pace.crew = pace.crew, None
    try:
        return work(item)
    finally:
        pace.crew = crew


def _emptied(items: list[S]) -> Iterator[S]:
    """So that an item's memory goes when it has been used."""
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
