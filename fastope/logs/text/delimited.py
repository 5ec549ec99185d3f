"""CSV and TSV."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fastope.errors import InputError
from fastope.logs.batch import Batch, Kind, Request
from fastope.logs.formats import LogFile
from fastope.logs.names import Selection
from fastope.logs.text.blocks import (
    Part,
    Text,
    cut_into_parts,
    once_for_file,
)
from fastope.logs.text.cells import (
    Spelling,
    has_decimal_commas,
    may_hold_lists,
)
from fastope.logs.text.guesses import Guesses
from fastope.logs.text.header import Header, find_header
from fastope.logs.text.rows import Rows
from fastope.logs.text.tables import select_needed, sliced, typed_batch

_VW_LINE = re.compile(rb"\s*(shared\s*|[-\d:.e ]*:[-\d:.e ]*)\|")


class Layout(NamedTuple):
    header: Header
    selection: Selection
    spelling: Spelling
    guesses: Guesses


@dataclass(frozen=True)
class Delimited:
    usual_delimiter: str
    defaults: Mapping[str, str] = field(default_factory=dict)

    def parts(self, file: LogFile) -> Sequence[Part | None]:
        return cut_into_parts(file)

    def read(self, file: LogFile, part: Part | None, request: Request) -> Iterator[Batch]:
        with Text(file) as text:
            layout = once_for_file(part, repr(request), lambda: self._layout(text, request))
            if layout is None:
                return
            header, selection, spelling, guesses = layout
            rows = Rows(header, spelling)
            numbers = {name for name, kind in selection.kinds.items() if kind is Kind.NUMBER}
            seen = 0
            for block in text.blocks(part, rows.quoting, header.end):
                cells, count = rows.read(block, selection.names, numbers)
                locate = rows.locator(block, None if part else seen, count)
                batch = typed_batch(cells, count, selection, guesses, spelling, locate)
                yield from sliced(batch, request)
                seen += count

    def _layout(self, text: Text, request: Request) -> Layout | None:
        header = find_header(text, request, self.usual_delimiter)
        if header is None:
            return None
        if _VW_LINE.match(header.line):
            raise InputError(f"{text.name} looks like Vowpal Wabbit text. Pass --format vw.")
        header = header._replace(names=_named(header.names))
        rows, head = Rows(header, Spelling()), text.head()[header.end :]

        def may_be_lists(names: Collection[str]) -> bool:
            bracket = any(bracket in head for bracket in b"[({")
            if not bracket and text.whole:
                return False
            return any(map(may_hold_lists, rows.sample(head, names)))

        selection = select_needed(request, header.names, text.name, may_be_lists)
        numeric = [name for name, kind in selection.kinds.items() if kind is not Kind.ID]
        commas = b"," in head and (header.delimiter != "," or b'"' in head)
        spelling = Spelling(
            decimal_comma=commas
            and has_decimal_commas(rows.sample(head, numeric), header.delimiter)
        )
        free = [name for name, kind in selection.kinds.items() if kind is Kind.ANY]
        guesses = Rows(header, spelling).survey(text, free, request.hasty) if free else Guesses()
        return Layout(header, selection, spelling, guesses)


def _named(names: Sequence[str]) -> list[str]:
    return [name if name.strip() else f"unnamed_{place}" for place, name in enumerate(names)]
