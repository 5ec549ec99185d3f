"""Sketches, from which one pass answers every smoothing parameter and every bet."""

from fastope.accumulators.base import Companion
from fastope.accumulators.stores import EACH_TARGET, Cells, Totals
from fastope.kernels import layout

_BELOW, _FINE, _ABOVE = layout.STEP_OCTAVES


def _bins(channel: str) -> int:
    return _BELOW + 64 * _FINE + _ABOVE + 3 if channel == "threshold" else layout.SKETCH_BINS


class RewardSketch(Companion):
    name = "reward_sketch"
    cells = Cells(*layout.REWARD_CHANNELS, bins=_bins)

    def applies(self) -> bool:
        return self.takes_slots == self.settings.traits.by_slot


class ModelSketch(Companion):
    name = "model_sketch"
    cells = Cells(*layout.MODEL_CHANNELS, bins=_bins)

    def applies(self) -> bool:
        return any(self.settings.models) and self.takes_slots == self.settings.traits.by_slot


class ActionSketch(Companion):
    """Over all actions k of a full log: the key is p_k, and its weight c t_k."""

    name = "action_sketch"
    cells = Cells("propensity", scope=EACH_TARGET)
    # The events that had both distributions, and the target's mass where the logger had none.
    totals = Totals("events", "unsupported", scope=EACH_TARGET)
