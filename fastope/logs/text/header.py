"""The header and dialect of a CSV file."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from fastope.errors import InputError
from fastope.logs.batch import MAX_ACTIONS, Request
from fastope.logs.names import find_column
from fastope.logs.text.blocks import TextFile, is_utf8, not_utf8
from fastope.logs.text.framing import QUOTED, CsvFraming

MAX_COLUMNS = 2 * MAX_ACTIONS
MAX_TITLE_LINES = 100
_DELIMITERS = ",\t;|"
_FILLER = b' \r\n"' + _DELIMITERS.encode()
_SNIFFED_CHARACTERS = 300
_SEARCHED_BYTES = 2**21
_LINE = re.compile(rb"[^\r\n]+")
_NUMBER = re.compile(r"\s*[-+]?[\d.,]+\s*")
_SPACED_CELLS = rb"[^ ,\t;|]++(?: [^ ,\t;|]++)++"


class Header(NamedTuple):
    names: list[str]
    delimiter: str
    spaced: bool  # whether a space follows each delimiter
    end: int  # where the rows start in the file's head
    line: bytes

    def split(self, record: bytes) -> list[str]:
        text = record.decode(errors="replace").rstrip("\r\n")
        with suppress(csv.Error):  # its limit on a cell's length is global, and not ours to raise
            return next(csv.reader([text], delimiter=self.delimiter, skipinitialspace=self.spaced))
        return re.sub(r'(?:"[^"]*+")++', "…", text).split(self.delimiter)


_ANY_DIALECT = CsvFraming(_DELIMITERS)


def find_header(text: TextFile, request: Request, usual_delimiter: str) -> Header | None:
    """The first line that names the wanted columns, or else the likeliest. None if all is blank."""
    head = bytes(text.head().data)
    wanted = {n: kind for n, kind in request.columns.items() if n not in request.optional}
    lines, best, most = [], None, 0
    for line in islice(_candidates(head, usual_delimiter, text.name), MAX_TITLE_LINES + 1):
        lines.append(line)
        named = sum(
            find_column(*each, line.names, text.name) is not None for each in wanted.items()
        )
        if named > most:
            best, most = line, named
        if wanted and most == len(wanted):
            break
    if not lines:
        if text.is_small and not head.strip(_FILLER):
            return None
        raise InputError(f"{text.name} has no header: its start is blank, or opens a quote.")
    header = best or _likeliest(lines)
    if b"\0" in header.line or (most < max(len(wanted), 1) and not is_utf8(header.line)):
        raise not_utf8(text.name)
    names = _with_unnamed_column(header, head)
    return header._replace(names=[n if n.strip() else f"unnamed_{k}" for k, n in enumerate(names)])


def _candidates(head: bytes, usual_delimiter: str, where: str) -> Iterator[Header]:
    """Each line that is not blank, as the header that it would be."""
    # R's write.table puts spaces between cells.
    bare = (re.sub(QUOTED, b"x", row).strip() for row in _first_rows(head, 0))
    has_only_spaces = all(re.fullmatch(_SPACED_CELLS, row) for row in bare)
    end = searched = 0
    for line in islice(_ANY_DIALECT.records(head), 10_000):
        end += len(line)
        if searched > _SEARCHED_BYTES:
            return
        if not line.strip(_FILLER):
            continue
        sample = line[:_SNIFFED_CHARACTERS].decode(errors="replace").strip("\r\n")
        shape = re.sub(r"[\w.+-]+", "x", sample)
        delimiter, spaced = (" ", False) if has_only_spaces else _dialect(shape, usual_delimiter)
        if line.count(delimiter.encode()) >= MAX_COLUMNS:
            if searched:  # more likely a row of long lists
                return
            raise InputError(f"{where} has more than the limit of {MAX_COLUMNS:,} columns.")
        searched += len(line)
        header = Header([], delimiter, spaced, end, line)
        yield header._replace(names=header.split(line))


@lru_cache(maxsize=256)  # sniffing is slow, and a log's lines mostly have one shape
def _dialect(shape: str, usual_delimiter: str) -> tuple[str, bool]:
    """The delimiter, and whether a space follows it."""
    sniffer = csv.Sniffer()
    sniffer.preferred = [usual_delimiter, *_DELIMITERS]
    with suppress(csv.Error):
        dialect = sniffer.sniff(shape, _DELIMITERS)
        return dialect.delimiter, bool(dialect.skipinitialspace)
    return usual_delimiter, False


def _likeliest(lines: Sequence[Header]) -> Header:
    """With no names to go by: the first line that fills most of the table's width with words."""
    width = Counter(len(line.names) for line in lines[::-1]).most_common(1)[0][0]
    for line in lines:
        filled = [name for name in line.names if name.strip()]
        if len(line.names) >= width and 2 * len(filled) > max(width, 2):
            return lines[0] if any(map(_NUMBER.fullmatch, filled)) else line
    return lines[0]


def _first_rows(head: bytes, start: int) -> Iterator[bytes]:
    lines = islice(_LINE.finditer(head, start), MAX_TITLE_LINES + 2)
    return (line[0][: 64 * MAX_COLUMNS] for line in lines)


def _with_unnamed_column(header: Header, head: bytes) -> list[str]:
    """Some exports end each row with a delimiter, and R starts each with its name."""
    cells = header.split(next(_first_rows(head, header.end), b""))
    if len(cells) != len(header.names) + 1:
        return header.names
    rows = list(_first_rows(head, header.end))
    # After a comma, one cell too many is more likely a decimal comma.
    is_from_r = header.delimiter != "," and all(
        (row[:1] == header.line[:1] == b'"') or header.split(row)[0] == str(number)
        for number, row in enumerate(rows[:3], 1)
    )
    if not cells[-1] and (not is_from_r or all(not header.split(row)[-1] for row in rows)):
        return [*header.names, ""]
    return ["", *header.names] if is_from_r else header.names
