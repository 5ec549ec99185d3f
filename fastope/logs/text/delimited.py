"""CSV and TSV, parsed by Arrow a block at a time."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import accumulate, compress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from fastope.errors import InputError
from fastope.logs.arrays import flags, strings
from fastope.logs.batch import Batch, Kind, Request
from fastope.logs.files.file import LogFile
from fastope.logs.formats import Part, once_for_file
from fastope.logs.names import select_columns, select_typed
from fastope.logs.text.blocks import (
    Block,
    BlockPosition,
    TextFile,
    TextFormat,
    arrow_copy,
    decode,
    excerpt,
    scanning_threads,
)
from fastope.logs.text.cells import (
    FLOAT,
    NULL_NUMBERS,
    TEXT,
    UNKNOWN,
    CellReader,
    CellType,
    any_match,
    widen,
)
from fastope.logs.text.framing import CsvFraming
from fastope.logs.text.header import MAX_COLUMNS, Header, find_header
from fastope.parallel.pool import map_in_order

_VW_LINE = re.compile(rb"\s*(shared\s*|(ccb|slates) shared.*|(ca )?[-\d:.e ]*:[-\d:.e ]*)\|")
_SAMPLE_LINES = 2000


class Parsed(NamedTuple):
    """The rows of a block."""

    columns: dict[str, pa.Array]  # of text or floats
    rows: int
    line_of: Callable[[int], int]  # the line of the block on which a row starts


@dataclass(frozen=True)
class Delimited(TextFormat):
    usual_delimiter: str

    def read(self, file: LogFile, part: Part | None, request: Request) -> Iterator[Batch]:
        with TextFile(file) as text:
            table = once_for_file(part, request, partial(self._open, text, part, request))
            if table is not None:
                yield from table.batches(text, part, request.threads)

    def _open(self, text: TextFile, part: Part | None, request: Request) -> "CsvTable | None":
        header = find_header(text, request, self.usual_delimiter)
        if header and _VW_LINE.match(header.line):
            raise InputError(f"{text.name} looks like Vowpal Wabbit text. Pass --format vw.")
        return header and CsvTable(text, header, request, scanning_threads(part, request))


class CsvTable:
    """How the rows under one header are read. All the parts of a file share it."""

    def __init__(self, text: TextFile, header: Header, request: Request, threads: int) -> None:
        self._header = header
        self._framing = CsvFraming(header.delimiter, len(header.names))
        self._places = {name: str(place) for place, name in enumerate(header.names)}
        self._decimal_comma = False
        kinds = select_columns(request, header.names, text.name).kinds
        sample = self._sample(text, [n for n, kind in kinds.items() if kind is not Kind.ID])
        self._decimal_comma = _has_decimal_commas(sample.values(), header.delimiter)
        # Arrow converts the numbers itself, unless they start as lists or words.
        worded = {name for name, cells in sample.items() if _may_hold_lists(cells)}
        self._floats = {n for n, kind in kinds.items() if kind is Kind.NUMBER} - worded
        self._selection = select_typed(request, header.names, text.name, worded.__contains__)
        self._types = {n: UNKNOWN for n, kind in self._selection.kinds.items() if kind is Kind.ANY}
        if self._types:
            self._infer_types(text, threads)

    def batches(self, text: TextFile, part: Part | None, threads: int) -> Iterator[Batch]:
        selection, seen = self._selection, 0
        blocks = text.blocks(part, self._framing, self._header.end)
        parse = partial(self._parse, selection.names)
        for block, (columns, rows, line_of) in map_in_order(parse, blocks, threads):
            locate = partial(self._locate, text, part, seen, block.position, line_of)
            for name, cells in columns.items():
                if cells.type == pa.string():
                    reader = CellReader(name, locate, decimal_comma=self._decimal_comma)
                    inferred = self._types.get(name, UNKNOWN)
                    columns[name] = reader.read(cells, selection.kinds[name], inferred)
            assembled = selection.assemble(columns.__getitem__)
            yield Batch(assembled, rows, locate, selection.ids)
            seen += rows

    def _locate(
        self,
        text: TextFile,
        part: Part | None,
        seen: int,
        position: BlockPosition,
        line_of: Callable[[int], int],
        row: int,
    ) -> str:
        """A row of a block, before which its part has `seen` rows."""
        if part:
            seen += text.count_before(part, self._framing, self._header.end, "rows", self._count)
        return f"{text.name}, row {seen + row + 1} (line {position.number(line_of(row))})"

    def _count(self, block: Block) -> int:
        return self._parse(self._selection.names[:1], block).rows

    def _sample(self, text: TextFile, names: list[str]) -> dict[str, pa.Array]:
        """The first cells of some columns. A bad row is left for `_parse` to name."""
        lines = bytes(text.head().data[self._header.end :]).splitlines(True)[:_SAMPLE_LINES]
        head = arrow_copy(b"".join(lines).decode(errors="replace").encode())
        with suppress(pa.ArrowInvalid):
            table = self._read_csv(head, names, skip_ragged=True)
            return {name: table[self._places[name]].cast(pa.string()) for name in names}
        return dict.fromkeys(names, strings([]))

    def _infer_types(self, text: TextFile, threads: int) -> None:
        with closing(text.scan(self._types_in, threads, self._framing, self._header.end)) as scan:
            for found in scan:
                widen(self._types, found)
                if set(self._types.values()) == {TEXT}:
                    break
        self._floats = self._floats | {name for name, each in self._types.items() if each == FLOAT}

    def _types_in(self, block: Block) -> dict[str, CellType]:
        reader, known = CellReader(decimal_comma=self._decimal_comma), dict(self._types)
        columns = self._parse([name for name in known if known[name] != TEXT], block).columns
        return {name: reader.infer(cells, known[name]) for name, cells in columns.items()}

    def _parse(self, names: list[str], block: Block) -> Parsed:
        if self._header.spaced:  # Arrow takes a quote after a space for text
            delimiter = self._header.delimiter.encode()
            tight = bytes(block.data).replace(delimiter + b' "', delimiter + b'"')
            block = Block(arrow_copy(tight), block.position)
        table, line_of = self._rows(block, names)
        columns = {name: table[self._places[name]] for name in names}
        for name, cells in columns.items():
            if cells.type == pa.binary():
                columns[name] = decode(cells, lambda row: block.position.where(line_of(row)))
        return Parsed(columns, len(table), line_of)

    def _rows(self, block: Block, names: list[str]) -> tuple[pa.RecordBatch, Callable[[int], int]]:
        """Arrow would keep blank rows, and let a quote that is not closed swallow what follows."""
        table = self._table(block.buffer, names)
        if table is not None and not _may_have_blank_rows(table):
            if len(table) == block.line_count and not self._framing.ends_in_quotes(block.data):
                return table, int
            if self._framing.closes_every_quote(block.data):  # only a message needs the lines
                find_lines = cache(lambda: self._filled_records(block)[1])
                return table, lambda row: find_lines()[row]
        records, lines = self._filled_records(block)
        if table is None or len(table) != len(records):
            table = self._table(arrow_copy(b"".join(records) or b"\n"), names)
        if table is None or len(table) != len(records):
            raise self._ragged(records, block.position.locator(lines))
        return table, lines.item

    def _table(self, data: pa.Buffer, names: list[str]) -> pa.RecordBatch | None:
        """None if a row has too few or too many cells."""
        for floats in (self._floats, ()):
            with suppress(pa.ArrowInvalid):
                return self._read_csv(data, names, floats)
        return None

    def _read_csv(
        self,
        data: pa.Buffer,
        names: list[str],
        floats: Collection[str] = (),
        skip_ragged: bool = False,
    ) -> pa.RecordBatch:
        types = {self._places[n]: pa.float64() if n in floats else pa.binary() for n in names}
        table = csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(
                use_threads=False,
                block_size=len(data) + 2,
                column_names=list(map(str, range(len(self._header.names)))),
            ),
            csv.ParseOptions(
                delimiter=self._header.delimiter,
                newlines_in_values=True,
                invalid_row_handler=(lambda _: "skip") if skip_ragged else None,
            ),
            csv.ConvertOptions(
                include_columns=list(types) or ["0"],
                column_types=types or {"0": pa.binary()},
                null_values=NULL_NUMBERS,
                decimal_point="," if self._decimal_comma else ".",
            ),
        )
        arrays = [c.chunk(0) if c.num_chunks == 1 else _joined(c) for c in table.columns]
        return pa.RecordBatch.from_arrays(arrays, schema=table.schema)

    def _filled_records(self, block: Block) -> tuple[list[bytes], np.ndarray]:
        """The records that are not blank, and the lines on which they start."""
        data = bytes(block.data)
        records = list(self._framing.records(data)) if b'"' in data else data.splitlines(True)
        starts = np.fromiter(accumulate(map(len, records), initial=0), np.int64)
        lines = np.searchsorted(block.line_offsets(), starts)
        if (stop := starts[-1]) < len(data):
            raise InputError(
                f"{block.position.where(lines[-1])}: the quote in {excerpt(data[stop:][:60])} "
                "is not closed at the end of a cell. Is the file cut short, or the quote part of "
                "the text? If the cell does end later, and holds whole lines of CSV, compress the "
                "file so that it is read in one piece."
            )
        filler = b' \t\r\n"' + self._header.delimiter.encode()
        filled = [bool(record.strip(filler)) for record in records]
        return list(compress(records, filled)), lines[:-1][filled]

    def _ragged(self, records: list[bytes], where: Callable[[int], str]) -> InputError:
        width, delimiter = len(self._header.names), self._header.delimiter
        for row, record in enumerate(records):
            count = record.count(delimiter.encode()) + 1
            if b'"' in record and count < 10 * MAX_COLUMNS:
                count = len(self._header.split(record))
            if count != width:
                cause = (
                    f"Does a cell hold a {delimiter!r} without quotes, such as a decimal comma?"
                    if count > width
                    else "Is the file cut short, or is this a note or a total?"
                )
                return InputError(
                    f"{where(row)}: the header has {width} cells and this row has {count}: "
                    f"{excerpt(record)}. {cause}"
                )
        return InputError(f"{where(0)}: the rows from here on cannot be read as CSV.")


def _may_have_blank_rows(table: pa.RecordBatch) -> bool:
    """Whether some row has nothing in any of the columns that were read."""
    if any(column.type != pa.binary() and not column.null_count for column in table.columns):
        return False
    blank = np.ones(len(table), bool)
    for column in table.columns:
        is_text = column.type == pa.binary()
        blank &= flags(
            pc.match_substring_regex(column, r'^[\s"]*$') if is_text else column.is_null()
        )
        if not blank.any():
            return False
    return True


def _may_hold_lists(cells: pa.Array) -> bool:
    return not any_match(cells, r"^\s*[-+\d.]") or any_match(cells, r"^\s*[\[({]")


def _has_decimal_commas(columns: Collection[pa.Array], delimiter: str) -> bool:
    """Whether some cell can only have a decimal comma, and none can only have a point."""
    cells = pc.ascii_trim_whitespace(pa.concat_arrays([strings([]), *columns]))
    plain = r"^-?(0%s\d+|\d+%s(\d\d?|\d{4,}))$"
    # Without semicolons between the cells, 1,2 is more likely a pair.
    comma = plain % (",", ",") if delimiter == ";" else r"^-?0,\d\d+$"
    return any_match(cells, comma) and not any_match(cells, plain % (r"\.", r"\."))


def _joined(column: pa.ChunkedArray) -> pa.Array:
    """Unlike `combine_chunks`, this never imports pandas."""
    return pa.concat_arrays([pa.nulls(0, column.type), *column.chunks])
