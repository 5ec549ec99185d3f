"""Keeping an output from replacing, or joining, the log that it is made from."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from fastope.errors import InputError
from fastope.logs.file_log import FileLog
from fastope.logs.log import Log
from fastope.storage import FilePath, is_path


def refuse_own_source(source: Any, log: Log, out: FilePath) -> None:
    target = Path(out).expanduser().resolve()
    with suppress(OSError):
        written = target.stat()
        if any(os.path.samestat(written, read) for read in _stats(source, log)):
            raise InputError(f"{out} is a source of this log. Write to another file.")
    for path in _paths(source):
        if path != "-" and Path(path).expanduser().resolve() in target.parents:
            raise InputError(
                f"{out} lies in the source folder {path}, and would become part of that log. "
                "Write it elsewhere."
            )


def _stats(source: Any, log: Log) -> Iterator[os.stat_result]:
    """Of each local file that is read."""
    paths = list(source.files) if type(source).__name__ == "FileSystemDataset" else []
    if isinstance(log, FileLog):
        paths = [file.path for file in (*log.files, log.options.predictions) if file]
    for path in [*paths, *_paths(source)]:
        with suppress(OSError, ValueError):
            yield os.fstat(sys.stdin.fileno()) if path == "-" else os.stat(path)


def _paths(source: Any) -> list[str]:
    items: Iterable[Any] = source if isinstance(source, list | tuple | set) else [source]
    return [os.fsdecode(item) for item in items if is_path(item)]
