"""The fold on this machine's cores."""

import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

from fastope.errors import whole_number
from fastope.execution.bundles import Results
from fastope.execution.window import accept, errors_last, in_order
from fastope.logs.batch import Split
from fastope.logs.pace import pace

T = TypeVar("T")
MAX_THREADS = 1024
_STOP_SECONDS = 1


def thread_count(threads: int | None) -> int:
    return _usable_cores() if threads is None else whole_number("threads", threads, 1, MAX_THREADS)


def on_threads(work: Callable[[Split], T], splits: Iterable[Split], threads: int) -> Results[T]:
    coming: Iterator[Any] = errors_last(splits)
    first = list(islice(coming, max(threads, 2)))
    spare_cores = math.ceil(threads / max(len(first), 1)) - 1  # for each split
    in_turn = map(accept, chain(first, coming))
    if threads == 1 or len(first) < 2:
        yield from (([split], _run(work, split, spare_cores, None)) for split in in_turn)
        return
    stop = threading.Event()
    pool = ThreadPoolExecutor(threads, "fastope")
    try:
        yield from in_order(
            lambda bundle: pool.submit(_run, work, bundle[0], spare_cores, stop),
            ([split] for split in in_turn),
            lambda: 2 * threads + 1,
        )
    except BaseException:
        stop.set()
        # A thread may be compiling, or waiting for a server: Ctrl-C must not wait with it.
        closing = threading.Thread(target=pool.shutdown, kwargs={"cancel_futures": True})
        closing.start()
        closing.join(_STOP_SECONDS)
        raise
    pool.shutdown()


def _run(
    work: Callable[[Split], T], split: Split, spare_cores: int, stop: threading.Event | None
) -> T:
    before = pace.spare_cores, pace.stop
    pace.spare_cores, pace.stop = spare_cores, stop
    try:
        return work(split)
    finally:
        pace.spare_cores, pace.stop = before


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
