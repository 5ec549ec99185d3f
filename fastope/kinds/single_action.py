"""A log of one action in each row, drawn from finitely many."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from fastope.errors import InputError
from fastope.events.arrays import constant, frozen, is_list
from fastope.events.faults import Faults
from fastope.events.options import MAX_WEIGHT_TOLERANCE, EventOptions
from fastope.events.probabilities import Distribution
from fastope.events.reading import Events, event_request, layers
from fastope.kernels.lists import largest_ratios
from fastope.kinds.base import Decisions, Layer, LogKind
from fastope.kinds.predictions import Predictions, RewardModel
from fastope.kinds.terms import RowTerms
from fastope.logs.batch import Batch, Kind, Request
from fastope.options.kinds import CHOOSING_A_SLATE
from fastope.targets.base import Target

# What a target plays: the logged action's probability, and its whole distribution if known.
Play = tuple[np.ndarray, Distribution | None]


class SingleAction(LogKind):
    @cached_property
    def may_trust(self) -> bool:  # type: ignore[override]
        """Unless values are expected to be out of range, are used before the first kernel runs,
        or are dear to get twice.
        """
        events, costly = self.settings.events, any(target.is_costly for target in self.targets)
        if self.settings.estimators and any(self.settings.models):  # its kernel may not run
            return False
        mended = any(each.cap is not None or each.missing is not None for each in events.metrics)
        return not (costly or mended or events.on_invalid == "skip")

    def request(self) -> Request:
        columns: dict[str, Kind] = {}
        for target in self.targets:
            columns |= target.columns()
        for model in filter(None, self.settings.models):
            columns |= dict.fromkeys(model.columns, Kind.NUMBER)
        needs_action = any(target.needs_action for target in self.targets)
        needs_action |= self.settings.events.checks_action and not self.settings.estimators
        request = event_request(self.settings.events, columns, needs_action=needs_action)
        if any(target.may_need_action for target in self.targets):
            request = replace(request, indexes=frozenset())
        return replace(request, everything=any(each.needs_every_column for each in self.targets))

    def read(self, batch: Batch, *, trusting: bool) -> Decisions:
        _refuse_lists(batch, self.settings.events)
        events = self._events(batch, trusting)
        models = [model and Predictions(model, events) for model in self.settings.models]
        plays = [self._play(target, events) for target in self.targets]
        for target, play in zip(self.targets, plays, strict=True):
            self._check_weights(target, play, events)
        return self._decisions(events, models, plays)

    def _decisions(
        self, events: Events, models: Sequence[RewardModel | None], plays: Sequence[Play]
    ) -> Decisions:
        found: list[Layer] = [[], []] if events.options.trials else [[]]
        for metric, values, model in zip(
            events.options.metrics, events.metrics, models, strict=True
        ):
            expected = [
                model.expected(at, target.name, plays[at][1]) if model else None
                for at, target in enumerate(self.targets)
            ]
            usual = model.mean_under(events.logger) if model else None
            predicted = frozen(model.logged) if model else None
            outcomes = layers(values, events.count, len(found) > 1)
            for layer, (reward, count) in zip(found, outcomes, strict=True):
                shared = reward, reward, row_weights(count, events), events.cluster, predicted
                layer.append(
                    [
                        RowTerms(
                            metric,
                            events.propensity,
                            probability,
                            *shared,
                            mean,
                            (events.logger, whole) if whole and events.logger else None,
                            events.known_action,
                            usual,
                            logger=events.logger,
                            candidates=events.candidates,
                        )
                        for (probability, whole), mean in zip(plays, expected, strict=True)
                    ]
                )
        return Decisions(events, found)

    def _events(self, batch: Batch, trusting: bool) -> Events:
        return Events(batch, self.settings.events, trusting=trusting)

    def _play(self, target: Target, events: Events) -> Play:
        values = target.read(events)
        return events.chance(values), values if isinstance(values, Distribution) else None

    def _check_weights(self, target: Target, play: Play, events: Events) -> None:
        limit, (probability, whole), faults = self.settings.max_weight, play, events.faults
        if limit and whole and events.logger:
            check_weights(limit, target.name, largest_weights(whole, events.logger), faults)
        elif limit and not faults.trusting:
            check_weights(limit, target.name, probability / events.propensity, faults)


def row_weights(count: np.ndarray | None, events: Events) -> tuple[np.ndarray, np.ndarray] | None:
    if count is None and not events.options.weight:
        return None
    ones = constant(1.0, events.batch.rows)
    return ones if count is None else count, ones if events.weight is None else events.weight


def largest_weights(target: Distribution, logger: Distribution) -> np.ndarray:
    """Over each row's actions."""
    weights = np.empty(logger.totals.size)
    largest_ratios(tuple(target), tuple(logger), weights)
    return weights


def check_weights(limit: float, name: str, weights: np.ndarray, faults: Faults) -> None:
    faults.refuse(
        weights > limit * (1 + MAX_WEIGHT_TOLERANCE),
        f"target {name!r} breaks --max-weight {limit:g}",
        lambda row: f"It is {weights[row]:.6g} times as likely as the logger to play some action.",
    )


def _refuse_lists(batch: Batch, options: EventOptions) -> None:
    for name in (*(metric.name for metric in options.metrics), options.action):
        column = batch.columns.get(name)
        if column is not None and is_list(column) and len(column.flatten()) > batch.rows:
            raise InputError(f"{batch.locate(0)}: column {name!r} holds lists. {CHOOSING_A_SLATE}")
