"""The types that SQL sees, so that a log gives the same rows however it is stored."""

from collections.abc import Collection, Iterator, Mapping
from itertools import combinations, islice

import pyarrow as pa
import pyarrow.compute as pc

from fastope.formatting import DECIMAL_PATTERN
from fastope.logs.arrays import strings
from fastope.logs.arrow_types import decoded_type, is_text
from fastope.logs.text.cells import NULL_NUMBERS, first_form

# For each column, its SQL with {} in the place of its name.
Casts = dict[str, str]

_MOST_ATTEMPTS = 64
# What text may be, if all of it matches. A leading zero, or digits that a number would lose, show
# an id: that is a number only for SQL that can use nothing else.
_PLAIN_FORMS = {
    "BIGINT": r"0|-?[1-9]\d{0,17}",
    "DOUBLE": r"(?i)-?(0|[1-9]\d{0,14})(\.\d+)?(e[-+]?\d+)?|-?inf|nan",
    "BOOLEAN": r"(?i)true|false",
}
_OTHER_FORMS = {
    "BIGINT": r"[-+]?\d{1,18}",
    "DOUBLE": DECIMAL_PATTERN,
    "DATE": r"\d{4}-\d\d-\d\d",
    "TIMESTAMPTZ": r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?(Z| UTC|[-+]\d\d(:?\d\d)?)?)?",
}


def for_duckdb(array: pa.Array) -> pa.Array:
    """DuckDB reads no half-precision floats."""
    return array.cast(pa.float32()) if array.type == pa.float16() else array


def castings(
    columns: Mapping[str, pa.Array],
    untyped: Collection[str],
    words: Collection[str],
    dates: Collection[str],
) -> Iterator[Casts]:
    """Ways to read the columns, to be tried in turn until the SQL runs.

    In the first, text that is only untyped is what it looks like, unless the SQL compares it with
    words. The others read ever more text columns the other way, as `year(ts)` needs of a CSV file.
    """
    first = {name: _cast(array, name in dates) for name, array in columns.items()}
    texts = [
        name
        for name in columns
        if is_text(decoded_type(columns[name].type)) and first[name] == "{}"
    ]
    empty = [name for name in columns if first[name] == "NULL"]
    for name in texts:
        if name in untyped and name not in words:
            first[name] = _apparent(columns[name], _PLAIN_FORMS)
    yield first
    other = {
        name: "{}" if first[name] != "{}" else _apparent(columns[name], _PLAIN_FORMS, _OTHER_FORMS)
        for name in texts
    }
    other |= dict.fromkeys(empty, "CAST(NULL AS TIMESTAMPTZ)")
    doubtful = [name for name in other if other[name] != first[name]]
    sizes = range(1, len(doubtful) + 1)
    subsets = (subset for size in sizes for subset in combinations(doubtful, size))
    for subset in islice(subsets, _MOST_ATTEMPTS):
        yield first | {name: other[name] for name in subset}


def _cast(array: pa.Array, is_date: bool) -> str:
    kind = decoded_type(array.type)
    if array.null_count == len(array) and (is_text(kind) or pa.types.is_null(kind)):
        return "NULL"  # no cell shows a type
    if is_text(kind):
        # Text would compare by its spelling, and 2025-03-01T09:00 is not after 2025-03-01 10:00.
        return "CAST({} AS TIMESTAMPTZ)" if is_date else "{}"
    if pa.types.is_floating(array.type) and pc.is_nan(array).true_count:
        return "nullif({}, 'nan')"  # NaN is how pandas holds null, but in SQL it exceeds any number
    if kind in (pa.timestamp("s"), pa.timestamp("ms")):
        return "CAST({} AS TIMESTAMP)"  # DuckDB 1 compares no other with an instant
    if pa.types.is_integer(kind) and kind != pa.int64():
        # In a narrow or unsigned type, revenue - cost would overflow.
        return "CAST({} AS HUGEINT)" if kind == pa.uint64() else "CAST({} AS BIGINT)"
    return "{}"


def _apparent(text: pa.Array, *forms: Mapping[str, str]) -> str:
    values = pc.unique(text)
    if pa.types.is_dictionary(values.type):
        values = values.dictionary.cast(pa.string()).take(values.indices)
    values = values.cast(pa.string()).drop_null()
    values = values.filter(pc.invert(pc.is_in(values, strings(NULL_NUMBERS))))
    kind = first_form(values, (form for each in forms for form in each.items()))
    return f"TRY_CAST({{}} AS {kind})" if kind else "{}"
