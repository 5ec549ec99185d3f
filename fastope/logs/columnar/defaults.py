"""The columns that a converted log names for itself, in its schema's metadata."""

import json

import pyarrow as pa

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
