"""From context columns to the unit-length features that a policy scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from fastope.events.arrays import frozen
from fastope.events.ids import NULL_CODE, Index
from fastope.features.columns import Contexts, FeatureColumn
from fastope.kernels.contexts import standardise, unit_columns, unit_rows
from fastope.logs.arrays import pooled

MAX_CATEGORIES = 1000  # in a column: the commonest get a feature each
_LEAST_COUNT = 3
_WIDEST = 4.0  # standard deviations
_TAIL = 0.005
_BLOCK_VALUES = 2**18


@dataclass(frozen=True, eq=False)
class Encoding:
    """Without `tables`, the numbers as they stand.

    With them, numbers are standardised and clipped, categories are one-hot, and an intercept comes
    last. A column's table is its centres over its scales, or its categories' codes.
    """

    columns: tuple[FeatureColumn, ...]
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

    def with_columns(self, columns: Sequence[FeatureColumn]) -> "Encoding":
        return self if tuple(columns) == self.columns else replace(self, columns=tuple(columns))

    def features(self, contexts: Contexts, rows: np.ndarray, dtype: Any = np.float64) -> np.ndarray:
        """The features of these rows. An all-zero row stays so."""
        if any(index is not None for index in self._indexes):
            return self._mostly_zeros(contexts, rows, dtype)
        out = np.empty((len(rows), self.width), dtype)
        if self._is_one_list(contexts):
            unit_rows(frozen(contexts[0], contexts[0].dtype), frozen(rows, np.int64), out)
            return out
        for some in blocks(len(rows), self.width):
            out[some] = self.block(contexts, rows[some])
        return out

    def block(self, contexts: Contexts, rows: np.ndarray | slice) -> np.ndarray:
        """As `features`, for rows that fit in cache, in whichever memory order is the quicker."""
        if isinstance(rows, slice):
            count, parts = rows.stop - rows.start, [part[rows] for part in contexts]
        else:
            count, parts = len(rows), [part.take(rows, axis=0) for part in contexts]
        if self._is_one_list(parts):
            return self.features(parts, np.arange(count))
        values = pooled((self.width, count))
        self._fill_unscaled(parts, values)
        unit_columns(values, pooled(count))
        return values.T

    def _mostly_zeros(self, contexts: Contexts, rows: np.ndarray, dtype: Any) -> np.ndarray:
        """Scale the numbers with one flag for each category column, then put each in its place."""
        out, tables = np.zeros((len(rows), self.width), dtype), self.tables or ()
        starts = np.cumsum([0, *(table.shape[-1] for table in tables)])
        widths = [1 if table.ndim == 1 else table.shape[1] for table in tables]
        for some in blocks(len(rows), sum(widths) + 1):
            values = pooled((sum(widths) + 1, some.stop - some.start))
            pieces, places = np.split(values, np.cumsum(widths)), {}
            for k, (part, index) in enumerate(zip(contexts, self._indexes, strict=True)):
                taken = part.take(rows[some], axis=0)
                if index is None:
                    _standardise(taken, tables[k], pieces[k])
                else:
                    places[k] = index.find(taken)
                    pieces[k][0] = places[k] >= 0
            values[-1] = 1.0
            unit_columns(values, pooled(values.shape[1]))
            for k, (start, piece) in enumerate(zip(starts, pieces, strict=True)):
                if k in places:
                    known = np.flatnonzero(places[k] >= 0)
                    out[some][known, start + places[k][known]] = piece[0, known]
                else:
                    out[some, start : start + len(piece)] = piece.T
        return out

    def _is_one_list(self, contexts: Contexts) -> bool:
        return self.tables is None and len(contexts) == 1

    def _fill_unscaled(self, contexts: Contexts, values: np.ndarray) -> None:
        """`values` is (features, rows), so that loops over rows vectorise."""
        if self.tables is None:
            np.concatenate([part.T for part in contexts], out=values)
            return
        start = 0
        for part, table, index in zip(contexts, self.tables, self._indexes, strict=True):
            own = values[start : start + table.shape[-1]]
            if index is None:
                _standardise(part, table, own)
            else:
                places = index.find(part)
                known = np.flatnonzero(places >= 0)
                own.fill(0.0)
                own[places[known], known] = 1.0
            start += len(own)
        values[-1] = 1.0

    @cached_property
    def _indexes(self) -> list[Index | None]:
        return [Index(table) if table.ndim == 1 else None for table in self.tables or ()]


def _standardise(part: np.ndarray, table: np.ndarray, out: np.ndarray) -> None:
    standardise(frozen(part.ravel(), part.dtype), frozen(table), _WIDEST, out)


def blocks(rows: int, width: int) -> list[slice]:
    """Runs of rows that stay in cache.

    Their length is an odd number of cache lines, or a row's values would all share one cache set.
    """
    step = max(96, _BLOCK_VALUES // width) // 16 * 16 + 8
    return [slice(start, min(start + step, rows)) for start in range(0, rows, step)]


def fit_encoding(
    columns: Sequence[FeatureColumn], sample: Contexts, labels: Mapping[int, str]
) -> Encoding:
    tables = tuple(_common(part) if part.ndim == 1 else _moments(part) for part in sample)
    codes = [code for table in tables if table.ndim == 1 for code in table.tolist()]
    return Encoding(tuple(columns), tables, {code: labels[code] for code in codes})


def _common(codes: np.ndarray) -> np.ndarray:
    distinct, counts = np.unique(codes[codes != NULL_CODE], return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]
    return distinct[commonest[counts[commonest] >= _LEAST_COUNT]]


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
