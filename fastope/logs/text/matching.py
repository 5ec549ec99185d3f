"""Searching cells of text, and taking off their quotes."""

import json
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastope.logs.arrays import flags, strings, to_arrow

SAMPLE = 16  # cells tried first, where failing on all of them would be slow


def holds(cells: pa.Array, piece: bytes) -> bool:
    """False only if no cell holds the piece. Much faster than searching cell by cell."""
    data = cells.buffers()[2]
    return data is not None and piece in data.to_pybytes()


def among(cells: pa.Array, values: pa.Array) -> np.ndarray:
    return flags(pc.is_in(cells, value_set=values))


def all_match(cells: pa.Array, pattern: str) -> bool:
    pieces = (cells[:SAMPLE], cells[SAMPLE:])
    return all(
        flags(pc.match_substring_regex(p, f"^(?:{pattern})$")).all() for p in pieces if len(p)
    )


def any_match(cells: pa.Array, pattern: str) -> bool:
    return bool(flags(pc.match_substring_regex(cells, pattern)).any())


def unquoted(cells: pa.Array, quotes: str = "\"'") -> pa.Array:
    if not any(holds(cells, quote.encode()) for quote in quotes):
        return cells
    if quotes == '"':
        plain = pc.ascii_trim(cells, quotes)
    else:
        plain = pc.replace_substring_regex(cells, r"""(?s)^"(.*)"$|^'(.*)'$""", r"\1\2")
    if not holds(cells, b"\\"):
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
