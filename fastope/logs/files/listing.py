"""From paths, patterns, folders and URIs to files, each listed once."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import translate
from functools import partial
from itertools import chain
from typing import Any

from fastope.errors import InputError
from fastope.logs.files.failures import reading
from fastope.logs.files.file import File, LogFile, Partitions, Pipe
from fastope.logs.files.lakehouse import TableFinder
from fastope.logs.files.stores import Entry, Store, Version, child_path
from fastope.logs.files.uris import Locator, public_name

_WILDCARD = re.compile(r"[*?\[]")


def list_files(paths: Iterable[str], filesystem: Any = None) -> list[LogFile]:
    """In the order given, and by name within a folder or a pattern."""
    locator, tables = Locator(filesystem), TableFinder()
    found: dict[str, LogFile] = {}
    linked: dict[tuple[int, int], LogFile] = {}
    for text in paths:
        if text == "-":
            found[text] = Pipe(text)
            continue
        store, path = locator.locate(text)
        name = public_name(text)
        listing = partial(_matches, store, path, name)
        with reading(name, store.secrets):
            is_public = filesystem is None and name == text
            for entry, values in tables.live(store, path, listing, is_public):
                resolved = store.resolve(entry)
                file = _file(store, entry, resolved, values)
                first = found.setdefault(store.name(resolved), file)
                if store.remote and first.size != file.size:
                    raise InputError(f"{file.name} names two different files. Read them apart.")
                if entry.hard_link and entry.size:
                    _refuse_link(linked.setdefault(entry.hard_link, first), first)
    return list(found.values())


def _refuse_link(first: LogFile, file: LogFile) -> None:
    if file is not first:
        raise InputError(
            f"{file.name} is a hard link to {first.name}, so its rows would count twice. "
            "Leave one out."
        )


def first_match(text: str) -> str | None:
    with suppress(InputError, OSError):
        return next(_matches(*Locator().locate(text), text)).path
    return None


def _file(store: Store, entry: Entry, resolved: str, values: Partitions | None) -> LogFile:
    if entry.is_pipe:
        return Pipe(entry.path)
    version = None if store.remote else Version(entry.size, entry.modified, entry.inode)
    name = store.name(entry.path)
    return File(
        store, resolved, name, entry.size, entry.modified, None, version, table_values=values
    )


def _matches(store: Store, path: str, name: str) -> Iterator[Entry]:
    if not path:
        raise InputError("The path of a log is empty.")
    literal = store.entry(path)
    if literal is None and not _WILDCARD.search(path):
        raise InputError(f"Cannot read {name}: no such file or folder.")
    if literal and not literal.is_folder:
        return iter([literal])
    start, parts = (path, []) if literal else _fixed_start(path)
    top = literal or (store.entry(start) if start else Entry("", True))
    files = _search(store, top, parts, frozenset()) if top else iter(())
    if (first := next(files, None)) is None:
        raise InputError(
            f"The folder {name} holds no log files." if literal else f"No file matches {name}."
        )
    return chain([first], files)


def _fixed_start(pattern: str) -> tuple[str, list[str]]:
    parts = pattern.split("/")
    fixed = next(i for i, part in enumerate(parts) if _WILDCARD.search(part))
    start = "/".join(parts[:fixed]) or "/" * pattern.startswith("/")
    return start, [part for part in parts[fixed:] if part]


def _search(store: Store, entry: Entry, parts: list[str], above: frozenset[str]) -> Iterator[Entry]:
    """The files under `entry` that the rest of a pattern matches."""
    if not entry.is_folder:
        return
    resolved = store.resolve(entry)
    if resolved in above:  # a link back up
        return
    part, rest = (parts[0], parts[1:]) if parts else ("*", [])
    if part == "**":
        if rest:
            yield from _search(store, entry, rest, above)
        part, rest = "*", parts
    for name in _names(store, entry.path, part):
        path = child_path(entry.path, name)
        child = store.entry(path)
        if child is None:
            if not rest and name != part:
                raise InputError(f"Cannot read {store.name(path)}: it is a broken link, or gone.")
        elif child.is_folder:
            yield from _search(store, child, rest, above | {resolved})
        elif (not rest or rest == ["**"]) and not child.is_pipe:
            yield child


def _names(store: Store, folder: str, part: str) -> list[str]:
    if not _WILDCARD.search(part):
        return [part]
    names = store.children(folder)
    if part != "*":
        names = list(filter(re.compile(translate(part)).match, names))
    return sorted(name for name in names if part[0] in "._" or not _is_bookkeeping(name))


def _is_bookkeeping(name: str) -> bool:
    """What Spark, Hive, Athena and people leave beside the data."""
    if name.startswith((".", "README")) or name.endswith(("_$folder$", ".metadata", "._COPYING_")):
        return True
    return name.startswith("_") and "=" not in name
