"""Writing any readable log as one Parquet file."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass

import pyarrow as pa

from fastope.errors import InputError
from fastope.logs.arrow_types import decoded_type
from fastope.logs.batch import Batch, Request
from fastope.logs.columnar.defaults import DEFAULTS_KEY
from fastope.logs.log import Log
from fastope.logs.outputs import refuse_own_source
from fastope.logs.sources import open_log
from fastope.logs.sql.rewrite import Rewrite
from fastope.logs.writing import write_batches
from fastope.options.base import takes
from fastope.options.reading import ConvertOptions, PredictedSourceOptions
from fastope.parallel.pool import thread_count
from fastope.storage import FilePath

_EVERYTHING = Request({}, everything=True)

Types = dict[str, pa.DataType]


@dataclass(frozen=True)
class Conversion:
    rows: int
    columns: list[str]
    # Lines that were not events, and so were not written, by reason.
    ignored: Mapping[str, int]

    def __str__(self) -> str:
        left_out = [f"Left out {count:,} {reason}." for reason, count in self.ignored.items()]
        return "\n".join([f"Wrote {self.rows:,} rows of {len(self.columns):,} columns.", *left_out])


class _OtherTypes(Exception):
    """A batch does not fit the types that the file was begun with."""


@takes(ConvertOptions)
def convert(options: ConvertOptions) -> Conversion:
    """Write all of a log to `out`: as Parquet, unless the suffix names another format.

    Each column gets the narrowest type that holds all of its values, so an id like 007 stays text.

    Examples
    --------
    >>> print(fastope.convert({"reward": [0, 1], "propensity": [0.5, 0.2]}, "log.parquet"))
    Wrote 2 rows of 2 columns.
    """
    log, out = open_log(options.source, **options.values(PredictedSourceOptions)), options.out
    refuse_own_source(options.source, log, out)
    log, threads = Rewrite(options).of_log(log), thread_count(options.threads)
    try:
        return _write(log, out, None, threads)
    except _OtherTypes as other:
        if not log.repeatable:
            raise InputError(
                f"{other}, and {log.name} can be read only once. Save it to files first."
            ) from None
    return _write(log, out, _widest_types(log, threads), threads)


def _write(log: Log, out: FilePath, types: Types | None, threads: int) -> Conversion:
    ignored: Counter[str] = Counter()
    # The format's own columns, such as DSJSON's weight, stay the defaults of the new file.
    defaults = {key: name for key, name in log.defaults.items() if key != "item_candidates"}
    metadata = {DEFAULTS_KEY: json.dumps(defaults)} if defaults else None

    def fitted(batches: Iterator[Batch]) -> Iterator[pa.RecordBatch]:
        nonlocal types
        for batch in batches:
            ignored.update(batch.ignored)
            if batch.rows:
                types = types or {name: array.type for name, array in batch.columns.items()}
                yield _fitted(batch, types).replace_schema_metadata(metadata)

    with closing(log.batches(_EVERYTHING, threads)) as batches:
        rows = write_batches(out, fitted(batches), overlap=threads > 1)
    return Conversion(rows, list(types or ()), dict(ignored))


def _fitted(batch: Batch, types: Types) -> pa.RecordBatch:
    if not types:
        raise InputError(f"{batch.locate(0)}: there are no columns.")
    for name, array in batch.columns.items():
        if name not in types or _wider(name, types[name], _type_of(array)) != types[name]:
            raise _OtherTypes(f"{batch.locate(0)}: column {name!r} is new, or has another type")
    arrays = [_cast(batch, name, kind) for name, kind in types.items()]
    return pa.RecordBatch.from_arrays(arrays, list(types))


def _cast(batch: Batch, name: str, kind: pa.DataType) -> pa.Array:
    array = batch.columns.get(name)
    if array is None or pa.types.is_null(_type_of(array)):
        return pa.nulls(batch.rows, kind)
    try:
        return array if array.type == kind else array.cast(kind)
    except pa.ArrowException as error:
        raise InputError(
            f"{batch.locate(0)}: column {name!r} holds {kind} elsewhere, and cannot be written as "
            f"that from here on without loss ({error})."
        ) from None


def _widest_types(log: Log, threads: int) -> Types:
    types: Types = {}
    with closing(log.batches(_EVERYTHING, threads)) as batches:
        for batch in batches:
            for name, array in batch.columns.items():
                types[name] = _wider(name, types.get(name, pa.null()), _type_of(array))
    return types


def _type_of(array: pa.Array) -> pa.DataType:
    return pa.null() if array.null_count == len(array) else array.type


def _wider(name: str, one: pa.DataType, other: pa.DataType) -> pa.DataType:
    if one == other or pa.null() in (one, other):
        return other if one == pa.null() else one
    one, other = decoded_type(one), decoded_type(other)
    if pa.types.is_nested(one) or pa.types.is_nested(other):
        with suppress(AttributeError):
            return pa.list_(_wider(name, one.value_type, other.value_type))
    elif pa.bool_() in (one, other):
        return other if one == pa.bool_() else one
    with suppress(pa.ArrowException):
        schemas = [pa.schema([(name, kind)]) for kind in (one, other)]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    if pa.types.is_nested(one) or pa.types.is_nested(other):
        raise InputError(f"Column {name!r} holds {one} in some rows and {other} in others.")
    return pa.string()
