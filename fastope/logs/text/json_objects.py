"""The keys and values of JSON objects, parsed by DuckDB."""

import json
import re
from collections import Counter
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from fastope.errors import InputError
from fastope.logs.arrays import flags, list_lengths, to_numpy
from fastope.logs.duck import QueryError, json_pointer, literal, query


def object_keys(objects: pa.Array) -> tuple[list[str], np.ndarray]:
    """The keys in the order in which they appear, and the rows that are invalid or repeat one."""
    (lists,) = _select(objects, ["try(json_keys(object))"])
    irregular = flags(lists.is_null()) & flags(objects.is_valid())
    encoded = lists.flatten().dictionary_encode()
    keys, codes = encoded.dictionary.to_pylist(), to_numpy(encoded.indices, np.int32)
    ends = np.cumsum(list_lengths(lists))
    # Codes rise along a row unless its keys repeat or come in a new order.
    falls = np.append(False, codes[1:] <= codes[:-1])
    falls[ends[ends < codes.size]] = False
    if falls.any():
        pairs = np.sort(
            np.repeat(np.arange(ends.size), np.diff(ends, prepend=0)) * len(keys) + codes
        )
        irregular[pairs[1:][np.diff(pairs) == 0] // len(keys)] = True
    return keys, irregular


def object_values(
    objects: pa.Array, types: Mapping[str, str], *, strict: bool = False
) -> dict[str, pa.Array]:
    """Each key's values as its SQL type. The type JSON gives them as they are written.

    A value that is missing or does not fit is null. If `strict`, that or a repeated key is refused.
    """
    # The fields of a SQL struct need names, which must differ by more than case.
    alike = Counter(key.lower() for key in types)
    fields = {key: kind for key, kind in types.items() if key and alike[key.lower()] == 1}
    others = [key for key in types if key not in fields]
    if strict and (others or not fields):
        raise InputError("These keys cannot be read strictly.")
    pointers = map(json_pointer, others)
    expressions = [f"nullif(json_extract(object, {p})::TEXT, 'null')" for p in pointers]
    if fields:
        transform = "json_transform_strict" if strict else "json_transform"
        expressions.append(f"{transform}(object, {literal(json.dumps(fields))})")
    columns = _select(objects, expressions) if expressions else []
    values = columns[:-1] + columns[-1].flatten() if fields else columns
    return dict(zip([*others, *fields], values, strict=True))


def struct_lists(lists: pa.Array) -> pa.Array:
    """Lists of objects, with the fields and types that these show. Mixed types become text."""
    (structure,) = _select(lists, ["json_group_structure(object::JSON)"])
    shape = re.sub(r'"(JSON|NULL|HUGEINT)"(?!:)', '"VARCHAR"', structure[0].as_py())
    return _select(lists, [f"json_transform(object, {literal(shape)})"])[0]


def _select(objects: pa.Array, expressions: list[str]) -> list[pa.Array]:
    try:
        return query(f"SELECT {', '.join(expressions)} FROM batch", {"object": objects})
    except QueryError as error:
        raise InputError(f"Cannot read these JSON objects: {error}.") from None
