"""Columns of contexts or of items' features: what each holds, and their checked values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from fastope.errors import InputError
from fastope.events.arrays import (
    floats,
    frozen,
    is_list,
    list_parts,
    numbers,
    primitives,
)
from fastope.events.faults import SKIP_HINT, Faults
from fastope.events.ids import id_codes
from fastope.events.options import MAX_MAGNITUDE
from fastope.kernels.contexts import magnitude
from fastope.logs.batch import Kind

MAX_FEATURES = 100_000

# For each column: numbers as (rows, width), or a category's codes as (rows,).
Contexts = list[np.ndarray]


@dataclass(frozen=True)
class FeatureColumn:
    name: str
    holds: str  # "number", "list" or "category"
    width: int = 1

    @property
    def is_category(self) -> bool:
        return self.holds == "category"


def kinds(columns: Sequence[FeatureColumn]) -> dict[str, Kind]:
    return {column.name: Kind.ID if column.is_category else Kind.NUMBER for column in columns}


def renamed(columns: Sequence[FeatureColumn], names: Sequence[str]) -> tuple[FeatureColumn, ...]:
    """The columns under other names, in order. Their own names may come in any order."""
    own = [column.name for column in columns]
    if sorted(names) == sorted(own):
        return tuple(columns)
    moved = [name for name, old in zip(names, own, strict=False) if name != old and name in own]
    if len(names) != len(own) or moved:
        raise InputError(
            f"The policy takes the context {', '.join(own) or '(none)'}, not {', '.join(names)}. "
            "Name as many columns, in that order."
        )
    return tuple(replace(column, name=name) for column, name in zip(columns, names, strict=True))


def read_contexts(columns: Sequence[FeatureColumn], faults: Faults) -> Contexts:
    """A bad row holds zeros."""
    return [_read(column, faults) for column in columns]


def join_contexts(pieces: Sequence[Contexts]) -> Contexts:
    return [np.concatenate(parts) for parts in zip(*pieces, strict=True)]


def _read(column: FeatureColumn, faults: Faults) -> np.ndarray:
    name = column.name
    if column.is_category:
        return id_codes(faults.batch.columns[name], name)
    listed = column.width > 1 or is_list(faults.batch.columns[name])
    values = _matrix(column, faults) if listed else numbers(name, faults)[:, None]
    if magnitude(frozen(values.ravel(), values.dtype)) <= MAX_MAGNITUDE:
        return values
    good = np.abs(values) <= np.float64(MAX_MAGNITUDE)
    cause = f"A context needs finite numbers, within ±{MAX_MAGNITUDE:g}. {SKIP_HINT}"
    faults.flag(~good.all(axis=1), name, cause)
    return np.where(good, values, 0)


def _matrix(column: FeatureColumn, faults: Faults) -> np.ndarray:
    entries, starts, stops = list_parts(column.name, faults)
    width, lengths = column.width, stops - starts
    faults.flag(
        lengths != width,
        column.name,
        lambda row: f"Its length is {lengths[row]}, but a context has {width}. {SKIP_HINT}",
    )
    if entries.type == pa.float32() and not entries.null_count:
        values = primitives(entries)
    else:
        values = floats(entries, column.name)[0]
    if (lengths == width).all() and (starts[1:] == stops[:-1]).all():
        return values.reshape(-1, width)
    matrix, whole = np.zeros((len(starts), width), values.dtype), lengths == width
    matrix[whole] = values[starts[whole, None] + np.arange(width)]
    return matrix
