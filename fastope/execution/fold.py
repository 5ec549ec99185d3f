"""The fold: do some work on each split of a log, and merge the results in order."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any, TypeVar

from fastope.execution.progress import progress_bar
from fastope.execution.threads import on_threads, thread_count
from fastope.logs.batch import Split
from fastope.logs.sources import Log

T = TypeVar("T")


def fold(
    work: Callable[[Split], T],
    log: Log,
    merge: Callable[[T, T], T],
    *,
    threads: int | None = None,
    executor: Any = None,
    progress: str | None = None,
) -> T | None:
    """None if the log has no split. `merge` must be associative, and may change its left side.

    Only files go to an `executor`, and then `work` and `merge` must be picklable. What is already
    in this process's memory is quicker to fold here than to send.
    """
    total: T | None = None
    results = run_splits(work, log, log.splits(), merge, threads, executor)
    with progress_bar(progress, log.weight) as advance, closing(results):  # type: ignore[type-var]
        for splits, result in results:
            total = result if total is None else merge(total, result)
            advance(sum(split.weight for split in splits))
    return total


def run_splits(
    work: Callable[[Split], T],
    log: Log,
    splits: Iterable[Split],
    merge: Callable[[T, T], T],
    threads: int | None,
    executor: Any,
) -> Iterator[tuple[Sequence[Split], T]]:
    """Runs of splits in their order, each with its merged result."""
    count = thread_count(threads)
    with closing(on_threads(work, splits, count)) as results:  # type: ignore[type-var]
        for split, result in results:
            yield [split], result
