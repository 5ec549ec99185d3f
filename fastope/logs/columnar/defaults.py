"""The columns that a converted log names for itself, in its schema's metadata."""

import json
from collections.abc import Mapping

import pyarrow as pa

from fastope.errors import InputError
from fastope.logs.batch import Request
from fastope.logs.names import Selection, select_in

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


def select_with_weights(
    request: Request, schema: pa.Schema, where: str, log_defaults: Mapping[str, str]
) -> Selection:
    """The request's columns, unless that leaves out the sampling weights that the file declares."""
    weight = declared(schema).get("weight")
    if weight and "weight" not in log_defaults and weight not in request.columns:
        raise InputError(
            f"{where} holds sampling weights in {weight!r}, which would go unused. "
            "Name that file first, or pass --weight."
        )
    return select_in(request, schema, where)
