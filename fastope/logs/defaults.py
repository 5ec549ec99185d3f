"""The columns that a converted log names for itself, in its schema's metadata."""

import json

import pyarrow as pa
import pyarrow.parquet as pq

from fastope.logs import ipc
from fastope.logs.file import File
from fastope.logs.stores import reading

DEFAULTS_KEY = b"fastope.defaults"


def declared(schema: pa.Schema) -> dict[str, str]:
    if not (text := (schema.metadata or {}).get(DEFAULTS_KEY)):
        return {}
    try:
        found = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    is_valid = isinstance(found, dict) and all(isinstance(name, str) for name in found.values())
    return found if is_valid else {}


def declared_by(file: File, format: str) -> dict[str, str]:
    with reading(file.name, file.store.secrets):
        if format == "arrow":
            return declared(ipc.read_schema(file))
        with file.open_stored() as stream:
            return declared(pq.read_schema(stream))
