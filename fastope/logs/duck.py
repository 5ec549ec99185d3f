"""A DuckDB connection that can only compute: it reaches no file, network or extension."""

import os
import threading
from typing import TYPE_CHECKING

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
_SETTINGS = "SET TimeZone = 'UTC'; SET Calendar = 'gregorian'; SET lock_configuration = true"

_local = threading.local()


def connection() -> "DuckDBPyConnection":
    """This thread's connection. Hand it Arrow data with `from_arrow` or `register`."""
    # A forked process inherits the connection of the thread that forked.
    if getattr(_local, "process", None) != os.getpid():
        import duckdb

        _local.connection = duckdb.connect(config=dict(_CONFIG)).execute(_SETTINGS)
        _local.process = os.getpid()
    return _local.connection
