"""The first full pass: it checks every row, and gathers what must be known before training."""

from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import partial
from operator import iadd, ior
from typing import Any

import numpy as np

from fastope.errors import InputError
from fastope.events.ids import Index, value_codes
from fastope.events.options import EventOptions
from fastope.features.catalogue import MAX_ITEMS
from fastope.features.categories import add_labels
from fastope.features.columns import Contexts
from fastope.features.inputs import CandidateSource, InputColumns
from fastope.folds.assignment import AssignedBatch, FoldAssigner, context_hashes
from fastope.folds.draws import Purpose, uniforms
from fastope.folds.lists import ListBatch
from fastope.folds.repeats import ContextActions, Repeats
from fastope.folds.splits import NumberedLog, NumberedSplit
from fastope.options.kinds import MAX_SLOTS
from fastope.policies.base import MAX_POLICY_ACTIONS, ActionId, Policy
from fastope.policies.fingerprint import HashedColumns, RowSample, TrainingHistory


class Role(IntEnum):
    """The folds of learning."""

    HOLDOUT = 0  # or what a PAC-Bayes bound leaves out to fit its prior
    VALIDATION = 1
    TUNING = 2
    REST = 3


TRAINING = (Role.VALIDATION, Role.TUNING, Role.REST)
_by_role = partial(np.zeros, len(Role))


@dataclass(frozen=True)
class ScanPlan:
    roles: tuple[Role, ...]  # of the rows that may shape the policy's form
    rate: float  # at which those rows are sampled
    size: tuple[int, float]  # the log's rows and events
    actions: tuple[ActionId, ...] | None  # if declared
    history: TrainingHistory  # of the prior


@dataclass
class DatasetStats:
    examples: np.ndarray = field(default_factory=_by_role)  # each is an event, or a count of them
    events: np.ndarray = field(default_factory=_by_role)
    total_weight: np.ndarray = field(default_factory=_by_role)
    total: float = 0.0  # of the metric, without sampling weights
    skipped: int = 0
    skipping_splits: list[int] = field(default_factory=list)
    skipped_for_metric: bool = False
    weighted: bool = False
    scalar: bool = False  # whether some rows lack the logger's whole distribution
    widths: set[int] = field(default_factory=set)  # the shortest and longest of the batches' lists
    offers: set[int] = field(default_factory=set)  # likewise, of the candidates' `set_hashes`
    prior_saw_rows: bool = False
    row_sample: RowSample = field(default_factory=RowSample)
    repeats: Repeats = field(default_factory=Repeats)
    # Where events are slots: the lists, and whether a row offers more than it shows.
    lists: np.ndarray = field(default_factory=_by_role)
    shortest_list: int = MAX_SLOTS
    offers_more: bool = False
    # These are of the plan's roles alone.
    actions: dict[int, str] = field(default_factory=dict)  # by code
    item_codes: list[np.ndarray] = field(default_factory=list)  # in their place, for items
    text_actions: bool = False
    places: int = 0  # the length of the longest list over actions
    samples: list[Contexts] = field(default_factory=list)  # contexts, and then the logged items
    sampled_rows: int = 0
    labels: dict[int, str] = field(default_factory=dict)

    def merge(self, other: "DatasetStats") -> "DatasetStats":
        """Flags, sets and dicts are united, and counts and lists are added up."""
        special = {"shortest_list": min, "places": max}
        for name, own in vars(self).items():
            usual = ior if isinstance(own, bool | set | dict) else iadd
            join: Any = special.get(name) or getattr(type(own), "merge", usual)
            setattr(self, name, join(own, getattr(other, name)))
        self.limit_ids()
        return self

    def limit_ids(self) -> None:
        _require_few(len(self.actions))
        if sum(map(len, self.item_codes)) > 2 * MAX_ITEMS:
            self.item_codes = [self.logged_items()]

    def logged_items(self) -> np.ndarray:
        return np.unique(np.concatenate(self.item_codes))[:MAX_ITEMS]

    def action_ids(self, options: EventOptions) -> tuple[ActionId, ...]:
        if self.places and not options.candidates:
            _require_few(self.places)
            return tuple(range(options.one_based, self.places + options.one_based))
        integers = all(label.strip() in (str(c), f"{c}.0") for c, label in self.actions.items())
        if integers and not self.text_actions:
            return tuple(sorted(self.actions))
        actions = tuple(sorted(self.actions.values()))
        if set(value_codes(actions).tolist()) != self.actions.keys():
            raise InputError(f"Column {options.action!r} must hold integers or text.")
        return actions


def hashed_columns(options: EventOptions) -> HashedColumns:
    return HashedColumns(options.action, options.count or options.trials, options.metrics[0].name)


def logged_places(assigned: AssignedBatch, rows: np.ndarray, policy: Policy) -> np.ndarray:
    """Among the rows' candidates or, if they list none, among the policy's actions."""
    if assigned.places is None:
        return policy.action_index.find(assigned.events.action[rows])
    return assigned.places[rows]


def scan(
    log: NumberedLog, assigner: FoldAssigner, plan: ScanPlan
) -> tuple[FoldAssigner, DatasetStats]:
    """A log that turns out to have common contexts is scanned again, with an assigner for them."""
    found = log.fold(partial(_scan_split, assigner, plan), DatasetStats.merge, "Reading")
    if assigner.common is not None and (common := found.repeats.common()).size:
        assigner = replace(assigner, common=common)
        found = log.fold(partial(_scan_split, assigner, plan), DatasetStats.merge, "Reading")
    return assigner, found


def first_fault(log: NumberedLog, assigner: FoldAssigner, found: DatasetStats) -> str | None:
    """Only this one is shown. Placing one in every split would reread a text file for each."""
    if not found.skipping_splits:
        return None
    batches = assigner.assign(log.numbered[found.skipping_splits[0]])
    return next(filter(None, (assigned.whole[0].first for assigned in batches)), None)


def _scan_split(assigner: FoldAssigner, plan: ScanPlan, split: NumberedSplit) -> DatasetStats:
    found, source = DatasetStats(), assigner.columns.source
    for assigned in assigner.assign(split):
        rows = assigned.subset(*plan.roles).rows
        _note_rows(found, assigned)
        _note_hashes(found, assigned, assigner, plan)
        if assigned.lists:
            _note_lists(found, assigned, assigned.lists)
        if source.has_items:
            _note_items(found, assigned, rows, source)
        else:
            _note_actions(found, assigned, rows, plan.actions)
        found.limit_ids()
        draws = uniforms(Purpose.SAMPLING, assigner.seed, assigned.first + assigned.owners(rows))
        _note_sample(found, assigned, rows[draws < plan.rate], assigner.columns)
    found.skipping_splits = [split.index] if found.skipped else []
    return found


def _note_rows(found: DatasetStats, assigned: AssignedBatch) -> None:
    events = assigned.events
    for role in Role:
        rows, values, count = assigned.subset(role)
        count = np.ones(len(values)) if count is None else count
        weights = count if events.weight is None else count * events.weight[rows]
        found.examples[role] += len(rows)
        found.events[role] += count.sum()
        found.total += float((count * values).sum())
        found.total_weight[role] += weights.sum()
    found.skipped += assigned.whole[0].skipped
    found.skipped_for_metric |= events.faults.in_metric
    found.weighted |= events.weight is not None and bool((events.weight != 1).any())
    found.scalar |= events.logger is None
    if events.widths is not None:
        found.widths |= _extremes(events.widths, events.dropped())
        if offered := assigned.inputs.candidates:
            found.offers |= _extremes(offered.set_hashes(), events.dropped())


def _extremes(values: np.ndarray, dropped: np.ndarray | None) -> set[int]:
    values = values if dropped is None else np.delete(values, dropped)
    return {int(values.min()), int(values.max())} if values.size else set()


def _note_hashes(
    found: DatasetStats, assigned: AssignedBatch, assigner: FoldAssigner, plan: ScanPlan
) -> None:
    (faults, inputs), events, common = assigned.whole, assigned.events, assigner.common
    batch, contexts = faults.batch, inputs.contexts
    named = hashed_columns(assigner.options)
    hashes = named.hashes(batch, contexts)
    found.row_sample = found.row_sample.seeing(hashes, named.digest(batch, hashes))
    if not found.prior_saw_rows:
        found.prior_saw_rows, _ = plan.history.recognise(batch, contexts, named.action)
    if events.cluster is not None:
        return
    top = assigned.lists.slots.offsets[:-1] if assigned.lists else slice(None)
    are_units = common is not None and not common.size
    hashes = assigned.units[top] if are_units else context_hashes(inputs)
    # A propensity of 1 is no evidence of copies, so it stands in where there is no true one.
    unknown = True if assigner.slate and assigner.slate.examination else events.faults.bad
    chances = events.propensity if unknown is None else np.where(unknown, 1.0, events.propensity)
    counts = np.ones(batch.rows) if events.count is None else events.count
    rows = ContextActions(hashes, events.action[top], counts, chances[top])
    found.repeats.add(rows, assigned.first, plan.size, common)


def _note_lists(found: DatasetStats, assigned: AssignedBatch, lists: ListBatch) -> None:
    valid = np.ones(lists.inputs.rows, bool) if lists.faults.bad is None else ~lists.faults.bad
    found.lists += np.bincount(assigned.folds[lists.slots.offsets[:-1]], valid, len(Role))
    lengths, offered = lists.slots.lengths[valid], lists.inputs.candidates
    found.shortest_list = int(lengths.min(initial=found.shortest_list))
    found.offers_more |= offered is not None and bool((offered.lengths[valid] > lengths).any())


def _note_items(
    found: DatasetStats, assigned: AssignedBatch, rows: np.ndarray, source: CandidateSource
) -> None:
    events = assigned.events
    if source.catalogue:
        unknown = source.catalogue.find(events.action) < 0
        events.faults.refuse(unknown, events.options.action, "That is not among the items.")
    found.item_codes.append(np.unique(events.action[rows]))


def _note_actions(
    found: DatasetStats,
    assigned: AssignedBatch,
    rows: np.ndarray,
    declared: tuple[ActionId, ...] | None,
) -> None:
    events, name = assigned.events, assigned.events.options.action
    if declared is not None:
        shown = ", ".join(map(repr, declared[:5])) + ", …" * (len(declared) > 5)
        events.faults.refuse(
            Index(value_codes(declared)).find(events.action) < 0,
            name,
            f"That is none of the policy's {len(declared):,} actions ({shown}), which come from "
            "--actions or from the prior.",
        )
        return
    array = events.batch.columns[name]
    add_labels(found.actions, array, events.action, rows)
    found.text_actions |= name not in events.batch.untyped and "string" in str(array.type)
    if events.logger is not None:
        found.places = max(found.places, int(events.logger.lists.lengths[rows].max(initial=0)))


def _note_sample(
    found: DatasetStats, assigned: AssignedBatch, rows: np.ndarray, columns: InputColumns
) -> None:
    (faults, inputs), source, owners = assigned.whole, columns.source, assigned.owners(rows)
    sample = [part[owners] for part in inputs.contexts]
    for column, codes in zip(columns.context, inputs.contexts, strict=True):
        if column.is_category:
            add_labels(found.labels, faults.batch.columns[column.name], codes, owners)
    if source.catalogue:
        logged = source.catalogue.find(assigned.events.action[rows])
        sample += [part[logged] for part in source.catalogue.values]
    if (offered := inputs.candidates) and assigned.places is not None and offered.fields:
        logged, arrays = offered.offsets[owners] + assigned.places[rows], source.entries(faults)[2]
        sample += [part[logged] for part in offered.fields]
        for column, codes in zip(source.fields, offered.fields, strict=True):
            if column.is_category and rows.size:
                add_labels(found.labels, arrays[column.name], codes, logged)
    found.samples.append(sample)
    found.sampled_rows += len(rows)


def _require_few(actions: int) -> None:
    if actions > MAX_POLICY_ACTIONS:
        raise InputError(
            f"The log has over {MAX_POLICY_ACTIONS:,} actions, the limit for a policy with weights "
            "for each. For more, describe them with --items."
        )
