"""Cells that a scanner has found, still where they lie in their block."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastope.logs.arrays import Bytes, between, flags, pooled, to_arrow, to_lists, to_numpy
from fastope.logs.batch import MAX_ACTIONS, Kind
from fastope.logs.text.blocks import Block
from fastope.logs.text.cells import Column, Guess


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
        return self._lists()[0] if self._starts_with_list() else self._floats(column)

    def surveyed(self, column: Column) -> tuple[Guess, pa.Array | None]:
        """As `column.guess`; and the cells as floats or lists of floats, if all are plain."""
        from fastope.kernels.decimals import NULL, OTHER, UNUSUAL

        if self.places.size and self._starts_with_list():
            lists, seen = self._lists()
            if lists is None or seen & UNUSUAL:
                return column.guess(self.text()), None
            return Guess(_scalar(seen), True), lists
        values, forms, seen = self._parsed(column, discern=True)
        guess = Guess(scalar, False) if (scalar := _scalar(seen)) else Guess()
        if seen & (UNUSUAL | OTHER):
            rest = self.text(np.flatnonzero(forms & (UNUSUAL | OTHER)))
            return guess.widened(column.guess(rest)), None
        return guess, to_arrow(values, forms != NULL if seen & NULL else None)

    def _starts_with_list(self) -> bool:
        first = self.places[0 if self.places[0] >= 0 else (self.places >= 0).argmax()]
        return first >= 0 and self.data[self.edges[first]] == ord("[")

    def _parsed(self, column: Column, discern: bool | None) -> tuple[np.ndarray, np.ndarray, int]:
        """Each cell's value and form, and the union of the forms."""
        from fastope.kernels.decimals import parse_numbers

        bits, forms = pooled(self.places.size, np.uint64), pooled(self.places.size, np.uint8)
        point = ord("," if column.spelling.decimal_comma else ".")
        codes = byte_codes(self.data)
        seen = parse_numbers(codes, self.edges, self.places, point, bits, forms, discern)
        return bits.view(np.float64), forms, seen

    def _floats(self, column: Column) -> pa.Array | None:
        from fastope.kernels.decimals import NULL, OTHER

        values, forms, seen = self._parsed(column, discern=None)
        if seen < NULL:
            return to_arrow(values)
        valid = forms < NULL
        if not (rows := np.flatnonzero(forms == OTHER)).size:
            return to_arrow(values, valid)
        subset = column._replace(locate=lambda row: column.locate(int(rows[row])))
        others = subset.read(self.text(rows), Kind.NUMBER)
        if others.type != pa.float64():
            return None
        values[rows], valid[rows] = to_numpy(others, np.float64), flags(others.is_valid())
        return to_arrow(values, valid)

    def _lists(self) -> tuple[pa.Array | None, int]:
        """With the union of their items' forms."""
        from fastope.kernels.decimals import parse_number_lists

        # At a null's place, both edges are clipped to the first.
        sizes = self.edges.take(self.places + 1, mode="clip") - self.edges.take(
            self.places, mode="clip"
        )
        room = int(sizes.sum()) // 2 + 1
        bits, lengths = pooled(room, np.uint64), pooled(self.places.size, np.int64)
        codes = byte_codes(self.data)
        count, seen = parse_number_lists(codes, self.edges, self.places, bits, lengths)
        if count < 0 or lengths.max() > MAX_ACTIONS:
            return None, seen
        items = to_arrow(bits[:count].view(np.float64))
        return to_lists(np.maximum(lengths, 0), items, lengths >= 0), seen


Table = Mapping[str, pa.Array | Spans]


def _scalar(forms: int) -> str | None:
    from fastope.kernels.decimals import DECIMAL, WHOLE

    return "float" if forms & DECIMAL else "int" if forms & WHOLE else None


def as_text(table: Table) -> dict[str, pa.Array]:
    return {name: c.text() if isinstance(c, Spans) else c for name, c in table.items()}


def byte_codes(data: Bytes) -> np.ndarray:
    """Always read-only, so that a kernel compiles once."""
    codes = np.frombuffer(data, np.uint8)
    codes.flags.writeable = False
    return codes
