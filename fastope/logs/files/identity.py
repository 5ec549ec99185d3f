"""Telling files apart by what they hold."""

import zlib
from collections.abc import Callable

from fastope.logs.batch import FileId

_SAMPLE = 2**12
_TEXT_START = 2**16
_COLUMNAR_STARTS = (b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")
NO_ROWS = ""  # the digest of a file that adds nothing


def digest(size: int, read_at: Callable[[int, int], bytes]) -> str:
    """Checksums of a file's start, middle and end. `read_at` takes a length and an offset.

    Text can be appended to, so its digest goes on with those of its first 1, 2, 4... lines.
    """
    head = read_at(min(size, _SAMPLE), 0)
    whole = f"{zlib.crc32(head):08x}"
    if size > _SAMPLE:
        middle, end = read_at(_SAMPLE, (size - _SAMPLE) // 2), read_at(_SAMPLE, size - _SAMPLE)
        whole += f"{zlib.crc32(middle):08x}{zlib.crc32(end):08x}"
    if head.startswith(_COLUMNAR_STARTS):
        return whole
    lines = read_at(min(size, _TEXT_START), 0).splitlines()
    if size > _TEXT_START:  # the last line is cut short, and a header alone tells nothing
        lines = lines[:-1] if len(lines) > 2 else []
    counts = (2**power for power in range(len(lines).bit_length()))
    return f"{whole}:" + "".join(f"{zlib.crc32(b''.join(lines[:n])):08x}" for n in counts)


def overlap(one: FileId, other: FileId) -> bool:
    """Whether their digests are equal, or one is of a text file that grew into the other."""
    if one.size == other.size:
        return one.digest == other.digest
    shorter, longer = sorted((file.digest.partition(":")[2] for file in (one, other)), key=len)
    return bool(shorter) and longer.startswith(shorter)
