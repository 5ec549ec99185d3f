"""The rows that models are fitted to: a random sample of bounded size, from one pass."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import iadd
from typing import NamedTuple

import numpy as np

from fastope.errors import InputError
from fastope.events.arrays import Lists
from fastope.events.entries import entries_of
from fastope.events.faults import SKIP_HINT
from fastope.events.ids import Index
from fastope.events.reading import Events
from fastope.features.columns import Contexts, join_contexts
from fastope.features.inputs import CandidateSource, Inputs
from fastope.folds.assignment import AssignedBatch, FoldAssigner
from fastope.folds.draws import Purpose, uniforms
from fastope.folds.splits import NumberedLog, NumberedSplit
from fastope.logs.batch import MAX_ACTIONS
from fastope.targets.support import Support

MAX_SAMPLE_VALUES = 2**24
# A context with this many rows in the sample is too common to be kept within one fold.
_COMMON_FROM = 20
_VALIDATION_SHARE = 0.2


class Sample(NamedTuple):
    contexts: Contexts
    # Of each row's logged action or, to model the choice among them, of all its candidates:
    # the id's code, and then the item's features.
    entries: Contexts
    lengths: np.ndarray  # each row's number of entries
    logged: np.ndarray  # whether an entry is the logged action
    numbers: np.ndarray  # of the rows in the log
    units: np.ndarray  # the hash of a row's cluster, or else of its context
    values: np.ndarray  # (rows, metrics); for trials, the share of successes
    counts: np.ndarray
    weights: np.ndarray  # sampling weights


@dataclass(frozen=True)
class FoldedSample:
    sample: Sample
    assigner: FoldAssigner
    folds: np.ndarray
    validation: np.ndarray
    actions: np.ndarray  # the codes of all the log's actions, if it has no candidates

    @property
    def weights(self) -> np.ndarray:
        """1 is a usual event."""
        sample = self.sample
        return sample.counts * sample.weights / np.average(sample.weights, weights=sample.counts)


def draw_training(
    log: NumberedLog, assigner: FoldAssigner, rate: float, with_candidates: bool
) -> FoldedSample:
    """`assigner` keys rows by cluster or context. The result's knows the common contexts."""
    found = log.fold(partial(_sampled, assigner, rate, with_candidates), iadd, "Sampling")
    samples, actions = zip(*found, strict=True)
    sample, options = _joined(samples), assigner.options
    if not len(sample.units):
        raise InputError(f"There are no valid rows in {log.name} to fit a model to.")
    units = sample.units
    # Rows with counts stay with their context. Each has one action, which its place would show.
    if not (options.cluster or options.count or options.trials):
        hashes, counts = np.unique(units, return_counts=True)
        common = hashes[counts >= _COMMON_FROM]
        assigner = replace(assigner, common=common)
        units = np.where(np.isin(units, common), sample.numbers, units)
    validation = uniforms(Purpose.SAMPLING, 1, units) < _VALIDATION_SHARE
    every = np.unique(np.concatenate(actions))
    return FoldedSample(sample, assigner, assigner.folds_of(units), validation, every)


def action_features(
    source: CandidateSource, inputs: Inputs, events: Events, actions: Lists
) -> Contexts:
    """For each entry. A row is marked as bad if it has one whose features are not known."""
    if not source.has_items:
        return [actions.values]
    if source.fields and (offered := inputs.candidates) is not None:
        found = entries_of(actions.values, actions.lengths, offered.lists)
        items, places, where = offered.features, found, "its row's candidates"
    else:
        assert source.catalogue
        found = places = source.catalogue.find(actions.values)
        items, where = source.catalogue.values, "--items"
    cause = f"This action, or one that a target plays here, is not among {where}. {SKIP_HINT}"
    events.faults.flag(actions.rows_with(found < 0), events.options.action, cause)
    return [actions.values, *(part[places] for part in items)]


def _sampled(
    assigner: FoldAssigner, rate: float, with_candidates: bool, split: NumberedSplit
) -> list[tuple[Sample, np.ndarray]]:
    samples, actions = [], np.empty(0, np.int64)
    for assigned in assigner.assign(split):
        events = assigned.events
        played = Support.certain(events.action).actions
        logged = action_features(assigner.columns.source, assigned.inputs, events, played)
        valid = np.ones(events.batch.rows, bool)
        valid[[] if (dropped := events.dropped()) is None else dropped] = False
        if not events.candidates and len(actions) <= MAX_ACTIONS:
            is_new = valid & (Index(actions).find(events.action) < 0)
            actions = np.union1d(actions, events.action[is_new])
        draws = uniforms(Purpose.SAMPLING, 0, assigned.first + np.arange(len(valid)))
        rows = np.flatnonzero(valid & (draws < rate))
        samples.append(_rows(assigned, rows, None if with_candidates else logged))
    return [(_joined(samples), actions)] if samples else []


def _rows(assigned: AssignedBatch, rows: np.ndarray, logged: Contexts | None) -> Sample:
    events, inputs, ones = assigned.events, assigned.inputs.take(rows), np.ones(len(rows))
    if logged is None:
        offered = inputs.candidates
        assert offered is not None
        entries = [offered.codes, *offered.features]
        lengths = offered.lengths
    else:
        entries, lengths = [part[rows] for part in logged], np.ones(len(rows), np.int64)
    counts = ones if events.count is None else events.count[rows]
    values = np.column_stack([metric[rows] for metric in events.metrics])
    return Sample(
        inputs.contexts,
        entries,
        lengths,
        entries[0] == events.action[rows].repeat(lengths),
        assigned.first + rows,
        assigned.units[rows],
        values / counts[:, None] if events.options.trials else values,
        counts,
        ones if events.weight is None else events.weight[rows],
    )


def _joined(samples: Sequence[Sample]) -> Sample:
    contexts, entries, *arrays = zip(*samples, strict=True)
    return Sample(join_contexts(contexts), join_contexts(entries), *map(np.concatenate, arrays))
