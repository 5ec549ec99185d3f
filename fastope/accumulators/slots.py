"""Sums over the slots of ranked lists."""

from copy import copy
from typing import TYPE_CHECKING

from fastope import kernels
from fastope.accumulators.base import Accumulator, BatchSums
from fastope.accumulators.moments import ModelMoments, RewardMoments
from fastope.accumulators.sketches import ModelSketch, RewardSketch
from fastope.accumulators.sketching import Sketcher
from fastope.accumulators.stores import Cells

if TYPE_CHECKING:
    from fastope.kinds.terms import BatchTerms


class Positions(Accumulator):
    """Its bins and lanes are those of `sketch_positions`."""

    name = "positions"
    cells = Cells("sums")

    def applies(self) -> bool:
        return self.settings.slate is not None

    def add(self, batch: "BatchTerms") -> BatchSums:
        sketcher = Sketcher(self.cells, batch, len(batch.pairs))
        for pair, rows in enumerate(batch.pairs):
            assert rows.slots
            lists, slots = rows.slots[:2], rows.slots.terms
            terms = slots.propensity, slots.probability, slots.reward, slots.logged_reward
            sketcher.run(kernels.slots.sketch_positions, pair, lists, terms, rows.row_weights)
        return sketcher.sums()


# Smoothing acts on each slot, so these keep a single action's sums with a row for each slot.
# Their names are those of the originals, after "slot_".


class SlotSketch(RewardSketch):
    name, takes_slots = "slot_reward_sketch", True
    cells = copy(RewardSketch.cells)


class SlotModelSketch(ModelSketch):
    name, takes_slots = "slot_model_sketch", True
    cells = copy(ModelSketch.cells)


class SlotMoments(RewardMoments):
    name, takes_slots, companion = "slot_reward_moments", True, SlotSketch
    records, tallies = copy(RewardMoments.records), copy(RewardMoments.tallies)
    maxima = copy(RewardMoments.maxima)

    def applies(self) -> bool:
        return self.settings.traits.by_slot


class SlotModelMoments(ModelMoments):
    name, takes_slots, companion = "slot_model_moments", True, SlotModelSketch
    records = copy(ModelMoments.records)

    def applies(self) -> bool:
        return self.settings.traits.by_slot and super().applies()
