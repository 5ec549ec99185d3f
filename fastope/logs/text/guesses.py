"""The types of the columns that no option names."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import pyarrow as pa

from fastope.errors import InputError
from fastope.logs.batch import Kind
from fastope.logs.text.cells import TEXT, Column, Guess, Spelling
from fastope.logs.text.spans import Spans, Table

HASTY_LINES = 2000


class Guesses(NamedTuple):
    by_name: Mapping[str, Guess] = {}
    is_sure: bool = True  # or else only the file's first lines were seen

    def read(self, column: Column, cells: pa.Array | Spans) -> pa.Array:
        guess = self.by_name.get(column.name, Guess())
        if isinstance(cells, Spans):
            if guess.scalar in ("int", "float"):
                return _numbers(column, cells, guess)
            cells = cells.text()
        if not self.is_sure and guess != TEXT:
            _check(column, guess, column.guess(cells))
        return column.read(cells, Kind.ANY, guess)


def guess_types(tables: Iterable[Table], spelling: Spelling, is_sure: bool) -> Guesses:
    """The narrowest type that holds every cell of each column."""
    guesses: dict[str, Guess] = {}
    for table in tables:
        for name, cells in table.items():
            seen = guesses.get(name, Guess())
            if seen != TEXT:
                column = Column(name, spelling, str)
                is_spans = isinstance(cells, Spans)
                found = cells.surveyed(column)[0] if is_spans else column.guess(cells)
                guesses[name] = seen.widened(found)
    return Guesses(guesses, is_sure)


def _numbers(column: Column, cells: Spans, guess: Guess) -> pa.Array:
    found, floats = cells.surveyed(column)
    _check(column, guess, found)
    if floats is None and guess == Guess("float", False):
        floats = cells.numbers(column)
    if floats is None or pa.types.is_list(floats.type) != guess.listed:
        return column.read(cells.text(), Kind.ANY, guess)
    whole = pa.list_(pa.int64()) if guess.listed else pa.int64()
    return floats if guess.scalar == "float" else floats.cast(whole, safe=False)


def _check(column: Column, guess: Guess, found: Guess) -> None:
    if guess.widened(found) != guess:
        raise InputError(f"Column {column.name!r} changed its type while it was being read.")
