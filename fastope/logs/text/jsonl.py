"""JSON Lines: one object a line, whose keys are the columns."""

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from fastope.errors import InputError
from fastope.logs.batch import Batch, Kind, Request
from fastope.logs.formats import LogFile
from fastope.logs.names import find_column, select_columns
from fastope.logs.text.blocks import (
    LINES,
    Block,
    Part,
    Text,
    cut_into_parts,
    once_for_file,
)
from fastope.logs.text.cells import Spelling
from fastope.logs.text.fields import MAX_KEYS, Fields, too_many_keys
from fastope.logs.text.guesses import HASTY_LINES, Guesses, guess_types
from fastope.logs.text.spans import SMALL_TEXT, Table, as_text
from fastope.logs.text.tables import select_needed, sliced, typed_batch

_JSON = Spelling(json=True)


class Survey(NamedTuple):
    names: list[str]
    guesses: Guesses


@dataclass(frozen=True)
class JsonLines:
    defaults: Mapping[str, str] = field(default_factory=dict)

    def parts(self, file: LogFile) -> Sequence[Part | None]:
        return cut_into_parts(file)

    def read(self, file: LogFile, part: Part | None, request: Request) -> Iterator[Batch]:
        for batch, _ in read_objects(file, part, request, allow_lists=False):
            yield from sliced(batch, request)


def read_objects(
    file: LogFile, part: Part | None, request: Request, *, allow_lists: bool
) -> Iterator[tuple[Batch, np.ndarray]]:
    """Batches, each with a mask of the rows that are lines starting with "["."""
    with Text(file) as text:
        known = once_for_file(part, repr(request), lambda: _survey(text, request, allow_lists))
        for block in text.blocks(part, LINES):
            fields = _fields(block, allow_lists)
            if fields.rows:
                known = known._replace(names=_joined(known.names, fields))
                yield from _batches(fields, known, request)


def _batches(fields: Fields, known: Survey, request: Request) -> Iterator[tuple[Batch, np.ndarray]]:
    selection = select_needed(request, known.names, fields.block.text.name, fields.hold_lists)
    for rows, cells in _tables(fields, selection.names):
        batch = typed_batch(cells, len(rows), selection, known.guesses, _JSON, fields.locator(rows))
        yield batch, fields.lists[rows.start : rows.stop]


def _tables(fields: Fields, names: Sequence[str]) -> Iterator[tuple[range, Table]]:
    compiled = SMALL_TEXT.is_spent(fields.block)
    return ((rows, cells if compiled else as_text(cells)) for rows, cells in fields.cells(names))


def _survey(text: Text, request: Request, allow_lists: bool) -> Survey:
    """Read on until every wanted key is seen, or to the end if types have to be found."""
    typing = request.everything or Kind.ANY in request.columns.values()
    lenient = replace(request, optional=frozenset(request.columns))
    names: list[str] = []

    def tables(blocks: Iterable[Block]) -> Iterator[Table]:
        nonlocal names
        for block in blocks:
            fields = _fields(block, allow_lists)
            names = _joined(names, fields)
            kinds = select_columns(lenient, names, text.name).kinds
            if free := [name for name, kind in kinds.items() if kind is Kind.ANY]:
                yield from (cells for _, cells in _tables(fields, free))
            if not typing and not _missing(request, names, text.name):
                return

    if request.hasty and not text.whole:
        guesses = guess_types(tables([Block(text.head(HASTY_LINES), text)]), _JSON, is_sure=False)
    else:
        with closing(_whole(text) if typing else _ever_further(text)) as blocks:
            guesses = guess_types(tables(blocks), _JSON, is_sure=True)
    if "_label_cost" in names and not allow_lists and _missing(request, names, text.name):
        raise InputError(f"{text.name} looks like Decision Service JSON. Pass --format dsjson.")
    return Survey(names, guesses)


def _whole(text: Text) -> Generator[Block, None, None]:
    with text.again() as whole:
        yield from whole.blocks(None, LINES)


def _ever_further(text: Text) -> Generator[Block, None, None]:
    head = text.head(lines=1)
    for data in (head[: LINES.next_start(head)], head):
        yield Block(data, text)
    if not text.whole:
        yield from _whole(text)


def _missing(request: Request, names: list[str], where: str) -> bool:
    required = (each for each in request.columns.items() if each[0] not in request.optional)
    return any(find_column(name, kind, names, where) is None for name, kind in required)


def _fields(block: Block, allow_lists: bool) -> Fields:
    fields = Fields(block)
    if not allow_lists and fields.lists.any():
        raise InputError(
            f"{fields.where(int(fields.lists.argmax()))}: this starts a JSON array, and each line "
            "must hold one object. To convert an array, run: jq -c '.[]'. For Decision Service "
            "JSON, pass --format dsjson."
        )
    return fields


def _joined(names: list[str], fields: Fields) -> list[str]:
    names = list(dict.fromkeys(names + fields.names))
    if len(names) > MAX_KEYS:
        raise too_many_keys(fields.where(0))
    return names
