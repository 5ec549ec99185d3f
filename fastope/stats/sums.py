"""The sums of one metric and target, for a batch of segments."""

from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastope.kernels import layout
from fastope.stats.panels import Atoms, Channel, pessimistic_atoms
from fastope.summary.settings import Settings
from fastope.summary.state import State

Segments = slice | np.ndarray
_CHANNEL_STARTS = np.arange(2**layout.CHANNEL_BITS + 1)[:, None] << layout.PANEL_BITS
_OCTAVE_CHANNELS = range(layout.MISS, layout.LOGGER_ROWS + 1)


class Records(NamedTuple):
    """By record and segment."""

    mass: np.ndarray
    x_pivot: np.ndarray
    y_pivot: np.ndarray
    x_sum: np.ndarray
    y_sum: np.ndarray
    product: np.ndarray


class Sums:
    def __init__(
        self, settings: Settings, state: State, segments: Segments, metric: int, target: int
    ) -> None:
        self.settings, self.notes = settings, state.notes
        self.metric = settings.events.metrics[metric]
        self.has_model = settings.models[metric] is not None
        self.has_logger = target == 0  # the logger's rows are sketched once for each metric
        self.target = settings.targets[target]
        self.trained = self.target["name"] in state.notes.trained_on
        self.clustered = settings.events.cluster is not None
        pair = metric * len(settings.targets) + target
        self.records = Records(*state.records[segments, pair].T.copy())
        self.tallies = state.tallies[segments, pair].T
        self.n, self.mass = self.tallies[layout.EVENTS], self.records.mass[layout.LOGGER]
        self.size = len(self.n)
        self.overlaps = self.records.mass[layout.SNIPS] > 0.0
        self.full = self.tallies[layout.FULL_EVENTS] == self.n
        self._state, self._segments, self._pair = state, segments, pair

    @property
    def skipped(self) -> np.ndarray:
        return self.tallies[layout.SKIPPED]

    @property
    def skipped_gain(self) -> np.ndarray:
        return self.tallies[layout.SKIPPED_GAIN]

    @cached_property
    def downsampled(self) -> np.ndarray:
        return self.tallies[layout.DOWNSAMPLED] > 0

    def channel(self, first: int, count: int = 1) -> Channel:
        """With several channels in a row, the owners of each follow those of the one before."""
        (owners, panels, lanes), starts = self._cells
        own = slice(starts[first], starts[first + count])
        return Channel(owners[own] - first * self.size, panels[own], lanes[own])

    def aligned(
        self, first: int, count: int = 1, also: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The panels in use and `also` those, and lanes by channel, segment and such panel."""
        cells, used = self.channel(first, count), np.zeros(2**layout.PANEL_BITS, bool)
        used[cells.panels] = True
        if also is not None:
            used[also] = True
        (panels,) = used.nonzero()
        lanes = np.zeros((count * self.size, panels.size, layout.LANES))
        lanes[cells.owners, panels.searchsorted(cells.panels)] = cells.lanes
        return panels, lanes.reshape(count, self.size, *lanes.shape[1:])

    @cached_property
    def octaves(self) -> dict[int, Atoms]:
        """The atoms of each channel from MISS to LOGGER_ROWS."""
        cells = self.channel(_OCTAVE_CHANNELS[0], len(_OCTAVE_CHANNELS))
        owners, values, masses = pessimistic_atoms(cells, layout.OCTAVE_SHIFT)
        starts = owners.searchsorted(np.arange(len(_OCTAVE_CHANNELS) + 1) * self.size).tolist()
        owners %= self.size
        return {
            channel: Atoms(owners[start:stop], values[start:stop], masses[start:stop])
            for channel, (start, stop) in zip(_OCTAVE_CHANNELS, pairwise(starts), strict=True)
        }

    @cached_property
    def _cells(self) -> tuple[Channel, list[int]]:
        """All cells in order of channel, and where each channel starts."""
        state, pairs = self._state, self.settings.pairs
        slots = np.arange(len(state.segments))[self._segments] * pairs + self._pair
        places = state.keys.searchsorted((slots << layout.SLOT_SHIFT) + _CHANNEL_STARTS)
        counts = (places[1:] - places[:-1]).ravel()
        owners, starts = np.arange(counts.size).repeat(counts), counts.cumsum() - counts
        cells = np.arange(owners.size) + (places[:-1].ravel() - starts).repeat(counts)
        panels = state.keys[cells] & 2**layout.PANEL_BITS - 1
        found = Channel(owners, panels, state.lanes.take(cells, axis=0))
        return found, [*starts[:: self.size].tolist(), owners.size]
