"""Telling saved summaries from logs, among the paths that a user names."""

import os
from collections.abc import Iterable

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
        return [path] if is_archive(path) or path.endswith(".summary") else []
    from fastope.logs.listing import first_match, list_files

    first = first_match(path)
    return [file.name for file in list_files([path])] if first and _summary_files(first) else []
