"""What cells of text mean: numbers, ids and lists. In JSON a cell is a value with its quotes."""

import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastope.errors import InputError
from fastope.logs.arrays import (
    between,
    flags,
    has_byte,
    list_lengths,
    nulled,
    strings,
    to_arrow,
    to_lists,
    to_numpy,
    with_items,
)
from fastope.logs.batch import MAX_ACTIONS, Kind
from fastope.logs.text.blocks import excerpt

NULL_NUMBERS = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL", "None", "\\N")
_NULL_NUMBERS = strings(NULL_NUMBERS)
_NULL_VALUES = strings([*NULL_NUMBERS, "NaN", "nan"])
_NULL_JSON_VALUES = strings(["null", "NaN", '"NaN"'])
_THOUSANDS = r"^[-+]?[1-9]\d{0,2}%s\d{3}$"
_SIMPLY_QUOTED = r"""\[\s*(("[^",\\\]\[]*"|'[^',\\\]\[]*')\s*,\s*)*("[^",\\]*"|'[^',\\]*')\s*\]"""
_ITEM = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|[^\s,]+""", re.DOTALL)
_NEVER_IN_TEXT = between(b"\xff", np.arange(2))[0]
_PROBE = 16  # cells tried first, because failing on all of them is slow
_WHOLE = r"0|-?[1-9]\d{0,14}"
# In order of preference. A leading zero or plus, or digits that a float would lose, mean text.
_SCALARS = {
    "int": _WHOLE,
    "long": r"0|-?[1-9]\d{0,17}",
    "float": _WHOLE + r'|-?(0|[1-9]\d*)(\.\d+|(\.\d+)?[eE][-+]?\d\d?\d?)|-?inf|"?-?Infinity"?',
    "bool": "true|false|True|False|TRUE|FALSE",
}


class CellType(NamedTuple):
    """The narrowest type that holds the cells seen so far, for a column that no option names."""

    scalar: str | None = None  # one of _SCALARS, or "text"; None until a value is seen
    is_list: bool | None = None

    def widened(self, other: "CellType") -> "CellType":
        if self.is_list is None or other.is_list is None:
            return other if self.is_list is None else self
        scalars = {self.scalar, other.scalar} - {None}
        if scalars in ({"int", "long"}, {"int", "float"}):
            scalars.remove("int")
        if len(scalars) > 1 or self.is_list != other.is_list:
            return TEXT
        return CellType(next(iter(scalars), None), self.is_list)


UNKNOWN, FLOAT, TEXT = CellType(), CellType("float", False), CellType("text", False)


class CellReader(NamedTuple):
    """Reads one column's cells."""

    column: str = ""
    locate: Callable[[int], str] = str
    is_json: bool = False
    decimal_comma: bool = False

    def read(self, cells: pa.Array, kind: Kind, inferred: CellType = UNKNOWN) -> pa.Array:
        """A NUMBER column with a cell that is no number stays text, for the checks to name it."""
        cells = self._trimmed(cells)
        if kind is Kind.ANY:
            return self._as_inferred(cells, inferred)
        if not self._holds_lists(cells, kind):
            return self._numbers(cells) if kind is Kind.NUMBER else self._text(cells)
        if kind is Kind.ID:
            return self._lists(cells, _unquoted)
        return self._lists(_without(cells, _NULL_VALUES), _number_items)

    def infer(self, cells: pa.Array, known: CellType) -> CellType:
        """Widen the known type to hold these cells too."""
        if known == TEXT:
            return TEXT
        cells = _without(self._trimmed(cells), self._null_values).drop_null()
        if not len(cells):
            return known
        if not _are_bracketed(cells):
            cells = pc.replace_substring(cells, ",", ".") if self.decimal_comma else cells
            return known.widened(CellType(_scalar_type(cells, known), False))
        if any_match(cells, r"(?s).[\[{]") or _overlong_list(cells) is not None:
            return TEXT
        items = _without(_split_items(cells).flatten(), _NULL_VALUES).drop_null()
        scalar = _scalar_type(items, known) if len(items) else None
        if scalar == "text" and not _all_match(items, r"""(?s)".*"|'.*'"""):
            return TEXT
        return known.widened(CellType(scalar, True))

    def _as_inferred(self, cells: pa.Array, inferred: CellType) -> pa.Array:
        if inferred in (UNKNOWN, TEXT):
            return self._text(cells)
        if inferred == FLOAT:
            return self._numbers(cells)
        cells = _without(cells, self._null_values)
        if inferred.is_list:
            return self._lists(cells, lambda items: _as_scalar(items, inferred.scalar))
        return _as_scalar(cells, inferred.scalar)

    @property
    def _null_values(self) -> pa.Array:
        return _NULL_JSON_VALUES if self.is_json else _NULL_VALUES

    def _trimmed(self, cells: pa.Array) -> pa.Array:
        cells = pc.ascii_trim_whitespace(cells)
        return nulled(cells, to_numpy(pc.binary_length(cells), np.int32, 1) == 0)

    def _text(self, cells: pa.Array) -> pa.Array:
        return _unquoted(cells, '"') if self.is_json else cells

    def _holds_lists(self, cells: pa.Array, kind: Kind) -> bool:
        if kind is Kind.NUMBER:
            lists = sum(flags(pc.starts_with(cells, bracket)).sum() for bracket in "[({")
            return bool(lists and 2 * lists > len(_without(cells, _NULL_VALUES).drop_null()))
        cells = cells.drop_null()
        if not len(cells) or not _are_bracketed(cells):
            return False
        return self.is_json or any_match(cells, r"""[,'"]|^\[[\d\s]*\]$""")  # not "[deleted]"

    def _numbers(self, cells: pa.Array) -> pa.Array:
        if not self.decimal_comma and (numbers := _floats(cells)) is not None:
            return numbers
        cells = _without(pc.ascii_trim_whitespace(self._text(cells)), _NULL_NUMBERS)
        mark, other = (r"\.", "commas") if self.decimal_comma else (",", "points")
        if (ambiguous := flags(pc.match_substring_regex(cells, _THOUSANDS % mark))).any():
            row = int(ambiguous.argmax())
            raise InputError(
                f"{self.locate(row)}: column {self.column!r} is {excerpt(cells[row].as_py())}. "
                f"That may be a thousands separator or a decimal mark, in a file with decimal "
                f"{other}. Save the file with one decimal mark and no thousands separators."
            )
        if _contains(cells, b","):
            comma = r"^([-+]?\d+),(\d+([eE][-+]?\d+)?)$"
            cells = pc.replace_substring_regex(cells, comma, r"\1.\2")
        return _floats_or_text(cells)

    def _lists(self, cells: pa.Array, read_items: Callable[[pa.Array], pa.Array]) -> pa.Array:
        if (row := _overlong_list(cells)) is not None:
            raise InputError(
                f"{self.locate(row)}: column {self.column!r} holds a list longer than the limit of "
                f"{MAX_ACTIONS:,} entries."
            )
        lists = _split_items(cells)
        return with_items(lists, read_items(lists.flatten()))


def widen(types: dict[str, CellType], found: dict[str, CellType]) -> None:
    types.update({name: types.get(name, UNKNOWN).widened(each) for name, each in found.items()})


def first_form(cells: pa.Array, forms: Iterable[tuple[str, str]]) -> str | None:
    """The name of the first pattern that every cell matches. The patterns match only ASCII.

    One search through the joined cells takes a fraction of the time of one in each.
    """
    row = to_lists(np.array([len(cells)]), cells.cast(pa.binary()))
    joined = pc.binary_join(row, _NEVER_IN_TEXT)
    for name, form in forms:
        if not len(cells) or any_match(joined, rf"^(?:{form})(?:\xff(?:{form}))*$"):
            return name
    return None


def _all_match(cells: pa.Array, pattern: str) -> bool:
    return bool(flags(pc.match_substring_regex(cells, f"^(?:{pattern})$")).all())


def any_match(cells: pa.Array, pattern: str) -> bool:
    return bool(flags(pc.match_substring_regex(cells, pattern)).any())


def _are_bracketed(cells: pa.Array) -> bool:
    return bool(flags(pc.starts_with(cells, "[")).all() and flags(pc.ends_with(cells, "]")).all())


def _contains(cells: pa.Array, byte: bytes) -> bool:
    """False only if no cell holds the byte. Much faster than searching cell by cell."""
    data = cells.buffers()[2]
    return data is not None and has_byte(data, byte)


def _without(cells: pa.Array, null_values: pa.Array) -> pa.Array:
    if not (to_numpy(pc.binary_length(cells), np.int32) <= len('"NaN"')).any():  # the longest null
        return cells
    return nulled(cells, flags(pc.is_in(cells, value_set=null_values)))


def _overlong_list(cells: pa.Array) -> int | None:
    """The first row with more than MAX_ACTIONS items."""
    for row in np.flatnonzero(to_numpy(pc.binary_length(cells), np.int32) > MAX_ACTIONS).tolist():
        cell = cells[row].as_py()
        if max(cell.count(","), len(cell.split(None, MAX_ACTIONS)) - 1) >= MAX_ACTIONS:
            return row
    return None


def _split_items(cells: pa.Array) -> pa.Array:
    """Lists as JSON, Python, NumPy and SQL print them, split into items that keep their quotes."""
    if _contains(cells, b"("):
        cells = pc.replace_substring_regex(cells, r"np\.[a-z]+\d*_?\(([^()]*)\)", r"\1")
    quoted = _contains(cells, b'"') or _contains(cells, b"'")
    if quoted and not _all_match(cells.drop_null(), _SIMPLY_QUOTED):
        rows = [_ITEM.findall((cell or "").strip("[]")) for cell in cells.to_pylist()]
        lengths = np.array([len(row) for row in rows], np.int64)
        items = strings(item for row in rows for item in row)
        return to_lists(lengths, items, flags(cells.is_valid()))
    inner = pc.ascii_trim(cells, "[](){} \t\r\n")
    by_commas = quoted or _contains(inner, b",")
    lists = pc.split_pattern(inner, ",") if by_commas else pc.ascii_split_whitespace(inner)
    lengths, items = list_lengths(lists), pc.ascii_trim_whitespace(lists.flatten())
    empty = to_numpy(pc.binary_length(inner), np.int32, 1) == 0
    if empty.any():
        items = items.filter(to_arrow(~np.repeat(empty, lengths)))
    return to_lists(np.where(empty, 0, lengths), items, flags(cells.is_valid()))


def _unquoted(cells: pa.Array, quotes: str = "\"'") -> pa.Array:
    if not any(_contains(cells, quote.encode()) for quote in quotes):
        return cells
    if quotes == '"':
        plain = pc.ascii_trim(cells, quotes)
    else:
        plain = pc.replace_substring_regex(cells, r"""(?s)^"(.*)"$|^'(.*)'$""", r"\1\2")
    if not _contains(cells, b"\\"):
        return plain
    escaped = pc.match_substring_regex(cells, rf"(?s)^[{quotes}].*\\")
    encoded = cells.filter(escaped).dictionary_encode()
    decoded = strings(map(_unescaped, encoded.dictionary.to_pylist())).take(encoded.indices)
    return pc.replace_with_mask(plain, to_arrow(flags(escaped)), decoded)


def _unescaped(literal: str) -> str:
    """The text of a JSON or Python string. One with a broken escape is taken as it stands."""
    inner = literal[1:-1]
    if literal[0] == "'":
        inner = inner.replace("\\'", "'").replace('"', '\\"').replace("\\x", "\\u00")
    with suppress(ValueError):
        return json.loads(f'"{inner}"', strict=False)
    return literal[1:-1]


def _number_items(items: pa.Array) -> pa.Array:
    if (numbers := _floats(items)) is not None:
        return numbers
    return _floats_or_text(_without(_unquoted(items), _NULL_NUMBERS))


def _as_scalar(cells: pa.Array, scalar: str | None) -> pa.Array:
    if scalar == "float":
        return _number_items(cells)
    cells = _without(cells, _NULL_VALUES)
    if scalar in (None, "text"):
        return _unquoted(cells)
    return cells.cast(pa.bool_() if scalar == "bool" else pa.int64())


def _scalar_type(cells: pa.Array, known: CellType) -> str:
    """The known type, if that holds them, or else the narrowest."""
    forms = sorted(_SCALARS.items(), key=lambda form: form[0] != known.scalar)
    return first_form(cells, forms) or "text"


def _floats(cells: pa.Array) -> pa.Array | None:
    for arrow_type in (pa.float64(), pa.bool_()):
        with suppress(pa.ArrowInvalid):
            cells[:_PROBE].cast(arrow_type)
            return cells.cast(arrow_type).cast(pa.float64())
    return None


def _floats_or_text(cells: pa.Array) -> pa.Array:
    if (numbers := _floats(cells)) is None:
        cells = pc.replace_substring_regex(cells, "(?i)^true$", "1")
        cells = pc.replace_substring_regex(cells, "(?i)^false$", "0")
        numbers = _floats(cells)
    return cells if numbers is None else numbers
