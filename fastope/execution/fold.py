"""The fold: do some work on each split of a log, and merge the results in order."""

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

from fastope.errors import InputError
from fastope.execution.bundles import Bundle, Results, bundled, fold_bundle, on_executor
from fastope.execution.progress import progress_bar
from fastope.execution.threads import on_threads
from fastope.logs.batch import FileId, Split
from fastope.logs.files.copies import CountedFiles
from fastope.logs.frames import library_of
from fastope.logs.log import Log
from fastope.logs.spark import SparkLog
from fastope.parallel.pool import thread_count

T = TypeVar("T")
WithFiles = tuple[T, tuple[FileId, ...]]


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
    if isinstance(log, SparkLog):
        from fastope.execution.spark import fold_frame

        with progress_bar(progress, log.weight):
            return fold_frame(work, log, merge)
    results = run_splits(work, log, log.splits(), merge, threads, executor, CountedFiles())
    total: T | None = None
    with progress_bar(progress, log.weight) as advance, closing(results):
        for splits, _, result in results:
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
    counted: CountedFiles,
) -> Generator[tuple[Bundle, tuple[FileId, ...], T], None, None]:
    """Runs of splits in their order, each with the files that begin in it and its merged result.

    A file that repeats one in `counted`, or an earlier one, is refused.
    """
    count = thread_count(threads)
    engine = None if executor is None else _engine(executor, count)
    listing = partial(_with_files, work)
    if engine is None or not log.portable:
        results = on_threads(listing, log, splits, count)
    else:
        task = partial(fold_bundle, listing, partial(_merge_with_files, merge))
        results = engine(executor, task, bundled(splits, log.weight))
    with closing(results):
        for run, (result, files) in results:
            counted.add_each(files)
            yield run, files, result


def _with_files(work: Callable[[Split], T], split: Split) -> WithFiles[T]:
    return work(split), split.files()


def _merge_with_files(
    merge: Callable[[T, T], T], left: WithFiles[T], right: WithFiles[T]
) -> WithFiles[T]:
    return merge(left[0], right[0]), left[1] + right[1]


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
