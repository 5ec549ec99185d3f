"""What a summary holds for one metric, for some targets in a batch of segments."""

from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fastope.accumulators.base import Accumulator
from fastope.accumulators.moments import RewardMoments, SkippedRows, WeightedSkippedRows
from fastope.accumulators.overlap import LowOverlap
from fastope.accumulators.sketches import ActionSketch, RewardSketch
from fastope.accumulators.state import State
from fastope.accumulators.stores import Sketch, Store, View
from fastope.kernels.layout import OCTAVE_SHIFT
from fastope.kinds.settings import Settings
from fastope.logs.batch import EXCLUDED_BY_OUTCOME
from fastope.options.reporting import ReportOptions
from fastope.stats.bins import Atoms, pessimistic_atoms
from fastope.stats.caching import cached_method
from fastope.stats.reasons import FITTED, MAYBE_TRAINED, ONLY_MODEL, TRAINED

_OCTAVE_CHANNELS = RewardSketch.cells.fields[RewardSketch.cells.fields.index("miss") :]


class Batch(NamedTuple):
    """Segments whose results are computed together."""

    settings: Settings
    options: ReportOptions
    state: State
    segments: np.ndarray  # their places in `state`
    total: State  # all the log's segments as one
    sharing: int = 1  # how many segments share δ

    def why_seen(self, target: int) -> str | None:
        """If the target is a policy that was, or may have been, fitted to these rows."""
        identity = self.settings.targets[target]
        if identity["name"] in self.state.notes.trained_on:
            return TRAINED
        is_fresh = self.options.fresh or identity.get("fresh")
        return MAYBE_TRAINED if identity.get("wary") and not is_fresh else None

    def like_targets(self) -> list[tuple[int, ...]]:
        """Groups of targets to which the same methods apply. A baseline is the first, alone."""
        settings, store = self.settings, ActionSketch.totals
        targets = np.arange(len(settings.targets))
        full_rows = store.view(self.total.sums.get(store.name), 0 * targets, targets)["events"]
        groups: dict[Any, list[int]] = {}
        for target, rows in enumerate(full_rows.tolist()):
            # Bets by clusters work on so many buckets that one target fills the cache.
            is_alone = target == settings.baseline or settings.events.bets_on_clusters
            key = target if is_alone else (rows, self.why_seen(target))
            groups.setdefault(key, []).append(target)
        return sorted(map(tuple, groups.values()), key=lambda group: settings.baseline not in group)


class Sums:
    """`sums[store]` gives any accumulator's store. The attributes are those most in use.

    The entries are the first target's segments, then the next one's, and so on.
    """

    def __init__(self, batch: Batch, metric: int, targets: tuple[int, ...]) -> None:
        self.batch, self._metric, self.targets = batch, metric, targets
        settings = self.settings = batch.settings
        self.metric, self.notes = settings.metrics[metric], batch.state.notes
        self.target_of_entry = np.array(targets).repeat(batch.segments.size)
        self._segments, self.size = self.for_each_target(batch.segments), self.target_of_entry.size
        self.has_model = settings.models[metric] is not None
        # Among groups of items, the assumption is then on the model's error, not on the reward.
        self.only_model_holds = self.has_model and bool(settings.item_group)
        self.is_baseline = targets[0] == settings.baseline
        self.why_seen, self.is_whole_log = batch.why_seen(targets[0]), batch.state is batch.total
        rivals = max(len(settings.targets) - (settings.baseline is not None), 1)
        self.comparisons = rivals * batch.sharing  # how many verdicts share δ
        self.delta, self.shared_delta = batch.options.delta, batch.options.delta / self.comparisons
        self.clustered = settings.events.cluster is not None
        self.tallies, self.maxima = self[RewardMoments.tallies], self[RewardMoments.maxima]
        records = self[RewardMoments.records]
        # Σ c, Σ c s and Σ c s², for counts c and sampling weights s.
        self.n = self.tallies["events"]
        self.weighted_n, self.squared_n = records["logger"].total, records["logger variance"].total
        self.overlaps = records["snips"].total > 0.0
        self.downsampled = self.tallies["downsampled"] > 0
        # Where every row held both distributions, and the target's mass where the logger had none.
        self.full = self[ActionSketch.totals]["events"] == self.n
        self.unsupported = self[ActionSketch.totals]["unsupported"]
        self.skipped = self[SkippedRows.totals]["events"]

    @cached_method
    def __getitem__(self, store: Store[View]) -> View:
        targets = self.target_of_entry if len(self.targets) > 1 else self.targets[0]
        return self.at(store, store.scope.place(self.settings, self._metric, targets))

    def at(self, store: Store[View], places: Any) -> View:
        """Any place in the store's scope, or one for each entry."""
        return store.view(self.batch.state.sums.get(store.name), self._segments, places)

    def for_each_target(self, by_segment: np.ndarray) -> np.ndarray:
        return np.concatenate([by_segment] * len(self.targets), -1)

    def by_target(self, column: list[Any]) -> dict[int, list[Any]]:
        size = self.batch.segments.size
        return {each: column[at * size : (at + 1) * size] for at, each in enumerate(self.targets)}

    @cached_property
    def of_baseline(self) -> "Sums":
        """With the baseline target in the place of each of these."""
        assert self.settings.baseline is not None
        return Sums(self.batch, self._metric, (self.settings.baseline,) * len(self.targets))

    @cached_property
    def of_whole_log(self) -> "Sums":
        """With an entry for each target."""
        batch = self.batch._replace(state=self.batch.total, segments=np.arange(1), sharing=1)
        return Sums(batch, self._metric, self.targets)

    @property
    def by_slot(self) -> "Sums":
        """The sums that have a weight for each decision: those of slots, if it has them."""
        return self._of_slots if self.settings.traits.by_slot else self

    @cached_property
    def _of_slots(self) -> "Sums":
        """From `accumulators.slots`, whose names are those of a row's sums after a prefix."""
        prefix, state = "slot_", self.batch.state
        sums = {name.removeprefix(prefix): x for name, x in state.sums.items() if prefix in name}
        names = {name.removeprefix(prefix) for name in state.accumulators if prefix in name}
        state = State(state.segments, frozenset(names), sums, state.notes)
        slots = Sums(self.batch._replace(state=state), self._metric, self.targets)
        slots.metric, slots.clustered = self.settings.events.metrics[self._metric], False
        return slots

    @property
    def plain_is_biased(self) -> tuple[bool, str]:
        """Whether estimates without the reward model are, and why."""
        is_fitted = self.settings.fits_propensities
        return is_fitted or self.only_model_holds, FITTED if is_fitted else ONLY_MODEL

    @property
    def any_downsampled(self) -> bool:
        """In any segment, since one may happen to have kept only rows of weight 1."""
        return bool((self if self.is_whole_log else self.of_whole_log).downsampled[0])

    @property
    def inflation(self) -> float:
        """Of variances. With fitted propensities, the models' bias is small beside the error of
        the sample that they were fitted to, and more rows than that do not shrink it.
        """
        if not self.settings.fits_propensities:
            return 1.0
        return max(float(self.of_whole_log[LowOverlap.totals]["rows for each sampled"][0]), 1.0)

    def has(self, *accumulators: type[Accumulator]) -> bool:
        """Whether they saw every row. A summary from an older fastope lacks the newer ones."""
        return all(each.name in self.batch.state.accumulators for each in accumulators)

    @property
    def sketch(self) -> Sketch:
        return self[RewardSketch.cells]

    @property
    def is_biased(self) -> bool:
        """Whether rows were left out for what came of them."""
        return self.notes.skipped_for_metric or EXCLUDED_BY_OUTCOME in self.notes.ignored

    @cached_property
    def skipped_share(self) -> np.ndarray:
        """Of the events, with their sampling weights where the summary has those."""
        skipped = self.weighted_skipped["events"]
        return skipped / (skipped + (self.weighted_n if self.has(WeightedSkippedRows) else self.n))

    @property
    def weighted_skipped(self) -> dict[str, np.ndarray]:
        return self[(WeightedSkippedRows if self.has(WeightedSkippedRows) else SkippedRows).totals]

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


def symmetric(products: dict[str, np.ndarray]) -> np.ndarray:
    """From the sums of the ten products of four terms, a matrix for each entry."""
    places = np.array([[0, 1, 2, 3], [1, 4, 5, 6], [2, 5, 7, 8], [3, 6, 8, 9]])
    return np.array(list(products.values()))[places]
