"""The values of JSON objects, one a line, as cells under their keys."""

import json
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from fastope.errors import InputError
from fastope.kernels.json_fields import FINE, TOO_MANY_KEYS, find_fields, is_cached
from fastope.logs.arrays import Bytes, pooled
from fastope.logs.text.blocks import LINE_END, Block, count_lines, shown
from fastope.logs.text.matching import unescaped
from fastope.logs.text.spans import Allowance, Spans, byte_codes

MAX_KEYS = 10_000
_TABLE_SLOTS = 2**15
_SHORTEST_FIELD = len(b'"":0,')
_CELLS_AT_ONCE = 2**22
_EXPLAINED_BYTES = 2**20
# Loading the kernel from Numba's cache takes milliseconds, where compiling it takes seconds.
INTERPRETED = Allowance(2**16 if is_cached() else 2**21)


class Fields:
    """A block's rows. A line that starts with "[" is a row without values, marked in `lists`."""

    def __init__(self, block: Block) -> None:
        self.block = block
        data = block.data
        if data[-1:] not in (b"\n", b"\r"):
            data = b"".join([data, b"\n"])
        most = len(data) // _SHORTEST_FIELD + 1
        lines = count_lines(data)
        sizes = (lines, lines + 1, most, most, 2 * most + 1, 2 * MAX_KEYS)
        outputs = [pooled(size, np.int32) for size in sizes]
        status, self.rows, count = _scan(block, data, *outputs, np.full(_TABLE_SLOTS, -1, np.int32))
        starts, firsts, self._keys, self._rows, edges, key_edges = outputs
        if status == TOO_MANY_KEYS:
            raise too_many_keys(block.where(int(starts[self.rows - 1])))
        if status != FINE:
            raise _broken(block, int(starts[self.rows - 1]))
        self._starts, self._firsts = starts[: self.rows], firsts[: self.rows + 1]
        fields = self._firsts[-1]
        edges[2 * fields] = len(data)
        self._data, self._edges = data, edges[: 2 * fields + 1]
        self.names = [
            unescaped(str(data[start:stop], errors="replace")).encode(errors="replace").decode()
            for start, stop in key_edges[: 2 * count].reshape(-1, 2).tolist()
        ]
        self.lists = np.frombuffer(data, np.uint8)[self._starts] == ord("[")

    def where(self, row: int) -> str:
        return self.block.where(int(self._starts[row]))

    def locator(self, rows: range) -> Callable[[int], str]:
        return self.block.locator(self._starts[rows.start : rows.stop].copy())

    def hold_lists(self, names: Collection[str]) -> bool:
        """Whether the first value of any of these keys is a list."""
        keys = self._keys[: self._firsts[-1]]
        for key, name in enumerate(self.names):
            if name in names and keys.size:
                field = (keys == key).argmax()
                if keys[field] == key and self._data[self._edges[2 * field]] == ord("["):
                    return True
        return False

    def cells(self, names: Sequence[str]) -> Iterator[tuple[range, dict[str, Spans]]]:
        """Runs of rows and their cells. Where a row has a key twice, the last value counts."""
        slots = {name: slot for slot, name in enumerate(names)}
        slot_of_key = np.array([slots.get(name, len(names)) for name in self.names], np.intp)
        step = max(_CELLS_AT_ONCE // (len(names) + 1), 1)
        for start in range(0, self.rows, step):
            rows = range(start, min(start + step, self.rows))
            found = self._found(rows, slot_of_key, len(names) + 1)
            yield rows, {name: self._column(found[slot], start) for name, slot in slots.items()}

    def _found(self, rows: range, slot_of_key: np.ndarray, slots: int) -> np.ndarray:
        """For each slot and row, the value's place among the edges, or −1."""
        first, last = self._firsts[rows.start], self._firsts[rows.stop]
        targets = pooled(last - first, np.intp)
        targets[:] = self._keys[first:last]
        np.take(slot_of_key * len(rows) - rows.start, targets, out=targets, mode="clip")
        targets += self._rows[first:last]
        found = pooled(slots * len(rows), np.int32)
        found.fill(-1)
        found[targets] = np.arange(2 * first, 2 * last, 2, dtype=np.int32)
        return found.reshape(slots, len(rows))

    def _column(self, found: np.ndarray, start: int) -> Spans:
        def decode(cells: pa.Array, rows: np.ndarray) -> pa.Array:
            return self.block.decode(cells, lambda k: int(self._starts[start + rows[k]]))

        return Spans(self._data, self._edges, found, decode)


def too_many_keys(where: str) -> InputError:
    return InputError(f"{where}: the objects have more than the limit of {MAX_KEYS:,} keys.")


def _scan(block: Block, data: Bytes, *outputs: np.ndarray) -> Any:
    if INTERPRETED.is_spent(block):
        return find_fields(byte_codes(data), *outputs)
    return find_fields.py_func(bytes(data), *(output.data for output in outputs))


def _broken(block: Block, start: int) -> InputError:
    end = LINE_END.search(block.data, start)
    line = bytes(block.data[start : end.start() if end else None])
    detail = ""
    if len(line) <= _EXPLAINED_BYTES:
        try:
            json.loads(line.decode(errors="replace"))
        except json.JSONDecodeError as error:
            detail = f" ({error.msg.removesuffix(' at')} at character {error.pos + 1})"
        except (RecursionError, ValueError):
            pass
    return InputError(
        f"{block.where(start)}: {shown(line)} is not a JSON object{detail}. Each line must hold "
        "one whole object. Is the file cut short, or printed with indentation?"
    )
