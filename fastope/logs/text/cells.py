"""What cells of text mean: numbers, ids and lists. In JSON a cell is a value as it is written."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastope.errors import InputError
from fastope.logs.batch import MAX_ACTIONS, Kind
from fastope.logs.text.arrays import (
    flags,
    list_lengths,
    nulled,
    strings,
    to_arrow,
    to_lists,
    to_numpy,
    with_items,
)
from fastope.logs.text.blocks import shown

NO_NUMBER = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL", "None", "\\N")
_NO_NUMBER = strings(NO_NUMBER)
_NO_VALUE = strings([*NO_NUMBER, "NaN", "nan"])
_NO_JSON_VALUE = strings(["null", "NaN", '"NaN"'])
_SAMPLE = 16
_THOUSANDS = r"^[-+]?[1-9]\d{0,2}%s\d{3}$"
_SIMPLY_QUOTED = r"""^\[\s*(("[^",\\\]\[]*"|'[^',\\\]\[]*')\s*,\s*)*("[^",\\]*"|'[^',\\]*')\s*\]$"""
_ITEM = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|[^\s,]+""", re.DOTALL)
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
            return _TEXT
        scalars = {self.scalar, other.scalar} - {None}
        if scalars in ({"int", "long"}, {"int", "float"}):
            scalars.remove("int")
        return _TEXT if len(scalars) > 1 else Guess(next(iter(scalars), None), self.listed)


_TEXT = Guess("text", False)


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
            return self._lists(cells, _unquoted)
        return self._lists(nulled(cells, _among(cells, _NO_VALUE)), _number_items)

    def guess(self, cells: pa.Array) -> Guess:
        cells = self._present(self._trimmed(cells))
        if not len(cells):
            return Guess()
        if not _all_match(cells, r"(?s)\[.*\]"):
            return Guess(_scalar_type(self._pointed(cells)), False)
        if _any_match(cells, r"(?s).[\[{]") or list_lengths(_split(cells, ",")).max() > MAX_ACTIONS:
            return _TEXT
        items = _items(cells).flatten()
        items = items.filter(to_arrow(~_among(items, _NO_VALUE)))
        scalar = _scalar_type(items) if len(items) else None
        if scalar == "text" and not _all_match(items, r"""(?s)".*"|'.*'"""):
            return _TEXT
        return Guess(scalar, True)

    def _typed(self, cells: pa.Array, guess: Guess) -> pa.Array:
        if guess.scalar in (None, "text") and not guess.listed:
            return self._text(cells)
        if guess.listed:
            cells = nulled(cells, _among(cells, self._no_value))
            return self._lists(cells, lambda items: _as_scalar(items, guess.scalar))
        if guess.scalar == "float":
            return self._numbers(cells)
        return _as_scalar(nulled(cells, _among(cells, self._no_value)), guess.scalar)

    @property
    def _no_value(self) -> pa.Array:
        return _NO_JSON_VALUE if self.spelling.json else _NO_VALUE

    def _present(self, cells: pa.Array) -> pa.Array:
        return cells.filter(to_arrow(flags(cells.is_valid()) & ~_among(cells, self._no_value)))

    def _trimmed(self, cells: pa.Array) -> pa.Array:
        if self.spelling.json:
            return cells
        cells = pc.ascii_trim_whitespace(cells)
        return nulled(cells, to_numpy(pc.binary_length(cells), np.int32, 1) == 0)

    def _text(self, cells: pa.Array) -> pa.Array:
        return _unquoted(cells, '"') if self.spelling.json else cells

    def _pointed(self, cells: pa.Array) -> pa.Array:
        return pc.replace_substring(cells, ",", ".") if self.spelling.decimal_comma else cells

    def _plain_numbers(self, cells: pa.Array) -> pa.Array | None:
        if cells.type == pa.float64():
            return cells
        return None if self.spelling.decimal_comma else _floats(cells)

    def _numbers(self, cells: pa.Array) -> pa.Array:
        cells = pc.ascii_trim_whitespace(self._text(cells))
        cells = nulled(cells, _among(cells, _NO_NUMBER))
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
        for row in np.flatnonzero(to_numpy(pc.binary_length(cells), np.int32) > MAX_ACTIONS):
            cell = cells[int(row)].as_py()
            if max(cell.count(","), len(cell.split(None, MAX_ACTIONS)) - 1) >= MAX_ACTIONS:
                raise InputError(
                    f"{self.locate(int(row))}: column {self.name!r} holds a list longer than the "
                    f"limit of {MAX_ACTIONS:,} entries."
                )
        lists = _items(cells)
        return with_items(lists, read_items(lists.flatten()))


def guess_types(tables: Iterable[Mapping[str, pa.Array]], spelling: Spelling) -> dict[str, Guess]:
    """The narrowest type that holds every cell of each column."""
    guesses: dict[str, Guess] = {}
    for table in tables:
        for name, cells in table.items():
            seen = guesses.get(name, Guess())
            if seen != _TEXT:
                guesses[name] = seen.widened(Column(name, spelling, str).guess(cells))
    return guesses


def may_hold_lists(cells: pa.Array) -> bool:
    return not _any_match(cells, r"^\s*[-+\d.]") or _any_match(cells, r"^\s*[\[({]")


def has_decimal_commas(columns: Iterable[pa.Array], delimiter: str) -> bool:
    """Whether some cell can only have a decimal comma, and none can only have a point."""
    cells = pc.ascii_trim_whitespace(pa.concat_arrays([strings([]), *columns]))
    plain = r"^-?(0%s\d+|\d+%s(\d\d?|\d{4,}))$"
    # Without semicolons between the cells, 1,2 is more likely a pair.
    comma = plain % (",", ",") if delimiter == ";" else r"^-?0,\d\d+$"
    return _any_match(cells, comma) and not _any_match(cells, plain % (r"\.", r"\."))


def _holds_lists(cells: pa.Array, kind: Kind, spelling: Spelling) -> bool:
    cells = cells.drop_null()
    if kind is Kind.NUMBER:
        bracketed = np.count_nonzero(flags(pc.match_substring_regex(cells, r"^[\[({]")))
        return bool(2 * bracketed > np.count_nonzero(~_among(cells, _NO_VALUE)))
    if not len(cells) or not _all_match(cells, r"(?s)\[.*\]"):
        return False
    return spelling.json or _any_match(cells, r"""[,'"]|^\[[\d\s]*\]$""")  # not "[deleted]"


def _items(cells: pa.Array) -> pa.Array:
    """Lists as JSON, Python, NumPy and SQL print them, split into items that keep their quotes."""
    if _holds(cells, b"np."):
        cells = pc.replace_substring_regex(cells, r"np\.[a-z]+\d*_?\(([^()]*)\)", r"\1")
    quoted = _holds(cells, b'"') or _holds(cells, b"'")
    if quoted and not _all_match(cells.drop_null(), _SIMPLY_QUOTED):
        rows = [_ITEM.findall((cell or "").strip("[]")) for cell in cells.to_pylist()]
        lengths = np.array([len(row) for row in rows], np.int64)
        items = strings(item for row in rows for item in row)
        return to_lists(lengths, items, flags(cells.is_valid()))
    inner = pc.ascii_trim(cells, "[](){} \t\r\n")
    lists = _split(inner, "," if quoted or _holds(inner, b",") else None)
    lengths, items = list_lengths(lists), pc.ascii_trim_whitespace(lists.flatten())
    empty = to_numpy(pc.binary_length(inner), np.int32, 1) == 0
    if empty.any():
        items = items.filter(to_arrow(~np.repeat(empty, lengths)))
    return to_lists(np.where(empty, 0, lengths), items, flags(cells.is_valid()))


def _split(cells: pa.Array, separator: str | None) -> pa.Array:
    if separator is None:
        return pc.ascii_split_whitespace(cells, max_splits=MAX_ACTIONS)
    return pc.split_pattern(cells, separator, max_splits=MAX_ACTIONS)


def _number_items(items: pa.Array) -> pa.Array:
    if (numbers := _floats(items)) is not None:
        return numbers
    items = _unquoted(items)
    return _floats_or_text(nulled(items, _among(items, _NO_NUMBER)))


def _as_scalar(cells: pa.Array, scalar: str | None) -> pa.Array:
    if scalar == "float":
        return _number_items(cells)
    cells = nulled(cells, _among(cells, _NO_VALUE))
    if scalar in (None, "text"):
        return _unquoted(cells)
    return cells.cast(pa.bool_() if scalar == "bool" else pa.int64())


def _scalar_type(cells: pa.Array) -> str:
    return next((name for name, form in _SCALARS.items() if _all_match(cells, form)), "text")


def _floats(cells: pa.Array) -> pa.Array | None:
    for kind in (pa.float64(), pa.bool_()):
        with suppress(pa.ArrowInvalid):
            cells[:_SAMPLE].cast(kind)  # a cast that fails on every cell is slow
            return cells.cast(kind).cast(pa.float64())
    return None


def _floats_or_text(cells: pa.Array) -> pa.Array:
    if (numbers := _floats(cells)) is None:
        cells = pc.replace_substring_regex(cells, "(?i)^true$", "1")
        cells = pc.replace_substring_regex(cells, "(?i)^false$", "0")
        numbers = _floats(cells)
    return cells if numbers is None else numbers


def _unquoted(cells: pa.Array, quotes: str = "\"'") -> pa.Array:
    if not any(_holds(cells, quote.encode()) for quote in quotes):
        return cells
    if quotes == '"':
        plain = pc.ascii_trim(cells, quotes)
    else:
        plain = pc.replace_substring_regex(cells, r"""(?s)^"(.*)"$|^'(.*)'$""", r"\1\2")
    if not _holds(cells, b"\\"):
        return plain
    escaped = pc.match_substring_regex(cells, rf"(?s)^[{quotes}].*\\")
    encoded = cells.filter(escaped).dictionary_encode()
    decoded = strings(map(unescaped, encoded.dictionary.to_pylist())).take(encoded.indices)
    return pc.replace_with_mask(plain, to_arrow(flags(escaped)), decoded)


def unescaped(literal: str) -> str:
    """The text of a JSON or Python string. One with a broken escape is taken as it stands."""
    inner = literal[1:-1]
    if literal[0] == "'":
        inner = inner.replace("\\'", "'").replace('"', '\\"').replace("\\x", "\\u00")
    with suppress(ValueError):
        return json.loads(f'"{inner}"', strict=False)
    return literal[1:-1]


def _holds(cells: pa.Array, piece: bytes) -> bool:
    """False only if no cell holds the piece. Much faster than searching cell by cell."""
    data = cells.buffers()[2]
    return data is not None and piece in data.to_pybytes()


def _among(cells: pa.Array, values: pa.Array) -> np.ndarray:
    return flags(pc.is_in(cells, value_set=values))


def _all_match(cells: pa.Array, pattern: str) -> bool:
    pieces = (cells[:_SAMPLE], cells[_SAMPLE:])
    return all(
        flags(pc.match_substring_regex(p, f"^(?:{pattern})$")).all() for p in pieces if len(p)
    )


def _any_match(cells: pa.Array, pattern: str) -> bool:
    return bool(flags(pc.match_substring_regex(cells, pattern)).any())
