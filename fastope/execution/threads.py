"""The fold on this machine's cores."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import closing
from dataclasses import dataclass
from typing import Any, TypeVar

from fastope.execution.bundles import Results
from fastope.logs.batch import Batch, Request, Split, SplitWrapper
from fastope.logs.log import Log
from fastope.parallel.pool import map_in_order

T = TypeVar("T")


@dataclass(frozen=True)
class RunningSplit(SplitWrapper):
    """A split as a fold's work gets it on threads. It ends early if the fold has failed."""

    stopped: threading.Event
    all_threads: int
    threads: int = 1

    def batches(self, request: Request) -> Iterator[Batch]:
        for batch in self.inner.batches(request.on_threads(self.threads, self.all_threads)):
            if self.stopped.is_set():
                raise CancelledError
            yield batch


def on_threads(
    work: Callable[[Any], T], log: Log, splits: Iterable[Split], threads: int
) -> Results[T]:
    stopped = threading.Event()
    running = (RunningSplit(each, stopped, threads, log.share(each, threads)) for each in splits)
    with closing(map_in_order(work, running, threads)) as results:
        try:
            for split, result in results:
                yield [split.inner], result
        finally:
            stopped.set()
