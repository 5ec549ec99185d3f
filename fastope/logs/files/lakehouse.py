"""Which of a folder's files are live, when it belongs to a table that keeps dead ones too."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from fastope.errors import InputError, import_extra
from fastope.logs.batch import Request
from fastope.logs.files.file import Partitions
from fastope.logs.files.stores import Entry, Store, child_path
from fastope.logs.projection import select_in

_ICEBERG_VERSION = re.compile(r"v?(\d+)\b.*\.metadata\.json(\.gz)?")
# With only these, a Delta table's files hold its rows as they stand.
_PLAIN_FEATURES = {"timestampNtz", "v2Checkpoint", "vacuumProtocolCheck", "typeWidening"}

# Live files by their paths within the table. Each has the values of the columns that it may lack,
# or None if its folders' names give those.
LiveFiles = Mapping[str, Partitions | None]


@dataclass(frozen=True)
class Snapshot:
    name: str  # for messages
    root: str
    # None if files hold deleted rows or renamed columns, which only the table's library sorts out.
    files: LiveFiles | None
    table: Any = None  # the library's own

    def relative(self, path: str) -> str:
        return path.removeprefix(self.root).lstrip("/")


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
        """The live ones among the files that `path` stands for.

        `is_public` says that the store needs nothing but its address and the environment.
        """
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
        folder = named and store.resolve(named)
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
        for table in tables.values():
            for file in (child_path(table.root, relative) for relative in table.files or ()):
                if folder and file.startswith(child_path(folder, "")) and file not in seen:
                    raise InputError(f"{table.name} holds {store.name(file)}, which is missing.")

    def _enclosing(self, store: Store, is_public: bool, path: str) -> Snapshot | None:
        folder = path.rpartition("/")[0]
        if not folder:
            return None
        if (store, folder) not in self._around:
            own = _snapshot(store, folder, is_public)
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


def _needs_library(snapshot: Snapshot, table: Any) -> NeedsLibrary:
    error = NeedsLibrary(
        f"The files of {snapshot.name} do not hold its rows as they now stand. Name the table's "
        'folder and nothing else, and choose rows with --where, as in --where "day = 3".'
    )
    error.table = table
    return error


def _snapshot(store: Store, root: str, is_public: bool) -> Snapshot | None:
    """Of the table whose own folder is `root`, if there is one."""

    def holds(marker: str) -> bool:
        with suppress(OSError):  # one may be allowed a folder, and not those above it
            entry = store.entry(child_path(root, marker))
            return bool(entry and entry.is_folder)
        return False

    def name(kind: str, way_on: str) -> str:
        name = f"the {kind} table {store.name(root)}"
        if store.remote and not is_public:
            raise InputError(
                f"The library that reads {name} cannot take filesystem= or a URI's login and "
                f"options. Give those in its environment variables, or pass {way_on} as the source."
            )
        return name

    if holds("_delta_log"):
        return _delta(store, root, name("Delta Lake", "a deltalake.DeltaTable"))
    if holds("metadata"):
        files = store.children(child_path(root, "metadata"))
        if any(map(_ICEBERG_VERSION.fullmatch, files)):
            return _iceberg(store, root, files, name("Iceberg", "a pyiceberg Table"))
    if holds(".hoodie"):
        raise InputError(
            f"{store.name(root)} is a Hudi table, whose folders also hold deleted rows. Open it "
            "with Spark or the hudi package, and pass the frame or batches as the source."
        )
    return _spark_stream(store, root) if holds("_spark_metadata") else None


@contextmanager
def _library(name: str) -> Iterator[None]:
    """These libraries raise errors of many classes, which share no base."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        reason = " ".join(str(error).split())[:400] or type(error).__name__
        raise InputError(f"Cannot read {name}: {reason.rstrip('.')}.") from error


def _delta(store: Store, root: str, name: str) -> Snapshot:
    with _library(name):
        table = _import("deltalake", "delta", name).DeltaTable(store.name(root))
        added = pa.table(table.get_add_actions())
        features = set(table.protocol().reader_features or ()) - _PLAIN_FEATURES
        if "deletion_vector" in added.column_names and not added["deletion_vector"].drop_null():
            features.discard("deletionVectors")
        paths = [unquote(path) for path in added["path"].to_pylist()]
        is_mapped = table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none"
        if features or is_mapped or any(re.match(r"/|\.\./|\w+:/", path) for path in paths):
            return Snapshot(name, root, None, table)
        columns = [field.name for field in table.schema().fields]
        values = added["partition"].to_pylist() if "partition" in added.column_names else None
        each = _lacking(columns, values or [{}] * len(paths))
        return Snapshot(name, root, dict(zip(paths, each, strict=True)))


def _lacking(columns: Sequence[str], values: Sequence[Mapping[str, Any]]) -> Iterator[Partitions]:
    """A file lacks its partition's columns, and those that were added later, which are null."""
    shared: dict[tuple[Any, ...], Partitions] = {}
    for own in values:
        if (key := tuple(own.values())) not in shared:
            shared[key] = tuple((column, _text(own.get(column))) for column in columns)
        yield shared[key]


def _text(value: Any) -> str | None:
    return None if value is None else str(value).lower() if type(value) is bool else str(value)


def _iceberg(store: Store, root: str, metadata_files: Sequence[str], name: str) -> Snapshot:
    _import("pyiceberg", "iceberg", name)
    from pyiceberg.catalog.noop import NoopCatalog
    from pyiceberg.io.pyarrow import PyArrowFileIO
    from pyiceberg.serializers import FromInputFile
    from pyiceberg.table import StaticTable

    location = store.name(child_path(root, f"metadata/{_current_version(metadata_files, name)}"))
    with _library(name):
        # StaticTable.from_metadata would import whatever class the table's properties name.
        io = PyArrowFileIO()
        metadata = FromInputFile.table_metadata(io.new_input(location))
        table = StaticTable(("static",), metadata, location, io, NoopCatalog("static"))
        start = child_path(metadata.location, "")
        tasks, fields = list(table.scan().plan_files()), table.schema().fields
        is_plain = all(
            not task.delete_files
            and task.file.file_path.startswith(start)
            and task.file.file_format == "PARQUET"
            for task in tasks
        )
        # Files are read by name, so a column may only have been added, and with no default.
        is_plain &= all(old.fields == fields[: len(old.fields)] for old in metadata.schemas)
        is_plain &= all(field.initial_default is None for field in fields)
        is_plain &= len(metadata.schemas) > max(old.schema_id for old in metadata.schemas)
        # Files that were imported from elsewhere may lack their partition's columns.
        if not is_plain or (table.name_mapping() and not table.spec().is_unpartitioned()):
            return Snapshot(name, root, None, table)
        nulls = tuple((field.name, None) for field in fields)
        return Snapshot(name, root, {t.file.file_path.removeprefix(start): nulls for t in tasks})


def _current_version(files: Sequence[str], name: str) -> str:
    """The metadata file with the highest number, unless the folder shows that it may not be."""
    numbers = {file: int(found[1]) for file in files if (found := _ICEBERG_VERSION.fullmatch(file))}
    counts = Counter(numbers.values())
    # A failed commit leaves a twin of the last, and a dropped table a twin of the first.
    if counts[max(counts)] > 1 or counts[0] > 1:
        raise InputError(
            f"Only its catalogue knows the current version of {name}. Load the table with "
            "pyiceberg, and pass that as the source."
        )
    return max(numbers, key=numbers.__getitem__)


def _spark_stream(store: Store, root: str) -> Snapshot:
    """Spark lists each batch's files once it has committed them, and now and then all of them."""
    name = f"the Spark streaming output {store.name(root)}"
    folder = child_path(root, "_spark_metadata")
    logs = [log for log in store.children(folder) if re.fullmatch(r"\d+(\.compact)?", log)]
    logs.sort(key=lambda log: int(log.partition(".")[0]))
    start = max((at for at, log in enumerate(logs) if log.endswith(".compact")), default=0)
    files: dict[str, Partitions | None] = {}
    with _library(name):
        for log in logs[start:]:
            with store.open(child_path(folder, log)) as stream:
                _version, *lines = stream.read().splitlines()
            for action in map(json.loads, lines):
                # The folder may have moved, or be mounted elsewhere. Partitions lead to the file.
                *folders, file = unquote(action["path"]).split("/")
                path = "/".join([*_partition_folders(folders, root), file])
                if action["action"] == "add":
                    files[path] = None
                else:
                    files.pop(path, None)
    return Snapshot(name, root, files)


def _partition_folders(folders: Sequence[str], root: str) -> list[str]:
    own = root.rpartition("/")[2]
    return [*takewhile(lambda folder: "=" in folder and folder != own, reversed(folders))][::-1]


def _import(module: str, extra: str, name: str) -> Any:
    try:
        return import_extra(module, extra)
    except InputError as error:
        raise InputError(f"That path belongs to {name}. {error}") from None


def scan_delta(table: Any, request: Request) -> Iterator[pa.RecordBatch]:
    name = "the Delta Lake table"
    with _library(name):
        columns = select_in(request, pa.schema(table.schema().to_arrow()), name).names
        yield from pa.RecordBatchReader.from_stream(table.scan(columns=columns))


def scan_iceberg(table: Any, request: Request) -> Iterator[pa.RecordBatch]:
    from pyiceberg.io.pyarrow import ArrowScan

    name = "the Iceberg table"
    with _library(name):
        schema = table.schema()
        projection = schema.select(*select_in(request, schema.as_arrow(), name).names)
        scan = table.scan()
        reader = ArrowScan(table.metadata, table.io, projection, scan.row_filter)
        for task in scan.plan_files():  # given all at once, it would hold them all in memory
            yield from reader.to_record_batches([task])
