"""The fields of a column that holds structs, maps or JSON objects, by dotted name."""

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from fastope.errors import InputError
from fastope.logs.arrays import flags, nulled, strings
from fastope.logs.arrow_types import decoded_type, is_text, stored_type
from fastope.logs.batch import Kind
from fastope.logs.duck import QueryError, json_pointer, query
from fastope.logs.text.cells import UNKNOWN, CellReader


def field_of(array: pa.Array, column: str, path: str, marks_absent: bool = False) -> pa.Array:
    """The field that a dotted `path` names. It is null where its parent or its key is missing.

    With `marks_absent`, a key that no row has, not even with a null, gives the null type.
    """
    kind = decoded_type(stored_type(array.type))
    if pa.types.is_null(kind):
        return array
    if is_text(kind):
        return _json_field(array, column, path, marks_absent)
    if pa.types.is_map(kind) and is_text(kind.key_type):
        key = strings([path]).cast(kind.key_type)[0]
        if marks_absent and pc.map_lookup(array, key, "all").null_count == len(array):
            return pa.nulls(len(array))
        return pc.map_lookup(array, key, "last")
    if not pa.types.is_struct(kind):
        raise InputError(f"Column {column!r} holds {kind}, so it has no field {path!r}.")
    names = [field.name for field in kind]
    if (found := split_path(path, names)) is None:
        listed = ", ".join(repr(name[:80]) for name in names[:30])
        raise InputError(f"Column {column!r} has no field {path!r}. Its fields are {listed}.")
    name, rest = found
    child = pc.struct_field(array, [names.index(name)])
    return field_of(child, f"{column}.{name}", rest, marks_absent) if rest else child


def split_path(path: str, names: Sequence[str]) -> tuple[str, str] | None:
    """The longest of `names` that `path` starts with, and the rest. A name may itself hold dots."""
    parts = path.split(".")
    for end in range(len(parts), 0, -1):
        head = ".".join(parts[:end])
        alike = [name for name in names if name.strip().casefold() == head.strip().casefold()]
        if head in alike or len(alike) == 1:
            return head if head in alike else alike[0], ".".join(parts[end:])
    return None


def struct_path(kind: pa.DataType, path: str) -> list[str]:
    """The names of the struct fields that `path` leads through, as far as there are such."""
    found = pa.types.is_struct(kind) and split_path(path, [field.name for field in kind])
    return [found[0], *struct_path(kind.field(found[0]).type, found[1])] if found else []


def leaves(column: str, array: pa.Array) -> dict[str, pa.Array]:
    """The column's innermost fields by dotted name, or else the column itself.

    Those of maps and JSON objects are the keys that these rows have, in sorted order.
    """
    kind = decoded_type(stored_type(array.type))
    if pa.types.is_struct(kind):
        names = [field.name for field in kind]
    elif pa.types.is_map(kind) and is_text(kind.key_type):
        pairs = array.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))).flatten()
        names = sorted(pc.unique(pairs.field(0)).to_pylist())
    else:
        names = _json_keys(array) if is_text(kind) else []
    found: dict[str, pa.Array] = {}
    for name in names:
        found |= leaves(f"{column}.{name}", field_of(array, column, name))
    return found or {column: array}


def _json_keys(array: pa.Array) -> list[str]:
    first = array.drop_null()[:1].to_pylist() if array.null_count else array[:1].to_pylist()
    if not first or not re.match(r'\s*\{\s*["}]', first[0]):
        return []
    try:
        (keys,) = query("SELECT DISTINCT unnest(json_keys(text)) FROM batch", {"text": array})
    except QueryError:  # text that only begins as JSON does
        return []
    return sorted(keys.to_pylist())


def _json_field(array: pa.Array, column: str, path: str, marks_absent: bool) -> pa.Array:
    """With the type that the values have in JSON, and as text if they have several."""
    pointers = dict.fromkeys([json_pointer(path), json_pointer(*path.split("."))])  # keys hold dots
    value = ", ".join(f"json_extract(text, {pointer})" for pointer in pointers)
    try:
        (values,) = query(f"SELECT coalesce({value})::TEXT FROM batch", {"text": array})
    except QueryError as error:
        raise InputError(
            f"Column {column!r} holds text that is not JSON, so it has no field {path!r}: {error}."
        ) from None
    if marks_absent and values.null_count == len(values):
        return pa.nulls(len(values))
    cells, reader = nulled(values, flags(pc.starts_with(values, "null"))), CellReader(is_json=True)
    return reader.read(cells, Kind.ANY, reader.infer(cells, UNKNOWN))
