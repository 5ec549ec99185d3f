"""Which of a folder's files are live, when it belongs to a table that keeps dead ones too."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from fastope.errors import InputError
from fastope.logs.files.file import Partitions
from fastope.logs.files.snapshots import Snapshot, snapshot_at
from fastope.logs.files.stores import Entry, Store, child_path


class NeedsLibrary(InputError):
    """A table was named whose files cannot be read one by one. By itself it can be scanned."""

    table: Any = None


class TableFinder:
    """Finds the table around each file. A table is opened once, so a job sees one version of it."""

    def __init__(self) -> None:
        self._around: dict[tuple[Store, str], Snapshot | None] = {}

    def live(
        self, store: Store, path: str, listing: Callable[[], Iterator[Entry]], is_public: bool
    ) -> Iterator[tuple[Entry, Partitions | None]]:
        """The live ones among the files that `path` stands for."""
        entries = list(listing())
        around = partial(self._enclosing, store, is_public)
        tables = {id(table): table for e in entries if (table := around(store.resolve(e)))}
        if not tables:
            yield from ((entry, None) for entry in entries)
            return
        named = store.entry(path)
        if named and not named.is_folder:
            yield from _named_file(store, named, *tables.values())
            return
        folder = store.resolve(named) if named else ""  # or else it is a pattern
        for table in tables.values():
            if table.files is None:
                raise _needs_library(table, table.table if folder == table.root else None)
        seen = set()
        for entry in listing():  # again, for files that came before the tables were opened
            seen.add(resolved := store.resolve(entry))
            if (table := around(resolved)) is None:
                yield entry, None
            elif table.files and (relative := table.relative(resolved)) in table.files:
                yield entry, table.files[relative]
        for table in tables.values() if folder else ():
            _require_present(store, table, folder, seen)

    def _enclosing(self, store: Store, is_public: bool, path: str) -> Snapshot | None:
        folder = path.rpartition("/")[0]
        if not folder:
            return None
        if (store, folder) not in self._around:
            own = snapshot_at(store, folder, is_public)
            self._around[store, folder] = own or self._enclosing(store, is_public, folder)
        return self._around[store, folder]


def _named_file(
    store: Store, entry: Entry, table: Snapshot
) -> Iterator[tuple[Entry, Partitions | None]]:
    relative = table.relative(store.resolve(entry))
    if table.files and relative in table.files:
        yield entry, table.files[relative]
    elif not re.search(r"\.(parquet|orc|avro|metadata\.json)$|(^|/)part-[^/]*$", relative):
        yield entry, None  # someone's own file, kept beside the table's
    elif table.files is None:
        raise _needs_library(table, None)
    else:
        raise InputError(
            f"{store.name(entry.path)} is no live file of {table.name}: its rows may have been "
            "deleted or replaced. Name the table's folder, or a folder or quoted pattern in it."
        )


def _require_present(store: Store, table: Snapshot, folder: str, seen: set[str]) -> None:
    for file in (child_path(table.root, relative) for relative in table.files or ()):
        if file.startswith(child_path(folder, "")) and file not in seen:
            raise InputError(f"{table.name} holds {store.name(file)}, which is missing.")


def _needs_library(snapshot: Snapshot, table: Any) -> NeedsLibrary:
    error = NeedsLibrary(
        f"The files of {snapshot.name} do not hold its rows as they now stand. Name the table's "
        'folder and nothing else, and choose rows with --where, as in --where "day = 3".'
    )
    error.table = table
    return error
