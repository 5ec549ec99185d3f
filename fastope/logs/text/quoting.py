"""Where the records of a CSV file end, given that a quoted cell may hold line ends."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np

from fastope.logs.arrays import Bytes, has_byte, where_byte
from fastope.logs.text.blocks import LINE_END, Framing, line_stops

# A boundary is a line start from which this many records are well formed, among so many tried.
_PROOF_RECORDS = 4
_STARTS_TRIED = 200
_ENOUGH_BYTES = 2**20
_TAIL_BYTES = 2**12


@dataclass(frozen=True)
class Quoting(Framing):
    delimiters: bytes
    width: int = 1
    too_long = "a quote is never closed, or the row is longer than"

    def last_end(self, data: Bytes) -> int:
        end = super().last_end(data)
        if not self.ends_in_quotes(data[:end]):
            return end
        stops = self.stops(data[:end])
        return int(stops[-1]) if stops.size else 0

    def ends_in_quotes(self, data: Bytes) -> bool:
        # No quote is open after text, a quote and a border, whatever came before them.
        closed = self._closing.search(data, max(len(data) - _TAIL_BYTES, 0))
        rest = data[closed.end() :] if closed else data
        return has_byte(rest, b'"') and self.quotes(rest).size % 2 == 1

    def next_start(self, data: Bytes) -> int | None:
        """A likely start. The part before it checks that it is one, and refuses if not."""
        first = super().next_start(data)
        for tried, end in enumerate(LINE_END.finditer(data)):
            if tried == _STARTS_TRIED:
                return first
            if self._records.match(data, end.end()):
                return end.end()
        return first if len(data) >= _ENOUGH_BYTES else None

    def stops(self, data: Bytes) -> np.ndarray:
        """The offset after each record whose quotes are all closed."""
        stops = line_stops(data)
        return _outside(stops, self.quotes(data)) if has_byte(data, b'"') else stops

    def quotes(self, data: Bytes) -> np.ndarray:
        """The offsets of the quotes that open and close. One in the midst of a cell is text."""
        codes = np.frombuffer(data, np.uint8)
        quotes = np.flatnonzero(where_byte(data, b'"'))
        openers = quotes[::2]
        if (self._borders[codes[openers - 1]] | (openers == 0)).all():
            return quotes
        edges = ((cell.start(), cell.start(1)) for cell in self._quoted.finditer(data))
        quotes = np.fromiter(chain.from_iterable(edges), np.intp)
        return quotes[quotes >= 0]

    def stray_quote(self, data: Bytes) -> int | None:
        """A quote that swallows lines: it is never closed, or closed in the midst of a cell."""
        quotes = self.quotes(data)
        closers = quotes[1::2]
        after = np.frombuffer(data, np.uint8).take(closers + 1, mode="clip")
        lines = np.searchsorted(line_stops(data), quotes, side="right")
        stray = ~self._borders[after] & (lines[1::2] > lines[: 2 * closers.size : 2])
        if stray.any():
            return int(quotes[2 * stray.argmax()])
        return int(quotes[-1]) if quotes.size % 2 else None

    @cached_property
    def _borders(self) -> np.ndarray:
        borders = np.zeros(256, bool)
        borders[list(self.delimiters + b'\r\n"')] = True
        return borders

    @cached_property
    def _quoted(self) -> re.Pattern[bytes]:
        return re.compile(rb'"(?<![^\r\n%s]")(?:[^"]++|"")*+(")?' % re.escape(self.delimiters))

    @cached_property
    def _closing(self) -> re.Pattern[bytes]:
        delimiters = re.escape(self.delimiters)
        return re.compile(rb'"(?<=[^"\r\n%s]")[\r\n%s]' % (delimiters, delimiters))

    @cached_property
    def _records(self) -> re.Pattern[bytes]:
        delimiter = re.escape(self.delimiters)
        cell = rb'(?:"(?:[^"]++|"")*+"|[^"\r\n%s]*+)' % delimiter
        record = rb"%s(?:%s%s){%d}+[\r\n]++" % (cell, delimiter, cell, self.width - 1)
        return re.compile(rb"(?![\r\n])(?:%s){%d}+" % (record, _PROOF_RECORDS))


def _outside(stops: np.ndarray, quotes: np.ndarray) -> np.ndarray:
    return stops[np.searchsorted(quotes, stops) % 2 == 0]
