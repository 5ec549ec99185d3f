"""From context columns to the unit-length features that a policy scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from fastope.events.arrays import frozen
from fastope.events.ids import NULL_CODE, Index
from fastope.kernels.contexts import unit_rows
from fastope.learning.contexts import Column, Contexts

MAX_CATEGORIES = 1000  # in a column: the commonest get a feature each
_LEAST_SIGHTINGS = 3
_WIDEST = 4.0  # standard deviations
_TAIL = 0.005


@dataclass(frozen=True, eq=False)
class Encoding:
    """Without `tables`, the numbers as they stand.

    With them, numbers are standardised and clipped, categories are one-hot, and an intercept comes
    last. A column's table is its centres over its scales, or its categories' codes.
    """

    columns: tuple[Column, ...]
    tables: tuple[np.ndarray, ...] | None = None
    labels: Mapping[int, str] = field(default_factory=dict)  # of categories, by code

    @property
    def width(self) -> int:
        if self.tables is None:
            return sum(column.width for column in self.columns)
        return sum(table.shape[-1] for table in self.tables) + 1

    def feature_names(self) -> list[str]:
        names = []
        for i, column in enumerate(self.columns):
            if self.tables and column.is_category:
                names += [f"{column.name}={self.labels[code]}" for code in self.tables[i].tolist()]
            elif column.holds == "list":
                names += [f"{column.name}[{j}]" for j in range(column.width)]
            else:
                names.append(column.name)
        return names if self.tables is None else [*names, "intercept"]

    def with_columns(self, columns: Sequence[Column]) -> "Encoding":
        return self if tuple(columns) == self.columns else replace(self, columns=tuple(columns))

    def features(self, contexts: Contexts, rows: np.ndarray, dtype: Any = np.float64) -> np.ndarray:
        """The features of these rows. An all-zero row stays so."""
        out = np.empty((len(rows), self.width), dtype)
        if self.tables is None and len(contexts) == 1:
            unit_rows(frozen(contexts[0], contexts[0].dtype), frozen(rows, np.int64), out)
            return out
        step = max(1, 2**17 // self.width)  # to stay in cache
        for start in range(0, len(rows), step):
            some = rows[start : start + step]
            values = self._unscaled([part.take(some, axis=0) for part in contexts], len(some))
            every = frozen(np.arange(len(some)), np.int64)
            unit_rows(frozen(values), every, out[start : start + step])
        return out

    def _unscaled(self, contexts: Contexts, rows: int) -> np.ndarray:
        if self.tables is None:
            return np.concatenate(contexts, axis=1, dtype=np.float64)
        values, start = np.zeros((rows, self.width)), 0
        for part, table, index in zip(contexts, self.tables, self._indexes, strict=True):
            stop = start + table.shape[-1]
            if index is None:
                values[:, start:stop] = (part - table[0]) / table[1]
            else:
                places = index.find(part)
                known = np.flatnonzero(places >= 0)
                values[known, start + places[known]] = 1.0
            start = stop
        values[:, -1] = 1.0
        return np.clip(values, -_WIDEST, _WIDEST, out=values)

    @cached_property
    def _indexes(self) -> list[Index | None]:
        return [Index(table) if table.ndim == 1 else None for table in self.tables or ()]


def fit_encoding(
    columns: Sequence[Column], sample: Contexts, labels: Mapping[int, str]
) -> Encoding:
    tables = tuple(_common(part) if part.ndim == 1 else _moments(part) for part in sample)
    codes = [code for table in tables if table.ndim == 1 for code in table.tolist()]
    return Encoding(tuple(columns), tables, {code: labels[code] for code in codes})


def _common(codes: np.ndarray) -> np.ndarray:
    distinct, counts = np.unique(codes[codes != NULL_CODE], return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]
    return distinct[commonest[counts[commonest] >= _LEAST_SIGHTINGS]]


def _moments(values: np.ndarray) -> np.ndarray:
    """Centres and scales that a few wild values do not move. A constant's scale is infinite."""
    ordered = np.sort(np.ascontiguousarray(values.T), axis=1).astype(np.float64)
    cut = int(_TAIL * len(values) + 0.5)
    low, high = ordered[:, [cut]], ordered[:, [-1 - cut]]
    # A flag that is seldom set lies wholly in the tail.
    tamed = np.where(low < high, np.clip(ordered, low, high), ordered)
    scale = tamed.std(axis=1)
    varies = (ordered[:, 0] < ordered[:, -1]) & (scale > 1e-150)
    return np.stack([tamed.mean(axis=1), np.where(varies, scale, np.inf)])
