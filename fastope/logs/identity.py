"""Telling files apart by what they hold."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable

from fastope.logs.batch import FileId

_SAMPLE = 2**12
_TEXT_START = 2**16
_COLUMNAR_STARTS = (b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")
# Smaller files, such as empty shards, can be equal by chance.
EVIDENT_COPY_BYTES = 2**12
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


def shared_files(a: Iterable[FileId], b: Iterable[FileId]) -> list[str]:
    """The paths of the files in `b` that are in `a` too: as they were, copied, or grown."""
    by_name = defaultdict(list)
    for file in a:
        for key in _keys(file):
            by_name[key].append(file)
    return [
        file.path
        for file in b
        if any(_overlap(file, other) for key in _keys(file) for other in by_name.get(key, ()))
    ]


def _keys(file: FileId) -> list[object]:
    """What two records of one file have in common: the path, or the size and digest."""
    if file.digest == NO_ROWS:
        return []
    if file.size < EVIDENT_COPY_BYTES:
        return [file.path]
    return [file.path, (file.size, file.digest)]


def _overlap(one: FileId, other: FileId) -> bool:
    if one.size == other.size:
        return one.digest == other.digest
    shorter, longer = sorted((file.digest.partition(":")[2] for file in (one, other)), key=len)
    return bool(shorter) and longer.startswith(shorter)
