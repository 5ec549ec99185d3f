"""The work of the fold: from a split of the log to its sums."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from fastope.events.probabilities import Distribution
from fastope.events.reading import Events, event_request
from fastope.kernels import layout
from fastope.kernels.lists import largest_ratios
from fastope.logs.arrays import concatenated
from fastope.logs.batch import Batch, Kind, Request, Split
from fastope.summary.arranging import Columns, PlainColumns, arranged_rows
from fastope.summary.models import Predictions
from fastope.summary.segments import Segments
from fastope.summary.settings import MAX_WEIGHT_TOLERANCE, Settings
from fastope.summary.state import NO_CELLS, NO_NOTES, Key, Notes, State, empty_state, merged
from fastope.summary.summing import Rows, UncheckedValue, sum_rows, wanted_channels, widened
from fastope.targets.base import Target
from fastope.targets.columns import rebuild

# Each segment of a batch costs a microsecond, or tens with sketches, so it should have many rows.
_BATCH_ROWS, _SEGMENTED_BATCH_ROWS, _SKETCHED_SEGMENTS_BATCH_ROWS = 2**17, 2**18, 2**20
_COMPUTED_PROBABILITIES = 2**21
# Batches wait to be merged together, which is cheaper than one by one, up to these limits.
_WAITING_STATES, _WAITING_CELLS = 32, 2**18


class Summarizer:
    def __init__(self, settings: Settings, targets: Sequence[Target]) -> None:
        self._settings, self._targets = settings, targets
        self._wanted = [wanted_channels(settings, index) for index in range(len(targets))]
        self.request = _request(settings, targets)
        # The first kernel checks ranges as it goes, so nothing else need do so: unless values
        # are expected to be out of range, are used before it runs, or are dear to get twice.
        events, costly = settings.events, any(target.is_costly for target in targets)
        mended = any(each.cap is not None or each.missing is not None for each in events.metrics)
        self._may_trust = not (
            costly or mended or events.on_invalid == "skip" or settings.max_weight
        )
        # Only the first kernel is compiled for each type that a log may have.
        self._keeps_types = not (any(self._wanted) or any(settings.models) or events.cluster)
        self._plain = PlainColumns.of(settings, targets)

    @classmethod
    def of_saved(cls, settings: Settings) -> "Summarizer":
        return cls(settings, [rebuild(identity) for identity in settings.targets])

    @property
    def functions(self) -> list[object]:
        return [getattr(target, "function", None) for target in self._targets]

    def __call__(self, split: Split) -> State:
        """The sums of one split, to be passed through `merged`."""
        waiting: list[State] = []
        cells = 0
        for batch in split.batches(self.request):
            states = self.summarize(batch)
            if len(waiting) > _WAITING_STATES or cells > _WAITING_CELLS:
                waiting, cells = [merged(*waiting)], 0
            waiting += states
            cells += sum(state.size for state in states)
        if not waiting:
            waiting = [empty_state(self._settings.pairs)]
        if files := split.files():  # always merged, as a checkpoint would, for the same bits
            waiting.append(empty_state(self._settings.pairs, notes=Notes(files=files)))
        return waiting[0] if len(waiting) == 1 else merged(*waiting)

    def recognised(self, state: State) -> State:
        """Mark the policies that know the whole of a pass, or one of its files, from training."""
        notes = state.notes
        trained = frozenset(
            each.name
            for each in self._targets
            if each.trained_on_any(notes.files) or each.trained_on_all(notes.digests[each.name])
        )
        return replace(state, notes=notes + Notes(trained_on=trained)) if trained else state

    def summarize(self, batch: Batch) -> list[State]:
        """The sums of one batch, in parts to be passed through `merged`."""
        if not batch.rows:
            return [empty_state(self._settings.pairs, notes=Notes(ignored=Counter(batch.ignored)))]
        if self._may_trust:
            with suppress(UncheckedValue):
                if self._plain and not batch.ignored and (pairs := self._plain.rows(batch)):
                    return [self._sum(pairs, ((),), NO_NOTES)]
                return self._summarize(batch, trusting=True)
        return self._summarize(batch, trusting=False)

    def _summarize(self, batch: Batch, *, trusting: bool) -> list[State]:
        settings = self._settings
        events = Events(batch, settings.events, trusting=trusting)
        models = [model and Predictions(model, events) for model in settings.models]
        targets = [self._read(index, events, models) for index in range(len(self._targets))]
        dropped, notes = events.dropped(), self._notes(events)
        if trusting and dropped is not None:  # the kernel would not see those rows
            raise UncheckedValue
        segments = Segments(batch, settings.by, dropped)
        skipped = [] if events.faults.bad is None else [self._sum_skipped(events, segments)]
        if not segments.keys:
            return [empty_state(settings.pairs, notes=notes), *skipped]
        first, *others = arranged_rows(events, segments, models, targets)
        more = [self._sum(pairs, segments.keys, NO_NOTES) for pairs in others]
        return [self._sum(first, segments.keys, notes), *more, *skipped]

    def _sum(self, pairs: Sequence[Rows], segments: tuple[Key, ...], notes: Notes) -> State:
        settings, targets = self._settings, len(self._targets)
        records = np.zeros((settings.pairs, len(segments), layout.RECORDS, layout.RECORD_SIZE))
        tallies = np.zeros((settings.pairs, len(segments), layout.TALLIES))
        keys, lanes = [], []
        for pair, rows in enumerate(pairs if self._keeps_types else widened(pairs)):
            metric, wanted = settings.events.metrics[pair // targets], self._wanted[pair % targets]
            found = sum_rows(rows, metric, wanted, settings.fixed, records[pair], tallies[pair])
            for cells in found:
                keys.append(_in_slots(cells[0], pair, settings.pairs))
                lanes.append(cells[1])
        if len(keys) > 1:
            keys, lanes = [concatenated(keys)], [concatenated(lanes)]
        cells = (keys[0], lanes[0]) if keys else NO_CELLS
        return State(segments, records.swapaxes(0, 1), tallies.swapaxes(0, 1), *cells, notes)

    def _sum_skipped(self, events: Events, segments: Segments) -> State:
        """Enough about the invalid rows for the bounds to assume the worst of them."""
        assert events.faults.bad is not None
        rows, targets = np.flatnonzero(events.faults.bad), len(self._targets)
        keys, places = segments.among(rows)
        state = empty_state(self._settings.pairs, keys)
        counts = np.ones(rows.size) if events.count is None else events.count[rows]
        state.tallies[..., layout.SKIPPED] = np.bincount(places, counts)[:, None]
        for index, metric in enumerate(events.options.metrics):
            gains = (events.metrics[index][rows] - metric.origin) / metric.unit
            totals = np.bincount(places, gains if events.options.trials else counts * gains)
            pairs = slice(index * targets, (index + 1) * targets)
            state.tallies[:, pairs, layout.SKIPPED_GAIN] = totals[:, None]
        return state

    def _read(self, index: int, events: Events, models: list[Predictions | None]) -> Columns:
        target = self._targets[index]
        values = target.read(events)
        expected = [m.expected(index, target.name, values) if m else None for m in models]
        whole = values if isinstance(values, Distribution) and events.logger else None
        columns = Columns(events.chance(values), whole, expected)
        if self._settings.max_weight is not None:
            _check_weights(self._settings.max_weight, target.name, columns, events)
        return columns

    def _notes(self, events: Events) -> Notes:
        batch, faults = events.batch, events.faults
        untyped = batch.untyped.intersection(self._settings.by)
        if not (faults.skipped or batch.ignored or events.recognised or untyped):
            return NO_NOTES
        trained = frozenset(name for name, (knows, _) in events.recognised.items() if knows)
        digests = {name: digest for name, (_, digest) in events.recognised.items()}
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
    if settings.by and (wanted_channels(settings, 0) or settings.events.cluster):
        rows = _SKETCHED_SEGMENTS_BATCH_ROWS
    rows = min(rows, max(_COMPUTED_PROBABILITIES // sum(target.width for target in targets), 16))
    if any(target.may_need_action for target in targets):
        request = replace(request, indexes=frozenset())
    everything = any(target.needs_every_column for target in targets)
    return replace(request, everything=everything, batch_rows=rows)


def _check_weights(limit: float, name: str, target: Columns, events: Events) -> None:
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


def _in_slots(keys: np.ndarray, pair: int, pairs: int) -> np.ndarray:
    if pairs == 1:
        return keys
    return keys + ((keys >> layout.SLOT_SHIFT) * (pairs - 1) + pair << layout.SLOT_SHIFT)
