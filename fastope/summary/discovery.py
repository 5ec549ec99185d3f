"""Telling saved summaries from logs, among the paths that a user names."""

import os
from collections.abc import Iterable

from fastope.errors import InputError
from fastope.storage import FilePath, is_archive


def separate_summaries(paths: Iterable[FilePath]) -> tuple[list[str], list[FilePath]]:
    """The summaries' files, each once, and the other paths as they came."""
    found = [(path, _summary_files(os.fspath(path))) for path in paths]
    files = dict.fromkeys(os.path.realpath(file) for _, listed in found for file in listed)
    return list(files), [path for path, listed in found if not listed]


def _summary_files(path: str) -> list[str]:
    """What a local path, pattern or folder names, if its first file is a saved summary."""
    if "://" in path or path == "-":
        return []
    if os.path.isfile(path):
        return [path] if _is_saved(path) else []
    from fastope.logs.files.listing import first_match, list_files

    first = first_match(path)
    if not (first and _is_saved(first)):
        return []
    names = [file.name for file in list_files([path])]
    if other := next((name for name in names if not _is_saved(name)), None):
        raise InputError(
            f"{first} is a summary or policy that fastope saved, and lies beside {other}, which "
            "is not. Keep logs and summaries apart, or pass a pattern that takes only one kind."
        )
    return names


def _is_saved(path: str) -> bool:
    return path.endswith(".summary") or is_archive(path)
