"""The fold on this machine's cores."""

import math
import os
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, nullcontext
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, islice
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
    job = _Job(work, math.ceil(threads / max(len(first), 1)) - 1)
    numbered = enumerate(map(accept, chain(first, coming)))
    if threads == 1 or len(first) < 2:
        yield from (([split], job.run(number, split)) for number, split in numbered)
        return
    # A short job cannot afford to wake this thread for each result. A long one needs it free.
    is_short = len(first) < window
    with Crew(min(threads, len(first)) - is_short, with_caller=is_short) as crew:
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


@dataclass
class _Job(Generic[T]):
    work: Callable[[Split], T]
    spare_cores: int  # for each split
    last: float = math.inf  # the number of the last split that is still wanted

    def run(self, number: int, split: Split) -> T:
        before = pace.crew, pace.is_stopped
        try:
            with Crew(self.spare_cores) if self.spare_cores else nullcontext() as crew:
                pace.crew, pace.is_stopped = crew, lambda: number > self.last
                return self.work(split)
        except BaseException:
            self.last = min(self.last, number)
            raise
        finally:
            pace.crew, pace.is_stopped = before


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
