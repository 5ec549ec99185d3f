"""The fold on this machine's cores."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, TypeVar

from fastope.execution.bundles import Results
from fastope.logs.batch import Batch, Request, Split, SplitWrapper
from fastope.logs.files.copies import CountedFiles
from fastope.logs.log import Log
from fastope.parallel.pool import ReadAhead, map_in_order
from fastope.parallel.window import accept, errors_last

T = TypeVar("T")


@dataclass(frozen=True)
class RunningSplit(SplitWrapper):
    """A split as a fold's work gets it on threads. It ends early if the fold has failed."""

    log_weight: float
    all_threads: int
    stopped: threading.Event

    @property
    def threads(self) -> int:
        if not self.log_weight:  # then a split without weight is a stream, and mostly the only one
            return 1 if self.weight else self.all_threads
        return max(round(self.all_threads * self.weight / self.log_weight), 1)

    def batches(self, request: Request) -> Iterator[Batch]:
        if self.all_threads > 1:
            request = replace(request, threads=self.threads, scanning_threads=self.all_threads)
        for batch in self.inner.batches(request):
            if self.stopped.is_set():
                raise CancelledError
            yield batch


def on_threads(
    work: Callable[[Any], T], log: Log, splits: Iterable[Split], threads: int
) -> Results[T]:
    stopped = threading.Event()
    running = (RunningSplit(split, log.weight, threads, stopped) for split in splits)
    with closing(map_in_order(work, running, threads)) as results:
        try:
            for split, result in results:
                yield [split.inner], result
        finally:
            stopped.set()


def batches_in_order(log: Log, request: Request, threads: int) -> Generator[Batch, None, None]:
    """A few splits are each read a few batches ahead, since a whole one may not fit in memory."""
    if threads == 1 or not log.portable:  # a database's cursor must stay on its own thread
        yield from log.batches(replace(request, threads=threads, scanning_threads=threads))
        return

    def read(split: Any) -> Iterator[Batch]:
        running = RunningSplit(accept(split), log.weight, threads, threading.Event())
        yield from running.batches(request)

    counted = CountedFiles()
    coming = ((split, ReadAhead(read(split))) for split in errors_last(log.splits()))
    begun = deque(islice(coming, threads))
    try:
        while begun:
            yield from begun[0][1]
            split, _ = begun.popleft()
            counted.add_each(accept(split).files())
            begun.extend(islice(coming, 1))
    finally:
        for _, batches in begun:
            batches.close()
