"""From a block's cells to batches: what the text formats share."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial

import pyarrow as pa

from fastope.logs.batch import Batch, Kind, Request
from fastope.logs.names import Selection, select_columns
from fastope.logs.text.cells import Column, Spelling
from fastope.logs.text.guesses import Guesses
from fastope.logs.text.spans import Spans, Table


def typed_batch(
    cells: Table,
    rows: int,
    selection: Selection,
    guesses: Guesses,
    spelling: Spelling,
    locate: Callable[[int], str],
) -> Batch:
    typed = {
        name: _typed(Column(name, spelling, locate), cells[name], kind, guesses)
        for name, kind in selection.kinds.items()
    }
    untyped = frozenset(
        name
        for name, source in selection.sources.items()
        if isinstance(source, str) and selection.kinds[source] is Kind.ID
    )
    return Batch(selection.assemble(typed.__getitem__), rows, locate, untyped)


def _typed(column: Column, cells: pa.Array | Spans, kind: Kind, guesses: Guesses) -> pa.Array:
    if kind is Kind.ANY:
        return guesses.read(column, cells)
    if isinstance(cells, Spans):
        if kind is Kind.NUMBER and (numbers := cells.numbers(column)) is not None:
            return numbers
        cells = cells.text()
    return column.read(cells, kind)


def select_needed(
    request: Request, names: list[str], where: str, may_be_lists: Callable[[Collection[str]], bool]
) -> Selection:
    """Leave out the columns that only index lists, if there are plainly no lists."""
    if request.indexes and not request.everything:
        columns = {n: kind for n, kind in request.columns.items() if n not in request.indexes}
        spared = select_columns(replace(request, columns=columns), names, where)
        numeric = [name for name, kind in spared.kinds.items() if kind is not Kind.ID]
        spread = any(isinstance(source, tuple) for source in spared.sources.values())
        if not spread and not may_be_lists(numeric):
            return spared
    return select_columns(request, names, where)


def sliced(batch: Batch, request: Request) -> Iterator[Batch]:
    """Pieces of at most the requested rows."""
    if batch.rows <= request.batch_rows:
        if batch.rows or batch.ignored:
            yield batch
        return
    pieces = -(-batch.rows // request.batch_rows)
    step = -(-batch.rows // pieces)
    for start in range(0, batch.rows, step):
        yield Batch(
            {name: array[start : start + step] for name, array in batch.columns.items()},
            min(step, batch.rows - start),
            partial(_locate_after, batch.locate, start),
            batch.untyped,
            {} if start else batch.ignored,
        )


def _locate_after(locate: Callable[[int], str], start: int, row: int) -> str:
    return locate(start + row)
