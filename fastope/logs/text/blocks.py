"""A text file as blocks of whole records, and as parts that are read side by side."""

import codecs
import math
import re
import secrets
import shutil
import tempfile
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import pyarrow as pa

from fastope.errors import InputError
from fastope.logs.arrays import Bytes, has_byte, pooled, where_byte
from fastope.logs.formats import LogFile

MAX_LINE_BYTES = 2**24
HEAD_BYTES = 2**16
BLOCK_BYTES = 2**22
# A file is cut into about this many parts, as far as the limits on their size allow.
PARTS = 8
PART_BYTES = range(2**21, 2**24)
LINE_END = re.compile(rb"\r\n?|\n")
_FINDINGS_KEPT = 64

T = TypeVar("T")


class Framing:
    """Where a format's records end. Here, each line is one."""

    too_long = "the line is longer than"

    def last_end(self, data: Bytes) -> int:
        """Where the last whole record ends, or 0. `data` starts with a record."""
        return search_back(data, lambda tail: tail.rfind(b"\n") + 1 or tail.rfind(b"\r", 0, -1) + 1)

    def overflows(self, data: Bytes) -> bool:
        """Whether a record that has not ended yet is already past a limit."""
        return len(data) > MAX_LINE_BYTES + 1

    def next_start(self, data: Bytes) -> int | None:
        """Where a record starts in `data`, which starts anywhere; None if more must be seen."""
        end = LINE_END.search(data)
        return end.end() if end and end.end() < len(data) else None


LINES = Framing()


@dataclass(frozen=True)
class Part:
    """The records from about `start` to about `stop`. Neighbours find the same boundary."""

    start: int
    stop: int
    # The same for the parts of one cut, which share what they find out about their file.
    family: str = field(compare=False, repr=False)


def cut_into_parts(file: LogFile) -> list[Part | None]:
    size = file.size or 0
    count = math.ceil(size / min(max(size / PARTS, PART_BYTES.start), PART_BYTES.stop))
    if count < 2:
        return [None]
    count += count % 2
    family = secrets.token_hex(8)
    return [Part(size * k // count, size * (k + 1) // count, family) for k in range(count)]


class Block(NamedTuple):
    data: Bytes
    text: "Text"
    start: int = 0  # in the file
    lines_before: int | None = 0  # None in a part, where counting waits for a message
    last: bool = True  # of its part

    def line_at(self, offset: int) -> int:
        before = self.lines_before
        if before is None:
            before = self.text.count_before(
                self.start, "lines", 0, LINES, lambda b: count_lines(b.data)
            )
        return before + count_lines(self.data[:offset]) + 1

    def where(self, offset: int) -> str:
        return f"{self.text.name}, line {self.line_at(offset)}"

    def row_lines(self, starts_of: Callable[["Block"], np.ndarray]) -> Callable[[int], int]:
        """Finds a row's line without holding the block: many blocks may join in one batch."""
        if self.text.size is None:
            within = np.searchsorted(line_stops(self.data), starts_of(self), side="right")
            return (within + self.line_at(0)).item
        emptied, size = self._replace(data=b""), len(self.data)

        def line_of(row: int) -> int:
            block = emptied._replace(data=emptied.text.reread(emptied.start, size))
            return block.line_at(int(starts_of(block)[row]))

        return line_of

    def locator(self, starts: np.ndarray) -> Callable[[int], str]:
        """Names the line of each row, given the offsets at which they start."""
        name, line_of = self.text.name, self.row_lines(lambda _: starts)
        return lambda row: f"{name}, line {line_of(row)}"

    def decode(self, cells: pa.Array, offset_of: Callable[[int], int]) -> pa.Array:
        """Binary cells as text."""
        try:
            return cells.cast(pa.string())
        except pa.ArrowInvalid:
            bad = (k for k, cell in enumerate(cells.to_pylist()) if cell and not is_utf8(cell))
            raise not_utf8(self.where(offset_of(next(bad)))) from None


class Text:
    """An open file. `head` holds its first lines, and `whole` says whether those are all."""

    def __init__(self, file: LogFile, stream: Any = None) -> None:
        self.name, self.size, self._file = file.name, file.size, file
        self._resources = ExitStack()
        self._stream = stream or self._resources.enter_context(file.open())
        self._spool: str | None = None
        self._counts: dict[str, dict[int, int]] = {}
        self._start, self.whole = b"", False
        self._read_start(HEAD_BYTES)
        if self._start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise not_utf8(self.name)
        self._mark = len(codecs.BOM_UTF8) if self._start.startswith(codecs.BOM_UTF8) else 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def head(self, lines: int = 16) -> bytes:
        """Whole lines from the start: at least this many, unless they are very long."""
        while not self.whole and len(self._start) < MAX_LINE_BYTES:
            if count_lines(self._start) > lines:
                break
            self._read_start(len(self._start))
        end = len(self._start) if self.whole else LINES.last_end(self._start)
        if not end and not self.whole:
            raise _too_long(f"{self.name}, line 1", LINES)
        return self._start[self._mark : end]

    def again(self) -> "Text":
        """The same file, opened anew. A pipe is first copied to a temporary file."""
        if self.whole:
            return Text(self._file, pa.BufferReader(self._start))
        if self._file.repeatable:
            return Text(self._file)
        if self._spool is None:
            self._spool = self._spooled()
        return Text(self._file, self._resources.enter_context(pa.OSFile(self._spool)))

    def blocks(self, part: Part | None, framing: Framing, skip: int = 0) -> Iterator[Block]:
        """The records of a part, or of the file, that follow the first `skip` bytes of `head`."""
        first = self.skipped(skip)
        if part is None:
            left, lines = 0 if self.whole else math.inf, count_lines(self._start[:first])
            return self._blocks(first, self._start[first:], left, framing, lines)
        start, stop = (self._boundary(at, first, framing) for at in (part.start, part.stop))
        if stop < start:
            raise InputError(
                f"{self.name}: cannot tell where rows start around byte {stop:,}. Compress the "
                "file, so that it is read in one piece."
            )
        self._counts = once_for_file(part, "counts", dict)
        return self._between(start, stop, framing)

    def skipped(self, skip: int) -> int:
        """The file's offset of an offset in `head`."""
        return self._mark + skip

    def reread(self, start: int, size: int) -> bytes:
        with self._file.open() as stream:
            return stream.read_at(size, start)

    def count_before(
        self, stop: int, what: str, first: int, framing: Framing, count: Callable[[Block], int]
    ) -> int:
        """Count lines or rows from `first` to a block, going on from the nearest earlier count."""
        counts = self._counts.setdefault(what, {first: 0})
        start = max(offset for offset in list(counts) if offset <= stop)
        with self.again() as text:
            blocks = text._between(start, stop, framing)
            counts[stop] = counts[start] + sum(map(count, blocks))
        return counts[stop]

    def _between(self, start: int, stop: int, framing: Framing) -> Iterator[Block]:
        self._stream.seek(start)
        return self._blocks(start, b"", stop - start, framing, None)

    def _read_start(self, wanted: int) -> None:
        start, self.whole = _read_on(self._stream, self._start, wanted)
        self._start = bytes(start)

    def _blocks(
        self, start: int, data: Bytes, left: float, framing: Framing, lines: int | None
    ) -> Iterator[Block]:
        # Nothing runs beside a stream's first read, or beside the parsing of its last block.
        usual = BLOCK_BYTES if self.size else BLOCK_BYTES // 4
        while data or left > 0:
            # A long record doubles each read, so that searching it takes linear time in all.
            room = max(MAX_LINE_BYTES + 2 - len(data), 1)
            wanted = int(min(left, max(usual, len(data)), room))
            data, ended = _read_on(self._stream, data, wanted)
            left = 0 if ended else left - wanted
            end = framing.last_end(data) if left > 0 else len(data)
            if end:
                block, data = data[:end], data[end:]
                yield Block(block, self, start, lines, left <= 0)
                start, lines = start + end, None if lines is None else lines + count_lines(block)
            elif framing.overflows(data):
                raise _too_long(Block(data, self, start, lines).where(0), framing)

    def _boundary(self, offset: int, first: int, framing: Framing) -> int:
        size = self.size or 0
        if offset <= first or offset >= size:
            return max(offset, first)
        wanted = HEAD_BYTES
        while (found := framing.next_start(self._stream.read_at(wanted, offset))) is None:
            if offset + wanted >= size:
                return size
            if wanted > MAX_LINE_BYTES:
                raise _too_long(f"{self.name}, around byte {offset:,}", framing)
            wanted *= 2
        return offset + found

    def _spooled(self) -> str:
        folder = self._resources.enter_context(tempfile.TemporaryDirectory(prefix="fastope-"))
        path = f"{folder}/input"
        with open(path, "wb") as copy:
            copy.write(self._start)
            shutil.copyfileobj(self._stream, copy, BLOCK_BYTES)
        self._stream = self._resources.enter_context(pa.OSFile(path))
        self._stream.seek(len(self._start))
        return path


class _Finding:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.value: Any = None


_findings: dict[Hashable, _Finding] = {}
_findings_lock = threading.Lock()


def once_for_file(part: Part | None, question: Hashable, find: Callable[[], T]) -> T:
    """Find something out about a file, once for all of its parts that this process reads."""
    if part is None:
        return find()
    with _findings_lock:
        finding = _findings.setdefault((part.family, question), _Finding())
        if len(_findings) > _FINDINGS_KEPT:
            del _findings[next(iter(_findings))]
    with finding.lock:
        if finding.value is None:
            finding.value = find()
        return finding.value


def search_back(data: Bytes, search: Callable[[bytes], int]) -> int:
    """Search the end of `data`, and all of it only if that fails. 0 means not found."""
    start = max(len(data) - HEAD_BYTES, 0)
    found = search(bytes(data[start:]))
    return start + found if found else search(bytes(data))


def count_lines(data: Bytes) -> int:
    """The number of line ends, of any of the three kinds."""
    return int(np.count_nonzero(_line_ends(data)))


def line_stops(data: Bytes) -> np.ndarray:
    """The offset after each line and its end, the last line's too if it has no end."""
    ends = _line_ends(data)
    ends[-1:] = True
    return np.flatnonzero(ends) + 1


def _line_ends(data: Bytes) -> np.ndarray:
    ends = where_byte(data, b"\n")
    if has_byte(data, b"\r"):
        lone_returns = where_byte(data, b"\r")
        np.greater(lone_returns[:-1], ends[1:], out=lone_returns[:-1])
        ends |= lone_returns
    return ends


def is_utf8(data: bytes) -> bool:
    return data.decode(errors="ignore").encode() == data


def not_utf8(where: str) -> InputError:
    return InputError(f"{where}: this is not UTF-8 text. Save or convert the file as UTF-8.")


def shown(data: Bytes | str) -> str:
    """The start of some text, for a message."""
    text = (data if isinstance(data, str) else str(data[:400], errors="replace")).strip()
    return repr(text if len(text) <= 80 else text[:79] + "…")


def _too_long(where: str, framing: Framing) -> InputError:
    return InputError(f"{where}: {framing.too_long} the limit of {MAX_LINE_BYTES // 2**20} MiB.")


def _read_on(stream: pa.NativeFile, data: Bytes, wanted: int) -> tuple[memoryview, bool]:
    """`data` and up to `wanted` more bytes, and whether the stream ended first."""
    longer, filled = pooled(len(data) + wanted, np.uint8).data, len(data)
    longer[:filled] = data
    while filled < len(longer) and (count := stream.readinto(longer[filled:])):
        filled += count
    return longer[:filled], filled < len(longer)
