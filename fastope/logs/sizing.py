"""Batches of an efficient size: long pieces are cut, and short ones joined."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain
from typing import Any

import numpy as np
import pyarrow as pa

from fastope.logs.arrow_types import is_nested
from fastope.logs.batch import Batch, Request
from fastope.logs.names import Selection

Locate = Callable[[int], str]

COLUMN_VALUES = 2**19
BATCH_VALUES = 2**22
_LARGE_SHARE = 0.2  # of a batch: copying more would cost more than handling it alone
_LISTS = (pa.ListArray, pa.LargeListArray)


def rows_per_batch(request: Request, widths: Sequence[float]) -> int:
    """`widths` holds the mean number of values in a row, for each column."""
    if not widths:
        return request.batch_rows
    in_column = max(COLUMN_VALUES, 4 * request.batch_rows)
    in_batch = max(BATCH_VALUES, 16 * request.batch_rows)
    fitting = min(in_column / max(*widths, 1), in_batch / max(sum(widths), 1))
    return max(1, min(request.batch_rows, int(fitting)))


def split_count(units: float) -> int:
    """For a log of so many times the least work worth a split.

    Each split has a fixed cost, so larger logs get both more and larger splits. A power of two
    shares out evenly among most numbers of cores.
    """
    return 2 ** round(math.log2(max(units, 1)) / 2)


def selected_widths(selection: Selection, width: Callable[[str], float]) -> list[float]:
    return [
        width(source) if isinstance(source, str) else len(source)
        for source in selection.sources.values()
    ]


def values_per_row(array: pa.Array | pa.ChunkedArray) -> float:
    if isinstance(array, pa.ChunkedArray):
        return values_per_row(array.chunk(0)) if array.num_chunks else 1
    if isinstance(array, pa.FixedSizeListArray):
        return array.type.list_size
    if isinstance(array, _LISTS) and len(array):
        offsets = array.offsets
        items = (offsets[-1].as_py() - offsets[0].as_py()) / len(array)
        return items * values_per_row(array.values)
    if isinstance(array, pa.StructArray):
        return sum(values_per_row(array.field(k)) for k in range(array.type.num_fields))
    return 1


def fitting_rows(selection: Selection, columns: Mapping[str, Any], request: Request) -> int:
    widths = selected_widths(selection, lambda column: values_per_row(columns[column]))
    return rows_per_batch(request, widths)


def row_locator(name: str, first: int) -> Locate:
    return lambda row: f"{name}, row {first + row + 1}"


def locator_among(locate: Locate, rows: np.ndarray | range) -> Locate:
    """For a batch that holds these rows of another."""
    return lambda row: locate(int(rows[row]))


def cut(
    columns: dict[str, pa.Array],
    rows: int,
    selection: Selection,
    request: Request,
    locator: Callable[[int], Locate],
    first: int,
) -> Iterator[Batch]:
    """Batches out of a table's selected columns, whose first row `locator(first)` places."""
    step = fitting_rows(selection, columns, request)
    for start in range(0, rows, step):
        piece = columns if rows <= step else {n: c.slice(start, step) for n, c in columns.items()}
        assembled = selection.assemble(piece.__getitem__)
        yield Batch(assembled, min(step, rows - start), locator(first + start))


def sliced(batch: Batch, request: Request) -> Iterator[Batch]:
    """Equal pieces of at most the requested rows."""
    if batch.rows <= request.batch_rows:
        yield from [batch] if batch.rows or batch.ignored else []
        return
    step = math.ceil(batch.rows / math.ceil(batch.rows / request.batch_rows))
    for start in range(0, batch.rows, step):
        yield replace(
            batch,
            columns={name: array[start : start + step] for name, array in batch.columns.items()},
            rows=min(step, batch.rows - start),
            locate=locator_among(batch.locate, range(start, batch.rows)),
            ignored={} if start else batch.ignored,
        )


def resized(batches: Iterable[Batch], request: Request) -> Iterator[Batch]:
    """Long batches are cut, and runs of short ones of equal types joined, in the same order."""
    waiting: list[Batch] = []
    types: object = None
    filled, full, is_flat = 0.0, 1, False
    for batch in chain.from_iterable(sliced(each, request) for each in batches):
        if not waiting and batch.rows > _LARGE_SHARE * request.batch_rows:
            yield batch
            continue
        arrays = batch.columns.values()
        own = (list(batch.columns), [array.type for array in arrays], batch.untyped)
        is_alike = own == types
        if not (is_alike and is_flat):
            widths = list(map(values_per_row, arrays))
            full, is_flat = rows_per_batch(request, widths), not any(map(is_nested, own[1]))
        share = batch.rows / full
        is_large = share > _LARGE_SHARE
        if waiting and (is_large or not is_alike or filled + share > 1):
            yield from _joined(waiting)
            waiting, filled = [], 0.0
        if is_large:
            yield batch
        else:
            waiting.append(batch)
            filled += max(share, 1 / 4096)
        types = own
    yield from _joined(waiting)


def _joined(batches: list[Batch]) -> list[Batch]:
    if len(batches) < 2:
        return batches
    try:
        columns = {
            name: pa.concat_arrays([batch.columns[name] for batch in batches])
            for name in batches[0].columns
        }
    except pa.ArrowException:  # dictionaries that do not unite
        return batches
    starts = list(accumulate((batch.rows for batch in batches), initial=0))
    locate = partial(_locate_among, starts, [batch.locate for batch in batches])
    ignored = sum((Counter(batch.ignored) for batch in batches if batch.ignored), Counter[str]())
    return [Batch(columns, starts[-1], locate, batches[0].untyped, dict(ignored))]


def _locate_among(starts: list[int], locators: list[Locate], row: int) -> str:
    piece = bisect_right(starts, row, hi=len(locators)) - 1
    return locators[piece](row - starts[piece])
