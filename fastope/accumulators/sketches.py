"""Sketches, from which one pass answers every smoothing parameter and every bet."""

from typing import TYPE_CHECKING

from fastope import kernels
from fastope.accumulators.base import Accumulator, BatchSums
from fastope.accumulators.sketching import Sketcher
from fastope.accumulators.smoothing_terms import TERMS
from fastope.accumulators.stores import EACH_TARGET, Cells, Totals
from fastope.events.options import MIN_PROPENSITY
from fastope.kernels import layout
from fastope.kinds.settings import Settings

if TYPE_CHECKING:
    from fastope.kinds.terms import BatchTerms

_BELOW, _FINE, _ABOVE = layout.STEP_OCTAVES
_LOGGER, _PAC_BAYES = (
    1 << layout.REWARD_CHANNELS.index(name) for name in ("logger", "propensity paired")
)


def _bins(channel: str) -> int:
    return _BELOW + 64 * _FINE + _ABOVE + 3 if channel == "threshold" else layout.SKETCH_BINS


class RewardSketch(Accumulator):
    """One kernel fills all its channels, since they share the search for rewarded rows."""

    name = "reward_sketch"
    cells = Cells(*layout.REWARD_CHANNELS, bins=_bins)

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        named = [TERMS[name] for name in settings.estimators or () if name in TERMS]
        channels = {term.key for term in named if not term.uses_model} or self.cells.fields
        self._wanted = sum(1 << self.cells.fields.index(name) for name in channels)

    def applies(self) -> bool:
        return self.takes_slots == self.settings.traits.by_slot

    def add(self, batch: "BatchTerms") -> BatchSums:
        sketcher = Sketcher(self.cells, batch, len(batch.pairs))
        for pair, rows in enumerate(batch.pairs):
            metric, wanted = rows.metric, self._wanted
            if pair % len(self.settings.targets):  # the first target keeps the logger's sums
                wanted &= ~_LOGGER
            if not (rows.distributions and metric.bounded):
                wanted &= ~_PAC_BAYES
            columns = rows.propensity, rows.probability, rows.reward, rows.row_weights
            scale = metric.origin, metric.worst, metric.best, metric.unit
            sketcher.run(kernels.sketch.sketch_rewards, pair, *columns, scale, wanted)
        return sketcher.sums()


class ModelSketch(Accumulator):
    name = "model_sketch"
    cells = Cells(*layout.MODEL_CHANNELS, bins=_bins)

    def applies(self) -> bool:
        return any(self.settings.models) and self.takes_slots == self.settings.traits.by_slot

    def add(self, batch: "BatchTerms") -> BatchSums:
        sketcher = Sketcher(self.cells, batch, len(batch.pairs))
        for pair, rows in enumerate(batch.pairs):
            if rows.error is not None:
                columns = rows.propensity, rows.probability, rows.error, rows.expected
                sketcher.run(kernels.sketch.sketch_errors, pair, *columns, rows.row_weights)
        return sketcher.sums()


class ActionSketch(Accumulator):
    """Over all actions k of a full log: the key is p_k, and its weight c t_k."""

    name = "action_sketch"
    cells = Cells("propensity", scope=EACH_TARGET)
    # The events that had both distributions, and the target's mass where the logger had none.
    totals = Totals("events", "unsupported", scope=EACH_TARGET)

    def add(self, batch: "BatchTerms") -> BatchSums:
        targets = batch.metrics[0]
        if not any(rows.distributions for rows in targets):
            return {}
        sketcher = Sketcher(self.cells, batch, len(targets))
        totals = self.totals.zeros(batch.segments, len(targets))
        for place, rows in enumerate(targets):
            if rows.distributions:
                arguments = *map(tuple, rows.distributions), rows.row_weights, MIN_PROPENSITY
                sketcher.run(kernels.sketch.sketch_actions, place, *arguments, totals[:, place])
        return sketcher.sums() | {self.totals: totals}
