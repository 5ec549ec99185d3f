"""Bare pointers, for helpers that work on a block of rows and are compiled with `_nrt=False`.

Unlike a slice, a pointer costs nothing to make or to pass, and does not test for negative indexes.
"""

from typing import Any

from numba import types
from numba.core import cgutils

from fastope.kernels.jit import intrinsic

Pointer = Any
_TUPLES: Any = types.BaseTuple
_COLUMNS = types.Array, types.CPointer


@intrinsic
def from_row(_: Any, columns: Any, row: Any) -> Any:
    """As `column[row:]`, for a contiguous array or a pointer, or for each one in a tuple."""

    def moved(context: Any, builder: Any, kind: Any, value: Any, start: Any) -> Any:
        if isinstance(kind, _TUPLES):
            parts = zip(kind.types, cgutils.unpack_tuple(builder, value), strict=True)
            values = [moved(context, builder, *part, start) for part in parts]
            return context.make_tuple(builder, _pointer_type(kind), values)
        if not isinstance(kind, _COLUMNS):
            return value
        return builder.gep(data_of(context, builder, kind, value), [start])

    signature = _pointer_type(columns)(columns, types.intp)
    return signature, lambda context, builder, _, args: moved(context, builder, columns, *args)


@intrinsic
def entry(_: Any, column: Any, row: Any) -> Any:
    """`column[row]` of a pointer. A number stands for a column that holds it in each row."""
    if not isinstance(column, types.CPointer):
        return column(column, row), lambda _, __, ___, args: args[0]
    signature = column.dtype(column, types.intp)
    return signature, lambda _, builder, __, args: builder.load(builder.gep(args[0], args[1:]))


@intrinsic
def if_given(_: Any, given: Any, value: Any) -> Any:
    """`None if given is None else value`, settled when it is compiled."""
    kind, place = (given, 0) if given == types.none else (value, 1)
    return kind(given, value), lambda _, __, ___, args: args[place]


def data_of(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """For an intrinsic: where an array or a pointer starts."""
    is_array = isinstance(kind, types.Array)
    return context.make_array(kind)(context, builder, value).data if is_array else value


def _pointer_type(kind: Any) -> Any:
    if isinstance(kind, _TUPLES):
        return types.Tuple([_pointer_type(each) for each in kind.types])
    if isinstance(kind, types.Array) and not kind.is_contig:
        raise TypeError("A pointer needs a contiguous array.")
    return types.CPointer(kind.dtype) if isinstance(kind, _COLUMNS) else kind
