"""A log of one action in each row, whose predictions or propensities come from fitted models."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fastope.errors import InputError
from fastope.events.arrays import frozen, replaced
from fastope.events.ids import NULL_CODE
from fastope.events.reading import Events
from fastope.features.inputs import Inputs
from fastope.fitting.models import CrossFitted
from fastope.fitting.propensities import candidate_features, class_features
from fastope.fitting.rewards import BatchRewards, MetricPredictions
from fastope.fitting.sample import action_features
from fastope.folds.splits import NumberedSplit
from fastope.kinds.base import Decisions
from fastope.kinds.predictions import Predictions, RewardModel
from fastope.kinds.settings import Settings
from fastope.kinds.single_action import Play, SingleAction
from fastope.logs.batch import Batch, FileId, Request, SplitWrapper
from fastope.targets.base import Target
from fastope.targets.support import Support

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
        self._models = models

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
        entries += len(self._models.actions) if self.settings.fits_propensities else 1
        return min(self._models.assigner.request.batch_rows, _BATCH_ENTRIES // entries)

    def read(self, batch: Batch, *, trusting: bool) -> Decisions:
        assert isinstance(batch, NumberedBatch)
        events = Events(batch, self.settings.events)
        rows, first = _Rows(self._models, events, batch.first), self._models.by_fold[0]
        logger = rows.logger() if first.logger else None
        if logger:
            found = logger.find(Support.certain(events.action))
            events.propensity = replaced(logger.chances[found], found < 0, 1.0)
        # As in any log, a list of predictions shows the row's actions to the targets.
        models: Sequence[RewardModel | None] = [
            Predictions(model, events) if model and model.columns else None
            for model in self.settings.models
        ]
        plays = [self._play(target, events) for target in self.targets]
        rewards = first.rewards and BatchRewards(rows.rewards, Support.certain(events.action))
        expected, scarce = [], []
        for target, play in zip(self.targets, plays, strict=True):
            self._check_weights(target, play, events)
            played = self._support(target, play, events)
            if rewards:
                expected.append(rewards.means(played or _unknown_play(target)))
            if logger:
                scarce.append(_low_overlap(logger, played, play, events))
        if rewards:
            usual = events.logger and rewards.means(
                _likely(Support.listed(events.logger, events), events)
            )
            models = [
                MetricPredictions(logged, [e[at] for e in expected], usual[at] if usual else None)
                for at, logged in enumerate(rewards.logged.T)
            ]
        decisions = self._decisions(events, models, plays)
        for terms in (terms for layer in decisions.layers for terms in layer):
            for each, chance in zip(terms, scarce, strict=False):
                each.low_overlap, each.sampled_rows = chance, self._models.sampled_rows
        return decisions

    def _support(self, target: Target, play: Play, events: Events) -> Support | None:
        whole = play[1]
        played = Support.listed(whole, events) if whole else target.support(events, self._actions)
        return played and _likely(played, events)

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

    def rewards(self, played: Support) -> np.ndarray:
        """As (entries, metrics)."""
        source, contexts = self._models.assigner.columns.source, self._inputs.contexts
        actions = action_features(source, self._inputs, self._events, played)
        values = np.empty((len(played.rows), len(self._events.metrics)))
        folds = self._folds[played.rows]
        for fold, models in enumerate(self._models.by_fold):
            for entries in _pieces(np.flatnonzero(folds == fold), _ENTRIES_AT_ONCE):
                rows = played.rows[entries]
                features = [part.take(rows, axis=0) for part in contexts]
                features += [part.take(entries, axis=0) for part in actions]
                for metric, predictor in enumerate(models.rewards or ()):
                    values[entries, metric] = predictor(features)
        return values

    def logger(self) -> Support:
        """The fitted distribution of each row that offers any action."""
        offered, actions, found = self._inputs.candidates, self._models.actions, []
        lengths = np.full(self._inputs.rows, len(actions)) if offered is None else offered.lengths
        for fold, models in enumerate(self._models.by_fold):
            assert models.logger
            own = np.flatnonzero((self._folds == fold) & (lengths > 0))
            for rows in _pieces(own, max(_ENTRIES_AT_ONCE // max(int(lengths.mean()), 1), 1)):
                _, contexts, some = self._inputs.take(rows)
                if some is None:
                    codes = np.tile(actions, len(rows))
                    features = class_features(contexts, len(rows))
                else:
                    codes = some.codes
                    features = candidate_features(contexts, [codes, *some.features], lengths[rows])
                chances = models.logger.chances(features, lengths[rows])
                found.append((rows.repeat(lengths[rows]), codes, chances))
        nothing = np.full(1, 0), np.full(1, NULL_CODE), np.ones(1)
        return Support(*map(np.concatenate, zip(*(found or [nothing]), strict=True)))


def _likely(played: Support, events: Events) -> Support:
    """The entries that are worth a prediction."""
    wanted, bad = played.chances > 0, events.faults.bad
    return played.take(np.flatnonzero(wanted if bad is None else wanted & ~bad[played.rows]))


def _pieces(places: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (places[start : start + size] for start in range(0, len(places), size))


def _low_overlap(logger: Support, played: Support | None, play: Play, events: Events) -> np.ndarray:
    """The target's probability, in each row, of actions that the logger hardly plays there.

    Where only the logged action's is known, a term with that mean.
    """
    rows = events.batch.rows
    least = LOW_OVERLAP / np.maximum(np.bincount(logger.rows, minlength=rows), 1)
    if played is None:
        return frozen(1 - (events.propensity >= least) * play[0] / events.propensity)
    found = logger.find(played)
    return frozen(played.mean((found < 0) | (logger.chances[found] < least[played.rows]), rows))


def _unknown_play(target: Target) -> Support:
    raise InputError(
        f"A reward model must know what target {target.name!r} would play, and not only its "
        "probability of the logged action. Give that as a list over the row's actions, a choice, "
        "a policy, or a table with the action among its keys."
    )
