"""A text file as blocks of whole records, and as parts that are read side by side."""

import codecs
import math
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple, Self, TypeVar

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
    """An open file. `is_small` says that `head` gives all of it."""

    def __init__(self, file: LogFile, stream: Any = None, block_bytes: int | None = None) -> None:
        self.name, self._file = file.name, file
        self._block_bytes = block_bytes or BLOCK_BYTES
        self._resources = ExitStack()
        self._stream = stream or self._resources.enter_context(file.open())
        self._copy: File | None = None
        self._start, self.is_small = b"", False
        self._read_start(HEAD_BYTES)
        self._mark = len(codecs.BOM_UTF8) if self._start.startswith(codecs.BOM_UTF8) else 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def head(self, lines: int = 16) -> Block:
        """Whole lines from the start: at least this many, unless they are very long."""
        while not self.is_small and len(self._start) < MAX_LINE_BYTES:
            if np.count_nonzero(_line_ends(self._start)) > lines + 1:
                break
            self._read_start(len(self._start))
        end = len(self._start) if self.is_small else LINES.last_end(self._start)
        if not end and not self.is_small:
            raise _too_long(f"{self.name}, line 1", LINES)
        return Block(arrow_copy(self._start[self._mark : end]), BlockPosition(self.name))

    def reopen(self) -> "TextFile":
        """For a further pass. A pipe is first copied to a temporary file."""
        if self.is_small:
            return TextFile(self._file, pa.BufferReader(self._start))
        if self._file.repeatable:
            return TextFile(self._file)
        keep = self._resources.enter_context
        if self._copy is None:
            self._copy = keep(spooled(self.name, self._stream, self._start))
            self._stream = keep(self._copy.open_stored())
            self._stream.seek(len(self._start))
        return TextFile(self._file, keep(self._copy.open_stored()))

    def blocks(self, part: Part | None, framing: Framing, skip: int = 0) -> Iterator[Block]:
        """The records of a part, or of the file, that follow the first `skip` bytes of `head`."""
        first = self._mark + skip
        if first > len(self._start):
            self._read_start(first)
        position = BlockPosition(
            self.name, lines_within_part=len(self._start[self._mark : first].splitlines())
        )
        if part is None:
            left = 0 if self.is_small else math.inf
            return self._blocks(self._start[first:], left, framing, position)
        start, stop = (
            self._boundary(at, first, framing) for at in (part.span.start, part.span.stop)
        )
        if stop < start:
            raise InputError(
                f"{self.name}: cannot tell where rows start around byte {stop:,}. Compress the "
                "file, so that it is read in one piece."
            )

        def lines_before() -> int:
            return self.count_before(part, framing, skip, "lines", lambda b: b.line_count)

        self._stream.seek(start)
        position = position._replace(lines_before_part=lines_before)
        return self._blocks(b"", stop - start, framing, position)

    def scan(
        self, work: Callable[[Block], T], threads: int, framing: Framing, skip: int = 0
    ) -> Generator[T, None, None]:
        """A further pass over the whole file, with the result of each block."""
        with self.reopen() as whole:
            results = map_in_order(work, whole.blocks(None, framing, skip), threads)
            with closing(results):
                yield from (result for _, result in results)

    def count_before(
        self, part: Part, framing: Framing, skip: int, what: str, count: Callable[[Block], int]
    ) -> int:
        """Count the lines or rows before a part, going on from the nearest earlier count."""
        counts, stop = part.findings.once(what, lambda: {0: 0}), part.span.start
        if stop not in counts:
            start = max(offset for offset in list(counts) if offset < stop)
            with self.reopen() as text:
                blocks = text.blocks(replace(part, span=range(start, stop)), framing, skip)
                counts[stop] = counts[start] + sum(map(count, blocks))
        return counts[stop]

    def _read_start(self, size: int) -> None:
        more = self._stream.read(size)
        self._start, self.is_small = self._start + more, len(more) < size

    def _blocks(
        self, data: Bytes, left: float, framing: Framing, position: BlockPosition
    ) -> Iterator[Block]:
        """The records in `data` and in the stream's next `left` bytes."""
        while data or left > 0:
            # A long record doubles each read, so that searching it takes linear time in all.
            room = max(MAX_LINE_BYTES + 2 - len(data), 1)
            size = int(min(left, max(self._block_bytes, len(data)), room))
            buffer, filled = arrow_copy(data, spare=size), len(data)
            data = _view(buffer)
            while filled < len(data) and (count := self._stream.readinto(data[filled:])):
                filled += count
            data, left = data[:filled], left - size if filled == len(data) else 0
            if end := framing.last_end(data) if left > 0 else len(data):
                block, data = Block(buffer[:end], position), data[end:]
                yield block
                lines = position.lines_within_part + block.line_count
                position = position._replace(lines_within_part=lines)
            elif len(data) > MAX_LINE_BYTES + 1:
                raise _too_long(position.where(0), framing)

    def _boundary(self, offset: int, first: int, framing: Framing) -> int:
        size = self._file.size or 0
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


def first_lines(file: LogFile) -> Block:
    """A look at a file, which leaves a pipe unread."""
    for size in (2**18, MAX_LINE_BYTES):
        data = file.start(size)
        if end := len(data) if len(data) < size else LINES.last_end(data):
            break
    return Block(arrow_copy(data[:end].removeprefix(codecs.BOM_UTF8)), BlockPosition(file.name))


def scanning_threads(part: Part | None, request: Request) -> int:
    """For `TextFile.scan`. The other parts of a file wait for it, and so lend it their cores."""
    return request.scanning_threads if part else request.threads


def read_blocks(
    read: Callable[[Block], Iterator[T]], blocks: Iterable[Block], threads: int
) -> Iterator[T]:
    """All that `read` gives, in order. Only its first item for each block is made ahead."""

    def begin(block: Block) -> Iterator[T]:
        items = read(block)
        return chain(list(islice(items, 1)), items)

    for _, items in map_in_order(begin, blocks, threads):
        yield from items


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
