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
        is_quick = isinstance(cells, Spans) and guess.scalar in ("int", "float")
        if is_quick or not (self.is_sure or guess == TEXT):
            found, floats = _surveyed(column, cells)
            if guess.widened(found) != guess:
                raise InputError(f"{column.name!r} has changed its type while it was being read.")
            if floats is None and isinstance(cells, Spans) and is_quick and not guess.listed:
                floats = cells.numbers(column) if guess.scalar == "float" else None
            if floats is not None and is_quick and found.listed == guess.listed:
                whole = pa.list_(pa.int64()) if guess.listed else pa.int64()
                return floats if guess.scalar == "float" else floats.cast(whole, safe=False)
        return column.read(cells.text() if isinstance(cells, Spans) else cells, Kind.ANY, guess)


def guess_types(tables: Iterable[Table], spelling: Spelling, is_sure: bool) -> Guesses:
    """The narrowest type that holds every cell of each column."""
    guesses: dict[str, Guess] = {}
    for table in tables:
        for name, cells in table.items():
            seen = guesses.get(name, Guess())
            if seen != TEXT:
                guesses[name] = seen.widened(_surveyed(Column(name, spelling, str), cells)[0])
    return Guesses(guesses, is_sure)


def _surveyed(column: Column, cells: pa.Array | Spans) -> tuple[Guess, pa.Array | None]:
    return cells.surveyed(column) if isinstance(cells, Spans) else (column.guess(cells), None)
