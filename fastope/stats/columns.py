"""From arrays to results. A column is a list with an entry for each segment of a batch."""

import math
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from fastope.errors import InputError
from fastope.stats.reasons import Reasons
from fastope.stats.results import Rows

Column = list[Any]
Result = TypeVar("Result")
_NOT_FINITE = (
    "The sums give no finite result. Either a saved summary is damaged, or the weights and values "
    "together are too large for 64-bit floats."
)


def numbers(values: np.ndarray, known: np.ndarray | None = None) -> Column:
    """None where not `known`. No NaN or infinity gets past."""
    column = values.tolist()
    if known is not None and False in (flags := known.tolist()):
        column = [value if flag else None for value, flag in zip(column, flags, strict=True)]
    if not math.isfinite(sum(filter(None, column))):
        raise InputError(_NOT_FINITE)
    return column


def finite(values: np.ndarray, known: np.ndarray | bool = True) -> np.ndarray:
    """As `numbers`, for the array of a `Rows`."""
    if not np.isfinite(values).all(where=known):
        raise InputError(_NOT_FINITE)
    return np.where(known, values, np.nan)


def counts(values: np.ndarray) -> Column:
    return list(map(int, numbers(values)))


def ends(lows: np.ndarray, highs: np.ndarray, reasons: Reasons) -> Column:
    """Intervals, and None where there is a reason. An infinite end becomes None too."""
    return [
        None if why else [_end(low, -math.inf), _end(high, math.inf)]
        for why, low, high in zip(reasons, lows.tolist(), highs.tolist(), strict=True)
    ]


def _end(value: float, open_end: float) -> float | None:
    if math.isfinite(value):
        return value
    if value != open_end:
        raise InputError(_NOT_FINITE)
    return None


def as_arrays(intervals: Column) -> np.ndarray:
    """The low ends and the high ends, with NaN for None."""
    return np.array([each or (None, None) for each in intervals], np.float64).T


def by_name(columns: dict[str, Column]) -> Column:
    """A dict for each entry of the columns."""
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def cut(kind: type[Result], array: np.ndarray, sizes: np.ndarray) -> list[Rows[Result]]:
    """Into lists of these sizes."""
    return [Rows(kind, array[a:b]) for a, b in pairwise([0, *sizes.cumsum().tolist()])]


class Absent:
    """For each segment, why each thing was left out, under its path in the JSON."""

    def __init__(self, size: int) -> None:
        self.column: list[dict[str, str]] = [{} for _ in range(size)]

    def everywhere(self, path: str, why: str) -> Column:
        return self.unless(path, [why] * len(self.column), self.column)

    def unless(self, path: str, reasons: Reasons, column: Column) -> Column:
        """The column, with None where there is a reason."""
        self.note(path, reasons)
        return [None if why else value for why, value in zip(reasons, column, strict=True)]

    def note(self, path: str, reasons: Reasons) -> None:
        for absent, why in zip(self.column, reasons, strict=True):
            if why:
                absent[path] = why

    def forget(self, path: str, reasons: Reasons) -> None:
        """What is left out as a whole needs no reasons for its parts."""
        for absent, why in zip(self.column, reasons, strict=True):
            if why:
                absent.pop(f"{path}.stderr", None)
                absent.pop(f"{path}.ci", None)
