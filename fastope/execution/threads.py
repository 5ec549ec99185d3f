"""The fold on this machine's cores."""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from fastope.execution.bundles import Results
from fastope.logs.batch import Batch, Request, Split, SplitWrapper
from fastope.logs.files.copies import CountedFiles
from fastope.logs.log import Log
from fastope.parallel.pool import chain_in_order, map_in_order

T = TypeVar("T")
_BATCHES_AHEAD = 2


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
    """As `log.batches`, with the first batches of each split read beside those of others."""

    def read(split: Split) -> Iterator[Batch | Split]:
        yield from RunningSplit(split, log.weight, threads, threading.Event()).batches(request)
        yield split

    counted = CountedFiles()
    readers = threads if log.portable else 1  # a database's cursor must stay on its own thread
    with closing(chain_in_order(read, log.splits(), readers, _BATCHES_AHEAD)) as outcomes:
        for outcome in outcomes:
            if isinstance(outcome, Batch):
                yield outcome
            else:
                counted.add_each(outcome.files())
