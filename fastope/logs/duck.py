"""A DuckDB connection that can only compute: it reaches no file, network or extension."""

import math
import os
import re
import threading
from collections.abc import Iterator, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

import pyarrow as pa

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_CONFIG: dict[str, str | bool | int | float | list[str]] = {
    "threads": 1,  # each of our threads has a connection of its own
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
}
# These belong to the built-in ICU extension, which starts after the configuration is read. They
# would otherwise follow the machine's locale.
_SETTINGS = """
    SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'; SET lock_configuration = true
"""
_CHUNK_ROWS = 2**14  # of a result, as DuckDB hands it over

_local = threading.local()


class QueryError(Exception):
    """DuckDB's complaint, in one line."""

    is_of_types = False  # as against the values in some row


def connection() -> "DuckDBPyConnection":
    """This thread's connection. Hand it Arrow data with `from_arrow` or `register`."""
    # A forked process inherits the connection of the thread that forked.
    if getattr(_local, "process", None) != (process := os.getpid()):
        _local.connection, _local.process = _database(process).cursor(), process
    return _local.connection


@cache
def _database(process: int) -> "DuckDBPyConnection":
    import duckdb

    config = dict(_CONFIG)
    if not duckdb.__version__.startswith("1."):
        config["async_threads"] = 0  # these would only ever wait
    return duckdb.connect(config=config).execute(_SETTINGS)


def query(sql: str, columns: Mapping[str, pa.Array]) -> list[pa.Array]:
    """The columns that `sql` gives from the table `batch`, in the order of its rows."""
    (record,) = query_in_batches(sql, columns, math.inf)
    return record.columns


def query_in_batches(
    sql: str, columns: Mapping[str, pa.Array], batch_rows: float
) -> list[pa.RecordBatch]:
    """At least one, if only without rows. Fractions are floats, though SQL's 0.3 is a decimal."""
    import duckdb

    record = pa.RecordBatch.from_arrays(list(columns.values()), list(columns))
    database = connection()
    try:
        database.register("batch", _Stream(record))
        return list(_gathered(arrow_reader(_floating(database.sql(sql)), _CHUNK_ROWS), batch_rows))
    except (duckdb.Error, pa.ArrowException, OSError) as error:  # the last from a running query
        failure = QueryError(first_line(str(error)))
        failure.is_of_types = isinstance(error, duckdb.BinderException)
        raise failure from None
    finally:
        database.unregister("batch")


def arrow_reader(relation: Any, rows: int) -> pa.RecordBatchReader:
    """DuckDB 1.4 has another name for it."""
    return (getattr(relation, "to_arrow_reader", None) or relation.fetch_arrow_reader)(rows)


def _floating(relation: Any) -> Any:
    stored = [str(kind) for kind in relation.types]
    floating = [re.sub(r"DECIMAL\(\d+,[1-9]\d*\)", "DOUBLE", kind) for kind in stored]
    casts = (f"CAST(#{place} AS {kind})" for place, kind in enumerate(floating, 1))
    return relation if floating == stored else relation.project(", ".join(casts))


def _gathered(reader: pa.RecordBatchReader, rows: float) -> Iterator[pa.RecordBatch]:
    """Copied into Arrow's memory as they come. DuckDB's own would fault in fresh pages."""
    held: list[pa.RecordBatch] = []
    for chunk in reader:
        if sum(map(len, held)) >= rows:
            yield pa.concat_batches(held)
            held = []
        held.append(chunk)
    nothing = [pa.nulls(0, kind) for kind in reader.schema.types]
    yield pa.concat_batches(held or [pa.RecordBatch.from_arrays(nothing, schema=reader.schema)])


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def json_pointer(*keys: str) -> str:
    """The SQL for the path through these nested keys."""
    return literal("".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys))


def first_line(message: str) -> str:
    """With its suggestion of a name, if the next line has one."""
    lines = [line.strip() for line in message.splitlines()] or [""]
    text = " ".join([lines[0], *(line for line in lines[1:2] if line.startswith("Did you mean"))])
    return re.sub(r"^[\w ]+ Error: ", "", text)[:300].rstrip(".?")


class _Stream:
    """Given a table itself, DuckDB would import pandas and leave filters to pyarrow.dataset."""

    def __init__(self, record: pa.RecordBatch) -> None:
        self._record = record

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._record.__arrow_c_stream__()
