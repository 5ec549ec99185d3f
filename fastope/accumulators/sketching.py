"""Running the sketch kernels, and collecting their cells."""

import mmap
from typing import TYPE_CHECKING, Any

import numpy as np

from fastope import kernels
from fastope.accumulators.base import BatchSums
from fastope.accumulators.stores import CellList, Cells, is_sorted
from fastope.kernels.layout import BIN_BITS, LANES, SLOT_SHIFT
from fastope.logs.arrays import concatenated

if TYPE_CHECKING:
    from fastope.kernels.scratch import Scratch
    from fastope.kinds.terms import BatchTerms

# The cells of so many segments can take gigabytes. Sorted in place, they need no copy to merge.
_SORTED_SEGMENTS = 1000
_spare_scratch: list["Scratch"] = []


class Sketcher:
    """Collects one batch's cells for a store that has `places` in each segment."""

    def __init__(self, store: Cells, batch: "BatchTerms", places: int) -> None:
        self._store, self._starts, self._places = store, batch.starts, places
        self._scratch = _take_scratch()
        # What overflows the scratch's list. These grow in place, where pieces would need a copy.
        self._keys, self._moments = bytearray(), bytearray()

    def run(self, kernel: Any, place: int, *arguments: Any, channel: str | None = None) -> None:
        """A kernel's channels count from `channel`, or from the store's first."""
        scratch, run = self._scratch, 0
        first = self._store.fields.index(channel) << BIN_BITS if channel else 0
        scratch.cursor[kernels.scratch.RUN_STEP] = self._places << SLOT_SHIFT
        scratch.cursor[kernels.scratch.FIRST_KEY] = place << SLOT_SHIFT | first
        while (run := kernel(scratch, self._starts, run, *arguments)) < self._starts.size - 1:
            self._drain()

    def sums(self) -> BatchSums:
        """Call it once, and not after an error, which may leave the scratch unclean."""
        if self._keys:
            self._drain()
            keys = np.frombuffer(self._keys, np.int64)
            moments = np.frombuffer(self._moments).reshape(-1, LANES)
        else:
            keys, moments = (concatenated([each]) for each in self._listed())  # as copies
        _spare_scratch.append(self._scratch)
        if self._starts.size > _SORTED_SEGMENTS and not is_sorted(keys):
            order = np.argsort(keys, kind="stable")
            for column in (keys, *moments.T):
                column[:] = column[order]
        return {self._store: CellList(keys, moments, self._places)} if keys.size else {}

    def _listed(self) -> tuple[np.ndarray, np.ndarray]:
        """Empties the scratch's list."""
        scratch, at = self._scratch, kernels.scratch.USED
        used, scratch.cursor[at] = scratch.cursor.item(at), 0
        return scratch.keys[:used], scratch.moments[:used]

    def _drain(self) -> None:
        keys, moments = self._listed()
        self._keys += keys.data
        self._moments += moments.data


def _take_scratch() -> "Scratch":
    try:
        return _spare_scratch.pop()
    except IndexError:
        scratch = kernels.scratch
        return scratch.Scratch(
            table=_zeros(scratch.TABLE_SIZE, np.float64),
            work=_zeros(scratch.WORK_SIZE, np.float64),
            offsets=_zeros(scratch.WORK_SIZE, np.int64),
            ranges=np.zeros((scratch.MAX_CHANNELS, 2), np.int64),
            keys=_zeros(scratch.LIST_CELLS, np.int64),
            moments=_zeros(scratch.LIST_CELLS * LANES, np.float64).reshape(-1, LANES),
            cursor=np.zeros(3, np.int64),
        )


def _zeros(size: int, dtype: type) -> np.ndarray:
    """A private map is aligned for vectors, and only its few pages in use take memory."""
    return np.frombuffer(mmap.mmap(-1, 8 * size, access=mmap.ACCESS_COPY), dtype)
