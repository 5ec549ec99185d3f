"""Tables in memory. Only the columns and rows that are asked for become Arrow."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from itertools import chain
from operator import length_hint
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from fastope.errors import InputError
from fastope.logs.arrays import to_arrow
from fastope.logs.arrow_types import is_nested
from fastope.logs.batch import Batch, Kind, Request
from fastope.logs.names import Selection, select_columns
from fastope.logs.sizing import cut, fitting_rows, row_locator, values_per_row

ArrowColumn: TypeAlias = pa.Array | pa.ChunkedArray
_CONVERTED_AT_ONCE = 2**12
_SMALL_CHUNK_ROWS = 2**15
_CONVERSION_ERRORS = (pa.ArrowException, OverflowError, TypeError, ValueError)


@dataclass(frozen=True)
class Frame:
    names: list[str]
    rows: int
    values: Callable[[str], Any]  # a column, as its own library holds it
    # Roughly the values in a row of the widest column. Only for a frame with rows.
    width: Callable[[], float]
    slices_freely: bool = False  # a long slice costs no more than a short one

    def batches(self, request: Request, name: str, rows: range, offset: int = 0) -> Iterator[Batch]:
        """`offset` is the number of rows that `name` has before this frame."""
        whole = select_columns(request, self.names, name)
        step, locator = max(len(rows), 1), partial(row_locator, name)
        if step > _CONVERTED_AT_ONCE and not self.slices_freely:
            step = fitting_rows(*self._needed(whole, request, rows[:64], name), request)
        for start in rows[::step]:
            piece = range(start, min(start + step, rows.stop))
            selection, columns = self._needed(whole, request, piece, name)
            first = offset + start
            for arrays, count in _unchunked(columns, len(piece), selection, request):
                yield from cut(arrays, count, selection, request, locator, first)
                first += count

    def _needed(
        self, whole: Selection, request: Request, rows: range, name: str
    ) -> tuple[Selection, dict[str, ArrowColumn]]:
        lean = whole.without(request.indexes)
        columns = self._convert(lean.kinds, rows, name)
        if lean is whole or not lean.has_lists(lambda column: is_nested(columns[column].type)):
            return lean, columns
        indexes = {column: kind for column, kind in whole.kinds.items() if column not in columns}
        return whole, columns | self._convert(indexes, rows, name)

    def _convert(self, kinds: Mapping[str, Kind], rows: range, name: str) -> dict[str, ArrowColumn]:
        columns = {}
        for column, kind in kinds.items():
            try:
                columns[column] = _convert(self.values(column), kind, slice(rows.start, rows.stop))
            except _CONVERSION_ERRORS as error:
                raise InputError(
                    f"Column {column!r} of {name} must hold values of one type: {error}"
                ) from error
        return columns


def library_of(source: object) -> frozenset[str]:
    """The classes that a source belongs to, as "pandas.DataFrame", without importing any."""
    kind: type = type(source)
    return _ancestry(kind)


@lru_cache(maxsize=64)
def _ancestry(kind: type) -> frozenset[str]:
    return frozenset(f"{c.__module__.partition('.')[0]}.{c.__name__}" for c in kind.__mro__)


def as_frame(source: Any) -> Frame | None:
    if isinstance(source, (pa.Table, pa.RecordBatch)):
        width = partial(_arrow_width, source)
        return Frame(source.schema.names, len(source), source.column, width, slices_freely=True)
    if isinstance(source, Mapping):
        return _mapping_frame(source)
    if isinstance(source, np.ndarray) and source.dtype.names:
        return _mapping_frame({name: source[name] for name in source.dtype.names})
    classes = library_of(source)
    if "pandas.DataFrame" in classes:
        return _pandas_frame(source)
    if "polars.DataFrame" in classes:
        width = partial(_polars_width, source)
        return Frame(source.columns, len(source), source.get_column, width, slices_freely=True)
    return None


def _arrow_width(table: pa.Table | pa.RecordBatch) -> float:
    return max(map(values_per_row, table.columns), default=1)


def _polars_width(frame: Any) -> float:
    return _longest(frame[name][0] for name, kind in frame.schema.items() if kind.is_nested())


def _mapping_frame(source: Mapping[Any, Any]) -> Frame:
    columns = {str(name): values for name, values in source.items()}
    for name, values in columns.items():
        is_sequence = hasattr(values, "__len__") and getattr(values, "ndim", 1) > 0
        if not is_sequence or isinstance(values, (str, bytes, set, Mapping)):
            raise InputError(
                f"Column {name!r} must be an array or a list, and is a {type(values).__name__}."
            )
    lengths = {name: len(values) for name, values in columns.items()}
    if len(set(lengths.values())) > 1:
        shown = ", ".join(f"{name!r} has {rows:,}" for name, rows in list(lengths.items())[:30])
        raise InputError(f"The columns must have the same number of rows: {shown}.")
    return Frame(
        list(columns),
        next(iter(lengths.values()), 0),
        columns.__getitem__,
        lambda: max((math.prod(getattr(v, "shape", ())[1:]) for v in columns.values()), default=1),
    )


def _pandas_frame(frame: Any) -> Frame:
    names = [str(name) for name in frame.columns]
    levels = [name for name in frame.index.names if isinstance(name, str) and name not in names]

    @cache
    def values(name: str) -> Any:
        if name in levels:
            return _unwrap(frame.index.get_level_values(name))
        return _unwrap(frame[frame.columns[names.index(name)]])

    def width() -> float:
        return _longest(frame.iat[0, i] for i, kind in enumerate(frame.dtypes) if kind.kind == "O")

    return Frame(names + levels, len(frame), values, width)


def _longest(cells: Iterable[Any]) -> float:
    lists = (cell for cell in cells if not isinstance(cell, (str, bytes)))
    return max(map(length_hint, lists), default=1)


def _unwrap(series: Any) -> Any:
    """The NumPy or extension array in a pandas Series or Index."""
    return series.to_numpy() if isinstance(series.dtype, np.dtype) else series.array


def _convert(values: Any, kind: Kind, rows: slice) -> ArrowColumn:
    if isinstance(values, np.ndarray):
        return _from_numpy(values[rows], kind)
    if isinstance(values, (pa.Array, pa.ChunkedArray)):
        return values[rows]
    classes = library_of(values)
    if "polars.Series" in classes:
        return _from_polars(values, rows)
    if classes & {"pandas.Series", "pandas.Index"}:
        return _convert(_unwrap(values), kind, rows)
    if "pandas.ExtensionArray" in classes:
        piece = values[rows]
        return pa.array(piece.to_dense() if hasattr(piece, "to_dense") else piece, from_pandas=True)
    if hasattr(values, "__array__"):
        return _from_numpy(np.asarray(values[rows]), kind)
    return _from_objects(values[rows])


def _from_polars(series: Any, rows: slice) -> ArrowColumn:
    if type(series.dtype).__name__ == "Object":
        raise TypeError("it holds Python objects")
    piece = series.slice(rows.start, rows.stop - rows.start)
    if piece.dtype.is_numeric():
        return pa.chunked_array(piece)
    # Polars 1.32 exports a Categorical rightly only as part of a frame.
    return pa.RecordBatchReader.from_stream(piece.to_frame()).read_all().column(0)


def _from_numpy(values: np.ndarray, kind: Kind) -> ArrowColumn:
    if values.ndim > 2:
        raise TypeError(f"it has {values.ndim} dimensions, and a column has one or two")
    if values.ndim == 2:
        flat = _from_numpy(values.reshape(-1) if type(values) is not np.matrix else values.A1, kind)
        list_type = pa.list_(flat.type, values.shape[1])
        return pa.Array.from_buffers(list_type, len(values), [None], children=[flat])
    if values.dtype.kind not in "biuf":
        return _from_objects(values.tolist() if values.dtype.kind == "T" else values)
    missing = np.ma.getmaskarray(values) if hasattr(values, "mask") else None
    dtype = np.dtype(np.float64) if values.itemsize > 8 else values.dtype.newbyteorder("=")
    data = np.require(np.asarray(values), dtype, ["C", "A"])
    if kind is Kind.ID and dtype.kind == "f":  # NaN is how pandas holds a missing id
        missing = np.isnan(data) if missing is None else missing | np.isnan(data)
    return to_arrow(data, None if missing is None else ~missing)


def _from_objects(values: Any) -> ArrowColumn:
    try:
        return pa.array(values, from_pandas=True)
    except pa.ArrowInvalid:  # NumPy arrays of several types, say
        return pa.array(
            [v.tolist() if hasattr(v, "tolist") else v for v in values], from_pandas=True
        )


def _unchunked(
    columns: dict[str, ArrowColumn], rows: int, selection: Selection, request: Request
) -> Iterator[tuple[dict[str, pa.Array], int]]:
    """Runs of the rows as plain arrays, each with its length. Small chunks are joined."""
    if not any(isinstance(column, pa.ChunkedArray) for column in columns.values()):
        yield columns, rows
        return
    table = pa.Table.from_arrays(list(columns.values()), list(columns))
    records: Iterable[pa.RecordBatch]
    if rows >= _SMALL_CHUNK_ROWS * max(column.num_chunks for column in table.columns):
        records = table.to_batches()
    else:
        step = fitting_rows(selection, columns, request)
        records = chain.from_iterable(
            _combined(table[at : at + step]) for at in range(0, rows, step)
        )
    for record in records:
        yield dict(zip(columns, record.columns, strict=True)), len(record)


def _combined(table: pa.Table) -> list[pa.RecordBatch]:
    """One batch, unless its dictionaries do not unite."""
    with suppress(pa.ArrowException):
        table = table.combine_chunks()
    return table.to_batches()
