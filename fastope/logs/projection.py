"""Leaving out the columns that only index lists, from a table that has no lists."""

from collections.abc import Callable, Sequence

import pyarrow as pa

from fastope.logs.arrow_types import is_nested
from fastope.logs.batch import Request
from fastope.logs.names import Selection, select_columns


def select_typed(
    request: Request, names: Sequence[str], where: str, is_list: Callable[[str], bool]
) -> Selection:
    selection = select_columns(request, names, where)
    lean = without_indexes(selection, request)
    return selection if lean is selection or has_lists(lean, is_list) else lean


def select_in(request: Request, schema: pa.Schema, where: str) -> Selection:
    return select_typed(request, schema.names, where, lambda n: is_nested(schema.field(n).type))


def without_indexes(selection: Selection, request: Request) -> Selection:
    if request.everything or request.indexes.isdisjoint(selection.sources):
        return selection
    sources = {n: source for n, source in selection.sources.items() if n not in request.indexes}
    used = {n for s in sources.values() for n in ([s] if isinstance(s, str) else s)}
    kinds = {n: kind for n, kind in selection.kinds.items() if n in used}
    return Selection(sources, kinds, {n: p for n, p in selection.paths.items() if n in sources})


def has_lists(selection: Selection, is_list: Callable[[str], bool]) -> bool:
    sources = selection.sources.values()
    return bool(selection.paths) or any(not isinstance(s, str) or is_list(s) for s in sources)
