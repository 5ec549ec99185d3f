"""JSON Lines: one object a line, whose keys are the columns."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastope.errors import InputError
from fastope.logs.arrays import flags, strings, to_arrow
from fastope.logs.batch import Batch, Kind, Request
from fastope.logs.files.file import LogFile
from fastope.logs.formats import Part, once_for_file
from fastope.logs.names import select_typed
from fastope.logs.text.blocks import Block, TextFile, TextFormat, scanning_threads
from fastope.logs.text.cells import FLOAT, UNKNOWN, CellReader
from fastope.logs.text.framing import LINES
from fastope.logs.text.json_objects import object_values, struct_lists
from fastope.logs.text.json_rows import JsonRows, checked, json_rows
from fastope.logs.text.json_schema import JsonSchema
from fastope.parallel.pool import chain_in_order


class JsonLines(TextFormat):
    def read(self, file: LogFile, part: Part | None, request: Request) -> Iterator[Batch]:
        with TextFile(file) as text:
            for batch, rows in read_objects(text, part, request, is_vw=False):
                yield with_damage(batch, rows.is_damaged, request)


def read_objects(
    text: TextFile, part: Part | None, request: Request, *, is_vw: bool
) -> Iterator[tuple[Batch, JsonRows]]:
    """Batches with a row for each line. Vowpal Wabbit's logs may also have lines of arrays."""
    find = partial(JsonSchema, text, request, is_vw, scanning_threads(part, request))
    read = partial(_read_block, once_for_file(part, request, find), request)
    return chain_in_order(read, text.blocks(part, LINES), request.threads, ahead=1)


def with_damage(batch: Batch, is_damaged: np.ndarray, request: Request) -> Batch:
    """A damaged line gets words for numbers, since a null could pass for a missing reward."""
    if not is_damaged.any():
        return batch
    columns, words = dict(batch.columns), strings(["a damaged line"] * is_damaged.sum())
    for name, array in batch.columns.items():
        if request.columns.get(name) is Kind.NUMBER and not pa.types.is_nested(array.type):
            cells = array.cast(pa.string())
            columns[name] = pc.replace_with_mask(cells, to_arrow(is_damaged), words)
    return replace(batch, columns=columns)


def _read_block(
    schema: JsonSchema, request: Request, block: Block
) -> Iterator[tuple[Batch, JsonRows]]:
    rows, keys = json_rows(block, schema.is_vw), schema.keys
    if not schema.is_checked:
        if keys and (batch := _Columns(schema, request, keys, block, rows).read_strictly(rows)):
            yield batch, rows
            return
        rows, found = checked(rows, block, request.skip_invalid)
        keys = schema.keys_with(found)
    if keys:
        columns = _Columns(schema, request, keys, block, rows)
        yield from ((columns.read(run), run) for run in rows.runs(len(columns.sql_types)))


class _Columns:
    """Reads numbers in the shape that they have in a block's first object, and the rest as text."""

    def __init__(
        self, schema: JsonSchema, request: Request, keys: list[str], block: Block, rows: JsonRows
    ) -> None:
        self._types, self._request, self._position = schema.types, request, block.position
        first = rows.first()
        scalars = {key for key, value in first.items() if isinstance(value, int | float | str)}
        self._selection = select_typed(
            request, keys, block.position.file, lambda k: k not in scalars
        )
        self._lists = {key for key in self._selection.kinds if isinstance(first.get(key), list)}
        self.sql_types = dict.fromkeys(self._selection.kinds, "JSON")
        for key, kind in self._selection.kinds.items():
            if kind is Kind.NUMBER or self._types.get(key) == FLOAT:
                self.sql_types[key] = "DOUBLE[]" if key in self._lists else "DOUBLE"

    def read_strictly(self, rows: JsonRows) -> Batch | None:
        """Unless a key may yet appear, one strict reading also shows that the lines are sound."""
        request = self._request
        needed = request.columns.keys() - (set() if self._lists else request.indexes)
        if request.everything or rows.is_damaged.any() or needed - self._selection.sources.keys():
            return None
        try:
            values = object_values(rows.objects, self.sql_types, strict=True)
        except InputError:
            return None
        return self._batch(rows, values)

    def read(self, rows: JsonRows) -> Batch:
        """Of rows that have been checked."""
        values = object_values(rows.objects, self.sql_types)
        # DuckDB gives null for a word too, and the two must be told apart.
        unsure = [key for key in values if _has_null_numbers(values[key], rows.objects.null_count)]
        return self._batch(
            rows, values | object_values(rows.objects, dict.fromkeys(unsure, "JSON"))
        )

    def _batch(self, rows: JsonRows, values: dict[str, pa.Array]) -> Batch:
        selection, locate = self._selection, self._position.locator(rows.lines)
        for key, cells in values.items():
            kind = selection.kinds[key]
            if cells.type != pa.string():
                continue
            if kind is Kind.ID and flags(pc.starts_with(cells, "[{")).any():
                values[key] = struct_lists(cells)  # candidates with their features
            else:
                reader = CellReader(key, locate, is_json=True)
                values[key] = reader.read(cells, kind, self._types.get(key, UNKNOWN))
        columns = selection.assemble(values.__getitem__)
        return Batch(columns, len(rows.objects), locate, selection.ids)


def _has_null_numbers(array: pa.Array, expected: int) -> bool:
    if pa.types.is_list(array.type) and array.values.null_count:
        return True
    return array.type != pa.string() and array.null_count > expected
