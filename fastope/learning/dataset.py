"""The first full pass: it checks every row, and gathers what must be known before training."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from fastope.errors import InputError
from fastope.events.ids import NULL_CODE, Index, value_codes
from fastope.events.options import EventOptions
from fastope.features.columns import Contexts
from fastope.folds.assignment import AssignedBatch, FoldAssigner, Role
from fastope.folds.draws import Purpose, uniforms
from fastope.folds.splits import NumberedLog, NumberedSplit
from fastope.policies.fingerprint import HashedColumns, RowSample
from fastope.policies.linear import MAX_POLICY_ACTIONS, ActionId, Policy


@dataclass(frozen=True)
class ScanPlan:
    roles: tuple[Role, ...]  # of the rows that may shape the policy's form
    rate: float  # at which those rows are sampled
    actions: tuple[ActionId, ...] | None  # if declared
    prior: Policy | None


@dataclass
class DatasetStats:
    events: np.ndarray = field(default_factory=lambda: np.zeros(len(Role)))
    total_weight: np.ndarray = field(default_factory=lambda: np.zeros(len(Role)))
    total: float = 0.0  # of the metric, without sampling weights
    skipped: int = 0
    first_skipping: int | None = None  # the first part with a skipped row
    first_fault: str | None = None
    skipped_for_metric: bool = False
    weighted: bool = False
    scalar: bool = False  # whether some rows lack the logger's whole distribution
    widths: set[int] = field(default_factory=set)  # the shortest and longest of the batches' lists
    prior_saw_rows: bool = False
    row_sample: RowSample = field(default_factory=RowSample)
    # These are of the questions' roles alone.
    actions: dict[int, str] = field(default_factory=dict)  # by code
    text_actions: bool = False
    places: int = 0  # the length of the longest list over actions
    samples: list[Contexts] = field(default_factory=list)
    labels: dict[int, str] = field(default_factory=dict)

    def merge(self, other: "DatasetStats") -> "DatasetStats":
        self.events += other.events
        self.total_weight += other.total_weight
        self.total += other.total
        self.skipped += other.skipped
        if self.first_skipping is None:
            self.first_skipping = other.first_skipping
        for flag in ("skipped_for_metric", "weighted", "scalar", "prior_saw_rows", "text_actions"):
            setattr(self, flag, getattr(self, flag) or getattr(other, flag))
        self.widths |= other.widths
        self.row_sample = self.row_sample.merge(other.row_sample)
        self.actions |= other.actions
        self.places = max(self.places, other.places)
        self.samples += other.samples
        self.labels |= other.labels
        _require_few(len(self.actions))
        return self

    def sample(self) -> tuple[Contexts, int]:
        """The sampled rows' contexts, and their number."""
        *contexts, rows = (np.concatenate(pieces) for pieces in zip(*self.samples, strict=True))
        return contexts, len(rows)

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


def scan(parts: NumberedLog, assigner: FoldAssigner, plan: ScanPlan) -> DatasetStats:
    found = parts.fold(partial(_scan_split, assigner, plan), DatasetStats.merge, "Reading")
    if found.first_skipping is not None:
        # Only this fault is shown. Placing one in every part would reread a text file for each.
        faults = (
            assigned.events.faults
            for assigned in assigner.assign(parts.parts[found.first_skipping])
        )
        found.first_fault = next((each.first for each in faults if each.skipped), None)
    return found


def _scan_split(assigner: FoldAssigner, plan: ScanPlan, part: NumberedSplit) -> DatasetStats:
    found = DatasetStats()
    for assigned in assigner.assign(part):
        _note_rows(found, assigned)
        _note_fingerprint(found, assigned, assigner, plan.prior)
        _note_actions(found, assigned, plan)
        _note_sample(found, assigned, assigner, plan)
    found.first_skipping = part.index if found.skipped else None
    return found


def _note_rows(found: DatasetStats, assigned: AssignedBatch) -> None:
    events = assigned.events
    for role in Role:
        rows, values, count = assigned.subset(role)
        count = np.ones(len(values)) if count is None else count
        found.events[role] += count.sum()
        found.total += float((count * values).sum())
        found.total_weight[role] += (
            count if events.weight is None else count * events.weight[rows]
        ).sum()
    found.skipped += events.faults.skipped
    found.skipped_for_metric |= events.faults.in_metric
    found.weighted |= events.weight is not None and bool((events.weight != 1).any())
    found.scalar |= events.logger is None
    if events.widths is not None:
        dropped = events.dropped()
        widths = events.widths if dropped is None else np.delete(events.widths, dropped)
        found.widths |= {int(widths.min()), int(widths.max())} if widths.size else set()


def _note_fingerprint(
    found: DatasetStats, assigned: AssignedBatch, assigner: FoldAssigner, prior: Policy | None
) -> None:
    batch, named = assigned.events.batch, hashed_columns(assigner.options)
    hashes = named.hashes(batch, assigned.contexts)
    found.row_sample = found.row_sample.seeing(hashes, named.digest(batch, hashes))
    if prior and not found.prior_saw_rows:
        found.prior_saw_rows, _ = prior.recognise(batch, assigned.contexts, named.action)


def _note_actions(found: DatasetStats, assigned: AssignedBatch, plan: ScanPlan) -> None:
    events, name = assigned.events, assigned.events.options.action
    if plan.actions is not None:
        shown = ", ".join(map(repr, plan.actions[:5])) + ", …" * (len(plan.actions) > 5)
        events.faults.refuse(
            Index(value_codes(plan.actions)).find(events.action) < 0,
            name,
            f"That is none of the policy's {len(plan.actions):,} actions ({shown}), which "
            "come from --actions or from the prior.",
        )
        return
    rows, array = assigned.subset(*plan.roles).rows, events.batch.columns[name]
    new = rows[Index(np.fromiter(found.actions, np.int64)).find(events.action[rows]) < 0]
    found.actions |= _labels(array, events.action, new)
    _require_few(len(found.actions))
    found.text_actions |= name not in events.batch.untyped and "string" in str(array.type)
    if events.logger is not None:
        found.places = max(found.places, int(events.logger.lists.lengths[rows].max(initial=0)))


def _note_sample(
    found: DatasetStats, assigned: AssignedBatch, assigner: FoldAssigner, plan: ScanPlan
) -> None:
    rows = assigned.subset(*plan.roles).rows
    rows = rows[uniforms(Purpose.SAMPLING, assigner.seed, assigned.first + rows) < plan.rate]
    found.samples.append([*(part[rows] for part in assigned.contexts), rows])
    for column, codes in zip(assigner.columns, assigned.contexts, strict=True):
        if column.is_category:
            new = rows[Index(np.fromiter(found.labels, np.int64)).find(codes[rows]) < 0]
            found.labels |= _labels(assigned.events.batch.columns[column.name], codes, new)


def _labels(array: pa.Array, codes: np.ndarray, rows: np.ndarray) -> dict[int, str]:
    distinct, places = np.unique(codes[rows], return_index=True)
    return {
        code: _text(array[row].as_py())
        for code, row in zip(distinct.tolist(), rows[places].tolist(), strict=True)
        if code != NULL_CODE
    }


def _text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return str(int(value) if isinstance(value, bool) else value)


def _require_few(actions: int) -> None:
    if actions > MAX_POLICY_ACTIONS:
        raise InputError(
            f"The log has over {MAX_POLICY_ACTIONS:,} actions, the limit for a policy."
        )
