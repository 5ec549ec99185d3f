"""The forms that sums take. Each knows how it merges, and what a saved file may hold.

A store is a declaration, and its data are plain arrays. A slot is one segment's sums for one place
in the store's scope, such as one metric and target.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from fastope.kernels.layout import BIN_BITS, LANES, RECORD_SIZE, SKETCH_BINS, SLOT_SHIFT
from fastope.kinds.settings import Settings
from fastope.logs.arrays import concatenated, pooled

View = TypeVar("View")
Place = Any  # an integer, or an array with one for each segment in view
_CELL = np.dtype((np.void, 8 * LANES))  # NumPy copies one item faster than a row of eight
_CELLS_AT_ONCE = 2**14  # so that a merge needs little memory beside its parts and its result


class Scope(NamedTuple):
    """How many places a store has in each segment, and the place of a metric and target."""

    size: Callable[[Settings], int]
    place: Callable[[Settings, int, Place], Place]


EACH_PAIR = Scope(lambda s: s.pairs, lambda s, metric, target: metric * len(s.targets) + target)
EACH_METRIC = Scope(lambda s: len(s.events.metrics), lambda s, metric, target: metric)
EACH_TARGET = Scope(lambda s: len(s.targets), lambda s, metric, target: target)
ONCE = Scope(lambda s: 1, lambda s, metric, target: 0)


class Regrouping:
    """Where the segments of several states go: `places` holds a list for each state."""

    def __init__(self, places: Sequence[list[int]], count: int) -> None:
        self.places, self._count, self._order = places, count, None
        every = list(range(count))
        if count > 1 and any(listed != every for listed in places):
            flat = np.concatenate([np.array(listed, np.int64) for listed in places])
            self._order, self._sizes = np.argsort(flat, kind="stable"), np.bincount(flat)
            self._starts = np.cumsum(self._sizes) - self._sizes

    def stacked(self, arrays: Sequence[np.ndarray | None]) -> np.ndarray:
        """The segments of all states, ready for `total`. None stands for zeros."""
        shape = next(array.shape[1:] for array in arrays if array is not None)
        both = zip(arrays, self.places, strict=True)
        rows = concatenated([np.zeros((len(at), *shape)) if a is None else a for a, at in both])
        if self._order is None:
            return rows.reshape(-1, self._count, *shape)
        return rows.take(self._order, axis=0)

    def total(self, rows: np.ndarray, how: np.ufunc = np.add) -> np.ndarray:
        return how.reduce(rows) if self._order is None else how.reduceat(rows, self._starts)

    def spread(self, totals: np.ndarray) -> np.ndarray:
        """Each group's value, for each of its rows."""
        return totals if self._order is None else totals.repeat(self._sizes, axis=0)


class Store(ABC, Generic[View]):
    """Declared as an attribute of an accumulator, after which it is named."""

    name: str
    accumulator: str

    def __init__(self, *fields: str, scope: Scope = EACH_PAIR) -> None:
        self.fields, self.scope = fields, scope

    def __set_name__(self, owner: Any, attribute: str) -> None:
        self.accumulator, self.name = owner.name, f"{owner.name}/{attribute}"

    @abstractmethod
    def merged(self, parts: Sequence[Any], regrouping: Regrouping) -> Any:
        """From the data of several states. A part is None where a state has summed nothing."""

    @abstractmethod
    def view(self, data: Any, segments: np.ndarray, place: Place) -> View:
        """What statistics read: one place of some segments. No data reads as zeros."""

    @abstractmethod
    def arrays(self, data: Any) -> dict[str, np.ndarray]:
        """As it is saved."""

    @abstractmethod
    def loaded(self, arrays: Mapping[str, np.ndarray], segments: int, places: int) -> Any:
        """The data, or None. Raises ValueError for what no log could give."""


class _Dense(Store[View]):
    """An array by segment, place and field."""

    _field_shape: tuple[int, ...] = ()

    def zeros(self, segments: int, places: int) -> np.ndarray:
        """Each place is contiguous, so that a kernel can fill `zeros[:, place]`."""
        return np.zeros((places, segments, len(self.fields), *self._field_shape)).swapaxes(0, 1)

    def arrays(self, data: np.ndarray) -> dict[str, np.ndarray]:
        return {self.name: data}

    def loaded(self, arrays: Mapping[str, np.ndarray], segments: int, places: int) -> Any:
        if (data := arrays.get(self.name)) is not None:
            _require_numbers(data, (segments, places, len(self.fields), *self._field_shape))
        return data

    def _by_field(self, data: np.ndarray | None, segments: np.ndarray, place: Place) -> np.ndarray:
        chosen = self.zeros(segments.size, 1)[:, 0] if data is None else data[segments, place]
        return chosen.transpose(*range(1, chosen.ndim), 0).copy()


class Totals(_Dense[dict[str, np.ndarray]]):
    """Plain sums."""

    _join: np.ufunc = np.add

    def merged(self, parts: Sequence[Any], regrouping: Regrouping) -> np.ndarray:
        return regrouping.total(regrouping.stacked(parts), self._join)

    def view(self, data: Any, segments: np.ndarray, place: Place) -> dict[str, np.ndarray]:
        return dict(zip(self.fields, self._by_field(data, segments, place), strict=True))


class Maxima(Totals):
    """Largest values, of things that are never negative."""

    _join = np.maximum


class WholeLog(Store[dict[str, np.ndarray]]):
    """A table of plain sums that is too large to keep for each segment, so all share one."""

    def __init__(self, *fields: str, rows: int) -> None:
        super().__init__(*fields)
        self._shape = rows, len(fields)

    def zeros(self, places: int) -> np.ndarray:
        table = pooled((places, *self._shape))
        table[:] = 0.0
        return table

    def merged(self, parts: Sequence[Any], regrouping: Regrouping) -> np.ndarray:
        total, *others = (part for part in parts if part is not None)
        for count, part in enumerate(others):
            total = np.add(total, part, out=total if count else pooled(total.shape))
        return total

    def view(self, data: Any, segments: np.ndarray, place: Place) -> dict[str, np.ndarray]:
        """The rows whose first field is not 0."""
        table = np.zeros(self._shape) if data is None else data[place]
        (used,) = (table[:, 0] != 0).nonzero()
        rows = table.take(used, 0, pooled((used.size, len(self.fields))), "clip")
        return dict(zip(self.fields, rows.T, strict=True))

    def arrays(self, data: np.ndarray) -> dict[str, np.ndarray]:
        return {self.name: data}

    def loaded(self, arrays: Mapping[str, np.ndarray], segments: int, places: int) -> Any:
        if (data := arrays.get(self.name)) is not None:
            _require_numbers(data, (places, *self._shape))
        return data


class Record(NamedTuple):
    """Sums of two row terms about pivots near their means, so that an offset costs no digits."""

    total: np.ndarray  # Σ f
    x_pivot: np.ndarray
    y_pivot: np.ndarray
    x_sum: np.ndarray  # Σ f (x − x_pivot)
    y_sum: np.ndarray
    product: np.ndarray  # Σ f (x − x_pivot)(y − y_pivot)

    def product_about(self, x_offset: np.ndarray, y_offset: np.ndarray) -> np.ndarray:
        """The product about pivots that are moved by these offsets."""
        moved = self.x_sum - self.total * x_offset
        return self.product - x_offset * self.y_sum - y_offset * moved


class Moments(_Dense[dict[str, Record]]):
    """A `Record` for each field."""

    _field_shape = (RECORD_SIZE,)

    @np.errstate(all="ignore")  # a report refuses sums that overflow
    def merged(self, parts: Sequence[Any], regrouping: Regrouping) -> np.ndarray:
        """Move every record to its group's means as pivots, after which they simply add."""
        records = regrouping.stacked(parts)
        weight, x_pivot, y_pivot, x_sum, y_sum, product = records.transpose(
            -1, *range(records.ndim - 1)
        )
        total = regrouping.total(weight)
        divisor = np.where(total > 0, total, 1.0)
        x_mean = regrouping.total(weight * x_pivot + x_sum) / divisor
        y_mean = regrouping.total(weight * y_pivot + y_sum) / divisor
        x_shift, y_shift = x_pivot - regrouping.spread(x_mean), y_pivot - regrouping.spread(y_mean)
        x_sum += weight * x_shift
        product += x_shift * y_sum + y_shift * x_sum
        y_sum += weight * y_shift
        joined = regrouping.total(records)
        joined[..., 1], joined[..., 2] = x_mean, y_mean
        return joined

    def view(self, data: Any, segments: np.ndarray, place: Place) -> dict[str, Record]:
        records = map(Record._make, self._by_field(data, segments, place))
        return dict(zip(self.fields, records, strict=True))


class CellList(NamedTuple):
    """The cells in use. A key is its slot, segment × places + place, then channel and bin."""

    keys: np.ndarray  # distinct; sorted once merged
    moments: np.ndarray  # by cell and lane
    places: int


class Channel(NamedTuple):
    """The cells of some segments, in order of owner and then of bin."""

    owners: np.ndarray  # the segment's place among those in view
    bins: np.ndarray
    moments: np.ndarray


class Sketch:
    """The channels of one place in some segments."""

    def __init__(self, channels: Sequence[str], cells: CellList, slots: np.ndarray) -> None:
        self._channels, self._size = channels, slots.size
        firsts = np.arange(len(channels) + 1)[:, None] << BIN_BITS
        edges = cells.keys.searchsorted((slots << SLOT_SHIFT) + firsts)
        counts = (edges[1:] - edges[:-1]).ravel()
        self._owners, starts = np.arange(counts.size).repeat(counts), counts.cumsum() - counts
        chosen = np.arange(self._owners.size) + (edges[:-1].ravel() - starts).repeat(counts)
        self._bins = cells.keys.take(chosen) & 2**BIN_BITS - 1
        self._moments = cells.moments.take(chosen, 0, pooled((chosen.size, LANES)), "clip")
        self._starts = [*starts[:: self._size].tolist(), self._owners.size]

    def channel(self, name: str, count: int = 1) -> Channel:
        """With several channels in a row, the owners of each follow those of the one before."""
        first = self._channels.index(name)
        own = slice(self._starts[first], self._starts[first + count])
        return Channel(self._owners[own] - first * self._size, self._bins[own], self._moments[own])

    def aligned(self, name: str, count: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """The bins in use, and moments by channel, segment and such bin."""
        cells, used = self.channel(name, count), np.zeros(SKETCH_BINS, bool)
        used[cells.bins] = True
        (bins,) = used.nonzero()
        moments = pooled((count * self._size, bins.size, LANES))
        moments[:] = 0.0
        places = np.empty(SKETCH_BINS, np.intp)
        places[bins] = np.arange(bins.size)
        moments.view(_CELL).put(
            cells.owners * bins.size + places[cells.bins], cells.moments.view(_CELL)
        )
        return bins, moments.reshape(count, self._size, *moments.shape[1:])


class Cells(Store[Sketch]):
    """Eight sums for each bin in use. Its fields are channels."""

    def __init__(
        self, *fields: str, scope: Scope = EACH_PAIR, bins: Callable[[str], int] | None = None
    ) -> None:
        """`bins` gives a number above all of a channel's bins."""
        super().__init__(*fields, scope=scope)
        self._bin_limits = np.array([bins(field) if bins else SKETCH_BINS for field in fields])

    def merged(self, parts: Sequence[Any], regrouping: Regrouping) -> CellList:
        both = [each for each in zip(parts, regrouping.places, strict=True) if each[0] is not None]
        pieces = [piece for each in both for piece in _moved(*each)]
        if len(pieces) == 1 and is_sorted(pieces[0][0]):
            return CellList(*pieces[0], both[0][0].places)
        distinct, places = _distinct(concatenated([keys for keys, _ in pieces]))
        totals, start = pooled((distinct.size, LANES)), 0
        totals[:] = 0.0
        for _, moments in pieces:
            for first in range(0, len(moments), _CELLS_AT_ONCE):
                some = moments[first : first + _CELLS_AT_ONCE]
                own = places[start : start + len(some)]
                sums = totals.take(own, 0, pooled(some.shape), "clip")
                sums += some
                totals.view(_CELL).put(own, sums.view(_CELL))
                start += len(some)
        return CellList(distinct, totals, both[0][0].places)

    def view(self, data: Any, segments: np.ndarray, place: Place) -> Sketch:
        cells = data or CellList(np.empty(0, np.int64), np.empty((0, LANES)), 1)
        return Sketch(self.fields, cells, segments * cells.places + place)

    def arrays(self, data: CellList) -> dict[str, np.ndarray]:
        return {f"{self.name}/keys": data.keys, f"{self.name}/moments": data.moments}

    def loaded(self, arrays: Mapping[str, np.ndarray], segments: int, places: int) -> Any:
        if f"{self.name}/keys" not in arrays:
            return None
        keys, moments = arrays[f"{self.name}/keys"], arrays[f"{self.name}/moments"]
        _require_numbers(moments, (len(keys), LANES))
        if keys.dtype != np.int64 or keys.ndim != 1:
            raise ValueError("cells without keys")
        limits = self._bin_limits[keys >> BIN_BITS & 2 ** (SLOT_SHIFT - BIN_BITS) - 1]
        steps = np.diff(keys, prepend=-1, append=segments * places << SLOT_SHIFT)
        if (steps <= 0).any() or (keys & 2**BIN_BITS - 1 >= limits).any():
            raise ValueError("cells that no log could give")
        return CellList(keys, moments, places)


def is_sorted(keys: np.ndarray) -> bool:
    return bool((keys[1:] > keys[:-1]).all())


def _require_numbers(array: np.ndarray, shape: tuple[int, ...]) -> None:
    if array.shape != shape or array.dtype != np.float64 or not np.isfinite(array).all():
        raise ValueError("sums that no log could give")


def _moved(cells: CellList, places: list[int]) -> list[tuple[np.ndarray, np.ndarray]]:
    """Keys and moments with each segment at its new place, cut so that no piece repeats a key."""
    keys, moments, width = cells
    if places != list(range(len(places))):
        slots = (np.array(places)[:, None] * width + np.arange(width)).ravel() << SLOT_SHIFT
        keys = slots.take(keys >> SLOT_SHIFT) | keys & 2**SLOT_SHIFT - 1
    if len(set(places)) == len(places):
        return [(keys, moments)]
    order = slice(None) if is_sorted(cells.keys) else np.argsort(cells.keys, kind="stable")
    cuts = cells.keys[order].searchsorted(np.arange(1, len(places)) * width << SLOT_SHIFT)
    return list(zip(np.split(keys[order], cuts), np.split(moments[order], cuts), strict=True))


def _distinct(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As np.unique with its inverse, but by merging, since the keys come in sorted runs.

    It overwrites `keys`.
    """
    order = np.argsort(keys, kind="stable")
    ordered = keys.take(order, 0, pooled(keys.size, np.int64), "clip")
    first = np.ones(keys.size, bool)
    np.not_equal(ordered[1:], ordered[:-1], out=first[1:])
    distinct = ordered.compress(first)
    # The two arrays of keys are reused, since they can take gigabytes.
    ordered[:1], ordered[1:] = 0, first[1:]
    keys[order] = np.cumsum(ordered, out=ordered)
    return distinct, keys
