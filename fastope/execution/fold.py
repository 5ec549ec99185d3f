"""The fold: do some work on each split of a log, and merge the results in order."""

from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

from fastope.errors import InputError
from fastope.execution.bundles import Results, bundled, fold_bundle, on_executor
from fastope.execution.progress import progress_bar
from fastope.execution.threads import on_threads, thread_count
from fastope.logs.batch import Split
from fastope.logs.frames import library_of
from fastope.logs.log import Log
from fastope.logs.spark import SparkLog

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
    results = run_splits(work, log, log.splits(), merge, threads, executor)
    total: T | None = None
    with progress_bar(progress, log.weight) as advance, closing(results):
        if isinstance(log, SparkLog):
            from fastope.execution.spark import fold_frame

            return fold_frame(work, log, merge)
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
) -> Results[T]:
    """Runs of splits in their order, each with its merged result."""
    count = thread_count(threads)
    engine = None if executor is None else _engine(executor, count)
    if engine is None or not log.portable:
        return on_threads(work, log, splits, count)
    return engine(executor, partial(fold_bundle, work, merge), bundled(splits, log.weight))


def _engine(executor: Any, threads: int) -> Callable[..., Results[Any]]:
    classes = library_of(executor)
    if "distributed.Client" in classes:
        from fastope.execution.dask import on_dask

        return on_dask
    if "pyspark.SparkSession" in classes:
        from fastope.execution.spark import on_spark

        return on_spark
    if isinstance(executor, Executor):
        return partial(on_executor, workers=threads)
    raise InputError(
        "executor must be a dask.distributed.Client, a SparkSession or a "
        f"concurrent.futures.Executor, not a {type(executor).__name__}."
    )
