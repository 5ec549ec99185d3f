"""A fold that saves as it goes, and goes on from where it was.

The whole state is one file, replaced atomically. Whenever a job dies, and however many jobs share
the folder, that file holds the sums of exactly the splits that it lists. So no lock is needed.
"""

import hashlib
import json
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from copy import deepcopy
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from fastope.errors import InputError
from fastope.execution.fold import run_splits
from fastope.execution.manifest import CheckpointManifest, record_of
from fastope.execution.progress import progress_bar
from fastope.logs.batch import Split
from fastope.logs.file_log import FileLog
from fastope.logs.files.copies import CountedFiles
from fastope.logs.files.file import File
from fastope.logs.files.uris import public_name
from fastope.logs.log import Log
from fastope.storage import FilePath, read_archive, write_archive

T = TypeVar("T")
Packed = tuple[dict[str, Any], dict[str, np.ndarray]]

# The underscore hides it from a listing, should the folder lie inside the log's.
STATE_FILE = "_fastope.checkpoint"
SAVE_SECONDS = 0.5
SAVE_SHARE = 0.015  # of the running time, at most
_KIND, _VERSION = "checkpoint", 2
_ABANDONED_SECONDS = 3600


def resumable_fold(
    work: Callable[[Split], T],
    log: Log,
    merge: Callable[[T, T], T],
    *,
    folder: FilePath,
    settings: Mapping[str, Any],
    pack: Callable[[T], Packed],
    unpack: Callable[[dict[str, Any], dict[str, np.ndarray]], T],
    threads: int | None = None,
    executor: Any = None,
    progress: str | None = None,
) -> T | None:
    """As `fold`. `settings` is everything but the log that the result depends on."""
    if not isinstance(log, FileLog) or not log.repeatable:
        raise InputError(
            f"A checkpoint needs a log in files, and {log.name} cannot be recognised in a later "
            "run. Save a summary now and then, and go on with `update`."
        )
    checkpoint = _Checkpoint(_prepare(folder), _fingerprints(settings, log), pack)
    checkpoint.load(log, unpack)
    splits = checkpoint.manifest.remaining(log)
    counted = CountedFiles(checkpoint.manifest.file_ids())
    results = run_splits(work, log, splits, merge, threads, executor, counted)
    try:
        with progress_bar(progress, log.weight) as advance, closing(results):
            advance(checkpoint.manifest.weight)
            for run, files, result in results:
                checkpoint.add(run, files, result, merge)
                advance(sum(split.weight for split in run))
    except BaseException:
        with suppress(InputError):
            checkpoint.save()
        raise
    checkpoint.save()
    return checkpoint.total


class _Checkpoint(Generic[T]):
    def __init__(self, path: Path, settings: dict[str, str], pack: Callable[[T], Packed]) -> None:
        self._path, self._settings, self._pack = path, settings, pack
        self.manifest = CheckpointManifest()
        self.total: T | None = None
        # The state before the unfinished file. If that file is mended, the rest is not read again.
        self._before: tuple[list[Any], Packed | None] | None = None
        self._is_worth_saving = False
        self._due = time.monotonic() + SAVE_SECONDS

    def load(self, log: FileLog, unpack: Callable[..., T]) -> None:
        if not self._path.exists():
            return
        with read_archive(self._path, _KIND, _VERSION) as (header, arrays):
            saved, now = header["settings"], self._settings
            if changed := sorted(key for key in saved | now if saved.get(key) != now.get(key)):
                raise self._refusal(f"was made with other settings ({', '.join(changed)})")
            self.manifest = CheckpointManifest.from_json(header["ledger"])
            total: Packed | None = _member("total", header, arrays)
            objection = self.manifest.objection(log)
            if self.manifest.unfinished:
                self._before = header["mark"], _member("before", header, arrays)
                if objection:
                    self.manifest, total = self.manifest.rewound(self._before[0]), self._before[1]
                    objection = self.manifest.objection(log)
            if objection:
                raise self._refusal(objection)
            self.total = None if total is None else unpack(*total)

    def add(self, splits: Any, files: Any, result: T, merge: Callable[[T, T], T]) -> None:
        self._is_worth_saving = False  # Ctrl-C may fall between any of the next lines
        mark = None if self.manifest.unfinished else self.manifest.mark()
        self.manifest.add(splits, files)
        if mark and self.manifest.unfinished:
            self._before = mark, None if self.total is None else deepcopy(self._pack(self.total))
        self.total = result if self.total is None else merge(self.total, result)
        self._is_worth_saving = True
        if time.monotonic() >= self._due:
            self.save()

    def save(self) -> None:
        if not self._is_worth_saving or self.total is None:
            return
        start = time.monotonic()
        header: dict[str, Any] = {"settings": self._settings, "ledger": self.manifest.to_json()}
        members: dict[str, Packed | None] = {"total": self._pack(self.total)}
        if self.manifest.unfinished and self._before:
            header["mark"], members["before"] = self._before
        arrays: dict[str, np.ndarray] = {}
        for name, packed in members.items():
            header[name] = packed and packed[0]
            arrays |= {f"{name}/{key}": array for key, array in packed[1].items()} if packed else {}
        write_archive(self._path, _KIND, _VERSION, header, arrays)
        self._is_worth_saving = False
        self._due = start + max(SAVE_SECONDS, (time.monotonic() - start) / SAVE_SHARE)

    def _refusal(self, reason: str) -> InputError:
        return InputError(
            f"The checkpoint in {self._path.parent} {reason}. To start afresh, name another "
            f"folder, or delete {self._path}."
        )


def _member(name: str, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> Packed | None:
    own = {key.partition("/")[2]: a for key, a in arrays.items() if key.startswith(name)}
    return None if name == "before" and header[name] is None else (header[name], own)


def _prepare(folder: FilePath) -> Path:
    """Make the folder, clear what killed jobs left half written, and name the state's file."""
    if "://" in str(folder):
        raise InputError(f"A checkpoint is a local folder, not {public_name(str(folder))}.")
    path = Path(folder).expanduser()
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot make the checkpoint folder {folder}: {error.strerror}."
        ) from error
    for leftover in path.glob(f".*.{STATE_FILE}"):
        with suppress(OSError):
            if leftover.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                leftover.unlink()
    return path / STATE_FILE


def _fingerprints(settings: Mapping[str, Any], log: FileLog) -> dict[str, str]:
    own: dict[str, Any] = {"format": log.options.format}
    if isinstance(predictions := log.options.predictions, File):
        own["predictions"] = record_of(predictions, predictions.identify().digest)
    return {
        key: hashlib.sha256(json.dumps([value, own.get(key)]).encode()).hexdigest()[:32]
        for key, value in (own | dict(settings)).items()
    }
