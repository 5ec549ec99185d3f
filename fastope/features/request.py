"""One request's Python values, checked as a log's would be. Arrow would cost more than a choice."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from fastope.errors import InputError
from fastope.events.ids import NULL_CODE, value_codes
from fastope.events.options import MAX_MAGNITUDE
from fastope.features.categories import id_text
from fastope.features.columns import Contexts, FeatureColumn
from fastope.features.inputs import Candidates, CandidateSource
from fastope.kernels.contexts import magnitude


class RowReader:
    """Reads a dict by column name, or a sequence of all the values in order."""

    def __init__(self, columns: Sequence[FeatureColumn]) -> None:
        self._columns = columns
        self._width = sum(column.width for column in columns if not column.is_category)
        self._has_categories = any(column.is_category for column in columns)

    def read(self, row: Any) -> tuple[np.ndarray, list[int]]:
        """All the numbers in order, and the categories' codes."""
        try:
            numbers = row
            codes: list[int] = []
            if (by_name := hasattr(row, "keys")) or self._has_categories:
                numbers, codes = self._by_name(row) if by_name else self._in_order(list(row))
            values = np.array(() if numbers is None else numbers, np.float64)
            if values.shape == (self._width,) and magnitude(values) <= MAX_MAGNITUDE:
                return values, codes
        except (TypeError, ValueError, LookupError):
            pass
        wanted = [
            f"{c.name} ({'a category' if c.is_category else f'{c.width} finite number(s)'})"
            for c in self._columns
        ]
        raise InputError(
            f"The policy takes {', '.join(wanted) or 'no values'}, as a dict or in that order, "
            f"not {row!r:.100}."
        )

    def contexts(self, rows: Sequence[Any]) -> Contexts:
        numbers, codes = map(np.array, zip(*map(self.read, rows), strict=True))
        parts, start, categories = [], 0, iter(codes.T)
        for column in self._columns:
            if column.is_category:
                parts.append(next(categories))
            else:
                parts.append(numbers[:, start : (start := start + column.width)])
        return parts

    def _by_name(self, row: Mapping[str, Any]) -> tuple[list[Any], list[int]]:
        numbers, codes = [], []
        for column in self._columns:
            value = row[column.name]
            if column.holds == "number":
                numbers.append(value)
            elif column.holds == "category":
                codes.append(code_of(value))
            elif len(value) == column.width:
                numbers.extend(value)
            else:
                raise ValueError
        return numbers, codes

    def _in_order(self, row: list[Any]) -> tuple[list[Any], list[int]]:
        named, start = {}, 0
        for column in self._columns:
            own = row[start : (start := start + column.width)]
            named[column.name] = own if column.holds == "list" else own[0]
        if start != len(row):
            raise ValueError
        return self._by_name(named)


@lru_cache(2**16, typed=True)
def code_of(value: Any) -> int:
    """The code of this value's text."""
    text = id_text(value)
    is_null = text in ("None", "nan", "NaT", "<NA>") and not isinstance(value, str | bytes)
    return NULL_CODE if is_null else int(value_codes([text])[0])


def read_candidates(source: CandidateSource, given: Any) -> tuple[list[Any], Candidates]:
    """From ids, or dicts of an id and features. Also gives the ids."""
    listed = given.tolist() if isinstance(given, np.ndarray) else given
    entries = list(listed) if isinstance(listed, Iterable) and not isinstance(listed, str) else []
    ids = entries
    if entries and isinstance(first := entries[0], Mapping):
        key = next((name for name in (source.id_name, "id", *first) if name in first), None)
        ids = [entry.get(key) for entry in entries]
    try:
        codes = list(map(code_of, ids))
    except TypeError:  # a list cannot be an id
        codes = []
    if not codes or len({*codes, NULL_CODE}) <= len(codes):
        raise InputError(f"Candidates are one or more distinct ids, not {given!r:.100}.")
    array, item_rows = np.array(codes), np.arange(len(codes))
    if source.catalogue and (item_rows := source.catalogue.find(array)).min() < 0:
        raise InputError(
            f"The item {ids[item_rows.argmin()]!r} is not among the items. Add it with with_items."
        )
    own = RowReader(source.fields).contexts(entries) if source.fields else []
    return ids, source.candidates(np.array([0, len(codes)]), array, item_rows, own)
