"""The columns that a converted log names for itself, in its schema's metadata."""

import json

import pyarrow as pa
import pyarrow.parquet as pq

from fastope.logs import ipc
from fastope.logs.file import File
from fastope.logs.stores import reading

DEFAULTS_KEY = b"fastope.defaults"
_SEARCHED_BYTES = 2**20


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
            is_declared = DEFAULTS_KEY in _footer_end(stream, file.stored_bytes)
            return declared(pq.read_schema(stream)) if is_declared else {}


def _footer_end(stream: pa.NativeFile, size: int) -> bytes:
    """Searching it is far quicker than parsing a long footer."""
    footer = int.from_bytes(stream.read_at(4, max(size - 8, 0)), "little") + 8
    length = min(footer, size, _SEARCHED_BYTES)
    return stream.read_at(length, size - length)
