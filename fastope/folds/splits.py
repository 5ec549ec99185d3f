"""A log made ready for many passes: its splits, each knowing where its rows stand in the whole."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from operator import iadd
from pathlib import Path
from typing import Any, TypeVar, cast

import pyarrow as pa

from fastope.errors import InputError
from fastope.events.faults import Faults
from fastope.events.metrics import counts
from fastope.events.options import EventOptions
from fastope.execution.fold import fold
from fastope.execution.threads import RunningSplit
from fastope.logs.batch import Batch, FileId, Kind, Request, SplitWrapper
from fastope.logs.log import Log
from fastope.logs.sizing import row_locator
from fastope.logs.sources import open_log
from fastope.logs.writing import write_batches

T = TypeVar("T")


@dataclass(frozen=True)
class NumberedSplit(SplitWrapper):
    first: int = 0  # the number of rows before it
    rows: int = 0
    file_ids: tuple[FileId, ...] = ()
    alias: str | None = None  # the name of the log, if the split is of a copy
    threads: int = 1  # the cores that work on it may use

    def batches(self, request: Request) -> Iterator[Batch]:
        return self.inner.batches(request)

    def files(self) -> tuple[FileId, ...]:
        """Only in the pass that counts the rows: a fold need check them for copies just once."""
        return () if self.rows else self.inner.files()

    def numbered_batches(self, request: Request) -> Iterator[tuple[int, Batch]]:
        """The batches that have rows, each with the number of rows before it in the log."""
        first = self.first
        for batch in self.inner.batches(request):
            if self.alias:
                batch = replace(batch, locate=row_locator(self.alias, first))
            if batch.rows:
                yield first, batch
            first += batch.rows
        if first != self.first + self.rows:
            raise InputError(
                "The log changed between two passes. Learn from files that are no longer written."
            )


class NumberedLog(Log):
    def __init__(self, log: Log, threads: int | None, executor: Any) -> None:
        self.name, self.portable, self.weight = log.name, log.portable, log.weight
        self.threads, self.executor = threads, executor
        self.numbered = [NumberedSplit(split) for split in log.splits()]
        self.ignored: Counter[str] = Counter()  # lines that were not events, by reason
        self.files: list[FileId] = []
        self.rows, self.events, self.passes = 0, 0.0, 0

    def splits(self) -> Iterable[Any]:
        return self.numbered

    def fold(
        self,
        work: Callable[[NumberedSplit], T],
        merge: Callable[[T, T], T],
        progress: str | None = None,
    ) -> T:
        self.passes += 1
        numbered = partial(_on_numbered, work)
        total = fold(
            numbered, self, merge, threads=self.threads, executor=self.executor, progress=progress
        )
        assert total is not None
        return total

    def count(self, options: EventOptions, alias: str | None = None) -> "NumberedLog":
        """The first pass. A copy of a log has that log's name as its `alias`."""
        sizes = self.fold(partial(_size, options), iadd, "Counting") if self.numbered else []
        for i, (rows, events, files, ignored) in enumerate(sizes):
            split, files = self.numbered[i].inner, () if alias else files
            self.numbered[i] = NumberedSplit(split, self.rows, rows, files, alias)
            self.rows, self.events = self.rows + rows, self.events + events
            self.files += files
            self.ignored += ignored
        if not self.rows:
            raise _no_rows(self.name)
        return self

    def first_batch(self, request: Request) -> Batch:
        for split in self.numbered:
            with closing(split.numbered_batches(request)) as batches:  # type: ignore[type-var]
                for _, batch in batches:
                    return batch
        raise _no_rows(self.name)


def _on_numbered(work: Callable[[NumberedSplit], T], split: Any) -> T:
    """On threads, a split reads through the fold's wrapper, so that Ctrl-C stops it."""
    if isinstance(split, RunningSplit):
        split = replace(cast(NumberedSplit, split.inner), inner=split, threads=split.threads)
    return work(split)


@contextmanager
def open_numbered(
    log: Log, options: EventOptions, request: Request, threads: int | None, executor: Any
) -> Iterator[NumberedLog]:
    """A log that cannot be read twice is first copied to a temporary file, as far as requested."""
    if log.repeatable:
        yield NumberedLog(log, threads, executor).count(options)
        return
    with tempfile.TemporaryDirectory(prefix="fastope-") as folder:
        path, ignored = Path(folder, "log.parquet"), Counter[str]()
        write_batches(path, _records(log, request, ignored))
        copy = NumberedLog(open_log(path), threads, None)
        copy.name, copy.ignored = log.name, ignored
        yield copy.count(options, log.name)


def _records(log: Log, request: Request, ignored: Counter[str]) -> Iterator[pa.RecordBatch]:
    empty = True
    for batch in log.batches(request):
        ignored.update(batch.ignored)
        if batch.rows:
            empty = False
            yield pa.record_batch(dict(batch.columns))
    if empty:
        raise _no_rows(log.name)


def _size(
    options: EventOptions, split: NumberedSplit
) -> list[tuple[int, float, tuple[FileId, ...], Counter[str]]]:
    """Its rows, its events, its files and its lines that are no events."""
    counted = options.count or options.trials
    columns = {options.action: Kind.ID, counted or options.metrics[0].name: Kind.NUMBER}
    rows, events, ignored = 0, 0.0, Counter[str]()
    for batch in split.batches(Request(columns)):
        rows += batch.rows
        ignored.update(batch.ignored)
        if counted and batch.rows:
            events += counts(counted, Faults(batch, "skip")).sum()
    return [(rows, events if counted else rows, split.inner.files(), ignored)]


def _no_rows(name: str) -> InputError:
    return InputError(f"There are no rows in {name}.")
