"""Running the sketch kernels, and collecting their cells."""

import mmap
from typing import TYPE_CHECKING, Any

import numpy as np

from fastope import kernels
from fastope.accumulators.base import BatchSums
from fastope.accumulators.stores import CellList, Cells, is_sorted
from fastope.kernels.layout import BIN_BITS, LANES, SLOT_SHIFT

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
        # These grow in place, where a list of pieces would have to be copied.
        self._keys, self._moments = bytearray(), bytearray()

    def run(self, kernel: Any, place: int, *arguments: Any, channel: str | None = None) -> None:
        """A kernel's channels count from `channel`, or from the store's first."""
        shift = self._store.fields.index(channel) << BIN_BITS if channel else 0
        scratch, run = _take_scratch(), 0
        while run < self._starts.size - 1:
            run, used = kernel(scratch, self._starts, run, *arguments)
            keys = scratch.keys[:used]
            moved = (keys >> SLOT_SHIFT) * (self._places - 1) + place if self._places > 1 else 0
            self._keys += (keys + ((moved << SLOT_SHIFT) + shift)).data
            self._moments += scratch.moments[:used].data
        _spare_scratch.append(scratch)  # not after an error, which may leave it unclean

    def sums(self) -> BatchSums:
        if not self._keys:
            return {}
        keys = np.frombuffer(self._keys, np.int64)
        moments = np.frombuffer(self._moments).reshape(-1, LANES)
        if self._starts.size > _SORTED_SEGMENTS and not is_sorted(keys):
            order = np.argsort(keys, kind="stable")
            for column in (keys, *moments.T):
                column[:] = column[order]
        return {self._store: CellList(keys, moments, self._places)}


def _take_scratch() -> "Scratch":
    try:
        return _spare_scratch.pop()
    except IndexError:
        scratch, work = kernels.scratch, kernels.sketch.WORK_SIZE
        return scratch.Scratch(
            _zeros(scratch.TABLE_SIZE, np.float64),
            np.zeros((scratch.MAX_CHANNELS, 2), np.int64),
            _zeros(work, np.float64),
            _zeros(work, np.int64),
            _zeros(scratch.LIST_CELLS, np.int64),
            _zeros(scratch.LIST_CELLS * LANES, np.float64).reshape(-1, LANES),
        )


def _zeros(size: int, dtype: type) -> np.ndarray:
    """A private map is aligned for vectors, and only its few pages in use take memory."""
    return np.frombuffer(mmap.mmap(-1, 8 * size, access=mmap.ACCESS_COPY), dtype)
