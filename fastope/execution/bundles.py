"""Splits for other processes. They travel in bundles, since sending a task has a cost."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from functools import reduce
from typing import Any, TypeVar

from fastope.errors import InputError
from fastope.logs.batch import Split
from fastope.parallel.window import attempt, in_order

T = TypeVar("T")
Bundle = Sequence[Split]
Results = Generator[tuple[Bundle, T], None, None]

_FEWEST_BUNDLES = 4
_BUNDLE_BYTES = 2**28
_BUNDLE_SPLITS = 16


def bundled(splits: Iterable[Split], log_weight: float) -> Iterator[Bundle]:
    """The bundles depend on the log alone, so a cluster's size never changes a result's bits."""
    wanted = 0.95 * min(log_weight / _FEWEST_BUNDLES, _BUNDLE_BYTES)
    bundle: list[Split] = []
    try:
        for split in splits:
            bundle.append(split)
            if len(bundle) == _BUNDLE_SPLITS or sum(each.weight for each in bundle) >= wanted:
                yield bundle
                bundle = []
    except InputError:
        yield from filter(None, [bundle])  # these come first, and may fail too
        raise
    yield from filter(None, [bundle])


def fold_bundle(work: Callable[[Split], T], merge: Callable[[T, T], T], bundle: Bundle) -> Any:
    return attempt(reduce, merge, map(work, bundle))


def on_executor(
    executor: Executor, task: Callable[[Bundle], Any], bundles: Iterable[Bundle], workers: int
) -> Results:
    """An Executor does not tell its size, so `workers` is the caller's `threads`."""
    return in_order(lambda bundle: executor.submit(task, bundle), bundles, lambda: 2 * workers + 1)
