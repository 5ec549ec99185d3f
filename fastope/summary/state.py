"""The sums of some rows, and how they add."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fastope.errors import InputError
from fastope.events.options import MAX_COUNT
from fastope.kernels import layout
from fastope.logs.arrays import concatenated, pooled
from fastope.logs.batch import FileId

MAX_SEGMENTS = 10_000
Key = tuple[str | int | float | bool | None, ...]
Cells = tuple[np.ndarray, np.ndarray]  # keys and lanes
NO_CELLS: Cells = np.empty(0, np.int64), np.empty((0, layout.LANES))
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
    keys: np.ndarray  # of cells: slot, channel and panel; distinct
    lanes: np.ndarray  # cell, lane
    notes: Notes = NO_NOTES
    is_merged: bool = False  # so its segments are distinct, and its keys sorted

    @property
    def size(self) -> int:
        """Its memory, in cells."""
        return self.keys.size + self.records.size // layout.LANES

    @property
    def rows(self) -> int:
        return int(self.tallies[:, 0, layout.EVENTS].sum())


def empty_state(pairs: int, segments: tuple[Key, ...] = (), notes: Notes = NO_NOTES) -> State:
    return State(
        segments,
        np.zeros((len(segments), pairs, layout.RECORDS, layout.RECORD_SIZE)),
        np.zeros((len(segments), pairs, layout.TALLIES)),
        *NO_CELLS,
        notes,
    )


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
    groups = _Groups(places, len(segments))
    tallies = groups.stacked([state.tallies for state in states])
    totals = groups.total(tallies)
    totals[..., layout.RANDOMISED :] = groups.total(tallies[..., layout.RANDOMISED :], np.maximum)
    records = _merged_records(groups, groups.stacked([state.records for state in states]))
    sketched = [each for each in zip(states, places, strict=True) if each[0].keys.size]
    parts = [part for each in sketched for part in _parts(*each)]
    state = State(segments, records, totals, *_merged_cells(parts), notes, True)
    if state.rows > MAX_COUNT:
        raise InputError(f"The limit is {MAX_COUNT:,.0f} events in one summary.")
    return state


class _Groups:
    """Sums over the rows, of several arrays, that go to the same place."""

    def __init__(self, places: Sequence[list[int]], count: int) -> None:
        self._count, self._order = count, None
        every = list(range(count))
        if count > 1 and any(listed != every for listed in places):
            flat = np.concatenate([np.array(listed, np.int64) for listed in places])
            self._order, self._sizes = np.argsort(flat, kind="stable"), np.bincount(flat)
            self._starts = np.cumsum(self._sizes) - self._sizes

    def stacked(self, arrays: list[np.ndarray]) -> np.ndarray:
        rows = concatenated(arrays)
        if self._order is None:
            return rows.reshape(-1, self._count, *rows.shape[1:])
        return rows.take(self._order, axis=0)

    def total(self, rows: np.ndarray, how: np.ufunc = np.add) -> np.ndarray:
        return how.reduce(rows) if self._order is None else how.reduceat(rows, self._starts)

    def spread(self, totals: np.ndarray) -> np.ndarray:
        """Each group's value, for each of its rows."""
        return totals if self._order is None else totals.repeat(self._sizes, axis=0)


def _moved(state: State, places: list[int]) -> np.ndarray:
    """The cells' keys, with each segment at its new place."""
    if places == list(range(len(places))):
        return state.keys
    pairs = state.records.shape[1]
    slots = (np.array(places)[:, None] * pairs + np.arange(pairs)).ravel() << layout.SLOT_SHIFT
    return slots.take(state.keys >> layout.SLOT_SHIFT) | state.keys & _CELL_MASK


def _parts(state: State, places: list[int]) -> list[Cells]:
    """The cells at their new places, cut so that no part holds a key twice."""
    keys = _moved(state, places)
    if len(set(places)) == len(places):
        return [(keys, state.lanes)]
    order = slice(None) if state.is_merged else np.argsort(state.keys, kind="stable")
    firsts = np.arange(1, len(places)) * state.records.shape[1] << layout.SLOT_SHIFT
    cuts = np.searchsorted(state.keys[order], firsts)
    return list(zip(np.split(keys[order], cuts), np.split(state.lanes[order], cuts), strict=True))


@np.errstate(all="ignore")  # a report refuses sums that overflow
def _merged_records(groups: _Groups, records: np.ndarray) -> np.ndarray:
    """Move every record to its group's means as pivots, after which they simply add."""
    mass, x_pivot, y_pivot, x_sum, y_sum, product = (records[..., k] for k in range(6))
    total = groups.total(mass)
    divisor = np.where(total > 0, total, 1.0)
    x_mean = groups.total(mass * x_pivot + x_sum) / divisor
    y_mean = groups.total(mass * y_pivot + y_sum) / divisor
    x_shift, y_shift = x_pivot - groups.spread(x_mean), y_pivot - groups.spread(y_mean)
    x_sum += mass * x_shift
    product += x_shift * y_sum + y_shift * x_sum
    y_sum += mass * y_shift
    joined = groups.total(records)
    joined[..., 1], joined[..., 2] = x_mean, y_mean
    return joined


def _merged_cells(parts: list[Cells]) -> Cells:
    if not parts:
        return NO_CELLS
    distinct, places = _distinct(concatenated([keys for keys, _ in parts]))
    totals, start = pooled((distinct.size, layout.LANES)), 0
    totals[:] = 0.0
    for _, lanes in parts:
        own = places[start : start + len(lanes)]
        sums = totals.take(own, 0, pooled(lanes.shape), "clip")
        sums += lanes
        totals.view(_CELL).put(own, sums.view(_CELL))
        start += len(lanes)
    return distinct, totals


def _distinct(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As np.unique with its inverse, but by merging, since the keys come in sorted runs."""
    order = np.argsort(keys, kind="stable")
    ordered, first = keys.take(order), np.ones(keys.size, bool)
    np.not_equal(ordered[1:], ordered[:-1], out=first[1:])
    groups = np.empty_like(order)
    groups[order] = np.cumsum(first) - 1
    return ordered[first], groups
