"""A log's segments and its periods, each in the order of a report."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastope.accumulators.state import State, marginal
from fastope.kinds.settings import Settings
from fastope.options.periods import PeriodLength
from fastope.stats.columns import Column, by_name, counts
from fastope.stats.results import Group, Period

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


class Breakdown(NamedTuple):
    kind: type[Group]
    state: State
    order: list[int]  # the state's segments that have rows
    keys: Column  # by the state's segments

    def batches(self, size: int) -> Iterator[tuple[np.ndarray, dict[str, Column]]]:
        """Some segments, and the columns of `kind` that describe them."""
        for first in range(0, len(self.order), size):
            batch = self.order[first : first + size]
            columns = {"key": [self.keys[at] for at in batch]}
            if self.kind is Period:
                columns["start"] = [key["start"] for key in columns["key"]]
            yield np.array(batch), columns | {"rows": counts(self.state.segment_rows[batch])}


def segments_of(settings: Settings, state: State) -> Breakdown:
    if not settings.by:
        return Breakdown(Group, state, [], [])
    state = marginal(state, slice(-1)) if settings.time else state
    keys = {
        str.__str__(name): _typed(values, name in state.notes.untyped)
        for name, values in zip(settings.by, zip(*state.segments, strict=True), strict=True)
    }
    ranks = [[(x is None, isinstance(x, str), x) for x in values] for values in keys.values()]
    order = sorted(_with_rows(state), key=list(zip(*ranks, strict=True)).__getitem__)
    return Breakdown(Group, state, order, by_name(keys))


def periods_of(settings: Settings, state: State) -> Breakdown:
    if not settings.time:
        return Breakdown(Period, state, [], [])
    state = marginal(state, slice(-1, None)) if settings.by else state
    numbers = [int(key[0] or 0) for key in state.segments]  # only skipped rows lack a period
    length = PeriodLength.parse(settings.every)
    keys = [{"start": length.start(number)} for number in numbers]
    return Breakdown(Period, state, sorted(_with_rows(state), key=numbers.__getitem__), keys)


def _with_rows(state: State) -> list[int]:
    return state.segment_rows.nonzero()[0].tolist()


def _typed(values: Sequence[Any], from_text: bool) -> Column:
    """Text from a source without types is shown as integers if all of it is, as in Parquet."""
    if from_text and all(_INTEGER.fullmatch(x) for x in values if isinstance(x, str)):
        return [int(value) if isinstance(value, str) else value for value in values]
    return list(values)
