"""The first full pass: it checks every row, and gathers what must be known before training."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from fastope.errors import InputError
from fastope.events.ids import NULL_CODE, Index, value_codes
from fastope.events.options import EventOptions
from fastope.features.columns import Contexts
from fastope.folds.assignment import Deal, Dealer, Role
from fastope.folds.draws import Purpose, uniforms
from fastope.folds.splits import Part, Parts
from fastope.policies.fingerprint import Sightings, Witnesses
from fastope.policies.linear import MAX_POLICY_ACTIONS, ActionId, Policy


@dataclass(frozen=True)
class Questions:
    roles: tuple[Role, ...]  # of the rows that may shape the policy's form
    rate: float  # at which those rows are sampled
    actions: tuple[ActionId, ...] | None  # if declared
    prior: Policy | None


@dataclass
class Survey:
    events: np.ndarray = field(default_factory=lambda: np.zeros(len(Role)))
    mass: np.ndarray = field(default_factory=lambda: np.zeros(len(Role)))
    total: float = 0.0  # of the metric, without sampling weights
    skipped: int = 0
    first_skipping: int | None = None  # the first part with a skipped row
    first_fault: str | None = None
    skipped_for_metric: bool = False
    weighted: bool = False
    scalar: bool = False  # whether some rows lack the logger's whole distribution
    widths: set[int] = field(default_factory=set)  # the shortest and longest of the batches' lists
    prior_saw_rows: bool = False
    sightings: Sightings = field(default_factory=Sightings)
    # These are of the questions' roles alone.
    actions: dict[int, str] = field(default_factory=dict)  # by code
    text_actions: bool = False
    places: int = 0  # the length of the longest list over actions
    samples: list[Contexts] = field(default_factory=list)
    labels: dict[int, str] = field(default_factory=dict)

    def merge(self, other: "Survey") -> "Survey":
        self.events += other.events
        self.mass += other.mass
        self.total += other.total
        self.skipped += other.skipped
        if self.first_skipping is None:
            self.first_skipping = other.first_skipping
        for flag in ("skipped_for_metric", "weighted", "scalar", "prior_saw_rows", "text_actions"):
            setattr(self, flag, getattr(self, flag) or getattr(other, flag))
        self.widths |= other.widths
        self.sightings = self.sightings.merge(other.sightings)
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


def witnesses(options: EventOptions) -> Witnesses:
    return Witnesses(options.action, options.count or options.trials, options.metrics[0].name)


def survey(parts: Parts, dealer: Dealer, questions: Questions) -> Survey:
    found = parts.fold(partial(_survey_part, dealer, questions), Survey.merge, "Reading")
    if found.first_skipping is not None:
        # Only this fault is shown. Placing one in every part would reread a text file for each.
        faults = (deal.events.faults for deal in dealer.deal(parts.parts[found.first_skipping]))
        found.first_fault = next((each.first for each in faults if each.skipped), None)
    return found


def _survey_part(dealer: Dealer, questions: Questions, part: Part) -> Survey:
    found = Survey()
    for deal in dealer.deal(part):
        _note_rows(found, deal)
        _note_marks(found, deal, dealer, questions.prior)
        _note_actions(found, deal, questions)
        _note_sample(found, deal, dealer, questions)
    found.first_skipping = part.index if found.skipped else None
    return found


def _note_rows(found: Survey, deal: Deal) -> None:
    events = deal.events
    for role in Role:
        rows, values, count = deal.hand(role)
        count = np.ones(len(values)) if count is None else count
        found.events[role] += count.sum()
        found.total += float((count * values).sum())
        found.mass[role] += (count if events.weight is None else count * events.weight[rows]).sum()
    found.skipped += events.faults.skipped
    found.skipped_for_metric |= events.faults.in_metric
    found.weighted |= events.weight is not None and bool((events.weight != 1).any())
    found.scalar |= events.logger is None
    if events.widths is not None:
        dropped = events.dropped()
        widths = events.widths if dropped is None else np.delete(events.widths, dropped)
        found.widths |= {int(widths.min()), int(widths.max())} if widths.size else set()


def _note_marks(found: Survey, deal: Deal, dealer: Dealer, prior: Policy | None) -> None:
    batch, named = deal.events.batch, witnesses(dealer.options)
    hashes = named.hashes(batch, deal.contexts)
    found.sightings = found.sightings.seeing(hashes, named.digest(batch, hashes))
    if prior and not found.prior_saw_rows:
        found.prior_saw_rows, _ = prior.recognise(batch, deal.contexts, named.action)


def _note_actions(found: Survey, deal: Deal, questions: Questions) -> None:
    events, name = deal.events, deal.events.options.action
    if questions.actions is not None:
        shown = ", ".join(map(repr, questions.actions[:5])) + ", …" * (len(questions.actions) > 5)
        events.faults.refuse(
            Index(value_codes(questions.actions)).find(events.action) < 0,
            name,
            f"That is none of the policy's {len(questions.actions):,} actions ({shown}), which "
            "come from --actions or from the prior.",
        )
        return
    rows, array = deal.hand(*questions.roles).rows, events.batch.columns[name]
    new = rows[Index(np.fromiter(found.actions, np.int64)).find(events.action[rows]) < 0]
    found.actions |= _labels(array, events.action, new)
    _require_few(len(found.actions))
    found.text_actions |= name not in events.batch.untyped and "string" in str(array.type)
    if events.logger is not None:
        found.places = max(found.places, int(events.logger.lists.lengths[rows].max(initial=0)))


def _note_sample(found: Survey, deal: Deal, dealer: Dealer, questions: Questions) -> None:
    rows = deal.hand(*questions.roles).rows
    rows = rows[uniforms(Purpose.SAMPLING, dealer.seed, deal.first + rows) < questions.rate]
    found.samples.append([*(part[rows] for part in deal.contexts), rows])
    for column, codes in zip(dealer.columns, deal.contexts, strict=True):
        if column.is_category:
            new = rows[Index(np.fromiter(found.labels, np.int64)).find(codes[rows]) < 0]
            found.labels |= _labels(deal.events.batch.columns[column.name], codes, new)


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
