"""A text file as blocks of whole records, and as parts that are read side by side."""

import codecs
import math
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple, Self, TypeVar

import numpy as np
import pyarrow as pa

from fastope.errors import InputError
from fastope.logs.arrays import Bytes, between, has_byte, where_byte
from fastope.logs.batch import Request
from fastope.logs.files.file import File, LogFile, spooled
from fastope.logs.formats import Findings, Format, Part
from fastope.logs.text.framing import LINES, Framing
from fastope.parallel.pool import map_in_order

MAX_LINE_BYTES = 2**24
HEAD_BYTES = 2**16
BLOCK_BYTES = 2**22
# A file is cut into about this many parts, as far as the limits on their size allow.
_PARTS = 8
_PART_BYTES = range(2**21, 2**24)

T = TypeVar("T")


class TextFormat(Format):
    def parts(self, file: File, asked: int) -> list[Part]:
        """Each has the records that start in about its bytes. Neighbours find the same boundary."""
        size, findings = file.size or 0, Findings()
        count = math.ceil(size / min(max(size / _PARTS, _PART_BYTES.start), _PART_BYTES.stop))
        if count < 2:
            return []
        count += count % 2
        cuts = (size * part // count for part in range(count + 1))
        return [Part(range(*ends), findings) for ends in pairwise(cuts)]


class BlockPosition(NamedTuple):
    """Names the lines of a block without holding its bytes."""

    file: str
    # A part counts the lines before it only when a message needs them.
    lines_before_part: Callable[[], int] = int
    lines_within_part: int = 0

    def number(self, line: int) -> int:
        return self.lines_before_part() + self.lines_within_part + int(line) + 1

    def where(self, line: int) -> str:
        return f"{self.file}, line {self.number(line)}"

    def locator(self, lines: np.ndarray) -> Callable[[int], str]:
        """Names each row, given the line of the block that it is on."""
        return lambda row: self.where(lines[row])


class Block:
    """Whole records. Arrow may drop a buffer on a thread of its own, so Python must not own it."""

    def __init__(self, buffer: pa.Buffer, position: BlockPosition) -> None:
        self.buffer, self.data, self.position = buffer, _view(buffer), position
        self._line_ends = _line_ends(self.data)
        self.line_count = int(np.count_nonzero(self._line_ends))

    def line_offsets(self) -> np.ndarray:
        """Where each line starts, and then where the last one stops."""
        return np.append(0, np.flatnonzero(self._line_ends) + 1)

    def lines(self) -> pa.Array:
        """Each line as text, with its end."""
        return decode(between(self.buffer, self.line_offsets()), self.position.where)


class TextFile:
    """Each pass opens the file anew. `is_small` says that `head` gives all of it."""

    def __init__(self, file: LogFile, block_bytes: int | None = None) -> None:
        self.name, self._file, self._open = file.name, file, file.open
        self._block_bytes = block_bytes or BLOCK_BYTES
        self._copy = ExitStack()
        self._look(HEAD_BYTES)
        self._mark = len(codecs.BOM_UTF8) if self._start.startswith(codecs.BOM_UTF8) else 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._copy.close()

    def head(self, lines: int = 16) -> Block:
        """Whole lines from the start: at least this many, unless they are very long.

        It leaves a pipe unread, and must come before any pass over one.
        """
        while not self.is_small and len(self._start) < MAX_LINE_BYTES:
            if np.count_nonzero(_line_ends(self._start)) > lines + 1:
                break
            self._look(min(4 * len(self._start), MAX_LINE_BYTES))
        end = len(self._start) if self.is_small else LINES.last_end(self._start)
        if not end and not self.is_small:
            raise _too_long(f"{self.name}, line 1", LINES)
        return Block(arrow_copy(self._start[self._mark : end]), BlockPosition(self.name))

    def blocks(self, part: Part | None, framing: Framing, skip: int = 0) -> Iterator[Block]:
        """The records of a part, or of the file, that follow the first `skip` bytes of `head`."""
        first = self._mark + skip
        with pa.BufferReader(self._start) if self.is_small else self._open() as stream:
            skipped = stream.read(first)
            position = BlockPosition(self.name, int, len(skipped[self._mark :].splitlines()))
            size = len(self._start) - first if self.is_small else math.inf
            if part:
                size = self._seek(stream, part.span, first, framing)
                count = attrgetter("line_count")
                before = partial(self.count_before, part, framing, skip, "lines", count)
                position = position._replace(lines_before_part=before)
            yield from self._blocks(stream, size, framing, position)

    def scan(
        self, work: Callable[[Block], T], threads: int, framing: Framing, skip: int = 0
    ) -> Generator[T, None, None]:
        """Each block's result, in the one pass that may come before the pass that reads."""
        if not (self._file.repeatable or self.is_small):
            self._open = self._copy.enter_context(spooled(self._file)).open_stored
        with closing(map_in_order(work, self.blocks(None, framing, skip), threads)) as results:
            yield from (result for _, result in results)

    def count_before(
        self, part: Part, framing: Framing, skip: int, what: str, count: Callable[[Block], int]
    ) -> int:
        """Count the lines or rows before a part, going on from the nearest earlier count."""
        counts, stop = part.findings.once(what, lambda: {0: 0}), part.span.start
        if stop not in counts:
            start = max(offset for offset in list(counts) if offset < stop)
            blocks = self.blocks(replace(part, span=range(start, stop)), framing, skip)
            counts[stop] = counts[start] + sum(map(count, blocks))
        return counts[stop]

    def _look(self, size: int) -> None:
        self._start = self._file.start(size)
        self.is_small = len(self._start) < size

    def _blocks(
        self, stream: pa.NativeFile, left: float, framing: Framing, position: BlockPosition
    ) -> Iterator[Block]:
        """The records in the stream's next `left` bytes."""
        data: Bytes = b""
        while left > 0:
            # A long record doubles each read, so that searching it takes linear time in all.
            room = max(MAX_LINE_BYTES + 2 - len(data), 1)
            size = int(min(left, max(self._block_bytes, len(data)), room))
            buffer, filled = arrow_copy(data, spare=size), len(data)
            data = _view(buffer)
            while filled < len(data) and (count := stream.readinto(data[filled:])):
                filled += count
            data, left = data[:filled], left - size if filled == len(data) else 0
            if end := framing.last_end(data) if left > 0 else len(data):
                block, data = Block(buffer[:end], position), data[end:]
                yield block
                lines = position.lines_within_part + block.line_count
                position = position._replace(lines_within_part=lines)
            elif len(data) > MAX_LINE_BYTES + 1:
                raise _too_long(position.where(0), framing)

    def _seek(self, stream: pa.NativeFile, span: range, first: int, framing: Framing) -> int:
        """Go to the first record of a part, and give the size of its records."""
        start, stop = (self._boundary(stream, at, first, framing) for at in (span.start, span.stop))
        if stop < start:
            raise InputError(
                f"{self.name}: cannot tell where rows start around byte {stop:,}. Compress the "
                "file, so that it is read in one piece."
            )
        stream.seek(start)
        return stop - start

    def _boundary(self, stream: pa.NativeFile, offset: int, first: int, framing: Framing) -> int:
        size = self._file.size or 0
        if offset <= first or offset >= size:
            return max(offset, first)
        wanted = HEAD_BYTES
        while (found := framing.next_start(stream.read_at(wanted, offset))) is None:
            if offset + wanted >= size:
                return size
            if wanted > MAX_LINE_BYTES:
                raise _too_long(f"{self.name}, around byte {offset:,}", framing)
            wanted *= 2
        return offset + found


def scanning_threads(part: Part | None, request: Request) -> int:
    """For `TextFile.scan`. The other parts of a file wait for it, and so lend it their cores."""
    return request.scanning_threads if part else request.threads


def arrow_copy(data: Bytes, spare: int = 0) -> pa.Buffer:
    """A copy in Arrow's memory, with room for more."""
    buffer = pa.allocate_buffer(len(data) + spare)
    _view(buffer)[: len(data)] = data
    return buffer


def _view(buffer: pa.Buffer) -> memoryview:
    return memoryview(buffer).cast("B")


def _line_ends(data: Bytes) -> np.ndarray:
    """A mask of each line's last byte, for any of the three kinds of line end, or none."""
    ends = where_byte(data, b"\n")
    if has_byte(data, b"\r"):
        lone_returns = where_byte(data, b"\r")
        np.greater(lone_returns[:-1], ends[1:], out=lone_returns[:-1])
        ends |= lone_returns
    ends[-1:] = True
    return ends


def decode(cells: pa.Array, where: Callable[[int], str]) -> pa.Array:
    """Binary cells as text."""
    try:
        return cells.cast(pa.string())
    except pa.ArrowInvalid:
        bad = (k for k, cell in enumerate(cells.to_pylist()) if cell and not is_utf8(cell))
        raise not_utf8(where(next(bad))) from None


def is_utf8(data: bytes) -> bool:
    return data.decode(errors="ignore").encode() == data


def not_utf8(where: str) -> InputError:
    return InputError(f"{where}: this is not UTF-8 text. Save or convert the file as UTF-8.")


def excerpt(data: Bytes | str) -> str:
    """The start of some text, for a message."""
    text = (data if isinstance(data, str) else str(data[:400], errors="replace")).strip()
    return repr(text if len(text) <= 80 else text[:79] + "…")


def _too_long(where: str, framing: Framing) -> InputError:
    return InputError(f"{where}: {framing.too_long} the limit of {MAX_LINE_BYTES // 2**20} MiB.")
