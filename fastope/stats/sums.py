"""One slot of a summary: the sums of one segment, metric and target."""

from typing import NamedTuple

import numpy as np

from fastope.kernels import layout
from fastope.stats.panels import Channel
from fastope.summary.settings import Settings
from fastope.summary.state import State

_CHANNEL_STARTS = np.arange(2**layout.CHANNEL_BITS + 1) << layout.PANEL_BITS


class Record(NamedTuple):
    mass: float
    x_pivot: float
    y_pivot: float
    x_sum: float
    y_sum: float
    product: float


class Sums:
    def __init__(
        self, settings: Settings, state: State, segment: int, metric: int, target: int
    ) -> None:
        self.settings, self.notes = settings, state.notes
        self.metric = settings.events.metrics[metric]
        self.has_model = settings.models[metric] is not None
        self.target = settings.targets[target]
        self.trained = self.target["name"] in state.notes.trained_on
        pair = metric * len(settings.targets) + target
        self.records = [Record(*record) for record in state.records[segment, pair].tolist()]
        self.tallies: list[float] = state.tallies[segment, pair].tolist()
        self.n = self.tallies[layout.EVENTS]
        self.skipped, self.skipped_gain = self.tallies[layout.SKIPPED : layout.SKIPPED_GAIN + 1]
        self.mass = self.records[layout.LOGGER].mass
        slot = segment * settings.pairs + pair << layout.SLOT_SHIFT
        self._bounds = np.searchsorted(state.keys, slot + _CHANNEL_STARTS).tolist()
        self._state = state

    @property
    def clustered(self) -> bool:
        return self.settings.events.cluster is not None

    @property
    def downsampled(self) -> bool:
        return self.tallies[layout.DOWNSAMPLED] > 0

    @property
    def overlaps(self) -> bool:
        return self.records[layout.SNIPS].mass > 0

    def channel(self, channel: int) -> Channel:
        cells = slice(self._bounds[channel], self._bounds[channel + 1])
        return Channel(self._state.keys[cells] % 2**layout.PANEL_BITS, self._state.lanes[cells])

    def aligned(self, *channels: int) -> tuple[np.ndarray, np.ndarray]:
        """The panels that any of these channels has, and each channel's lanes on them."""
        parts = [self.channel(channel) for channel in channels]
        panels = parts[0].panels
        if any(not np.array_equal(part.panels, panels) for part in parts[1:]):
            panels = np.unique(np.concatenate([part.panels for part in parts]))
        lanes = np.zeros((len(parts), panels.size, layout.LANES))
        for own, part in zip(lanes, parts, strict=True):
            own[np.searchsorted(panels, part.panels)] = part.lanes
        return panels, lanes
