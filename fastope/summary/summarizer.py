"""The work of the fold: from a split of the log to its sums."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from fastope.accumulators.base import Accumulator
from fastope.accumulators.state import NO_NOTES, Notes, State, merged, require_few_segments
from fastope.errors import InputError, UncheckedValue
from fastope.events.reading import Events
from fastope.events.times import period_numbers
from fastope.features.catalogue import Catalogue
from fastope.kinds.base import Layer, LogKind
from fastope.kinds.densities import Densities
from fastope.kinds.item_groups import ItemGroups
from fastope.kinds.ranked_lists import RankedLists
from fastope.kinds.settings import Settings
from fastope.kinds.single_action import SingleAction
from fastope.kinds.terms import BatchTerms
from fastope.logs.batch import Batch, Kind, Request, Split
from fastope.parallel.pool import map_in_order
from fastope.stats.estimators import needed_accumulators
from fastope.summary.segments import Runs, Segments
from fastope.targets.base import Target
from fastope.targets.columns import rebuild

# A batch holds the GIL for about 0.05 ms. A larger one evicts the processor's caches, and then
# holds it for longer. Each segment costs tens of microseconds in a batch, so those need more rows.
_BATCH_ROWS, _SEGMENTED_BATCH_ROWS = 2**18, 2**20
_ROW_TERMS = 2**24  # in a batch, at most
# Batches wait to be merged together, which is cheaper than one by one, up to these limits.
_WAITING_STATES, _WAITING_BYTES = 32, 2**24


class Summarizer:
    def __init__(
        self,
        settings: Settings,
        targets: Sequence[Target],
        items: Catalogue | None = None,
        kind: LogKind | None = None,
    ) -> None:
        self.settings, self.targets = settings, targets
        self.kind = kind or _kind_of(settings)(settings, targets, items)
        accumulators = needed_accumulators(settings)
        self._names = frozenset(each.name for each in accumulators)
        self._of_valid = [each for each in accumulators if not each.takes_skipped_rows]
        self._of_skipped = [each for each in accumulators if each.takes_skipped_rows]
        self.request = self._request()

    @classmethod
    def of_saved(cls, settings: Settings) -> "Summarizer":
        return cls(settings, [rebuild(identity) for identity in settings.targets])

    def with_settings(self, settings: Settings) -> "Summarizer":
        return Summarizer(settings, self.targets, self.kind.items)

    @property
    def functions(self) -> list[object]:
        return [getattr(target, "function", None) for target in self.targets]

    def __call__(self, split: Split) -> State:
        """The sums of one split, to be passed through `merged`."""
        waiting: list[State] = []
        nbytes = 0
        for _, states in map_in_order(self.summarize, split.batches(self.request), split.threads):
            if len(waiting) > _WAITING_STATES or nbytes > _WAITING_BYTES:
                waiting, nbytes = [merged(*waiting)], 0
            waiting += states
            nbytes += sum(state.nbytes for state in states)
        if files := split.files():  # always merged, as a checkpoint would, for the same bits
            waiting.append(State(notes=Notes(files=files)))
        return waiting[0] if len(waiting) == 1 else merged(*waiting)

    def recognised(self, state: State) -> State:
        """Mark the policies that know the whole of a pass, or one of its files, from training."""
        notes = state.notes
        trained = frozenset(
            each.name
            for each in self.targets
            if each.trained_on_any(notes.files) or each.trained_on_all(notes.digests[each.name])
        )
        return replace(state, notes=notes + Notes(trained_on=trained)) if trained else state

    def summarize(self, batch: Batch) -> list[State]:
        """The sums of one batch, in parts to be passed through `merged`."""
        if not batch.rows:
            return [State(notes=Notes(ignored=Counter(batch.ignored)))]
        # The first kernels check ranges as they sum. After any fault the batch is read again with
        # every check, to name the row and the first cause.
        if self.kind.may_trust:
            with suppress(UncheckedValue, InputError):
                return list(self._states(batch, trusting=True))
        return list(self._states(batch, trusting=False))

    def _states(self, batch: Batch, *, trusting: bool) -> Iterator[State]:
        events, layers = self.kind.read(batch, trusting=trusting)
        segments = self._segments(events)
        dropped, bad = events.dropped(), events.faults.bad
        if trusting and dropped is not None:  # the kernel would not see those rows
            raise UncheckedValue
        valid = segments.without(dropped)
        require_few_segments(len(set(valid.keys)), self.settings.pairs)
        if valid.keys:
            yield from (self._sum(self._of_valid, layer, valid, trusting) for layer in layers)
        if bad is not None:
            skipped = segments.among(np.flatnonzero(bad))
            yield from (self._sum(self._of_skipped, layer, skipped, False) for layer in layers)
        if (notes := self._notes(events)) is not NO_NOTES:
            yield State(notes=notes)

    def _segments(self, events: Events) -> Segments:
        """It may find more bad rows: those without a time."""
        settings, batch = self.settings, events.batch
        columns = [batch.columns[name] for name in settings.by]
        if time := settings.time:
            columns.append(period_numbers(time, events.faults, settings.every, settings.time_unit))
        return Segments(batch.rows, columns, settings.key_columns)

    def _sum(
        self, accumulators: Sequence[Accumulator], layer: Layer, runs: Runs, trusted: bool
    ) -> State:
        if runs.move:
            layer = [[rows.rearranged(runs.arranged) for rows in targets] for targets in layer]
        batch = BatchTerms(runs.starts, layer, trusted=trusted)
        sums = {
            store.name: data
            for each in accumulators
            for store, data in each.add(batch.by_slot if each.takes_slots else batch).items()
        }
        return State(runs.keys, self._names, sums)

    def _notes(self, events: Events) -> Notes:
        batch, faults = events.batch, events.faults
        untyped = batch.untyped.intersection(self.settings.by)
        if not (faults.skipped or batch.ignored or events.recognised or untyped):
            return NO_NOTES
        trained = frozenset(name for name, (knows, _) in events.recognised.items() if knows)
        digests = {name: digest for name, (_, digest) in events.recognised.items()}
        first = faults.first if faults.skipped == batch.rows else None
        return Notes(
            skipped=faults.skipped,
            skipped_for_metric=faults.in_metric,
            first_fault=first,
            ignored=Counter(batch.ignored),
            trained_on=trained,
            untyped=untyped,
            digests=Counter(digests),
        )

    def _request(self) -> Request:
        request, by = self.kind.request(), self.settings.key_columns
        most = min(self.kind.most_rows(), _ROW_TERMS // len(self.targets))
        rows = min(_SEGMENTED_BATCH_ROWS if by else _BATCH_ROWS, most) // (self.settings.slots or 1)
        return replace(
            request,
            columns=dict.fromkeys(by, Kind.ID) | dict(request.columns),
            optional=request.optional.difference(by),
            indexes=request.indexes.difference(by),
            batch_rows=max(rows, 16),
        )


def _kind_of(settings: Settings) -> type[LogKind]:
    if settings.slate:
        return RankedLists
    if settings.density:
        return Densities
    return ItemGroups if settings.item_group else SingleAction
