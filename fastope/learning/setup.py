"""What is known of a log once it has been scanned, and all that training starts from."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fastope.errors import InputError
from fastope.events.arrays import floats, is_list
from fastope.events.faults import Faults
from fastope.events.options import Metric
from fastope.events.slots import Slots
from fastope.features.columns import FeatureColumn, join_contexts, kinds
from fastope.features.discovery import describe_columns, first_rows, named_kinds
from fastope.features.encoding import Encoding, fit_encoding
from fastope.features.inputs import CandidateSource, InputColumns, Inputs
from fastope.folds.assignment import FoldAssigner
from fastope.folds.repeats import Copies
from fastope.folds.splits import NumberedLog
from fastope.learning.dataset import (
    TRAINING,
    DatasetStats,
    Role,
    ScanPlan,
    first_fault,
    hashed_columns,
    scan,
)
from fastope.learning.objectives import BOUNDS
from fastope.learning.settings import (
    LearningSettings,
    dependent_rows,
    implied_candidates,
    needs_own_weights,
)
from fastope.logs.batch import EXCLUDED_BY_OUTCOME, Kind, Request
from fastope.options.kinds import MAX_SLOTS
from fastope.policies.base import MAX_POLICY_ACTIONS, ActionId, Policy
from fastope.policies.fingerprint import TrainingHistory, fingerprint_of
from fastope.policies.linear import require_size

TUNING_ROWS = 400_000  # at most; fewer where they are wide
VALIDATION_SHARE = 0.18  # of the rows that tuning sees

_TUNING_VALUES = 2**27
_SAMPLED_VALUES = 2**21  # that the encoding is fitted to
_PRIOR_SHARE = 0.1  # at most


@dataclass(frozen=True)
class Setup:
    """Nothing here but `stats` and `history` depends on the held-out rows."""

    settings: LearningSettings
    log: NumberedLog
    assigner: FoldAssigner
    stats: DatasetStats
    encoding: Encoding
    actions: tuple[ActionId, ...] | None  # None where there are items
    item_encoding: Encoding
    sample: Inputs  # the contexts of some training rows

    @property
    def source(self) -> CandidateSource:
        return self.assigner.columns.source

    @property
    def metric(self) -> Metric:
        return self.settings.events.metrics[0]

    def events(self, *roles: Role) -> float:
        return float(self.stats.events[list(roles)].sum())

    def rows(self, *roles: Role) -> int:
        """As `evaluate` counts them: a list is one row, and each of its slots an event."""
        counts = self.stats.lists if self.settings.slate else self.stats.events
        return int(counts[list(roles)].sum())

    def total_weight(self, *roles: Role) -> float:
        return float(self.stats.total_weight[list(roles)].sum())

    def item_policy_parts(self, ids: np.ndarray) -> dict[str, Any]:
        """The arguments of an `ItemPolicy` that knows these ids, as yet without effects."""
        return {
            "encoding": self.encoding,
            "item_encoding": self.item_encoding,
            "actions": self.actions,
            "source": self.source,
            "known_ids": ids,
            "effects": np.zeros(len(ids)),
        }

    def as_served(self, policy: Policy) -> Policy:
        """It explores, and remembers the column of candidates if that made a difference."""
        every = self.actions and self.source.every(policy.action_codes, 1)
        offers_all = every and self.stats.offers == set(every.set_hashes().tolist())
        source = replace(self.source, column=None) if offers_all else self.source
        return policy.changed(explore=self.settings.explore, source=source)

    @cached_property
    def history(self) -> TrainingHistory:
        columns = hashed_columns(self.settings.events)
        latest = fingerprint_of(self.stats.row_sample, tuple(self.log.files), columns)
        return self.settings.history.extended(latest)

    @cached_property
    def copies(self) -> Copies:
        if self.stats.weighted:  # downsampling hides them
            return Copies()
        return self.stats.repeats.copies(self.assigner.common)

    @property
    def why_uncertifiable(self) -> str | None:
        history, found = self.settings.history, self.stats
        if found.skipped_for_metric:
            return "Rows were skipped for their metric, count or weight, which biases every result."
        if EXCLUDED_BY_OUTCOME in self.log.ignored:
            return "`where` chose rows by their action or reward, which biases every result."
        if found.skipped and self.settings.certificate == "pac-bayes":
            return "A PAC-Bayes bound needs every row, and some were skipped."
        seen = found.prior_saw_rows or history.has_file(self.log.files)
        if seen or any(each.found_in_whole(found.row_sample) for each in history.fingerprints):
            return "The prior was fitted to rows of this log. Learn from rows that it has not seen."
        if not (history.rows_are_distinct or self.settings.fresh):
            return (
                "The prior was learned from rows too alike to be told from these, and may have "
                "seen them. If it saw none of this log's events, say so with --fresh."
            )
        if self.copies.across_folds:
            return (
                "Rows with one context repeat their actions more often than the propensities "
                "allow, so an assumption is broken. Remove rows that were delivered twice, name "
                "the event's or user's id with --cluster, or check the propensities."
            )
        return None


def prepare(log: NumberedLog, settings: LearningSettings) -> Setup:
    settings = _with_action_features(log, settings)
    columns = _input_columns(log, settings)
    context, source = columns.context, columns.source
    shares, plan = _plan(log, settings, columns)
    # A PAC-Bayes bound needs its rows to be a random share of all, whatever their contexts.
    common = np.empty(0, np.int64) if settings.certificate == "holdout" else None
    assigner = FoldAssigner(settings.events, columns, shares, settings.seed, common, settings.slate)
    assigner, found = scan(log, assigner, plan)
    if not found.events.sum():
        why = f" The first fault: {first_fault(log, assigner, found)}" if found.skipped else ""
        raise InputError(f"There are no valid events in {log.name}.{why}")
    _check(found, settings, log.name)
    parts = join_contexts(found.samples)
    sample, items = parts[: len(context)], parts[len(context) :]
    if prior := settings.prior:
        encoding = replace(prior.encoding, columns=context)
    else:
        encoding = fit_encoding(context, sample, found.labels)
    labels = {**found.labels, **(source.catalogue.labels if source.catalogue else {})}
    item_encoding = fit_encoding(source.item_columns, items, labels, keep_zeros=True)
    actions = None if source.has_items else settings.actions or found.action_ids(settings.events)
    found, inputs = replace(found, samples=[], labels={}), Inputs(found.sampled_rows, sample)
    return Setup(settings, log, assigner, found, encoding, actions, item_encoding, inputs)


def unknown_kinds(settings: LearningSettings) -> dict[str, Kind]:
    """How to ask for the context before anything is known of it."""
    if settings.prior and not settings.prior.takes_any_columns:
        return kinds(settings.prior.input_columns(settings.context, None).context)
    return named_kinds(settings.context, settings.categorical)


def _with_action_features(log: NumberedLog, settings: LearningSettings) -> LearningSettings:
    """A log of Vowpal Wabbit's has candidates if its first rows describe their actions."""
    if (name := implied_candidates(settings)) is None:
        return settings
    batch, source = log.first_batch(Request({name: Kind.ID})), CandidateSource(name)
    _, _, fields = source.entries(Faults(batch))
    if not any(floats(field.flatten(), name)[0].any() for field in fields.values()):
        return settings
    events = replace(settings.events, candidates=name)
    reading = {**settings.reading, "candidates": name}
    return replace(settings, events=events, reading=reading)


def _input_columns(log: NumberedLog, settings: LearningSettings) -> InputColumns:
    context, catalogue = _context_columns(log, settings), settings.catalogue
    events, categorical = settings.events, settings.categorical
    columns = InputColumns.describe(log.first_batch, context, events, catalogue, categorical)
    if not events.candidates and len(catalogue or ()) > MAX_POLICY_ACTIONS:
        raise InputError(
            f"With over {MAX_POLICY_ACTIONS:,} items, name those on offer with --candidates."
        )
    if columns.source.has_items and (option := needs_own_weights(settings)):
        raise InputError(f"A policy that scores the features of items takes no {option}.")
    actions = len(settings.actions) if settings.actions else 1
    require_size(actions, sum(column.width for column in context))
    return columns


def _context_columns(log: NumberedLog, settings: LearningSettings) -> tuple[FeatureColumn, ...]:
    names, prior = settings.context, settings.prior
    if prior and not prior.takes_any_columns:
        return prior.input_columns(names, None).context
    columns = describe_columns(log.first_batch, names, settings.categorical)
    if prior and any(column.is_category for column in columns):
        raise InputError("A prior made from a mean takes contexts of numbers, not categories.")
    if prior and (width := sum(column.width for column in columns)) != prior.mean.shape[1]:
        raise InputError(
            f"The context ({', '.join(names)}) has length {width}, but the "
            f"prior's mean, (actions, features), is {prior.mean.shape}."
        )
    return columns


def _plan(
    log: NumberedLog, settings: LearningSettings, columns: InputColumns
) -> tuple[tuple[float, ...], ScanPlan]:
    """The roles' shares, and what to ask of the rows that may shape the policy's form."""
    width = max(columns.width, 1)
    sampled = np.clip(_SAMPLED_VALUES // width, 200, 100_000)
    rows = log.rows * _typical_slots(log, settings)
    plan = ScanPlan(TRAINING, 1.0, (log.rows, log.events), settings.actions, settings.history)
    if settings.certificate == "holdout":
        training = 1 - settings.holdout
        tuned = min(training, min(max(_TUNING_VALUES // width, 10_000), TUNING_ROWS) / rows)
        validation = VALIDATION_SHARE * tuned
        shares = (settings.holdout, validation, tuned - validation, training - tuned)
    else:
        for_prior = 0 if settings.prior else min(_PRIOR_SHARE, 4 * sampled / max(log.events, 1))
        shares = (for_prior, 0.0, 0.0, 1 - for_prior)
        if for_prior:  # all of them, since a sample would depend on where the other rows stand
            return shares, replace(plan, roles=(Role.HOLDOUT,))
    return shares, replace(plan, rate=sampled / rows / (1 - shares[Role.HOLDOUT]))


def _typical_slots(log: NumberedLog, settings: LearningSettings) -> float:
    name = settings.events.metrics[0].name
    batch = first_rows(log.first_batch, {name: Kind.NUMBER})
    if settings.slate:
        return Slots(Faults(batch, "skip"), name, MAX_SLOTS).size / batch.rows
    if is_list(batch.columns[name]):
        raise InputError(
            f"Column {name!r} holds lists. To learn from ranked lists, give --slate independent "
            "or, without propensities, --slate position."
        )
    return 1.0


def _check(found: DatasetStats, settings: LearningSettings, name: str) -> None:
    needed = [Role.TUNING] if settings.certificate == "holdout" else [Role.REST]
    needed += [Role.HOLDOUT] * (settings.certificate == "pac-bayes" and not settings.prior)
    if not found.events[needed].all():
        units = "clusters" if settings.events.cluster else "events"
        raise InputError(f"There are too few {units} in {name} to both train and certify on.")
    if found.weighted and settings.certificate == "pac-bayes":
        raise dependent_rows()
    if found.scalar and settings.objective in BOUNDS and BOUNDS[settings.objective].needs_logger:
        raise InputError(
            f"The objective {settings.objective!r} needs the logger's whole distribution: a list "
            f"over all actions in {settings.events.propensity!r}. With one number a row, use "
            "--objective ls."
        )
    listed, prior = max(found.widths, default=0), settings.prior
    if prior and not settings.events.candidates and listed not in (0, len(prior.actions)):
        raise InputError(
            f"The prior has {len(prior.actions)} actions, but the lists in "
            f"{settings.events.propensity!r} cover {listed}."
        )
