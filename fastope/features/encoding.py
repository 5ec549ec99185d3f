"""From columns to the features that a model scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from fastope.events.arrays import frozen
from fastope.features.categories import Categories, commonest
from fastope.features.columns import Contexts, FeatureColumn
from fastope.kernels.contexts import encode_row, standardise, unit_columns
from fastope.kernels.scores import Features, SparseRows, compress
from fastope.logs.arrays import pooled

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

    @cached_property
    def width(self) -> int:
        if self.tables is None:
            return sum(column.width for column in self.columns)
        return sum(table.shape[-1] for table in self.tables) + 1

    @cached_property
    def one_hot_width(self) -> int:
        return sum(len(table) for table in self.tables or () if table.ndim == 1)

    @cached_property
    def compact_width(self) -> int:
        """The number of values in a row of `compact`."""
        return self.width - self.one_hot_width + len(self.categories)

    @cached_property
    def order(self) -> np.ndarray:
        """The features as kernels take them: the one-hot ones first, and then the numbers."""
        is_number = [table.ndim == 2 for table in self.tables or () for _ in range(table.shape[-1])]
        return np.argsort([*is_number, True], kind="stable") if is_number else np.arange(self.width)

    @cached_property
    def categories(self) -> dict[int, Categories]:
        """By the number of their column. They are numbered as in `order`."""
        columns, first = {}, 0
        for k, table in enumerate(self.tables or ()):
            if table.ndim == 1:
                columns[k] = Categories(table, self.labels, first)
                first += len(table)
        return columns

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

    def features(
        self, contexts: Contexts, rows: np.ndarray, dtype: Any = np.float64, *, unit: bool = True
    ) -> np.ndarray:
        """(rows, width). With `unit`, each row that is not all zeros is scaled to unit length."""
        chosen = [part.take(rows, axis=0) for part in contexts]
        categories, numbers, _ = self.compact(chosen, len(rows), dtype, unit=unit)
        out = np.zeros((len(rows), self.width), dtype)
        out[:, self.order[self.one_hot_width :]] = numbers
        row, column = np.nonzero(categories >= 0)
        out[row, self.order[categories[row, column]]] = numbers[row, -1]
        return out

    def compact(
        self, contexts: Contexts, rows: int, dtype: Any = np.float64, *, unit: bool = True
    ) -> Features:
        """As `features`, in `order` and without the zeros of one-hot columns."""
        categories = np.empty((rows, len(self.categories)), np.int32)
        numbers = np.empty((rows, self.width - self.one_hot_width), dtype)
        for some in blocks(rows, self.compact_width):
            categories[some], numbers[some].T[:] = self.block(contexts, some, unit=unit)
        return Features(categories, numbers, self.width)

    def sparse(self, contexts: Contexts, rows: int) -> SparseRows:
        """In `order`, and not scaled to unit length."""
        offsets, room = np.zeros(rows + 1, np.int64), rows * self.compact_width
        places, values = pooled(room, np.int32), pooled(room, np.float32)
        out = SparseRows(offsets, places, values, self.width)
        compress(*self.block(contexts, slice(0, rows), unit=False), out)
        return out._replace(
            places=places[: offsets[-1]].copy(), values=values[: offsets[-1]].copy()
        )

    def block(
        self, contexts: Contexts, rows: slice, *, unit: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """The arrays of `compact`. The numbers are transposed, so that loops vectorise."""
        count, line = rows.stop - rows.start, 0
        numbers = pooled((self.width - self.one_hot_width, count))
        for k, part in enumerate(contexts):
            if part.ndim == 2:
                table = self.tables[k] if self.tables else _identity(part.shape[1])
                out = numbers[line : (line := line + part.shape[1])]
                standardise(
                    frozen(part[rows].ravel(), part.dtype), frozen(table), self._widest, out
                )
        numbers[line:] = 1.0
        categories, hot = np.empty((count, len(self.categories)), np.int32), np.zeros(count)
        for column, (k, known) in enumerate(self.categories.items()):
            categories[:, column] = found = known.find(contexts[k][rows])
            hot += found >= 0
        if unit:
            unit_columns(numbers, hot)
        return categories, numbers

    def row(self, numbers: np.ndarray, codes: Sequence[int]) -> np.ndarray:
        """One request's features, in `order`, from all its numbers and its categories' codes."""
        table, blank = self._row_layout
        out = blank.copy()
        for code, known in zip(codes, self.categories.values(), strict=True):
            if code in known.places:
                out[known.places[code]] = 1.0
        encode_row(numbers, table, self._widest, self.one_hot_width, out)
        return out

    @property
    def _widest(self) -> float:
        return np.inf if self.tables is None else _WIDEST

    @cached_property
    def _row_layout(self) -> tuple[np.ndarray, np.ndarray]:
        """One table for all the numbers, and a row that holds the intercept alone."""
        if self.tables is None:
            return _identity(self.width), np.zeros(self.width)
        table = np.hstack([np.empty((2, 0)), *(each for each in self.tables if each.ndim == 2)])
        return table, np.append(np.zeros(self.width - 1), 1.0)


def _identity(width: int) -> np.ndarray:
    return np.repeat([[0.0], [1.0]], width, axis=1)


def blocks(rows: int, width: int) -> list[slice]:
    """Runs of rows that stay in cache.

    Their length is an odd number of cache lines, or a row's values would all share one cache set.
    """
    return runs(rows, max(96, _BLOCK_VALUES // width) // 16 * 16 + 8)


def runs(rows: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, rows)) for start in range(0, rows, step)]


def fit_encoding(
    columns: Sequence[FeatureColumn],
    sample: Contexts,
    labels: Mapping[int, str],
    *,
    keep_zeros: bool = False,
) -> Encoding:
    """With `keep_zeros`, numbers that are mostly 0 are not centred, so that they stay sparse."""
    tables = tuple(
        commonest(part) if part.ndim == 1 else _moments(part, keep_zeros) for part in sample
    )
    codes = [code for table in tables if table.ndim == 1 for code in table.tolist()]
    return Encoding(tuple(columns), tables, {code: labels.get(code, str(code)) for code in codes})


def _moments(values: np.ndarray, keep_zeros: bool) -> np.ndarray:
    """Centres and scales that a few wild values do not move. A constant's scale is infinite."""
    ordered = np.sort(np.ascontiguousarray(values.T), axis=1).astype(np.float64)
    cut = int(_TAIL * len(values) + 0.5)
    low, high = ordered[:, [cut]], ordered[:, [-1 - cut]]
    # A flag that is seldom set lies wholly in the tail.
    tamed = np.where(low < high, np.clip(ordered, low, high), ordered)
    scale = tamed.std(axis=1)
    varies = (ordered[:, 0] < ordered[:, -1]) & (scale > 1e-150)
    centre = np.where(keep_zeros & ((ordered == 0).mean(axis=1) > 0.5), 0, tamed.mean(axis=1))
    return np.stack([centre, np.where(varies, scale, np.inf)])
