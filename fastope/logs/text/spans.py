"""Cells that a scanner has found, still where they lie in their block."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastope.logs.arrays import Bytes, between, flags, pooled, to_arrow, to_lists, to_numpy
from fastope.logs.batch import MAX_ACTIONS, Kind
from fastope.logs.text.blocks import Block
from fastope.logs.text.cells import Column


class Allowance:
    """Compiling a kernel takes seconds, so a process does without it for its first bytes."""

    def __init__(self, size: int) -> None:
        self.size = self.left = size

    def is_spent(self, block: Block) -> bool:
        """Spend it on a block, or at once on a file that is too large for it."""
        self.left = -1 if (block.text.size or 0) > self.size else self.left - len(block.data)
        return self.left < 0


# Arrow parses this much text. Either way the values are the same to the last bit.
SMALL_TEXT = Allowance(2**24)


class Spans(NamedTuple):
    """Cell k lies between `edges[places[k]]` and the next edge, and is null at a negative place."""

    data: Bytes
    edges: np.ndarray
    places: np.ndarray
    # Makes text of cells, given them and their rows.
    decode: Callable[[pa.Array, np.ndarray], pa.Array]

    def text(self, rows: np.ndarray | None = None) -> pa.Array:
        places = self.places if rows is None else self.places[rows]
        cells = between(self.data, self.edges).take(to_arrow(places, places >= 0))
        return self.decode(cells, np.arange(len(places)) if rows is None else rows)

    def numbers(self, column: Column) -> pa.Array | None:
        """Floats or lists of floats, as `column` would read them; None if it has to."""
        if not self.places.size:
            return None
        first = self.places[0 if self.places[0] >= 0 else (self.places >= 0).argmax()]
        is_list = first >= 0 and self.data[self.edges[first]] == ord("[")
        return self._lists() if is_list else self._floats(column)

    def _floats(self, column: Column) -> pa.Array | None:
        from fastope.kernels.decimals import OTHER, PARSED, parse_numbers

        bits, outcomes = pooled(self.places.size, np.uint64), pooled(self.places.size, np.uint8)
        point = ord("," if column.spelling.decimal_comma else ".")
        parsed = parse_numbers(
            byte_codes(self.data), self.edges, self.places, point, bits, outcomes
        )
        values = bits.view(np.float64)
        if parsed == values.size:
            return to_arrow(values)
        valid = outcomes == PARSED
        if not (rows := np.flatnonzero(outcomes == OTHER)).size:
            return to_arrow(values, valid)
        subset = column._replace(locate=lambda row: column.locate(int(rows[row])))
        others = subset.read(self.text(rows), Kind.NUMBER)
        if others.type != pa.float64():
            return None
        values[rows], valid[rows] = to_numpy(others, np.float64), flags(others.is_valid())
        return to_arrow(values, valid)

    def _lists(self) -> pa.Array | None:
        from fastope.kernels.decimals import parse_number_lists

        # At a null's place, both edges are clipped to the first.
        sizes = self.edges.take(self.places + 1, mode="clip") - self.edges.take(
            self.places, mode="clip"
        )
        room = int(sizes.sum()) // 2 + 1
        bits, lengths = pooled(room, np.uint64), pooled(self.places.size, np.int64)
        count = parse_number_lists(byte_codes(self.data), self.edges, self.places, bits, lengths)
        if count < 0 or lengths.max() > MAX_ACTIONS:
            return None
        items = to_arrow(bits[:count].view(np.float64))
        return to_lists(np.maximum(lengths, 0), items, lengths >= 0)


def as_text(table: Mapping[str, pa.Array | Spans]) -> dict[str, pa.Array]:
    return {name: c.text() if isinstance(c, Spans) else c for name, c in table.items()}


def byte_codes(data: Bytes) -> np.ndarray:
    """Always read-only, so that a kernel compiles once."""
    codes = np.frombuffer(data, np.uint8)
    codes.flags.writeable = False
    return codes
