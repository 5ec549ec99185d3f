"""The sums of some rows, and how they add."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fastope.accumulators.base import STORES
from fastope.accumulators.moments import RewardMoments
from fastope.accumulators.stores import Regrouping
from fastope.errors import InputError
from fastope.events.instants import nanoseconds
from fastope.events.options import MAX_COUNT
from fastope.logs.batch import FileId

MAX_SEGMENTS = 10_000
MAX_RESULTS = 300_000  # segments × targets × metrics
Key = tuple[str | int | float | bool | None, ...]


@dataclass(frozen=True)
class Notes:
    """What reading found, beside the sums."""

    skipped: int = 0
    skipped_for_metric: bool = False
    first_fault: str | None = None  # in a batch without a good row
    ignored: Counter[str] = field(default_factory=Counter)
    trained_on: frozenset[str] = frozenset()  # targets that were fitted to some of these rows
    untyped: frozenset[str] = frozenset()  # segment columns read from text
    files: tuple[FileId, ...] = ()
    digests: Counter[str] = field(default_factory=Counter)  # of the rows, as each policy sees them

    def __add__(self, other: "Notes") -> "Notes":
        if other is NO_NOTES or self is NO_NOTES:
            return self if other is NO_NOTES else other
        return Notes(
            self.skipped + other.skipped,
            self.skipped_for_metric or other.skipped_for_metric,
            self.first_fault or other.first_fault,
            self.ignored + other.ignored,
            self.trained_on | other.trained_on,
            self.untyped | other.untyped,
            self.files + other.files,
            self.digests + other.digests,
        )


NO_NOTES = Notes()


@dataclass(frozen=True)
class State:
    segments: tuple[Key, ...] = ()  # ((),) without segment columns; () without rows
    accumulators: frozenset[str] = frozenset()  # those that have seen every row
    sums: Mapping[str, Any] = field(default_factory=dict)  # by store; one that is absent is zeros
    notes: Notes = NO_NOTES
    is_merged: bool = False  # so its segments are distinct, and its cells sorted

    @property
    def nbytes(self) -> int:
        arrays = (STORES[name].arrays(data).values() for name, data in self.sums.items())
        return sum(array.nbytes for each in arrays for array in each)

    @property
    def pairs(self) -> int:
        """Of a metric and a target; 1 if no row has shown it."""
        tallies = self.sums.get(RewardMoments.tallies.name)
        return 1 if tallies is None else tallies.shape[1]

    @property
    def segment_rows(self) -> np.ndarray:
        tallies = self.sums.get(RewardMoments.tallies.name)
        return np.zeros(len(self.segments)) if tallies is None else tallies[:, 0, 0]

    @property
    def rows(self) -> int:
        return int(self.segment_rows.sum())


def merged(*states: State) -> State:
    if len(states) == 1 and states[0].is_merged:
        return states[0]
    found: dict[Key, tuple[int, Key]] = {}
    known: dict[str, list[int]] = {}  # states mostly repeat their segments; True equals 1, though
    places = []
    for state in states:
        if (text := repr(state.segments)) not in known:
            known[text] = [
                found.setdefault(_spelling(k), (len(found), k))[0] for k in state.segments
            ]
        places.append(known[text])
    require_few_segments(len(found), max((state.pairs for state in states), default=1))
    return _regrouped(states, places, tuple(key for _, key in found.values()))


def overall(state: State) -> State:
    """All segments as one."""
    if len(state.segments) == 1:
        return replace(state, segments=((),))
    return _regrouped([state], [[0] * len(state.segments)], ((),))


def marginal(state: State, columns: slice) -> State:
    """With only this part of each key."""
    return merged(
        replace(state, segments=tuple(k[columns] for k in state.segments), is_merged=False)
    )


def require_few_segments(count: int, pairs: int = 1) -> None:
    """`pairs` is the number of targets times that of metrics."""
    if count > MAX_SEGMENTS:
        raise InputError(
            f"--by and --time give more than {MAX_SEGMENTS:,} segments, which is the limit. Use a "
            "coarser column or a longer --every; for users seen many times, use --cluster."
        )
    if count * pairs > MAX_RESULTS:
        raise InputError(
            f"{count:,} segments, each with {pairs:,} pairs of a target and a metric, pass the "
            f"limit of {MAX_RESULTS:,} results. Use coarser segments, or take the targets or "
            "metrics in several runs."
        )


def _spelling(key: Key) -> Key:
    """One segment may be 7 in a Parquet file and "7" in a CSV file or a folder's name."""
    return tuple(map(_spelled, key))


def _spelled(value: str | int | float | bool | None) -> str | int | None:
    if isinstance(value, str):
        instant = nanoseconds(value)
        return value if instant is None else instant
    return str(value).lower() if isinstance(value, bool) else value if value is None else str(value)


def _regrouped(
    states: Sequence[State], places: Sequence[list[int]], segments: tuple[Key, ...]
) -> State:
    notes = sum((state.notes for state in states), NO_NOTES)
    if not segments:
        return State(notes=notes, is_merged=True)
    regrouping = Regrouping(places, len(segments))
    shared = frozenset.intersection(*(state.accumulators for state in states if state.segments))
    sums = {
        name: STORES[name].merged([state.sums.get(name) for state in states], regrouping)
        for name in sorted(set().union(*(state.sums for state in states)))
        if STORES[name].accumulator in shared
    }
    total = State(segments, shared, sums, notes, is_merged=True)
    if total.rows > MAX_COUNT:
        raise InputError(f"The limit is {MAX_COUNT:,.0f} events in one summary.")
    return total
