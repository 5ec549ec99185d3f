"""From columns to the features that a model scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastope.events.arrays import frozen
from fastope.events.ids import NULL_CODE, Index
from fastope.features.columns import Contexts, FeatureColumn
from fastope.kernels.contexts import encode_row, standardise, unit_columns
from fastope.logs.arrays import pooled

MAX_CATEGORIES = 1000  # in a column: the commonest get a feature each
_LEAST_COUNT = 3
_WIDEST = 4.0  # standard deviations
_TAIL = 0.005
_BLOCK_VALUES = 2**18


class SparseRows(NamedTuple):
    """A matrix in compressed sparse row form."""

    offsets: np.ndarray
    places: np.ndarray
    values: np.ndarray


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

    def features(
        self, contexts: Contexts, rows: np.ndarray, dtype: Any = np.float64, *, unit: bool = True
    ) -> np.ndarray:
        """(rows, width). With `unit`, each row that is not all zeros is scaled to unit length."""
        out = np.zeros((len(rows), self.width), dtype)
        for some in blocks(len(rows), len(self._first_places)):
            self._spread(*self._compact(contexts, rows[some], unit), out[some])
        return out

    def block(self, contexts: Contexts, rows: np.ndarray | slice) -> np.ndarray:
        """As `features`, for rows that fit in cache, in whichever memory order is the quicker."""
        values, categories = self._compact(contexts, rows, unit=True)
        if not categories:
            return values.T
        return self._spread(values, categories, np.zeros((values.shape[1], self.width)))

    def sparse(self, contexts: Contexts, count: int) -> SparseRows:
        """The first `count` rows, not scaled to unit length."""
        values, categories = self._compact(contexts, slice(0, count), unit=False)
        rows, lines = np.nonzero(values.T)
        places = self._first_places[lines]
        for line, found in categories.items():
            places[lines == line] += found[found >= 0]
        offsets = np.searchsorted(rows, np.arange(count + 1))
        return SparseRows(offsets, places.astype(np.int32), values[lines, rows].astype(np.float32))

    def row(self, numbers: np.ndarray, codes: Sequence[int]) -> np.ndarray:
        """As `features`, for one request: all its numbers in order, and its categories' codes."""
        table, places, categories, blank = self._row_layout
        out = blank.copy()
        for code, known in zip(codes, categories, strict=True):
            if code in known:
                out[known[code]] = 1.0
        encode_row(numbers, table, self._widest, places, out)
        return out

    def _compact(
        self, contexts: Contexts, rows: np.ndarray | slice, unit: bool
    ) -> tuple[np.ndarray, dict[int, np.ndarray]]:
        """Features as (lines, rows), so that loops over rows vectorise. A column of categories has
        one line, and by that line's number come its rows' places among the categories, or −1.
        """
        sliced = isinstance(rows, slice)
        count = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
        values, categories, line = pooled((len(self._first_places), count)), {}, 0
        for k, whole in enumerate(contexts):
            part = whole[rows] if sliced else whole.take(rows, axis=0)  # type: ignore[arg-type]
            if part.ndim == 1:
                categories[line] = self._indexes[k].find(part)
                values[line] = categories[line] >= 0
                line += 1
                continue
            table = self.tables[k] if self.tables else _identity(part.shape[1])
            out = values[line : line + part.shape[1]]
            standardise(frozen(part.ravel(), part.dtype), frozen(table), self._widest, out)
            line += len(out)
        values[line:] = 1.0
        if unit:
            unit_columns(values, pooled(count))
        return values, categories

    def _spread(
        self, values: np.ndarray, categories: dict[int, np.ndarray], zeros: np.ndarray
    ) -> np.ndarray:
        start = 0
        for line in (*categories, len(values)):
            if start < line:
                first = self._first_places[start]
                zeros[:, first : first + line - start] = values[start:line].T
            if line in categories:
                known = np.flatnonzero(categories[line] >= 0)
                places = self._first_places[line] + categories[line][known]
                zeros[known, places] = values[line, known]
            start = line + 1
        return zeros

    @property
    def _widest(self) -> float:
        return np.inf if self.tables is None else _WIDEST

    @cached_property
    def _first_places(self) -> np.ndarray:
        """Where each line of the compact form starts among the features."""
        if self.tables is None:
            return np.arange(self.width)
        widths = [[len(each)] if each.ndim == 1 else [1] * each.shape[1] for each in self.tables]
        return np.cumsum([0, *(width for each in widths for width in each)])

    @cached_property
    def _indexes(self) -> dict[int, Index]:
        return {k: Index(table) for k, table in enumerate(self.tables or ()) if table.ndim == 1}

    @cached_property
    def _row_layout(self) -> tuple[np.ndarray, np.ndarray, list[dict[int, int]], np.ndarray]:
        """The numbers' table and places, the categories' places, and a row of the intercept."""
        tables, categories, start = [np.empty((2, 0))], [], 0
        places: list[int] = []
        for table in (_identity(self.width),) if self.tables is None else self.tables:
            own = range(start, start := start + table.shape[-1])
            if table.ndim == 1:
                categories.append(dict(zip(table.tolist(), own, strict=True)))
            else:
                tables.append(table)
                places += own
        blank = (np.arange(self.width) >= start).astype(float)
        return np.hstack(tables), np.array(places, np.int64), categories, blank


def _identity(width: int) -> np.ndarray:
    return np.repeat([[0.0], [1.0]], width, axis=1)


def blocks(rows: int, width: int) -> list[slice]:
    """Runs of rows that stay in cache.

    Their length is an odd number of cache lines, or a row's values would all share one cache set.
    """
    step = max(96, _BLOCK_VALUES // width) // 16 * 16 + 8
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


def commonest(
    codes: np.ndarray, limit: int = MAX_CATEGORIES, least: int = _LEAST_COUNT
) -> np.ndarray:
    distinct, counts = np.unique(codes[codes != NULL_CODE], return_counts=True)
    order = np.argsort(-counts, kind="stable")[:limit]
    return distinct[order[counts[order] >= least]]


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
