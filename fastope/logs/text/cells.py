"""What cells of text mean: numbers, ids and lists. In JSON a cell is a value as it is written."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastope.errors import InputError
from fastope.logs.arrays import (
    flags,
    nulled,
    strings,
    to_arrow,
    to_numpy,
    with_items,
)
from fastope.logs.batch import MAX_ACTIONS, Kind
from fastope.logs.text.blocks import shown
from fastope.logs.text.lists import split_items, too_long
from fastope.logs.text.matching import SAMPLE, all_match, among, any_match, unquoted

NO_NUMBER = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL", "None", "\\N")
_NO_NUMBER = strings(NO_NUMBER)
_NO_VALUE = strings([*NO_NUMBER, "NaN", "nan"])
_NO_JSON_VALUE = strings(["null", "NaN", '"NaN"'])
_THOUSANDS = r"^[-+]?[1-9]\d{0,2}%s\d{3}$"
_WHOLE = r"0|-?[1-9]\d{0,14}"
# In order of preference. A leading zero or plus, or digits that a float would lose, mean text.
_SCALARS = {
    "int": _WHOLE,
    "long": r"0|-?[1-9]\d{0,17}",
    "float": _WHOLE + r'|-?(0|[1-9]\d*)(\.\d+|(\.\d+)?[eE][-+]?\d\d?\d?)|-?inf|"?-?Infinity"?',
    "bool": "true|false|True|False|TRUE|FALSE",
}


class Guess(NamedTuple):
    """A column's type, as far as it has been seen."""

    scalar: str | None = None  # one of _SCALARS, or "text"; None until a value is seen
    listed: bool | None = None

    def widened(self, other: "Guess") -> "Guess":
        if self.listed is None or other.listed is None:
            return other if self.listed is None else self
        if self.listed != other.listed:
            return TEXT
        scalars = {self.scalar, other.scalar} - {None}
        if scalars in ({"int", "long"}, {"int", "float"}):
            scalars.remove("int")
        return TEXT if len(scalars) > 1 else Guess(next(iter(scalars), None), self.listed)


TEXT = Guess("text", False)


class Spelling(NamedTuple):
    json: bool = False
    decimal_comma: bool = False


class Column(NamedTuple):
    """How to read one column's cells, and how to name a cell in a message."""

    name: str
    spelling: Spelling
    locate: Callable[[int], str]

    def read(self, cells: pa.Array, kind: Kind, guess: Guess | None = None) -> pa.Array:
        """A NUMBER column with a cell that is no number stays text, for the checks to name it."""
        if kind is Kind.NUMBER and (numbers := self._plain_numbers(cells)) is not None:
            return numbers
        cells = self._trimmed(cells)
        if guess is not None:
            return self._typed(cells, guess)
        if not _holds_lists(cells, kind, self.spelling):
            return self._numbers(cells) if kind is Kind.NUMBER else self._text(cells)
        if kind is Kind.ID:
            return self._lists(cells, unquoted)
        return self._lists(nulled(cells, among(cells, _NO_VALUE)), _number_items)

    def guess(self, cells: pa.Array) -> Guess:
        cells = self._present(self._trimmed(cells))
        if not len(cells):
            return Guess()
        if not all_match(cells, r"(?s)\[.*\]"):
            return Guess(_scalar_type(self._pointed(cells)), False)
        if any_match(cells, r"(?s).[\[{]") or too_long(cells) is not None:
            return TEXT
        items = split_items(cells).flatten()
        items = items.filter(to_arrow(~among(items, _NO_VALUE)))
        scalar = _scalar_type(items) if len(items) else None
        if scalar == "text" and not all_match(items, r"""(?s)".*"|'.*'"""):
            return TEXT
        return Guess(scalar, True)

    def _typed(self, cells: pa.Array, guess: Guess) -> pa.Array:
        if guess.scalar in (None, "text") and not guess.listed:
            return self._text(cells)
        if guess.listed:
            cells = nulled(cells, among(cells, self._no_value))
            return self._lists(cells, lambda items: _as_scalar(items, guess.scalar))
        if guess.scalar == "float":
            return self._numbers(cells)
        return _as_scalar(nulled(cells, among(cells, self._no_value)), guess.scalar)

    @property
    def _no_value(self) -> pa.Array:
        return _NO_JSON_VALUE if self.spelling.json else _NO_VALUE

    def _present(self, cells: pa.Array) -> pa.Array:
        return cells.filter(to_arrow(flags(cells.is_valid()) & ~among(cells, self._no_value)))

    def _trimmed(self, cells: pa.Array) -> pa.Array:
        if self.spelling.json:
            return cells
        cells = pc.ascii_trim_whitespace(cells)
        return nulled(cells, to_numpy(pc.binary_length(cells), np.int32, 1) == 0)

    def _text(self, cells: pa.Array) -> pa.Array:
        return unquoted(cells, '"') if self.spelling.json else cells

    def _pointed(self, cells: pa.Array) -> pa.Array:
        return pc.replace_substring(cells, ",", ".") if self.spelling.decimal_comma else cells

    def _plain_numbers(self, cells: pa.Array) -> pa.Array | None:
        if cells.type == pa.float64():
            return cells
        return None if self.spelling.decimal_comma else _floats(cells)

    def _numbers(self, cells: pa.Array) -> pa.Array:
        cells = pc.ascii_trim_whitespace(self._text(cells))
        cells = nulled(cells, among(cells, _NO_NUMBER))
        if (numbers := self._plain_numbers(cells)) is not None:
            return numbers
        self._refuse_ambiguous(cells)
        cells = pc.replace_substring_regex(cells, r"^([-+]?\d+),(\d+([eE][-+]?\d+)?)$", r"\1.\2")
        return _floats_or_text(cells)

    def _refuse_ambiguous(self, cells: pa.Array) -> None:
        mark, other = (r"\.", "commas") if self.spelling.decimal_comma else (",", "points")
        ambiguous = flags(pc.match_substring_regex(cells, _THOUSANDS % mark))
        if ambiguous.any():
            row = int(ambiguous.argmax())
            raise InputError(
                f"{self.locate(row)}: column {self.name!r} is {shown(cells[row].as_py())}. That "
                f"may be a thousands separator or a decimal mark, in a file with decimal {other}. "
                "Save the file with one decimal mark and no thousands separators."
            )

    def _lists(self, cells: pa.Array, read_items: Callable[[pa.Array], pa.Array]) -> pa.Array:
        if (row := too_long(cells)) is not None:
            raise InputError(
                f"{self.locate(row)}: column {self.name!r} holds a list longer than the limit of "
                f"{MAX_ACTIONS:,} entries."
            )
        lists = split_items(cells)
        return with_items(lists, read_items(lists.flatten()))


def may_hold_lists(cells: pa.Array) -> bool:
    return not any_match(cells, r"^\s*[-+\d.]") or any_match(cells, r"^\s*[\[({]")


def has_decimal_commas(columns: Iterable[pa.Array], delimiter: str) -> bool:
    """Whether some cell can only have a decimal comma, and none can only have a point."""
    cells = pc.ascii_trim_whitespace(pa.concat_arrays([strings([]), *columns]))
    plain = r"^-?(0%s\d+|\d+%s(\d\d?|\d{4,}))$"
    # Without semicolons between the cells, 1,2 is more likely a pair.
    comma = plain % (",", ",") if delimiter == ";" else r"^-?0,\d\d+$"
    return any_match(cells, comma) and not any_match(cells, plain % (r"\.", r"\."))


def _holds_lists(cells: pa.Array, kind: Kind, spelling: Spelling) -> bool:
    cells = cells.drop_null()
    if kind is Kind.NUMBER:
        bracketed = np.count_nonzero(flags(pc.match_substring_regex(cells, r"^[\[({]")))
        return bool(2 * bracketed > np.count_nonzero(~among(cells, _NO_VALUE)))
    if not len(cells) or not all_match(cells, r"(?s)\[.*\]"):
        return False
    return spelling.json or any_match(cells, r"""[,'"]|^\[[\d\s]*\]$""")  # not "[deleted]"


def _number_items(items: pa.Array) -> pa.Array:
    if (numbers := _floats(items)) is not None:
        return numbers
    items = unquoted(items)
    return _floats_or_text(nulled(items, among(items, _NO_NUMBER)))


def _as_scalar(cells: pa.Array, scalar: str | None) -> pa.Array:
    if scalar == "float":
        return _number_items(cells)
    cells = nulled(cells, among(cells, _NO_VALUE))
    if scalar in (None, "text"):
        return unquoted(cells)
    return cells.cast(pa.bool_() if scalar == "bool" else pa.int64())


def _scalar_type(cells: pa.Array) -> str:
    return next((name for name, form in _SCALARS.items() if all_match(cells, form)), "text")


def _floats(cells: pa.Array) -> pa.Array | None:
    for kind in (pa.float64(), pa.bool_()):
        with suppress(pa.ArrowInvalid):
            cells[:SAMPLE].cast(kind)  # a cast that fails on every cell is slow
            return cells.cast(kind).cast(pa.float64())
    return None


def _floats_or_text(cells: pa.Array) -> pa.Array:
    if (numbers := _floats(cells)) is None:
        cells = pc.replace_substring_regex(cells, "(?i)^true$", "1")
        cells = pc.replace_substring_regex(cells, "(?i)^false$", "0")
        numbers = _floats(cells)
    return cells if numbers is None else numbers
