"""A log of one action in each row, whose predictions or propensities come from fitted models."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from fastope.errors import InputError
from fastope.events.arrays import Lists, frozen, taken
from fastope.events.entries import entries_from, repeated, united
from fastope.events.reading import Events
from fastope.features.inputs import Inputs
from fastope.fitting.models import CrossFitted, FoldModels
from fastope.fitting.propensities import candidate_features, class_features
from fastope.fitting.rewards import MetricPredictions
from fastope.fitting.sample import action_features
from fastope.folds.splits import NumberedSplit
from fastope.kinds.base import Decisions
from fastope.kinds.predictions import Predictions, RewardModel
from fastope.kinds.settings import Settings
from fastope.kinds.single_action import Play, SingleAction
from fastope.logs.arrays import pooled
from fastope.logs.batch import Batch, FileId, Request, SplitWrapper
from fastope.targets.base import Target
from fastope.targets.support import Support, means

# An action has too little overlap where its fitted chance is under this share of a uniform one.
LOW_OVERLAP = 0.02
_ENTRIES_AT_ONCE = 2**14
_BATCH_ENTRIES = 2**19


@dataclass(slots=True)
class NumberedBatch(Batch):
    first: int = 0  # the number of rows before it, which may decide their folds


@dataclass(frozen=True)
class NumberingSplit(SplitWrapper):
    """Its batches carry their place. The log has already counted the rows that it ignores."""

    inner: NumberedSplit

    def batches(self, request: Request) -> Iterator[Batch]:
        for first, batch in self.inner.numbered_batches(request):
            yield NumberedBatch(batch.columns, batch.rows, batch.locate, batch.untyped, {}, first)

    def files(self) -> tuple[FileId, ...]:
        return self.inner.file_ids


class FittedAction(SingleAction):
    may_trust = False

    def __init__(self, settings: Settings, targets: Sequence[Target], models: CrossFitted) -> None:
        super().__init__(settings, targets, None)
        self._models, self._fits_rewards = models, bool(models.by_fold[0].rewards)

    def request(self) -> Request:
        request, own = super().request(), self._models.assigner.request
        return replace(
            request,
            columns={**request.columns, **own.columns},
            optional=own.optional,
            indexes=frozenset(),
        )

    def most_rows(self) -> int:
        entries = sum(target.support_size(len(self._actions)) for target in self.targets)
        entries += 1 + len(self._models.actions) * self.settings.fits_propensities
        return min(self._models.assigner.request.batch_rows, _BATCH_ENTRIES // entries)

    def read(self, batch: Batch, *, trusting: bool) -> Decisions:
        assert isinstance(batch, NumberedBatch)
        events = Events(batch, self.settings.events)
        rows = _Rows(self._models, events, batch.first)
        logger = rows.logger() if self.settings.fits_propensities else None
        if logger:
            logged = [Support.certain(events.action)]
            events.propensity = means(logged, logger.actions, logger.chances, absent=1.0)
        # As in any log, a list of predictions shows the row's actions to the targets.
        models: Sequence[RewardModel | None] = [
            Predictions(model, events) if model and model.columns else None
            for model in self.settings.models
        ]
        plays = [self._play(target, events) for target in self.targets]
        supports = []
        for target, play in zip(self.targets, plays, strict=True):
            self._check_weights(target, play, events)
            supports.append(self._support(target, play, events))
        if self._fits_rewards:
            models = _fitted_predictions(rows, supports, events)
        decisions = self._decisions(events, models, plays)
        if logger:
            for at, play in enumerate(plays):
                chances = _low_overlap(logger, supports[at], play, events)
                for terms in decisions.of_target(at):
                    terms.low_overlap, terms.sampled_rows = chances, self._models.sampled_rows
        return decisions

    def _support(self, target: Target, play: Play, events: Events) -> list[Support]:
        if whole := play[1]:
            return [Support.listed(whole, events)]
        parts = target.support(events, self._actions)
        if self._fits_rewards and not parts:
            raise InputError(
                f"A reward model must know what target {target.name!r} would play, and not only "
                "its probability of the logged action. Give that as a list over the row's "
                "actions, a choice, a policy, or a table with the action among its keys."
            )
        return parts

    @property
    def _actions(self) -> np.ndarray:
        catalogue = self._models.assigner.columns.source.catalogue
        return catalogue.codes if catalogue else self._models.actions


class _Rows:
    """A batch's inputs, each row of which goes to the models of its fold."""

    def __init__(self, models: CrossFitted, events: Events, first: int) -> None:
        self._models, self._events, assigner = models, events, models.assigner
        self._inputs: Inputs = assigner.columns.read(events.faults)
        self._folds = assigner.folds_of(assigner.units(first, events, self._inputs))
        if (offered := self._inputs.candidates) is not None:
            events.place(offered.lengths, str(events.options.candidates))

    def rewards(self, actions: Lists) -> np.ndarray:
        """As (metrics, entries)."""
        source, lengths = self._models.assigner.columns.source, actions.lengths
        items = action_features(source, self._inputs, self._events, actions)
        values = pooled((len(self._events.metrics), actions.values.size))
        for models, rows, entries in self._pieces(actions):
            owners = entries_from(rows, lengths[rows], 0)
            features = [part.take(owners, axis=0) for part in self._inputs.contexts]
            features += [part.take(entries, axis=0) for part in items]
            for metric, predictor in enumerate(models.rewards or ()):
                values[metric].put(entries, predictor(features))
        return values

    def logger(self) -> Support:
        """The fitted distribution of each row."""
        offered, actions, count = self._inputs.candidates, self._models.actions, self._inputs.rows
        if offered is None:
            logger = Support.over(actions, count, pooled(count * actions.size))
        else:
            logger = Support(offered.lengths, offered.codes, pooled(offered.codes.size))
        for models, rows, entries in self._pieces(logger.actions):
            assert models.logger
            inputs, lengths = self._inputs.take(rows), logger.lengths[rows]
            if (some := inputs.candidates) is None:
                features = class_features(inputs.contexts, rows.size)
            else:
                features = candidate_features(
                    inputs.contexts, [some.codes, *some.features], lengths
                )
            logger.chances[entries] = models.logger.chances(features, lengths)
        return logger

    def _pieces(self, actions: Lists) -> Iterator[tuple[FoldModels, np.ndarray, np.ndarray]]:
        """A fold's models, a few of its rows that have any actions, and the entries of those."""
        lengths = actions.lengths
        step = max(int(_ENTRIES_AT_ONCE / max(lengths.mean(), 1)), 1)
        for fold, models in enumerate(self._models.by_fold):
            own = np.flatnonzero((self._folds == fold) & (lengths > 0))
            for start in range(0, own.size, step):
                rows = own[start : start + step]
                yield models, rows, entries_from(actions.starts[rows], lengths[rows])


def _fitted_predictions(
    rows: _Rows, targets: Sequence[list[Support]], events: Events
) -> list[MetricPredictions]:
    """Each pair of a row and an action is predicted once, however many policies play it."""
    logger = [Support.listed(events.logger, events)] if events.logger else []
    actions = Support.certain(events.action).actions  # so the logged one is first in its row
    for part in chain(*targets, logger):
        actions = united(actions, part.actions, part.chances)
    return [
        MetricPredictions(
            taken(values, actions.starts),
            [means(parts, actions, values, absent=0.0) for parts in targets],
            means(logger, actions, values, absent=0.0) if logger else None,
        )
        for values in rows.rewards(actions)
    ]


def _low_overlap(logger: Support, played: list[Support], play: Play, events: Events) -> np.ndarray:
    """The target's probability, in each row, of actions that the logger hardly plays there.

    Where only the logged action's is known, a term with that mean.
    """
    least = LOW_OVERLAP / np.maximum(logger.lengths, 1)
    if not played:
        return frozen(1 - (events.propensity >= least) * play[0] / events.propensity)
    is_scarce = logger.chances < repeated(least, logger.lengths)
    return means(played, logger.actions, is_scarce, absent=1.0)
