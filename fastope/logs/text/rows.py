"""The rows of a CSV file. Arrow parses small or irregular text, and a kernel the rest."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from fastope.errors import InputError
from fastope.logs.arrays import Bytes, flags, has_byte, pooled
from fastope.logs.text.blocks import (
    Block,
    Text,
    count_lines,
    line_stops,
    shown,
)
from fastope.logs.text.cells import NO_NUMBER, Spelling
from fastope.logs.text.guesses import HASTY_LINES, Guesses, guess_types
from fastope.logs.text.header import MAX_COLUMNS, Header, split_cells
from fastope.logs.text.matching import holds
from fastope.logs.text.quoting import Quoting
from fastope.logs.text.spans import SMALL_TEXT, Spans, Table, byte_codes

_SAMPLE_ROWS = 2000


class Rows:
    """Parses the rows under one header."""

    def __init__(self, header: Header, spelling: Spelling) -> None:
        self.header, self.spelling = header, spelling
        self.quoting = Quoting(header.delimiter.encode(), len(header.names))
        self._places = {name: str(place) for place, name in enumerate(header.names)}
        self._filler = b' \t\r\n"' + header.delimiter.encode()
        self._wordy: set[str] = set()  # number columns in which Arrow met something else

    def read(
        self, block: Block, names: Sequence[str], numbers: Collection[str] = ()
    ) -> tuple[Table, int]:
        """The cells of some columns, named in the header's order, and the number of rows."""
        scanned = self._scan(block, names) if SMALL_TEXT.is_spent(block) else None
        return scanned or self._parse(block, names, numbers)

    def _scan(self, block: Block, names: Sequence[str]) -> tuple[dict[str, Spans], int] | None:
        """None if anything in the block is irregular."""
        from fastope.kernels.csv_cells import STEP, find_cells

        data = self._tightened(block.data)
        if len(data) < STEP or data[-1] not in b"\r\n":
            return None
        wanted = np.zeros(len(self.header.names), bool)
        wanted[[int(self._places[name]) for name in names]] = True
        step = 2 * len(names)
        edges = pooled(step * (len(data) // wanted.size + 1), np.int32)
        rows = find_cells(byte_codes(data), ord(self.header.delimiter), wanted, edges)
        if rows <= 0:
            return None

        def decode(cells: pa.Array, rows: np.ndarray) -> pa.Array:
            text = block.decode(cells, lambda k: self._offset(block, rows[k]))
            return pc.replace_substring(text, '""', '"') if holds(text, b'"') else text

        edges = edges[: step * rows]
        places = np.arange(0, edges.size, step or 1, dtype=np.int32)
        return {n: Spans(data, edges[2 * k :], places, decode) for k, n in enumerate(names)}, rows

    def _parse(
        self, block: Block, names: Sequence[str], numbers: Collection[str] = ()
    ) -> tuple[dict[str, pa.Array], int]:
        """Columns of text, or of floats where that is wanted and they are plain, and the rows."""
        data = self._tightened(block.data)
        table = self._table(data, names, numbers)
        cut_short = block.last and self.quoting.ends_in_quotes(data)
        if table is None or cut_short or len(table) != count_lines(data):
            self._refuse_stray_quote(block, data)
        if table is None or _may_have_blank_rows(table):
            records = [data[start:stop] for start, stop in self._records(data)]
            if table is None or len(records) < len(table):
                table = self._table(b"".join(records), names, numbers)
        if table is None:
            raise self._ragged(block)
        columns = {name: table.column(self._places[name]) for name in names}
        for name, cells in columns.items():
            if cells.type == pa.binary():
                columns[name] = block.decode(cells, partial(self._offset, block))
        return columns, len(table)

    def sample(self, head: bytes, names: Collection[str]) -> list[pa.Array]:
        """The first cells of some columns. Rows that do not fit are left for `parse` to name."""
        head = bytes(self._tightened(head))
        stops = self.quoting.stops(head)[:_SAMPLE_ROWS]
        head = head[: stops.max(initial=0)].decode(errors="replace").encode()
        with suppress(pa.ArrowInvalid):
            table = self._read(head, dict.fromkeys(names, pa.string()), skip_ragged=True)
            return [table.column(self._places[name]) for name in names]
        return [pa.nulls(0, pa.string())]

    def survey(self, text: Text, names: Sequence[str], is_hasty: bool) -> Guesses:
        if is_hasty and not text.whole:
            head = text.head(HASTY_LINES)[self.header.end :]
            start = text.skipped(self.header.end)
            block = Block(head[: self.quoting.last_end(head)], text, start, None)
            return guess_types([self.read(block, names)[0]], self.spelling, is_sure=False)
        with text.again() as whole:
            blocks = whole.blocks(None, self.quoting, self.header.end)
            tables = (self.read(block, names)[0] for block in blocks)
            return guess_types(tables, self.spelling, is_sure=True)

    def locator(self, block: Block, seen: int | None, rows: int) -> Callable[[int], str]:
        """`seen` is the number of rows before the block, if that is known."""
        text, start = block.text, block.start
        line_of = block.row_lines(partial(self._starts, rows=rows))

        def locate(row: int) -> str:
            before = self._rows_before(text, start) if seen is None else seen
            return f"{text.name}, row {before + row + 1} (line {line_of(row)})"

        return locate

    def _rows_before(self, text: Text, start: int) -> int:
        first = text.skipped(self.header.end)
        return text.count_before(start, "rows", first, self.quoting, lambda b: self.read(b, [])[1])

    def _table(
        self, data: Bytes, names: Sequence[str], numbers: Collection[str]
    ) -> pa.RecordBatch | None:
        """None if a row has too few or too many cells."""
        floats = {name for name in numbers if name not in self._wordy}
        with suppress(pa.ArrowInvalid):
            return self._read(
                data, {n: pa.float64() if n in floats else pa.binary() for n in names}
            )
        if floats:
            with suppress(pa.ArrowInvalid):
                table = self._read(data, dict.fromkeys(names, pa.binary()))
                self._wordy |= {n for n in floats if _starts_wordy(table.column(self._places[n]))}
                return table
        return None

    def _read(
        self, data: Bytes, types: Mapping[str, pa.DataType], skip_ragged: bool = False
    ) -> pa.RecordBatch:
        by_place = {self._places[name]: kind for name, kind in types.items()} or {"0": pa.binary()}
        table = csv.read_csv(
            pa.BufferReader(_arrow_copy(data or b"\n")),
            csv.ReadOptions(
                use_threads=False,
                block_size=len(data) + 2,
                column_names=list(map(str, range(len(self.header.names)))),
            ),
            csv.ParseOptions(
                delimiter=self.header.delimiter,
                newlines_in_values=True,
                invalid_row_handler=(lambda _: "skip") if skip_ragged else None,
            ),
            csv.ConvertOptions(
                include_columns=list(by_place),
                column_types=by_place,
                null_values=NO_NUMBER,
                decimal_point="," if self.spelling.decimal_comma else ".",
            ),
        )
        arrays = [c.chunk(0) if c.num_chunks == 1 else _joined(c) for c in table.columns]
        return pa.RecordBatch.from_arrays(arrays, schema=table.schema)

    def _tightened(self, data: Bytes) -> Bytes:
        """Arrow takes a quote after a space for text."""
        if not (self.header.spaced and has_byte(data, b'"')):
            return data
        delimiter = self.header.delimiter.encode()
        return bytes(data).replace(delimiter + b' "', delimiter + b'"')

    def _records(self, data: Bytes) -> Iterator[tuple[int, int]]:
        """Where each row that is not blank starts and stops."""
        start, data = 0, bytes(data)
        for stop in self.quoting.stops(data).tolist():
            if data[start:stop].strip(self._filler):
                yield start, stop
            start = stop

    def _starts(self, block: Block, rows: int | None = None) -> np.ndarray:
        """Where each row starts. Knowing their number spares the search for blank ones."""
        stops = line_stops(block.data)
        if stops.size == rows:
            return np.append(0, stops[:-1])
        tight = self._tightened(block.data)
        starts = np.fromiter((start for start, _ in self._records(tight)), np.intp)
        return np.append(0, stops)[np.searchsorted(line_stops(tight), starts, side="right")]

    def _offset(self, block: Block, row: int) -> int:
        return int(self._starts(block)[row])

    def _refuse_stray_quote(self, block: Block, data: Bytes) -> None:
        if has_byte(data, b'"') and (at := self.quoting.stray_quote(data)) is not None:
            raise InputError(
                f"{block._replace(data=data).where(at)}: the quote that opens "
                f"{shown(data[at : at + 40])} is not closed at the end of a cell. Is the file cut "
                "short, or the quote part of the text? If the cell does end later, and holds whole "
                "lines of CSV, compress the file so that it is read in one piece."
            )

    def _ragged(self, block: Block) -> InputError:
        names, delimiter, spaced, *_ = self.header
        for start, stop in self._records(block.data):
            line = bytes(block.data[start:stop])
            count = line.count(delimiter.encode()) + 1
            if b'"' in line and count < 10 * MAX_COLUMNS:
                count = len(split_cells(line, delimiter, spaced))
            if count != len(names):
                cause = (
                    f"Does a cell hold a {delimiter!r} without quotes, such as a decimal comma?"
                    if count > len(names)
                    else "Is the file cut short, or is this a note or a total?"
                )
                return InputError(
                    f"{block.where(start)}: the header has {len(names)} cells and this row has "
                    f"{count}: {shown(line)}. {cause}"
                )
        return InputError(f"{block.where(0)}: the rows from here on cannot be read as CSV.")


def _may_have_blank_rows(table: pa.RecordBatch) -> bool:
    """Whether some row has nothing in any of the columns that were read."""
    if any(column.type != pa.binary() and not column.null_count for column in table.columns):
        return False
    blank = np.ones(len(table), bool)
    for column in table.columns:
        if column.type == pa.binary():
            blank &= flags(pc.match_substring_regex(column, r'^[\s"]*$'))
        else:
            blank &= flags(column.is_null())
        if not blank.any():
            return False
    return True


def _starts_wordy(cells: pa.Array) -> bool:
    return any(re.match(rb"\s*[\[({tTfF]", cell) for cell in cells[:4].to_pylist())


def _arrow_copy(data: Bytes) -> pa.Buffer:
    """Arrow may drop its input on a thread of its own, which must not need Python at exit."""
    copy = pa.allocate_buffer(len(data))
    np.frombuffer(copy, np.uint8)[:] = np.frombuffer(data, np.uint8)
    return copy


def _joined(column: pa.ChunkedArray) -> pa.Array:
    return pa.concat_arrays([pa.nulls(0, column.type), *column.chunks])
