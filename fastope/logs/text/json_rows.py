"""The lines of a block of JSON Lines, as objects that are still text."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastope.errors import InputError
from fastope.logs.arrays import flags, nulled, strings, to_arrow, to_numpy
from fastope.logs.text.blocks import Block, excerpt
from fastope.logs.text.json_objects import object_keys

_CELLS_AT_ONCE = 2**22


class JsonRows(NamedTuple):
    """The lines of a block that are not blank."""

    objects: pa.Array  # as text; null for an array or a damaged line
    is_array: np.ndarray
    is_damaged: np.ndarray
    lines: np.ndarray

    def first(self) -> dict[str, Any]:
        """The first object, as a sample of the keys and their shapes."""
        return next((decoded(cell.as_py()) for cell in self.objects if cell.is_valid), None) or {}

    def runs(self, columns: int) -> Iterator["JsonRows"]:
        """Short enough for this many columns, however few of them each row fills."""
        step = max(_CELLS_AT_ONCE // (columns + 1), 1)
        for start in range(0, len(self.objects), step):
            yield JsonRows(*(each[start : start + step] for each in self))


def json_rows(block: Block, is_vw: bool) -> JsonRows:
    """Told apart by their first characters. Only Vowpal Wabbit's logs may have arrays."""
    texts = block.lines()
    lines = np.arange(len(texts))
    if not flags(pc.starts_with(texts, "{")).all():
        texts = pc.ascii_trim_whitespace(texts)
        lines = np.flatnonzero(to_numpy(pc.binary_length(texts), np.int32))
        texts = texts.take(to_arrow(lines))
    is_object, is_array = (flags(pc.starts_with(texts, bracket)) for bracket in "{[")
    if is_array.any() and not is_vw:
        raise InputError(
            f"{block.position.where(lines[is_array.argmax()])}: this starts a JSON array, and each "
            "line must hold one object. To convert an array, run: jq -c '.[]'. For Decision "
            "Service JSON, pass --format dsjson."
        )
    return JsonRows(nulled(texts, ~is_object), is_array, ~is_object & ~is_array, lines)


def checked(rows: JsonRows, block: Block, skip_invalid: bool) -> tuple[JsonRows, list[str]]:
    """The rows with only valid objects, and their keys. They are `rows` if none needed mending."""
    keys, irregular = object_keys(rows.objects)
    if irregular.any():
        objects = _rewritten(rows.objects, irregular)
        keys, irregular = object_keys(objects)
        rows = rows._replace(
            objects=nulled(objects, irregular), is_damaged=rows.is_damaged | irregular
        )
    if rows.is_damaged.any() and not skip_invalid:
        line = rows.lines[rows.is_damaged.argmax()]
        raise InputError(
            f"{block.position.where(line)}: {excerpt(block.lines()[line].as_py())} is not a JSON "
            "object. Each line must hold one whole object. Is the file cut short, or printed with "
            "indentation? To drop and count such lines, use --on-invalid skip, without --where or "
            "--derive."
        )
    return rows, keys


def decoded(text: str | None) -> Any:
    """None if Python cannot read it."""
    with suppress(ValueError, RecursionError):
        return json.loads(text or "null", strict=False)
    return None


def _rewritten(objects: pa.Array, rows: np.ndarray) -> pa.Array:
    """Python keeps the last of a repeated key, and takes half an emoji or a raw tab in a string."""
    values = map(decoded, objects.filter(to_arrow(rows)).to_pylist())
    texts = ["{" if value is None else json.dumps(value, ensure_ascii=False) for value in values]
    return pc.replace_with_mask(objects, to_arrow(rows), strings(texts))
