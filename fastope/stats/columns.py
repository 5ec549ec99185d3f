"""From arrays to results. A column is a list with a value for each entry."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastope.errors import InputError
from fastope.stats.reasons import Reasons, unopposed

Column = list[Any]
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


def by_name(columns: dict[str, Column]) -> Column:
    """A dict for each entry."""
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


class Absent:
    """For each entry, why each thing was left out, under its path in the JSON."""

    def __init__(self, size: int) -> None:
        self.column: list[dict[str, str]] = [{} for _ in range(size)]

    def note(self, path: str, reasons: Reasons) -> None:
        for absent, why in zip(self.column, reasons, strict=True):
            if why:
                absent[path] = why

    def everywhere(self, path: str, why: str) -> Column:
        return self.unless(path, [why] * len(self.column), self.column)

    def unless(self, path: str, reasons: Reasons, column: Column, *parts: str) -> Column:
        """The column, with None where there is a reason. Its `parts` then need none."""
        for absent, why in zip(self.column, reasons, strict=True):
            if why:
                absent[path] = why
                for part in parts:
                    absent.pop(f"{path}.{part}", None)
        return [None if why else value for why, value in zip(reasons, column, strict=True)]


class Interval(NamedTuple):
    """For each entry, an interval or the reason why it is withheld."""

    ends: np.ndarray  # the low ones and the high ones: infinite if open, and NaN if withheld
    reasons: Reasons

    @classmethod
    def unless(cls, reasons: Reasons, ends: np.ndarray) -> "Interval":
        return cls(np.where(unopposed(reasons), ends, np.nan) if any(reasons) else ends, reasons)

    @classmethod
    def withheld(cls, reasons: Reasons) -> "Interval":
        return cls(np.full((2, len(reasons)), np.nan), reasons)

    def cut(self, values: np.ndarray, offset: np.ndarray | float = 0.0) -> np.ndarray:
        """To the intervals, moved by `offset`. One that is withheld cuts nothing."""
        ends = self.ends + offset
        return np.fmin(np.fmax(values, ends[0]), ends[1])

    def column(self, absent: Absent, path: str) -> Column:
        """An open end becomes None."""
        absent.note(path, self.reasons)
        return [
            None if why else [_end(low, -math.inf), _end(high, math.inf)]
            for why, low, high in zip(self.reasons, *self.ends.tolist(), strict=True)
        ]


def _end(value: float, open_end: float) -> float | None:
    if math.isfinite(value):
        return value
    if value != open_end:
        raise InputError(_NOT_FINITE)
    return None
