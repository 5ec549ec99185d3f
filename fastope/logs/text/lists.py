"""Cells that hold lists."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastope.logs.arrays import (
    flags,
    list_lengths,
    strings,
    to_arrow,
    to_lists,
    to_numpy,
)
from fastope.logs.batch import MAX_ACTIONS
from fastope.logs.text.matching import all_match, holds

_SIMPLY_QUOTED = r"""^\[\s*(("[^",\\\]\[]*"|'[^',\\\]\[]*')\s*,\s*)*("[^",\\]*"|'[^',\\]*')\s*\]$"""
_ITEM = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|[^\s,]+""", re.DOTALL)


def too_long(cells: pa.Array) -> int | None:
    """The first row with more than MAX_ACTIONS items."""
    for row in np.flatnonzero(to_numpy(pc.binary_length(cells), np.int32) > MAX_ACTIONS).tolist():
        cell = cells[row].as_py()
        if max(cell.count(","), len(cell.split(None, MAX_ACTIONS)) - 1) >= MAX_ACTIONS:
            return row
    return None


def split_items(cells: pa.Array) -> pa.Array:
    """Lists as JSON, Python, NumPy and SQL print them, split into items that keep their quotes."""
    if holds(cells, b"np."):
        cells = pc.replace_substring_regex(cells, r"np\.[a-z]+\d*_?\(([^()]*)\)", r"\1")
    quoted = holds(cells, b'"') or holds(cells, b"'")
    if quoted and not all_match(cells.drop_null(), _SIMPLY_QUOTED):
        rows = [_ITEM.findall((cell or "").strip("[]")) for cell in cells.to_pylist()]
        lengths = np.array([len(row) for row in rows], np.int64)
        items = strings(item for row in rows for item in row)
        return to_lists(lengths, items, flags(cells.is_valid()))
    inner = pc.ascii_trim(cells, "[](){} \t\r\n")
    by_commas = quoted or holds(inner, b",")
    lists = pc.split_pattern(inner, ",") if by_commas else pc.ascii_split_whitespace(inner)
    lengths, items = list_lengths(lists), pc.ascii_trim_whitespace(lists.flatten())
    empty = to_numpy(pc.binary_length(inner), np.int32, 1) == 0
    if empty.any():
        items = items.filter(to_arrow(~np.repeat(empty, lengths)))
    return to_lists(np.where(empty, 0, lengths), items, flags(cells.is_valid()))
