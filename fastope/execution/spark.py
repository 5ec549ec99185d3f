"""The fold on Spark, over file splits or over the partitions of a DataFrame."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import pyarrow as pa

from fastope.errors import InputError
from fastope.execution.bundles import Bundle, Results
from fastope.logs.batch import Request, Split
from fastope.logs.memory import StreamSplit
from fastope.logs.spark import SparkLog
from fastope.parallel.window import Refusal, accept, attempt, errors_last

T = TypeVar("T")
_BUNDLES_FOR_EACH_CORE = 4
_RESULTS = "index long, result binary"


def on_spark(session: Any, task: Callable[[Bundle], Any], bundles: Iterable[Bundle]) -> Results:
    """Run a job for each wave of bundles, so that the driver holds a bounded number of results."""
    if not type(session).__module__.startswith("pyspark.sql.session"):
        raise InputError(
            "A Spark Connect session cannot take file splits. Pass spark.read.parquet(...) as "
            "the source, or use a classic session."
        )
    context = session.sparkContext
    cores = context.defaultParallelism
    coming: Iterator[Any] = errors_last(bundles)
    while wave := list(islice(coming, _BUNDLES_FOR_EACH_CORE * cores)):
        failure = wave.pop() if isinstance(wave[-1], Refusal) else None
        # Starting a Python task takes tens of milliseconds, so each core gets one.
        outcomes = (
            context.parallelize(wave, min(len(wave), cores)).map(task).collect() if wave else []
        )
        yield from zip(wave, map(accept, outcomes), strict=True)
        accept(failure)


def fold_frame(work: Callable[[Split], T], log: SparkLog, merge: Callable[[T, T], T]) -> T | None:
    """Each partition is a split. One more task merges their results in order."""
    rows = (
        log.project(_request_of(work))
        .mapInArrow(partial(_fold_partition, work, log.name), _RESULTS)
        .repartition(1)
        .sortWithinPartitions("index")
        .mapInArrow(partial(_merge_results, merge), _RESULTS)
        .collect()
    )
    return accept(pickle.loads(rows[0].result)) if rows else None


class _Asked(Exception):
    """Carries a request out of the work that made it."""


def _request_of(work: Callable[[Split], Any]) -> Request:
    """What the work reads: Spark has to drop the other columns before any row moves."""

    def scan(request: Request) -> Iterable[Any]:
        raise _Asked(request)

    try:
        work(StreamSplit(0, "", scan))
    except _Asked as asked:
        return asked.args[0]
    return Request({}, everything=True)


def _fold_partition(
    work: Callable[[Split], Any], name: str, batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    from pyspark import TaskContext

    index = TaskContext.get().partitionId()  # type: ignore[union-attr]
    split = StreamSplit(index, f"partition {index} of {name}", lambda _: batches)
    yield _result_row(index, attempt(work, split))


def _merge_results(
    merge: Callable[[Any, Any], Any], batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    total = None
    for cell in (cell for batch in batches for cell in batch["result"]):
        result = pickle.loads(cell.as_py())
        is_first = total is None or isinstance(result, Refusal)
        total = result if is_first else attempt(merge, total, result)
        if isinstance(total, Refusal):
            break
    yield _result_row(0, total)


def _result_row(index: int, result: Any) -> pa.RecordBatch:
    from pyspark import cloudpickle

    return pa.record_batch({"index": [index], "result": [cloudpickle.dumps(result)]})
