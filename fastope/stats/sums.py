"""The sums of one metric and target, for a batch of segments."""

from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from fastope.accumulators.base import Accumulator
from fastope.accumulators.moments import RewardMoments, SkippedRows, WeightedSkippedRows
from fastope.accumulators.overlap import LowOverlap
from fastope.accumulators.sketches import ActionSketch, RewardSketch
from fastope.accumulators.state import State
from fastope.accumulators.stores import Sketch, Store, View
from fastope.events.options import Metric
from fastope.kernels.layout import OCTAVE_SHIFT
from fastope.kinds.settings import Settings
from fastope.logs.batch import EXCLUDED_BY_OUTCOME
from fastope.stats.bins import Atoms, pessimistic_atoms
from fastope.stats.reasons import FITTED, MAYBE_TRAINED, ONLY_MODEL, TRAINED

_OCTAVE_CHANNELS = RewardSketch.cells.fields[RewardSketch.cells.fields.index("miss") :]


class Sums:
    """`sums[store]` gives any accumulator's store. The attributes are those most in use."""

    def __init__(
        self, settings: Settings, state: State, segments: np.ndarray, metric: int, target: int
    ) -> None:
        self.settings, self.notes, self.size = settings, state.notes, segments.size
        self.metric, self.target = self._metrics(settings)[metric], settings.targets[target]
        self._state, self._segments, self._pair = state, segments, (metric, target)
        self._views: dict[Store[Any], Any] = {}
        self.has_model = settings.models[metric] is not None
        # Among groups of items, the assumption is then on the model's error, not on the reward.
        self.only_model_holds = self.has_model and bool(settings.item_group)
        self.target_index = target
        self.has_logger = target == 0  # the logger's rows are sketched once for each metric
        is_known = self.target["name"] in state.notes.trained_on
        # Whether the target is a policy that was, or may have been, fitted to these rows.
        self.trained = is_known or bool(self.target.get("wary") and not self.target.get("fresh"))
        self.seen = self.trained, TRAINED if is_known else MAYBE_TRAINED
        self.clustered = settings.events.cluster is not None
        self.tallies, self.maxima = self[RewardMoments.tallies], self[RewardMoments.maxima]
        records = self[RewardMoments.records]
        # Σ c, Σ c s and Σ c s², for counts c and sampling weights s.
        self.n = self.tallies["events"]
        self.weighted_n, self.squared_n = records["logger"].total, records["logger variance"].total
        self.overlaps = records["snips"].total > 0.0
        self.downsampled = self.tallies["downsampled"] > 0

    def __getitem__(self, store: Store[View]) -> View:
        if store not in self._views:
            self._views[store] = self.at(store, store.scope.place(self.settings, *self._pair))
        return self._views[store]

    def at(self, store: Store[View], place: int) -> View:
        """Any place in the store's scope."""
        return store.view(self._state.sums.get(store.name), self._segments, place)

    def everywhere(self, store: Store[View]) -> View:
        """For all the log's segments, and not only this batch."""
        place, segments = store.scope.place(self.settings, *self._pair), self._state.segments
        return store.view(self._state.sums.get(store.name), np.arange(len(segments)), place)

    def of_target(self, target: int) -> "Sums":
        """The same metric and segments."""
        return Sums(self.settings, self._state, self._segments, self._pair[0], target)

    @cached_property
    def by_slot(self) -> "Sums":
        """The sums that have a weight for each decision: those of slots, if it has them."""
        if not self.settings.traits.by_slot:
            return self
        return _SlotSums(self.settings, self._state, self._segments, *self._pair)

    def _metrics(self, settings: Settings) -> tuple[Metric, ...]:
        return settings.metrics

    @property
    def plain_is_biased(self) -> tuple[bool, str]:
        """Whether estimates without the reward model are, and why."""
        is_fitted = self.settings.fits_propensities
        return is_fitted or self.only_model_holds, FITTED if is_fitted else ONLY_MODEL

    @property
    def is_whole_log(self) -> bool:
        return self._state.segments == ((),)

    @property
    def any_downsampled(self) -> bool:
        """In any segment, since one may happen to have kept only rows of weight 1."""
        return bool(self.everywhere(RewardMoments.tallies)["downsampled"].any())

    @property
    def inflation(self) -> float:
        """Of variances. With fitted propensities, the models' bias is small beside the error of
        the sample that they were fitted to, and more rows than that do not shrink it.
        """
        if not self.settings.fits_propensities:
            return 1.0
        return max(float(self.everywhere(LowOverlap.totals)["rows for each sampled"].sum()), 1.0)

    def has(self, *accumulators: type[Accumulator]) -> bool:
        """Whether they saw every row. A summary from an older fastope lacks the newer ones."""
        return all(each.name in self._state.accumulators for each in accumulators)

    @property
    def sketch(self) -> Sketch:
        return self[RewardSketch.cells]

    @property
    def full(self) -> np.ndarray:
        """Where every row held both distributions."""
        return self[ActionSketch.totals]["events"] == self.n

    @property
    def unsupported(self) -> np.ndarray:
        return self[ActionSketch.totals]["unsupported"]

    @property
    def skipped(self) -> np.ndarray:
        return self[SkippedRows.totals]["events"]

    @property
    def is_biased(self) -> bool:
        """Whether rows were left out for what came of them."""
        return self.notes.skipped_for_metric or EXCLUDED_BY_OUTCOME in self.notes.ignored

    @property
    def skipped_share(self) -> np.ndarray:
        """Of the events, with their sampling weights where the summary has those."""
        skipped = self.weighted_skipped["events"]
        return skipped / (skipped + (self.weighted_n if self.has(WeightedSkippedRows) else self.n))

    @property
    def weighted_skipped(self) -> dict[str, np.ndarray]:
        return self[(WeightedSkippedRows if self.has(WeightedSkippedRows) else SkippedRows).totals]

    @property
    def skipped_gain(self) -> np.ndarray:
        return self[SkippedRows.totals]["gain"]

    @cached_property
    def octaves(self) -> dict[str, Atoms]:
        """The atoms of each of the reward sketch's channels of octaves."""
        cells = self.sketch.channel(_OCTAVE_CHANNELS[0], len(_OCTAVE_CHANNELS))
        owners, values, masses = pessimistic_atoms(cells, OCTAVE_SHIFT)
        starts = owners.searchsorted(np.arange(len(_OCTAVE_CHANNELS) + 1) * self.size).tolist()
        owners %= self.size
        return {
            channel: Atoms(owners[start:stop], values[start:stop], masses[start:stop])
            for channel, (start, stop) in zip(_OCTAVE_CHANNELS, pairwise(starts), strict=True)
        }


class _SlotSums(Sums):
    """Reads `accumulators.slots`, in which each row is a slot, in place of the lists' own sums."""

    def __init__(self, settings: Settings, state: State, *places: Any) -> None:
        prefix = "slot_"
        own = {name.removeprefix(prefix): x for name, x in state.sums.items() if prefix in name}
        names = frozenset(
            name.removeprefix(prefix) for name in state.accumulators if prefix in name
        )
        super().__init__(settings, State(state.segments, names, own, state.notes), *places)
        self.clustered = False

    def _metrics(self, settings: Settings) -> tuple[Metric, ...]:
        return settings.events.metrics
