"""From arrays to JSON. A column is a list with an entry for each segment of a batch."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import compress, pairwise
from typing import Any

import numpy as np

from fastope.errors import InputError
from fastope.stats.reasons import Reasons

Json = dict[str, Any]
Column = list[Any]


@contextmanager
def finite_results() -> Iterator[None]:
    """Around statistics, which compute for all segments and then keep what is defined."""
    try:
        with np.errstate(all="ignore"):
            yield
    except (ArithmeticError, IndexError, ValueError) as error:
        raise InputError(
            f"The sums give no finite result ({error}). Either a saved summary is damaged, "
            "or the weights and values together are too large for 64-bit floats."
        ) from error


def numbers(values: np.ndarray, known: np.ndarray | None = None) -> Column:
    """None where not `known`.

    Every computed number enters a report through here, and no NaN or infinity gets past.
    """
    column = shown = values.tolist()
    if known is not None and False in (flags := known.tolist()):
        shown = list(compress(column, flags))
        column = [column[at] if flag else None for at, flag in enumerate(flags)]
    # A finite sum has no term that is not, and is quicker to find.
    if not (math.isfinite(sum(shown)) or all(map(math.isfinite, shown))):
        raise FloatingPointError("a number is infinite or undefined")
    return column


def counts(values: np.ndarray) -> Column:
    return list(map(int, values.tolist()))  # int refuses NaN and infinity


def pairs(lows: Column, highs: Column) -> Column:
    return list(map(list, zip(lows, highs, strict=True)))


def objects(columns: dict[str, Column]) -> list[Json]:
    """A JSON object for each entry of the columns."""
    rows = []
    for at in range(len(next(iter(columns.values())))):
        row: Json = columns.copy()
        for key, column in columns.items():
            row[key] = column[at]
        rows.append(row)
    return rows


def cut(items: Column, sizes: np.ndarray) -> list[Column]:
    """Into lists of these sizes."""
    return [items[start:stop] for start, stop in pairwise([0, *sizes.cumsum().tolist()])]


class Absent:
    """For each segment, why each thing was left out, under its path in the JSON."""

    def __init__(self, size: int) -> None:
        self.column: list[dict[str, str]] = [{} for _ in range(size)]

    def everywhere(self, path: str, why: str) -> Column:
        for absent in self.column:
            absent[path] = why
        return [None] * len(self.column)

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
