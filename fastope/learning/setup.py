"""What is known of a log once it has been surveyed, and all that training starts from."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fastope.errors import InputError
from fastope.features.columns import Contexts, FeatureColumn, describe
from fastope.features.encoding import Encoding, fit_encoding
from fastope.folds.assignment import FoldAssigner, Role
from fastope.folds.splits import NumberedLog
from fastope.learning.blocks import BlockReader, Passes
from fastope.learning.cache import Cache
from fastope.learning.dataset import DatasetStats, ScanPlan, hashed_columns, scan
from fastope.learning.objectives import BOUNDS, Hyperparameters, Imitation
from fastope.learning.optimiser import Point, Problem, maximise, second_moments
from fastope.learning.settings import LearningSettings, dependent_rows
from fastope.logs.batch import Kind, Request
from fastope.logs.identity import shared_files
from fastope.policies.fingerprint import fingerprint_of
from fastope.policies.linear import Policy, require_size

TRAINING = (Role.VALIDATION, Role.TUNING, Role.REST)
IMITATION_PASSES = 20
TUNING_ROWS = 400_000  # at most; fewer where they are wide

_PRIOR_SHARE = 0.1
_VALIDATING_SHARE = 0.18  # of the rows that tuning sees
_REMEMBERED_LOGS = 64


@dataclass(frozen=True)
class Setup:
    settings: LearningSettings
    parts: NumberedLog
    assigner: FoldAssigner
    stats: DatasetStats
    # The given prior, or one of zeros, in the family, encoding and actions of the policy to be.
    prior: Policy
    sample: np.ndarray  # of features
    moments: np.ndarray

    def passes(self, *groups: tuple[Role, ...], **how: bool) -> Passes:
        reader = BlockReader(self.assigner, self.prior, groups, **how)
        # Rows that are few whatever the log's size are not worth reading all of it again for.
        few = all(Role.REST not in group for group in groups)
        return Passes(self.parts, reader, Cache(self.settings.budget, spills=few))

    def events(self, *roles: Role) -> float:
        return float(self.stats.events[list(roles)].sum())

    def total_weight(self, *roles: Role) -> float:
        return float(self.stats.total_weight[list(roles)].sum())

    def imitate_logger(
        self, passes: Passes, role: Role, advance: Callable[[float], None]
    ) -> Policy:
        objective = Imitation(self.events(role))
        problem = Problem(
            objective, self.prior, passes, self.total_weight(role), (role,), penalty=0.1
        )
        start = Point(self.prior.mean, self.prior.sigma, Hyperparameters())
        point = maximise(problem, start, self.moments, IMITATION_PASSES, advance, 5e-3)
        return self.prior.with_mean(point.mean)

    @property
    def why_uncertifiable(self) -> str | None:
        given, found = self.settings.prior, self.stats
        if found.skipped_for_metric:
            return "Rows were skipped for their metric, count or weight, which biases every result."
        if found.skipped and self.settings.certificate == "pac-bayes":
            return "A PAC-Bayes bound needs every row, and some were skipped."
        if given is None:
            return None
        seen = found.prior_saw_rows or shared_files(given.training_files, self.parts.files)
        if seen or any(
            fingerprint.found_in_whole(found.row_sample) for fingerprint in given.fingerprints
        ):
            return "The prior was fitted to rows of this log. Learn from rows that it has not seen."
        if not (given.knows_its_rows or self.settings.fresh):
            return (
                "The prior was learned from rows too alike to be told from these, and may have "
                "seen them. If it saw none of this log's events, say so with --fresh."
            )
        return None


def prepare(parts: NumberedLog, settings: LearningSettings) -> Setup:
    columns = _columns(parts, settings)
    width = sum(column.width for column in columns)
    require_size(len(settings.actions or "1"), width)
    shares, plan = _plan(parts, settings, max(width, 1))
    assigner = FoldAssigner(settings.events, columns, shares, settings.seed)
    found = scan(parts, assigner, plan)
    _check(found, settings, parts.name)
    contexts, rows = found.sample()
    prior = _prior(parts, settings, columns, contexts, found)
    kept = np.arange(0, rows, max(1, rows * prior.mean.shape[1] // 2**21))
    sample = prior.encoding_for(None).features(contexts, kept, np.float32)
    found = replace(found, samples=[], labels={})
    return Setup(settings, parts, assigner, found, prior, sample, second_moments(sample))


def unknown_kinds(settings: LearningSettings) -> dict[str, Kind]:
    """How to ask for the context before anything is known of it."""
    if settings.prior and settings.prior.encoding:
        return settings.prior.columns(settings.context)
    wanted = {name: Kind.NUMBER if "*" in name else Kind.ANY for name in settings.context}
    return wanted | dict.fromkeys(settings.categorical, Kind.ID)


def _columns(parts: NumberedLog, settings: LearningSettings) -> tuple[FeatureColumn, ...]:
    names, prior = settings.context, settings.prior
    if prior and prior.encoding:
        return prior.encoding_for(names).columns
    if not names and not prior:
        return ()
    batch = parts.first_batch(Request(unknown_kinds(settings), batch_rows=2**12))
    text = [name for name in names if "string" in str(batch.columns[name].type)]
    if text:  # asked for as ids, columns say whether they are text only for want of types
        again = parts.first_batch(Request(dict.fromkeys(text, Kind.ID), batch_rows=2**12))
        batch = replace(batch, untyped=again.untyped)
    columns = describe(batch, names, settings.categorical)
    if prior and any(column.is_category for column in columns):
        raise InputError("A prior made from a mean takes contexts of numbers, not categories.")
    if prior and (width := sum(column.width for column in columns)) != prior.mean.shape[1]:
        raise InputError(
            f"{batch.locate(0)}: the context ({', '.join(names)}) has length {width}, but the "
            f"prior's mean, (actions, features), is {prior.mean.shape}."
        )
    return tuple(columns)


def _plan(
    parts: NumberedLog, settings: LearningSettings, width: int
) -> tuple[tuple[float, ...], ScanPlan]:
    """The roles' shares, and what to ask of the rows that may shape the policy's form."""
    sampled = np.clip(2**21 // width, 200, 100_000)
    if settings.certificate == "holdout":
        training = 1 - settings.holdout
        tuned = min(training, min(max(2**27 // width, 10_000), TUNING_ROWS) / parts.rows)
        validating = _VALIDATING_SHARE * tuned
        shares = (settings.holdout, validating, tuned - validating, training - tuned)
    else:
        for_prior = 0 if settings.prior else min(_PRIOR_SHARE, 4 * sampled / max(parts.events, 1))
        shares = (for_prior, 0.0, 0.0, 1 - for_prior)
        if for_prior:  # all of them, since a sample would depend on where the other rows stand
            return shares, ScanPlan((Role.HOLDOUT,), 1.0, settings.actions, None)
    rate = sampled / parts.rows / (1 - shares[Role.HOLDOUT])
    return shares, ScanPlan(TRAINING, rate, settings.actions, settings.prior)


def _check(found: DatasetStats, settings: LearningSettings, name: str) -> None:
    if not found.events.sum():
        why = f" The first fault: {found.first_fault}" if found.first_fault else ""
        raise InputError(f"There are no valid events in {name}.{why}")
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
    listed = max(found.widths, default=0)
    if (
        settings.prior
        and not settings.events.candidates
        and listed not in (0, len(settings.prior.actions))
    ):
        raise InputError(
            f"The prior has {len(settings.prior.actions)} actions, but the lists in "
            f"{settings.events.propensity!r} cover {listed}."
        )


def _prior(
    parts: NumberedLog,
    settings: LearningSettings,
    columns: tuple[FeatureColumn, ...],
    sample: Contexts,
    found: DatasetStats,
) -> Policy:
    given, actions = settings.prior, settings.actions or found.action_ids(settings.events)
    fingerprint = fingerprint_of(found.row_sample, parts.files, hashed_columns(settings.events))
    if given:
        encoding = given.encoding.with_columns(columns) if given.encoding else Encoding(columns)
        history = (*given.fingerprints, fingerprint)[-_REMEMBERED_LOGS:]
        return settings.family(
            given.mean, given.sigma, actions=actions, encoding=encoding, fingerprints=history
        )
    encoding = fit_encoding(columns, sample, found.labels)
    require_size(len(actions), encoding.width)
    mean = np.zeros((len(actions), encoding.width))
    return settings.family(mean, actions=actions, encoding=encoding, fingerprints=[fingerprint])
