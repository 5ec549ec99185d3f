"""A column of times, as the number of each row's period."""

import re

import numpy as np
import pyarrow as pa

from fastope.errors import InputError
from fastope.events.arrays import (
    frozen,
    is_primitive,
    marked,
    nulls,
    primitives,
    replaced,
    undictionary,
)
from fastope.events.faults import SKIP_HINT, Faults
from fastope.kernels.checks import all_within, mark_outside
from fastope.logs.arrays import pooled, to_arrow, to_numpy
from fastope.logs.arrow_types import is_text
from fastope.logs.duck import query, quoted
from fastope.options.periods import PeriodLength

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
# The years 1000 to 9999, in seconds since 1970. DuckDB would read 01/02/03 as a day in the year 1.
_EARLIEST, _LATEST = -30_610_224_000, 253_402_300_799
_UNREADABLE = _EARLIEST - 1
_LARGEST = 9.2e18  # in an int64
_DAY_OR_MONTH_FIRST = re.compile(r"\d\d?[-/.]\d\d?[-/.]\d\d")
_NUMBER = re.compile(r"-?\d+(\.\d*)?([eE][-+]?\d+)?")


def period_numbers(column: str, faults: Faults, every: str, unit: str | None) -> pa.Array:
    """Null where a skipped row has no time. A time that names no zone is in UTC."""
    array, valid = faults.batch.columns[column], None
    seconds = _seconds(array, column, unit)
    if not all_within(seconds, _EARLIEST, _LATEST):
        valid = (seconds >= _EARLIEST) & (seconds <= _LATEST)
        written = ~valid & ~nulls(array)
        if written.any() and (cause := _wrong_declaration(array[written.argmax()], column, unit)):
            faults.refuse(written, column, cause)
        cause = "A time from the years 1000 to 9999 is needed here, such as 2026-01-31 08:00:00."
        hint = f" Is --time-unit {unit} right?" if unit else ""
        faults.flag(~valid, column, f"{cause}{hint} {SKIP_HINT}")
        seconds[~valid] = 0
    return to_arrow(PeriodLength.parse(every).numbers(seconds), valid)


def _seconds(array: pa.Array, column: str, unit: str | None) -> np.ndarray:
    """Since 1970, rounded down."""
    kind = array.type
    if pa.types.is_dictionary(kind):
        seconds = undictionary(array, _seconds(array.dictionary, column, unit), _UNREADABLE)
    elif pa.types.is_timestamp(kind):
        seconds = _whole_seconds(primitives(array.view(pa.int64())), kind.unit)
    elif pa.types.is_date(kind):
        seconds = _seconds(array.cast(pa.timestamp("ms")), column, unit)
    elif is_text(kind):
        seconds = _parsed(array, unit)
    elif is_primitive(kind) and unit:
        seconds = _whole_seconds(primitives(array), unit)
    elif is_primitive(kind) or pa.types.is_null(kind):
        seconds = np.full(len(array), _UNREADABLE)
    else:
        raise InputError(f"Column {column!r} holds {kind}, where --time needs times.")
    return np.where(nulls(array), _UNREADABLE, seconds) if array.null_count else seconds


def _whole_seconds(values: np.ndarray, unit: str) -> np.ndarray:
    if values.dtype.kind == "f":
        values = frozen(values)
        if (bad := marked(mark_outside, values, -_LARGEST, _LARGEST)) is not None:
            return np.where(bad, _UNREADABLE, _whole_seconds(replaced(values, bad, 0.0), unit))
        values = np.floor(values, pooled(values.size))
    return np.floor_divide(
        frozen(values, np.int64), _PER_SECOND[unit], pooled(values.size, np.int64)
    )


def _parsed(text: pa.Array, unit: str | None) -> np.ndarray:
    # Tidying takes longer than parsing, and `coalesce` does it only where parsing has failed.
    tidied = r"regexp_replace(trim(t), ' ([-+]\d)', '\1')"
    time = f"coalesce(TRY_CAST(t AS TIMESTAMPTZ), TRY_CAST({tidied} AS TIMESTAMPTZ))"
    seconds = f"floor(epoch({time}))"
    if unit:
        # A double would round the last nanoseconds of a day into the next.
        number = f"floor(TRY_CAST(t AS DECIMAL(38, 9)))::HUGEINT // {_PER_SECOND[unit]}"
        seconds = f"coalesce({number}, {seconds})"
    sql = f"SELECT TRY_CAST({seconds} AS BIGINT) FROM batch"
    return to_numpy(query(sql, {"t": text})[0], np.int64, _UNREADABLE).copy()


def _wrong_declaration(cell: pa.Scalar, column: str, unit: str | None) -> str | None:
    """Why no value of this form can be read, so that skipping would only hide it."""
    text = str(cell.as_py()).strip() if not pa.types.is_temporal(cell.type) else ""
    name = column if column.isidentifier() else quoted(column)

    def derive(form: str) -> str:
        return f"""--derive "t=strptime({name}::VARCHAR, '{form}')" --time t"""

    if _DAY_OR_MONTH_FIRST.match(text):
        return (
            "Such a date is ambiguous: the day or the month may come first. Write it as "
            f"2026-01-31, or give its form, as in {derive('%d/%m/%Y')}."
        )
    if _NUMBER.fullmatch(text) and not unit:
        return (
            "For a time since 1970, give its unit with --time-unit s, ms, us or ns. For a date "
            f"such as 20260131, use {derive('%Y%m%d')}."
        )
    return None
