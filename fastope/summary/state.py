"""The sums of some rows, and how they add."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fastope.errors import InputError
from fastope.events.options import MAX_COUNT
from fastope.kernels import layout
from fastope.logs.batch import FileId

MAX_SEGMENTS = 10_000
Key = tuple[str | int | float | bool | None, ...]
_CELL_MASK = 2**layout.SLOT_SHIFT - 1
_CELL = np.dtype((np.void, 8 * layout.LANES))  # NumPy copies one item faster than a row of eight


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
    """A slot is one segment's sums for one metric and target: segment × pairs + pair."""

    segments: tuple[Key, ...]  # ((),) without segment columns; () without rows
    records: np.ndarray  # segment, pair, record, field
    tallies: np.ndarray  # segment, pair, tally
    keys: np.ndarray  # of cells: slot, channel and panel; distinct, and after `merged` sorted
    lanes: np.ndarray  # cell, lane
    notes: Notes = NO_NOTES

    @property
    def rows(self) -> int:
        return int(self.tallies[:, 0, layout.EVENTS].sum())

    def rows_in(self, segment: int) -> int:
        return int(self.tallies[segment, 0, layout.EVENTS])


def empty_state(pairs: int, segments: tuple[Key, ...] = (), notes: Notes = NO_NOTES) -> State:
    return State(
        segments,
        np.zeros((len(segments), pairs, layout.RECORDS, layout.RECORD_SIZE)),
        np.zeros((len(segments), pairs, layout.TALLIES)),
        np.empty(0, np.int64),
        np.empty((0, layout.LANES)),
        notes,
    )


def merged(*states: State) -> State:
    found: dict[Key, tuple[int, Key]] = {}
    places = [
        [found.setdefault(_spelling(key), (len(found), key))[0] for key in state.segments]
        for state in states
    ]
    require_few_segments(len(found))
    return _regrouped(states, places, tuple(key for _, key in found.values()))


def overall(state: State) -> State:
    """All segments as one."""
    if len(state.segments) == 1:
        return replace(state, segments=((),))
    return _regrouped([state], [[0] * len(state.segments)], ((),))


def require_few_segments(count: int) -> None:
    if count > MAX_SEGMENTS:
        raise InputError(
            f"--by gives more than {MAX_SEGMENTS:,} segments, which is the limit. Segment by a "
            "coarser column; for users seen many times, use --cluster."
        )


def _spelling(key: Key) -> Key:
    """One segment may be 7 in a Parquet file and "7" in a CSV file or a folder's name."""
    return tuple(
        str(value).lower() if isinstance(value, bool) else value if value is None else str(value)
        for value in key
    )


def _regrouped(
    states: Sequence[State], places: Sequence[list[int]], segments: tuple[Key, ...]
) -> State:
    notes = sum((state.notes for state in states), NO_NOTES)
    if not segments:
        return replace(states[0], notes=notes)
    groups, count = np.array([place for listed in places for place in listed]), len(segments)
    tallies = np.concatenate([state.tallies for state in states])
    totals = _sum_by(groups, count, tallies)
    peaks = totals[..., layout.RANDOMISED :]
    peaks[:] = 0.0
    np.maximum.at(peaks, groups, tallies[..., layout.RANDOMISED :])
    if totals[:, 0, layout.EVENTS].sum() > MAX_COUNT:
        raise InputError(f"The limit is {MAX_COUNT:,.0f} events in one summary.")
    records = _merged_records(groups, count, np.concatenate([state.records for state in states]))
    parts = [part for each in zip(states, places, strict=True) for part in _parts(*each)]
    keys, lanes = _merged_cells(list(map(_moved, states, places)), parts)
    return State(segments, records, totals, keys, lanes, notes)


def _moved(state: State, places: list[int]) -> np.ndarray:
    """The cells' keys, with each segment at its new place."""
    if places == list(range(len(places))):
        return state.keys
    pairs = state.records.shape[1]
    slots = (np.array(places)[:, None] * pairs + np.arange(pairs)).ravel() << layout.SLOT_SHIFT
    return slots.take(state.keys >> layout.SLOT_SHIFT) | state.keys & _CELL_MASK


def _parts(state: State, places: list[int]) -> list[np.ndarray]:
    """The lanes, cut so that no part holds two cells that move to one key."""
    if len(set(places)) == len(places):
        return [state.lanes]
    firsts = np.arange(1, len(places)) * state.records.shape[1] << layout.SLOT_SHIFT
    return np.split(state.lanes, np.searchsorted(state.keys, firsts))


def _merged_records(groups: np.ndarray, count: int, records: np.ndarray) -> np.ndarray:
    """Move every record to its group's means as pivots, after which they simply add."""
    mass, pivots, sums = records[..., :1], records[..., 1:3], records[..., 3:5]
    total = _sum_by(groups, count, mass)
    means = _sum_by(groups, count, mass * pivots + sums) / np.where(total > 0, total, 1.0)
    shifts = pivots - means[groups]
    moved = sums + mass * shifts
    product = records[..., 5] + shifts[..., 0] * sums[..., 1] + shifts[..., 1] * moved[..., 0]
    rest = _sum_by(groups, count, np.concatenate([moved, product[..., None]], axis=-1))
    return np.concatenate([total, means, rest], axis=-1)


def _sum_by(groups: np.ndarray, count: int, rows: np.ndarray) -> np.ndarray:
    """Add up the rows of each group, in the order in which they come."""
    width = math.prod(rows.shape[1:])
    places = (groups * width)[:, None] + np.arange(width)
    totals = np.bincount(places.ravel(), rows.ravel(), count * width)
    return totals.astype(np.float64, copy=False).reshape(count, *rows.shape[1:])


def _merged_cells(keys: list[np.ndarray], lanes: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    distinct, places = _distinct(np.concatenate(keys))
    totals, start = np.zeros((distinct.size, layout.LANES)), 0
    for part in lanes:
        own = places[start : start + len(part)]
        sums = totals.take(own, axis=0)
        sums += part
        totals.view(_CELL).put(own, sums.view(_CELL))
        start += len(part)
    return distinct, totals


def _distinct(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As np.unique with its inverse, but by merging, since the keys come in sorted runs."""
    order = np.argsort(keys, kind="stable")
    ordered, first = keys.take(order), np.ones(keys.size, bool)
    np.not_equal(ordered[1:], ordered[:-1], out=first[1:])
    groups = np.empty_like(order)
    groups[order] = np.cumsum(first) - 1
    return ordered[first], groups
