"""A log that files and pipes hold."""

import os
from collections.abc import Iterator, Sequence
from itertools import count, groupby
from typing import Any

from fastope.errors import InputError, require_choice
from fastope.logs.batch import Split
from fastope.logs.detection import FORMATS, saved_among_logs
from fastope.logs.files.file import File, LogFile, Pipe
from fastope.logs.files.listing import list_files
from fastope.logs.files.uris import public_name
from fastope.logs.log import Log
from fastope.logs.readers import ReadOptions
from fastope.logs.splits import FileSplit, PipeSplit, file_weight, share_out, split_bytes


class FileLog(Log):
    def __init__(self, name: str, found: Sequence[LogFile], options: ReadOptions) -> None:
        self.name, self.options, self._found = name, options, found
        self.files = [file for file in found if isinstance(file, File)]
        every = filter(None, [*found, options.predictions])
        self.repeatable = self.portable = all(file.repeatable for file in every)
        self.weight = sum(map(file_weight, self.files)) if self.repeatable else 0
        self.split_bytes = split_bytes(self.files)
        self.defaults = options.defaults

    def splits(self) -> Iterator[Split]:
        index = count()
        for kind, group in groupby(self._found, type):
            run: Any = group
            if kind is Pipe:
                yield from (PipeSplit(next(index), pipe, self.options) for pipe in run)
            else:
                shares = share_out(run, self.split_bytes, self.options)
                yield from (FileSplit(next(index), pieces, self.options) for pieces in shares)


def open_files(paths: list[str], format: str | None, filesystem: Any, predictions: Any) -> FileLog:
    if format is not None:
        require_choice("format", format, FORMATS)
    found = list_files(paths, filesystem)
    if saved := [file.name for file in found if file.name.endswith((".summary", ".policy"))]:
        raise saved_among_logs(saved[0])
    if predictions is not None:
        predictions, *others = list_files([os.fsdecode(predictions)], filesystem)
        if others or len(found) > 1:
            raise InputError("One predictions file goes with one log file, block for block.")
    first = "standard input" if paths[0] == "-" else public_name(paths[0])
    name = first if len(paths) == 1 else f"{first} and {len(paths) - 1:,} more"
    return FileLog(name, found, ReadOptions(format, predictions).with_defaults(found))
