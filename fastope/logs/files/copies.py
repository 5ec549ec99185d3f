"""Files whose rows would count twice: in one job, in a merge, or in training and evaluation."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress

import pyarrow as pa

from fastope.errors import InputError
from fastope.logs.batch import FileId
from fastope.logs.files.file import codec_of
from fastope.logs.files.identity import NO_ROWS, overlap

_COMPARED_BYTES = 2**20
_EVIDENT_COPY_BYTES = 2**12  # smaller files, such as empty shards, can be equal by chance


class CountedFiles:
    """The files whose rows are in some sums, indexed by what a second version would share."""

    def __init__(self, files: Iterable[FileId] = ()) -> None:
        self._by_key: dict[object, list[FileId]] = {}
        self._count = 0
        self._insert(files)

    def continuing(self, files: Sequence[FileId]) -> "CountedFiles":
        """An index of `files`, which are the first ones that this index was given.

        A summary shares its index with its copies and sums, so that a long run of merges takes
        linear time. Whichever finds that another has added to it starts one of its own.
        """
        return self if self._count == len(files) > 0 else CountedFiles(files)

    def add(self, files: Iterable[FileId]) -> None:
        """Refuse them all if one repeats an earlier file. They are not compared with each other."""
        files = list(files)
        for file in files:
            for earlier in self.alike(file):
                if not _are_distinct(earlier, file):
                    raise _refusal(earlier, file)
        self._insert(files)

    def add_each(self, files: Iterable[FileId]) -> None:
        for file in files:
            self.add([file])

    def alike(self, file: FileId) -> list[FileId]:
        return [earlier for key in _keys(file) for earlier in self._by_key.get(key, ())]

    def _insert(self, files: Iterable[FileId]) -> None:
        for file in files:
            self._count += 1
            for key in _keys(file):
                self._by_key.setdefault(key, []).append(file)


def shared_files(a: Iterable[FileId], b: Iterable[FileId]) -> list[str]:
    """The paths of the files in `b` that are in `a` too: as they were, copied, or grown."""
    known = CountedFiles(a)
    return [file.path for file in b if any(overlap(file, other) for other in known.alike(file))]


def _keys(file: FileId) -> list[object]:
    """A file keeps its path when it is rewritten or compressed, and its bytes when it is copied."""
    if file.digest == NO_ROWS:
        return []
    path = file.path.rpartition(".")[0] if codec_of(file.path) else file.path
    return [path] if file.size < _EVIDENT_COPY_BYTES else [path, (file.size, file.digest)]


def _are_distinct(one: FileId, other: FileId) -> bool:
    """Digests only sample a file, so two that are still on this machine are compared in full."""
    with suppress(OSError, pa.ArrowException):
        if one.path != other.path and all(os.path.getsize(f.path) == f.size for f in (one, other)):
            with _opened(one.path) as left, _opened(other.path) as right:
                while (a := left.read(_COMPARED_BYTES)) and (b := right.read(_COMPARED_BYTES)):
                    if not (a.startswith(b) or b.startswith(a)):
                        return True
    return False


def _opened(path: str) -> pa.NativeFile:
    return pa.input_stream(pa.OSFile(os.fsencode(path)), compression=codec_of(path))


def _refusal(earlier: FileId, file: FileId) -> InputError:
    if earlier == file:
        return InputError(f"Both summaries hold {file.path}, whose rows would count twice.")
    if earlier.path == file.path:
        return InputError(
            f"Both summaries hold {file.path}, which was rewritten or grew in between (from "
            f"{earlier.size:,} to {file.size:,} bytes), so its rows would count twice. Summarize "
            "it afresh or, if these are other rows, give each file a name of its own."
        )
    return InputError(
        f"{file.path} is a copy of {earlier.path}, so its rows would count twice. Leave one out."
    )
