"""Finding the header of a CSV file, and its dialect."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from fastope.errors import InputError
from fastope.logs.batch import MAX_ACTIONS, Request
from fastope.logs.names import find_column
from fastope.logs.text.blocks import Text, is_utf8, not_utf8
from fastope.logs.text.quoting import Quoting

MAX_COLUMNS = 2 * MAX_ACTIONS
MAX_TITLE_LINES = 100
_DELIMITERS = ",\t;|"
_FILLER = b' \r\n"' + _DELIMITERS.encode()
_SNIFFED_CHARACTERS = 300
_SEARCHED_BYTES = 2**21
_NUMBER = re.compile(r"\s*[-+]?[\d.,]+\s*")


class Header(NamedTuple):
    names: list[str]
    delimiter: str
    spaced: bool  # whether a space follows each delimiter
    end: int  # where the rows start in the file's head
    line: bytes


def find_header(text: Text, request: Request, usual_delimiter: str) -> Header | None:
    """The first line that names the wanted columns, or else the likeliest. None if all is blank."""
    head = text.head()
    wanted = {n: kind for n, kind in request.columns.items() if n not in request.optional}
    lines, best, most = [], None, 0
    for line in islice(_lines(head, usual_delimiter, text.name), MAX_TITLE_LINES + 1):
        lines.append(line)
        named = sum(
            find_column(*each, line.names, text.name) is not None for each in wanted.items()
        )
        if named > most:
            best, most = line, named
        if wanted and most == len(wanted):
            break
    if not lines:
        if text.whole and not head.strip(_FILLER):
            return None
        raise InputError(f"{text.name} has no header: it starts with too many blank lines.")
    header = best or _likeliest(lines)
    if b"\0" in header.line or (most < max(len(wanted), 1) and not is_utf8(header.line)):
        raise not_utf8(text.name)
    return _with_trailing_column(header, head)


def split_cells(line: bytes | bytearray, delimiter: str, spaced: bool = False) -> list[str]:
    text = line.decode(errors="replace").rstrip("\r\n")
    with suppress(csv.Error):  # its limit on a cell's length is global, and not ours to raise
        return next(csv.reader([text], delimiter=delimiter, skipinitialspace=spaced))
    return re.sub(r'(?:"[^"]*+")++', "…", text).split(delimiter)


def _lines(head: bytes, usual_delimiter: str, where: str) -> Iterator[Header]:
    """Each line that is not blank, as the header that it would be."""
    sniffer = csv.Sniffer()
    sniffer.preferred = [usual_delimiter, *_DELIMITERS]
    start = searched = 0
    for end in [*Quoting(_DELIMITERS.encode()).stops(head)[:10_000].tolist(), len(head)]:
        line, start = head[start:end], end
        if searched > _SEARCHED_BYTES:
            return
        if not line.strip(_FILLER):
            continue
        delimiter, spaced = _dialect(sniffer, line)
        if line.count(delimiter.encode()) >= MAX_COLUMNS:
            if searched:  # more likely a row of long lists
                return
            raise InputError(f"{where} has more than the limit of {MAX_COLUMNS:,} columns.")
        searched += len(line)
        yield Header(split_cells(line, delimiter, spaced), delimiter, spaced, end, line)


def _dialect(sniffer: csv.Sniffer, line: bytes) -> tuple[str, bool]:
    sample = line[:_SNIFFED_CHARACTERS].decode(errors="replace").strip("\r\n")
    try:
        dialect = sniffer.sniff(sample, _DELIMITERS)
    except csv.Error:
        return sniffer.preferred[0], False
    return dialect.delimiter, bool(dialect.skipinitialspace)


def _likeliest(lines: Sequence[Header]) -> Header:
    """With no names to go by: the first line that fills most of the table's width with words."""
    width = Counter(len(line.names) for line in lines[::-1]).most_common(1)[0][0]
    for line in lines:
        filled = [name for name in line.names if name.strip()]
        if len(line.names) >= width and 2 * len(filled) > max(width, 2):
            return lines[0] if any(map(_NUMBER.fullmatch, filled)) else line
    return lines[0]


def _with_trailing_column(header: Header, head: bytes) -> Header:
    """Some exports end each row, but not the header, with a delimiter."""
    row = re.match(rb"[\r\n]*([^\r\n]*)", head[header.end :])
    if row and row[1].endswith(header.delimiter.encode()):
        cells = split_cells(row[1][: 64 * MAX_COLUMNS], header.delimiter, header.spaced)
        if len(cells) == len(header.names) + 1:
            return header._replace(names=[*header.names, ""])
    return header
