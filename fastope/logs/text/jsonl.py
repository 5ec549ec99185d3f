"""JSON Lines: one object a line, whose keys are the columns."""

import json
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastope.errors import InputError
from fastope.logs.arrays import flags, nulled, strings, to_arrow, to_numpy
from fastope.logs.batch import Batch, Kind, Request
from fastope.logs.fields import lacks_json_field
from fastope.logs.files.file import LogFile
from fastope.logs.names import Selection, find_column, missing_column, select_columns
from fastope.logs.projection import select_typed
from fastope.logs.sizing import sliced
from fastope.logs.text.blocks import (
    LINES,
    Block,
    Part,
    TextFile,
    TextFormat,
    excerpt,
    once_for_file,
)
from fastope.logs.text.cells import (
    FLOAT,
    TEXT,
    UNKNOWN,
    CellReader,
    CellType,
    untyped_columns,
    widen,
)
from fastope.logs.text.json_objects import object_keys, object_values, struct_lists

MAX_KEYS = 10_000
_CELLS_AT_ONCE = 2**22
_VW_KEYS = {"_label_cost", "_label_Cost", "_label", "_label_ca", "_multi", "_outcomes"}

Types = dict[str, CellType]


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


class JsonLines(TextFormat):
    def read(self, file: LogFile, part: Part | None, request: Request) -> Iterator[Batch]:
        with TextFile(file) as text:
            for batch, rows in read_objects(text, part, request, is_vw=False):
                yield from sliced(with_damage(batch, rows.is_damaged, request), request)


def read_objects(
    text: TextFile, part: Part | None, request: Request, *, is_vw: bool
) -> Iterator[tuple[Batch, JsonRows]]:
    """Batches with a row for each line. Vowpal Wabbit's logs may also have lines of arrays."""
    names, types = once_for_file(part, repr(request), lambda: _scan_schema(text, request, is_vw))
    for block in text.blocks(part, LINES):
        rows = _rows(block, is_vw)
        first = rows.first()
        runs: Iterable[tuple[JsonRows, dict[str, pa.Array]]] | None = None
        if names and not request.everything and not rows.is_damaged.any():
            selection = _select(request, names, first, text.name)
            # Unless a key may yet appear, one strict reading also shows that the lines are sound.
            has_lists = any(isinstance(first.get(key), list) for key in selection.kinds)
            needed = request.columns.keys() - (set() if has_lists else request.indexes)
            if needed <= selection.sources.keys():
                with suppress(InputError):
                    runs = [(rows, _values(rows, selection, first, types, strict=True))]
        if runs is None:
            rows, names = _checked(rows, names, request, block)
            if not names:
                continue
            selection = _select(request, names, first, text.name)
            runs = (
                (run, _values(run, selection, first, types))
                for run in rows.runs(len(selection.kinds))
            )
        for run, values in runs:
            locate = block.position.locator(run.lines)
            columns = {
                key: _column(
                    cells, selection.kinds[key], CellReader(key, locate, is_json=True), types
                )
                for key, cells in values.items()
            }
            assembled = selection.assemble(columns.__getitem__)
            yield Batch(assembled, len(run.objects), locate, untyped_columns(selection)), run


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


def decoded(text: str | None) -> Any:
    """None if Python cannot read it."""
    with suppress(ValueError, RecursionError):
        return json.loads(text or "null", strict=False)
    return None


def _select(request: Request, names: list[str], first: dict[str, Any], where: str) -> Selection:
    def may_be_list(key: str) -> bool:
        return not isinstance(first.get(key), int | float | str)

    return select_typed(request, names, where, may_be_list)


def _values(
    rows: JsonRows, selection: Selection, first: dict[str, Any], types: Types, strict: bool = False
) -> dict[str, pa.Array]:
    """Numbers in the shape that they have in the `first` object, and all else as JSON text."""
    sql_types = dict.fromkeys(selection.kinds, "JSON")
    for key, kind in selection.kinds.items():
        if kind is Kind.NUMBER or types.get(key) == FLOAT:
            sql_types[key] = "DOUBLE[]" if isinstance(first.get(key), list) else "DOUBLE"
    values = object_values(rows.objects, sql_types, strict=strict)
    if strict:
        return values
    # DuckDB gives null for a word too, and the two must be told apart.
    unsure = [k for k, array in values.items() if _has_null_numbers(array, rows.objects.null_count)]
    return values | object_values(rows.objects, dict.fromkeys(unsure, "JSON"))


def _column(cells: pa.Array, kind: Kind, reader: CellReader, types: Types) -> pa.Array:
    if cells.type != pa.string():
        return cells
    if kind is Kind.ID and flags(pc.starts_with(cells, "[{")).any():
        return struct_lists(cells)  # candidates with their features
    return reader.read(cells, kind, types.get(reader.column, UNKNOWN))


def _has_null_numbers(array: pa.Array, expected: int) -> bool:
    if pa.types.is_list(array.type) and array.values.null_count:
        return True
    return array.type != pa.string() and array.null_count > expected


def _scan_schema(text: TextFile, request: Request, is_vw: bool) -> tuple[list[str], Types]:
    """Read on until every required key is seen, or to the end if types have to be inferred."""
    required = [each for each in request.columns.items() if each[0] not in request.optional]
    lenient = replace(request, optional=frozenset(request.columns))
    names = strings(_rows(text.head(lines=1), is_vw).first()).to_pylist()
    types: Types = {}
    fields_seen: set[str] = set()

    def unseen_fields(names: list[str]) -> dict[str, tuple[str, str]]:
        """Each dotted name's key and path. A misspelt one must not pass for a column of nulls."""
        selection = select_columns(lenient, names, text.name)
        unseen = selection.paths.keys() - request.optional - fields_seen
        return {name: (str(selection.sources[name]), selection.paths[name]) for name in unseen}

    def lacks_keys() -> bool:
        absent = (find_column(*each, names, text.name) is None for each in required)
        return any(absent) or bool(unseen_fields(names))

    def free_keys(names: list[str]) -> list[str]:
        kinds = select_columns(lenient, names, text.name).kinds
        return [key for key, kind in kinds.items() if kind is Kind.ANY]

    def infer(block: Block) -> tuple[list[str], Types, list[str]]:
        rows, seen = _checked(_rows(block, is_vw), names, request, block)
        free, found = free_keys(seen), dict(types)
        for run in rows.runs(len(free)):
            _infer_types(run.objects, free, found)
        fields = [n for n, at in unseen_fields(seen).items() if _has_field(rows.objects, *at)]
        return seen, found, fields

    needs_types = request.everything or Kind.ANY in request.columns.values()
    if needs_types or lacks_keys():
        with closing(text.scan(infer, request.scanning_threads, LINES)) as results:
            for seen, found, fields in results:
                names = list(dict.fromkeys(names + seen))
                widen(types, found)
                fields_seen.update(fields)
                is_settled = all(types.get(key) == TEXT for key in free_keys(names))
                if is_settled and not request.everything and not lacks_keys():
                    break
    if not is_vw and lacks_keys() and _VW_KEYS.intersection(names):
        raise InputError(f"{text.name} looks like Vowpal Wabbit's JSON. Pass --format dsjson.")
    for name, (key, path) in sorted(unseen_fields(names).items()):
        raise missing_column(name, names, text.name, f" No line has {path!r} inside {key!r}.")
    return names, types


def _has_field(objects: pa.Array, key: str, path: str) -> bool:
    cells = CellReader(is_json=True).read(object_values(objects, {key: "JSON"})[key], Kind.ANY)
    return not lacks_json_field(cells, path)


def _infer_types(objects: pa.Array, keys: list[str], types: Types) -> None:
    open_keys = [key for key in keys if types.get(key) != TEXT]
    for key, cells in object_values(objects, dict.fromkeys(open_keys, "JSON")).items():
        types[key] = CellReader(is_json=True).infer(cells, types.get(key, UNKNOWN))


def _rows(block: Block, is_vw: bool) -> JsonRows:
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


def _checked(
    rows: JsonRows, names: list[str], request: Request, block: Block
) -> tuple[JsonRows, list[str]]:
    """The rows with only valid objects, and `names` with their further keys."""
    objects, is_array, _, lines = rows
    where = block.position.locator(lines)
    keys, irregular = object_keys(objects)
    if irregular.any():
        objects = _rewritten(objects, irregular)
        keys, irregular = object_keys(objects)
        objects = nulled(objects, irregular)
    is_damaged = flags(objects.is_null()) & ~is_array
    if is_damaged.any() and not request.skip_invalid:
        row = int(is_damaged.argmax())
        line = block.lines()[lines[row]].as_py()
        raise InputError(
            f"{where(row)}: {excerpt(line)} is not a JSON object. Each line must "
            "hold one whole object. Is the file cut short, or printed with indentation? To drop "
            "and count such lines, use --on-invalid skip, without --where or --derive."
        )
    names = list(dict.fromkeys(names + keys))
    if len(names) > MAX_KEYS:
        raise InputError(f"{where(0)}: the objects have more than the limit of {MAX_KEYS:,} keys.")
    return JsonRows(objects, is_array, is_damaged, lines), names


def _rewritten(objects: pa.Array, rows: np.ndarray) -> pa.Array:
    """Python keeps the last of a repeated key, and takes half an emoji or a raw tab in a string."""
    values = map(decoded, objects.filter(to_arrow(rows)).to_pylist())
    texts = ["{" if value is None else json.dumps(value, ensure_ascii=False) for value in values]
    return pc.replace_with_mask(objects, to_arrow(rows), strings(texts))
