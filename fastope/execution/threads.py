"""The fold on this machine's cores."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, TypeVar

from fastope.execution.bundles import Results
from fastope.logs.batch import Batch, Request, Split, SplitWrapper
from fastope.logs.files.copies import CountedFiles
from fastope.logs.log import Log
from fastope.parallel.pool import map_in_order, read_ahead
from fastope.parallel.window import accept, errors_last

T = TypeVar("T")


@dataclass(frozen=True)
class RunningSplit(SplitWrapper):
    """A split as a fold's work gets it on threads. It ends early if the fold has failed."""

    threads: int  # its share of the cores: more than one where splits are few
    reads_ahead: bool
    stopped: threading.Event

    def batches(self, request: Request) -> Iterator[Batch]:
        with ExitStack() as stack:
            if self.reads_ahead:
                batches = self.inner.batches(replace(request, threads=self.threads))
                batches = stack.enter_context(read_ahead(batches))
            else:
                batches = self.inner.batches(request)
            for batch in batches:
                if self.stopped.is_set():
                    raise CancelledError
                yield batch


def on_threads(
    work: Callable[[Any], T], log: Log, splits: Iterable[Split], threads: int
) -> Results[T]:
    stopped = threading.Event()

    def run(split: Split) -> T:
        share = max(round(threads * split.weight / log.weight), 1) if log.weight else 1
        # Only files are read ahead: a database's cursor must stay on its own thread.
        return work(RunningSplit(split, share, share > 1 and log.portable, stopped))

    with closing(map_in_order(run, splits, threads)) as results:
        try:
            for split, result in results:
                yield [split], result
        finally:
            stopped.set()


def batches_in_order(log: Log, request: Request, threads: int) -> Generator[Batch, None, None]:
    """A few splits are each read a few batches ahead, since a whole one may not fit in memory."""
    counted = CountedFiles()
    if threads == 1 or not log.portable:
        yield from log.batches(request)
        return

    def read(split: Any) -> Iterator[Batch]:
        yield from accept(split).batches(replace(request, scanning_threads=threads))

    begun: deque[tuple[Any, Iterator[Batch], ExitStack]] = deque()
    splits = errors_last(log.splits())
    try:
        while True:
            for split in islice(splits, threads - len(begun)):
                stack = ExitStack()
                begun.append((split, stack.enter_context(read_ahead(read(split))), stack))
            if not begun:
                return
            yield from begun[0][1]
            split, _, stack = begun.popleft()
            stack.close()
            counted.add_each(split.files())
    finally:
        for _, _, stack in begun:
            stack.close()
