"""Where the records of each text format end.

A file's parts meet where `next_start` says, so its answers belong to the checkpoint format.
"""

import re
from collections.abc import Callable, Iterator

from fastope.logs.arrays import Bytes, has_byte

QUOTED = rb'"(?:[^"]++|"")*+"'
_LINE_END = re.compile(rb"\r\n?|\n")
_BLANK_LINE = re.compile(rb"(?>\r\n?|\n)[ \t]*+(?>\r\n?|\n)(?!\Z)")
_TAIL_BYTES = 2**16


class Framing:
    """Where a format's records end. Here, each line is one."""

    too_long = "the line is longer than"

    def last_end(self, data: Bytes) -> int:
        """Where the last whole record ends, or 0. `data` starts with a record."""
        return _search_back(
            data, lambda tail: tail.rfind(b"\n") + 1 or tail.rfind(b"\r", 0, -1) + 1
        )

    def next_start(self, data: Bytes) -> int | None:
        """Where a record starts in `data`, which starts anywhere; None if more must be seen."""
        end = _LINE_END.search(data)
        return end.end() if end and end.end() < len(data) else None


class _Paragraphs(Framing):
    """A blank line ends each record."""

    too_long = "the example is longer than"

    def last_end(self, data: Bytes) -> int:
        return _search_back(
            data, lambda tail: max((blank.end() for blank in _BLANK_LINE.finditer(tail)), default=0)
        )

    def next_start(self, data: Bytes) -> int | None:
        blank = _BLANK_LINE.search(data)
        return blank.end() if blank else None


LINES, PARAGRAPHS = Framing(), _Paragraphs()


class CsvFraming(Framing):
    """A quoted cell may hold line ends. Arrow parses the cells, but tells no offsets."""

    too_long = "a quote is never closed, or the row is longer than"

    def __init__(self, delimiters: str, width: int = 1) -> None:
        delimiter = re.escape(delimiters.encode())
        border = rb"\r\n" + delimiter
        # A quote in the midst of a cell is text. A cell over several lines must end at its quote.
        quotes = rb'(?<=[^%s])"|%s(?= *+(?:[%s]|\Z))|"(?:[^"\r\n]++|"")*+"'
        quotes %= (border, QUOTED, border)
        self._record = re.compile(rb'(?:[^"\r\n]++|%s)*+(?:\r\n?|\n|\Z)' % quotes)
        self._balanced = re.compile(rb'(?:[^"]++|%s)*+' % quotes)
        self._closing_quote = re.compile(rb'"(?<=[^"%s]")[%s]' % (border, border))
        cell = rb'(?:%s|[^"%s]*+)' % (QUOTED, border)
        row = rb"%s(?:%s%s){%d}+[\r\n]++" % (cell, delimiter, cell, width - 1)
        self._four_rows = re.compile(rb"(?![\r\n])(?:%s){4}+" % row)

    def records(self, data: Bytes) -> Iterator[bytes]:
        """Each with its line end, as far as the first quote that is not closed."""
        start = 0
        while start < len(data) and (record := self._record.match(data, start)):
            yield bytes(record[0])
            start = record.end()

    def ends_in_quotes(self, data: Bytes) -> bool:
        # No quote is open after text, a quote and a border, whatever came before them.
        closed = self._closing_quote.search(data, max(len(data) - 2**12, 0))
        if not closed and not has_byte(data, b'"'):
            return False
        return not self.closes_every_quote(data, closed.end() if closed else 0)

    def closes_every_quote(self, data: Bytes, start: int = 0) -> bool:
        return self._balanced.fullmatch(data, start) is not None

    def last_end(self, data: Bytes) -> int:
        lines = data[: super().last_end(data)]
        return sum(map(len, self.records(lines))) if self.ends_in_quotes(lines) else len(lines)

    def next_start(self, data: Bytes) -> int | None:
        """A likely start. If it is none, the part before it ends in quotes and is refused."""
        first = super().next_start(data)
        for tried, end in enumerate(_LINE_END.finditer(data)):
            if tried == 200:
                return first
            if self._four_rows.match(data, end.end()):
                return end.end()
        return first if len(data) >= 2**20 else None


def _search_back(data: Bytes, search: Callable[[bytes], int]) -> int:
    """Search the end of `data`, and all of it only if that fails. 0 means not found."""
    start = max(len(data) - _TAIL_BYTES, 0)
    found = search(bytes(data[start:]))
    return start + found if found else search(bytes(data))
