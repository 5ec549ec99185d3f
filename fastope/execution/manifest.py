"""What a checkpoint has read, and what is left to read."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, NamedTuple

from fastope.logs.batch import FileId
from fastope.logs.file_log import FileLog
from fastope.logs.files.file import File
from fastope.logs.files.identity import NO_ROWS
from fastope.logs.splits import FileSplit, Piece, cut_file, share_out
from fastope.parallel.pool import map_in_order

_REMOTE_THREADS = 16


class FileRecord(NamedTuple):
    size: int
    modified: int
    partitions: str
    digest: str


class Unfinished(NamedTuple):
    address: str
    asked: int
    parts: int
    parts_done: int


@dataclass
class CheckpointManifest:
    # Every file that was begun, by its address. Only the last can be unfinished.
    files: dict[str, FileRecord] = field(default_factory=dict)
    unfinished: Unfinished | None = None
    splits: int = 0
    weight: float = 0

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "CheckpointManifest":
        files = {address: FileRecord(*record) for address, record in saved["files"].items()}
        unfinished = None
        if saved["unfinished"] is not None:
            address, *numbers = saved["unfinished"]
            unfinished = Unfinished(address, *map(int, numbers))
            if address not in files or min(unfinished[1:]) < 1:
                raise ValueError("an unfinished file that was never begun")
        return cls(files, unfinished, int(saved["splits"]), float(saved["weight"]))

    def to_json(self) -> dict[str, Any]:
        return vars(self)

    def file_ids(self) -> list[FileId]:
        return [FileId(address, file.size, file.digest) for address, file in self.files.items()]

    def mark(self) -> list[Any]:
        """Enough to go back to this point, at which no file is unfinished."""
        return [len(self.files), self.splits, self.weight]

    def rewound(self, mark: list[Any]) -> "CheckpointManifest":
        files, splits, weight = mark
        return CheckpointManifest(
            dict(islice(self.files.items(), files)), None, int(splits), float(weight)
        )

    def add(self, splits: Sequence[Any], identities: Iterable[FileId]) -> None:
        digests = {identity.path: identity.digest for identity in identities}
        for split in splits:
            for file, _, number, parts, asked in split.pieces:
                if number == 0:
                    self.files[file.address] = record_of(file, digests[file.address])
                done = number + 1
                self.unfinished = (
                    None if done == parts else Unfinished(file.address, asked, parts, done)
                )
            self.splits += 1
            self.weight += split.weight

    def objection(self, log: FileLog) -> str | None:
        """Why the sums so far are not those of a part of this log."""
        present = {file.address: file for file in log.files}
        if gone := [address for address in self.files if address not in present]:
            return f"holds the rows of {gone[0]}, which is no longer in the log"
        files = [present[address] for address in self.files]
        threads = _REMOTE_THREADS if any(file.store.remote for file in files) else 1
        with closing(map_in_order(self._is_unchanged, files, threads)) as checked:
            for file, is_unchanged in checked:
                if not is_unchanged:
                    return f"holds the rows of {file.address}, which has changed since"
        if self.unfinished and len(self._pieces(log)) != self.unfinished.parts:
            return f"stopped inside {self.unfinished.address}, which is now cut differently"
        return None

    def remaining(self, log: FileLog) -> Iterator[FileSplit]:
        """They start at a split's edge, so they are the splits of a job that was never stopped."""
        rest = self._pieces(log)[self.unfinished.parts_done :] if self.unfinished else []
        unread = [file for file in log.files if file.address not in self.files]
        shares = chain(([piece] for piece in rest), share_out(unread, log.split_bytes, log.options))
        return (FileSplit(i, pieces, log.options) for i, pieces in enumerate(shares, self.splits))

    def _pieces(self, log: FileLog) -> list[Piece]:
        assert self.unfinished
        file = next(file for file in log.files if file.address == self.unfinished.address)
        return cut_file(file, self.unfinished.asked, log.options)

    def _is_unchanged(self, file: File) -> bool:
        known = self.files[file.address]
        now = record_of(file, known.digest)
        if not known.modified:  # the store gave no time
            now = now._replace(modified=0)
        return now == known and known.digest in (NO_ROWS, file.identify().digest)


def record_of(file: File, digest: str) -> FileRecord:
    return FileRecord(file.stored_bytes, file.modified, repr(file.partitions), digest)
