"""The live files of a Delta Lake table, an Iceberg table or Spark's streaming output."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from fastope.errors import InputError, import_extra
from fastope.logs.files.failures import reading_table
from fastope.logs.files.file import Partitions
from fastope.logs.files.stores import Store, child_path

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


def snapshot_at(store: Store, root: str, is_public: bool) -> Snapshot | None:
    """Of the table whose own folder is `root`, if there is one.

    `is_public` says that the store needs nothing but its address and the environment.
    """
    if _has_folder(store, root, "_delta_log"):
        name = f"the Delta Lake table {store.name(root)}"
        _require_public(store, is_public, name, "a deltalake.DeltaTable")
        return _delta(store, root, name)
    if _has_folder(store, root, "metadata"):
        files = store.children(child_path(root, "metadata"))
        if any(map(_ICEBERG_VERSION.fullmatch, files)):
            name = f"the Iceberg table {store.name(root)}"
            _require_public(store, is_public, name, "a pyiceberg Table")
            return _iceberg(store, root, files, name)
    if _has_folder(store, root, ".hoodie"):
        raise InputError(
            f"{store.name(root)} is a Hudi table, whose folders also hold deleted rows. Open it "
            "with Spark or the hudi package, and pass the frame or batches as the source."
        )
    return _spark_stream(store, root) if _has_folder(store, root, "_spark_metadata") else None


def _has_folder(store: Store, root: str, name: str) -> bool:
    with suppress(OSError):  # one may be allowed a folder, and not those above it
        entry = store.entry(child_path(root, name))
        return bool(entry and entry.is_folder)
    return False


def _require_public(store: Store, is_public: bool, name: str, way_on: str) -> None:
    if store.remote and not is_public:
        raise InputError(
            f"The library that reads {name} cannot take filesystem= or a URI's login and "
            f"options. Give those in its environment variables, or pass {way_on} as the source."
        )


def _delta(store: Store, root: str, name: str) -> Snapshot:
    with reading_table(name):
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
    with reading_table(name):
        # StaticTable.from_metadata would import whatever class the table's properties name.
        io = PyArrowFileIO()
        metadata = FromInputFile.table_metadata(io.new_input(location))
        table = StaticTable(("static",), metadata, location, io, NoopCatalog("static"))
        start, files = child_path(metadata.location, ""), list(table.scan().plan_files())
        if not (_has_plain_columns(table) and all(_is_plain_file(each, start) for each in files)):
            return Snapshot(name, root, None, table)
        nulls = tuple((field.name, None) for field in table.schema().fields)
        return Snapshot(name, root, {t.file.file_path.removeprefix(start): nulls for t in files})


def _has_plain_columns(table: Any) -> bool:
    """Files are read by name, so a column may only have been added, and with no default."""
    fields, schemas = table.schema().fields, table.metadata.schemas
    return (
        all(old.fields == fields[: len(old.fields)] for old in schemas)
        and all(field.initial_default is None for field in fields)
        and len(schemas) > max(old.schema_id for old in schemas)  # none has been forgotten
        # Files that were imported from elsewhere may lack their partition's columns.
        and (not table.name_mapping() or table.spec().is_unpartitioned())
    )


def _is_plain_file(task: Any, start: str) -> bool:
    is_parquet = task.file.file_format == "PARQUET"
    return is_parquet and not task.delete_files and task.file.file_path.startswith(start)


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
    with reading_table(name):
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
