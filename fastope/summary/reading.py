"""The work of the fold: from a split of the log to its sums."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastope.events.arrays import frozen, taken
from fastope.events.probabilities import Distribution
from fastope.events.reading import Events, Outcomes, event_request
from fastope.kernels import layout
from fastope.kernels.lists import largest_ratios
from fastope.kernels.moments import Mass
from fastope.logs.arrays import pooled
from fastope.logs.batch import Batch, Kind, Request, Split
from fastope.summary.models import Predictions
from fastope.summary.segments import Segments
from fastope.summary.settings import MAX_WEIGHT_TOLERANCE, Settings
from fastope.summary.state import NO_NOTES, Notes, State, empty_state, merged
from fastope.summary.summing import Rows, UncheckedValue, sum_rows, wanted_channels
from fastope.targets.base import Target
from fastope.targets.columns import rebuild

# Each segment of a batch costs some microseconds, so it should have many rows.
_BATCH_ROWS, _SEGMENTED_BATCH_ROWS = 2**17, 2**20
_COMPUTED_PROBABILITIES = 2**21
# Batches wait to be merged together, which is cheaper than one by one, up to these limits.
_WAITING_STATES, _WAITING_CELLS = 32, 2**18


class _Columns(NamedTuple):
    """One target's checked values, over all rows of a batch."""

    chance: np.ndarray
    distribution: Distribution | None
    expected: list[np.ndarray | None]  # for each metric


class Summarizer:
    def __init__(self, settings: Settings, targets: Sequence[Target]) -> None:
        self._settings, self._targets = settings, targets
        self._wanted = [wanted_channels(settings, index) for index in range(len(targets))]
        self.request = _request(settings, targets)
        # The first kernel checks ranges as it goes. Until it objects, nothing else need do so,
        # unless those values are used or dropped before it runs.
        events, costly = settings.events, any(target.is_costly for target in targets)
        self._may_trust = not (costly or events.count or events.trials or settings.max_weight)

    @classmethod
    def of_saved(cls, settings: Settings) -> "Summarizer":
        return cls(settings, [rebuild(identity) for identity in settings.targets])

    @property
    def functions(self) -> list[object]:
        return [getattr(target, "function", None) for target in self._targets]

    def __call__(self, split: Split) -> State:
        """The sums of one split, to be passed through `merged`."""
        waiting: list[State] = []
        trusting = self._may_trust
        for batch in split.batches(self.request):
            cells = sum(state.keys.size for state in waiting[1:])
            if len(waiting) > _WAITING_STATES or cells > _WAITING_CELLS:
                waiting = [merged(*waiting)]
            try:
                waiting.append(self.summarize(batch, trusting=trusting))
                continue
            except UncheckedValue:
                trusting = False
            waiting.append(self.summarize(batch))
        state = (
            waiting[0] if len(waiting) == 1 else merged(empty_state(self._settings.pairs), *waiting)
        )
        files = split.files()
        return replace(state, notes=state.notes + Notes(files=files)) if files else state

    def recognised(self, state: State) -> State:
        """Mark the policies that know the whole of a pass, or one of its files, from training."""
        notes = state.notes
        trained = frozenset(
            each.name
            for each in self._targets
            if each.trained_on_any(notes.files) or each.trained_on_all(notes.digests[each.name])
        )
        return replace(state, notes=notes + Notes(trained_on=trained)) if trained else state

    def summarize(self, batch: Batch, *, trusting: bool = False) -> State:
        """The sums of one batch, to be passed through `merged`."""
        settings = self._settings
        if not batch.rows:
            return empty_state(settings.pairs, notes=Notes(ignored=Counter(batch.ignored)))
        events = Events(batch, settings.events, trusting=trusting)
        models = [model and Predictions(model, events) for model in settings.models]
        targets = [self._read(index, events, models) for index in range(len(self._targets))]
        if events.faults.bad is None:
            return self._sum(events, models, targets)
        if trusting:
            raise UncheckedValue
        state, lost = self._sum(events, models, targets), self._sum_skipped(events)
        if state.segments == lost.segments:
            return replace(state, tallies=state.tallies + lost.tallies)
        return merged(state, lost)

    def _sum(
        self, events: Events, models: list[Predictions | None], targets: list[_Columns]
    ) -> State:
        settings, kept, notes = self._settings, events.kept(), self._notes(events)
        if kept is not None and not kept.size:
            return empty_state(settings.pairs, notes=notes)
        segments = Segments(events.batch, settings.by, kept)
        state = empty_state(settings.pairs, segments.keys, notes)
        keys, lanes = [state.keys], [state.lanes]
        for index, metric in enumerate(settings.events.metrics):
            outcomes = events.outcomes(index, segments.rows)
            runs = segments.runs(outcomes.rows)
            each = _rows(events, outcomes, runs, models[index], targets, index)
            for pair, rows in enumerate(each, index * len(targets)):
                wanted = self._wanted[pair % len(targets)]
                records, tallies, cells = sum_rows(rows, metric, wanted, settings.fixed)
                state.records[:, pair], state.tallies[:, pair] = records, tallies
                keys += [_in_slots(listed, pair, settings.pairs) for listed, _ in cells]
                lanes += [listed for _, listed in cells]
        if len(keys) <= 2:
            return State(state.segments, state.records, state.tallies, keys[-1], lanes[-1], notes)
        return replace(state, keys=np.concatenate(keys), lanes=np.concatenate(lanes))

    def _sum_skipped(self, events: Events) -> State:
        """Enough about the invalid rows for the bounds to assume the worst of them."""
        assert events.faults.bad is not None
        segments = Segments(events.batch, self._settings.by, np.flatnonzero(events.faults.bad))
        state, rows = empty_state(self._settings.pairs, segments.keys), segments.rows
        starts, targets = segments.runs(rows)[:-1], len(self._targets)
        counts = np.ones(events.faults.skipped) if events.count is None else events.count[rows]
        state.tallies[..., layout.SKIPPED] = np.add.reduceat(counts, starts)[:, None]
        for index, metric in enumerate(events.options.metrics):
            gains = (events.metrics[index][rows] - metric.origin) / metric.unit
            totals = np.add.reduceat(gains if events.options.trials else counts * gains, starts)
            pairs = slice(index * targets, (index + 1) * targets)
            state.tallies[:, pairs, layout.SKIPPED_GAIN] = totals[:, None]
        return state

    def _read(self, index: int, events: Events, models: list[Predictions | None]) -> _Columns:
        target = self._targets[index]
        values = target.read(events)
        expected = [m.expected(index, target.name, values) if m else None for m in models]
        whole = values if isinstance(values, Distribution) and events.logger else None
        columns = _Columns(events.chance(values), whole, expected)
        if self._settings.max_weight is not None:
            _check_weights(self._settings.max_weight, target.name, columns, events)
        return columns

    def _notes(self, events: Events) -> Notes:
        batch, faults = events.batch, events.faults
        action = events.options.action
        trained = frozenset(each.name for each in self._targets if each.trained_on(batch, action))
        digests = {t.name: d for t in self._targets if (d := t.digest_of(batch, action))}
        untyped = batch.untyped.intersection(self._settings.by)
        if not (faults.skipped or batch.ignored or trained or digests or untyped):
            return NO_NOTES
        first = faults.first if faults.skipped == batch.rows else None
        found = faults.skipped, faults.in_metric, first, Counter(batch.ignored), trained, untyped
        return Notes(*found, digests=Counter(digests))


def _request(settings: Settings, targets: Sequence[Target]) -> Request:
    columns: dict[str, Kind] = {}
    for target in targets:
        columns |= target.columns()
    columns = dict.fromkeys(settings.by, Kind.ID) | columns
    for model in filter(None, settings.models):
        columns |= dict.fromkeys((model.predicted, *model.expected), Kind.NUMBER)
    needs_action = any(target.needs_action for target in targets)
    request = event_request(settings.events, columns, needs_action=needs_action)
    rows = _SEGMENTED_BATCH_ROWS if settings.by else _BATCH_ROWS
    rows = min(rows, max(_COMPUTED_PROBABILITIES // sum(target.width for target in targets), 16))
    if any(target.may_need_action for target in targets):
        request = replace(request, indexes=frozenset())
    everything = any(target.needs_every_column for target in targets)
    return replace(request, everything=everything, batch_rows=rows)


def _check_weights(limit: float, name: str, target: _Columns, events: Events) -> None:
    if target.distribution and events.logger:
        weights = np.empty(events.batch.rows)
        largest_ratios(tuple(target.distribution), tuple(events.logger), weights)
    else:
        weights = target.chance / events.propensity
    events.faults.refuse(
        weights > limit * (1 + MAX_WEIGHT_TOLERANCE),
        f"target {name!r} breaks --max-weight {limit:g}",
        lambda row: f"It is {weights[row]:.6g} times as likely as the logger to play some action.",
    )


def _rows(
    events: Events,
    outcomes: Outcomes,
    runs: np.ndarray,
    model: Predictions | None,
    targets: list[_Columns],
    metric: int,
) -> Iterator[Rows]:
    """One metric's rows for each target."""
    rows, r = outcomes.rows, outcomes.values
    p, mass = taken(events.propensity, rows), _mass(events, outcomes)
    error = frozen(np.subtract(r, taken(model.logged, rows), pooled(r.size))) if model else None
    logger = events.logger and events.logger.take(rows)
    cluster = None if events.cluster is None else taken(events.cluster, rows)
    for chance, whole, expected in targets:
        m = expected[metric]
        lists = (logger, whole.take(rows)) if logger and whole else None
        m = None if m is None else taken(m, rows)
        yield Rows(runs, p, taken(chance, rows), r, mass, error, m, lists, cluster)


def _mass(events: Events, outcomes: Outcomes) -> Mass:
    count = outcomes.repeats
    if not events.options.weight:
        return None if count is None else (count, count, count)
    if count is None:
        count = frozen(np.broadcast_to(1.0, outcomes.values.size))
    if events.weight is None:
        return count, count, count
    weight = taken(events.weight, outcomes.rows)
    first = np.multiply(count, weight, pooled(count.size))
    return count, frozen(first), frozen(np.multiply(first, weight, pooled(count.size)))


def _in_slots(keys: np.ndarray, pair: int, pairs: int) -> np.ndarray:
    if pairs == 1:
        return keys
    return keys + ((keys >> layout.SLOT_SHIFT) * (pairs - 1) + pair << layout.SLOT_SHIFT)
