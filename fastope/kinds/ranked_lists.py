"""A log of ranked lists.

A list's term Σ w r is written as one weight W, whose mean is 1, times one reward. So lists need
no sums of their own, but for smoothing, which acts on each slot.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastope.events.arrays import constant, frozen, is_list, replaced, taken
from fastope.events.entries import repeated
from fastope.events.faults import SKIP_HINT, Faults
from fastope.events.options import Metric
from fastope.events.probabilities import Distribution
from fastope.events.reading import Events
from fastope.events.slots import Slots
from fastope.kernels.layout import MIN_PROPENSITY
from fastope.kernels.slots import divide_within
from fastope.kinds.base import Decisions, LogKind
from fastope.kinds.predictions import Predictions
from fastope.kinds.settings import Settings
from fastope.kinds.single_action import SingleAction, check_weights, row_weights
from fastope.kinds.slot_targets import (
    CONDITIONAL,
    SlotTargets,
    is_by_slot,
    require_known_form,
    slot_columns,
)
from fastope.kinds.terms import RowTerms, SlotTerms
from fastope.logs.batch import Batch, Kind, Request, Split
from fastope.options.kinds import MAX_SLOTS
from fastope.targets.base import Target
from fastope.targets.columns import Choice
from fastope.targets.computed import Function


class _Weights(NamedTuple):
    """A target's weight in each slot is probability / propensity."""

    probability: np.ndarray
    propensity: np.ndarray
    sources: np.ndarray | None = None  # the logged slots whose rewards they weigh, if not their own


class _WithoutPropensity(Events):
    def _read_propensity(self) -> np.ndarray:
        return constant(1.0, self.batch.rows)


def measured(settings: Settings, first: Batch) -> Settings:
    """The settings, with what the log's first batch shows of its lists."""
    by_slot = tuple(
        name
        for name in settings.metric_names
        if settings.slate != "additive"
        and (settings.slate != "whole" or is_list(first.columns[name]))
    )
    settings = replace(settings, metrics_by_slot=by_slot)
    return replace(settings, slots=settings.slots or _longest(settings, first))


def longest_list(settings: Settings, split: Split) -> int:
    skipping = settings.events.on_invalid == "skip"
    request = Request({_leading_column(settings): Kind.NUMBER}, skip_invalid=skipping)
    return max(
        (_longest(settings, each) for each in split.batches(request) if each.rows), default=1
    )


def columns_by_slot(settings: Settings, targets: Sequence[Target]) -> set[str]:
    """Those in which the slots of one list may differ."""
    names = {settings.events.propensity, settings.events.action}
    if settings.slate != "additive":
        names.update(settings.metric_names, *(model.columns for model in settings.models if model))
    return names.union(*(target.columns() for target in targets if is_by_slot(target)))


class RankedLists(LogKind):
    def __post_init__(self) -> None:
        for target in self.targets:
            require_known_form(target, self.settings.slate)

    def request(self) -> Request:
        request = SingleAction(self.settings, self.targets, None).request()
        columns, events = dict(request.columns), self.settings.events
        if self.settings.slate == "position":
            del columns[events.propensity]
        if events.action in request.indexes:  # a list by slot needs no action to index it
            del columns[events.action]
        return replace(request, columns=columns, indexes=frozenset())

    def read(self, batch: Batch, *, trusting: bool) -> Decisions:
        lists = _Lists(self.settings, self.targets, batch)
        layer = [lists.terms(at) for at in range(len(self.settings.metrics))]
        lists.check_slots()
        return Decisions(lists.events, [layer])


class _Lists:
    """One batch. `events` has a row for each list, and `_by_slot` one for each slot."""

    def __init__(self, settings: Settings, targets: Sequence[Target], batch: Batch) -> None:
        self._settings, self._targets, self._slate = settings, targets, settings.slate
        whole = tuple(m for m in settings.events.metrics if m.name not in settings.metrics_by_slot)
        self.events = _WithoutPropensity(batch, replace(settings.events, metrics=whole))
        self._slots = _slots(settings, self.events.faults, settings.slots or MAX_SLOTS)
        self._by_slot = self._slot_events()
        reader = SlotTargets(self._slate, self.events, self._slots, self._by_slot)
        if settings.examination:
            chances = taken(np.array(settings.examination), self._slots.positions)
            sources = [reader.sources(each) for each in targets if isinstance(each, Choice)]
            self._weights = [_Weights(chances, taken(chances, at), at) for at in sources]
        else:
            logged = self._propensities()
            own = (self._given_above(reader.probabilities(target)) for target in targets)
            self._weights = [_Weights(each, logged) for each in own]

    def terms(self, index: int) -> list[RowTerms]:
        """One metric's, for each target."""
        metric, model = self._settings.events.metrics[index], self._settings.models[index]
        in_slots = metric.name in self._settings.metrics_by_slot
        events = self._by_slot if in_slots else self.events
        values = events.metrics[events.options.metrics.index(metric)]
        rewards = values if in_slots else frozen(repeated(values, self._slots.lengths))
        whole = None if in_slots else values
        predictions = model and Predictions(model, events)
        found = []
        for at, target in enumerate(self._targets):
            probability, propensity, sources = self._weights[at]
            terms = RowTerms(metric, propensity, probability, taken(rewards, sources), rewards)
            slots = SlotTerms(self._slots.starts, self._slots.stops, terms)
            rows = self._list_terms(self._settings.metrics[index], slots, whole, target)
            if predictions and whole is not None:
                rows.predicted = predictions.logged
                rows.expected = predictions.expected(at, target.name, None)
            elif predictions:
                expected = predictions.expected(at, target.name, self._distribution(target))
                self._add_model(rows, predictions.logged, expected)
            found.append(rows)
        return found

    def check_slots(self) -> None:
        """Last of all, since a list is bad if anything found a fault in one of its slots."""
        by_slot = self._by_slot
        if by_slot.options.action in by_slot.batch.columns and self._slate != "additive":
            self._slots.refuse_repeats(by_slot.action, by_slot.options.action)
        self._slots.pass_on(by_slot.faults)

    def _list_terms(
        self, metric: Metric, slots: SlotTerms, whole: np.ndarray | None, target: Target
    ) -> RowTerms:
        """`whole` is the lists' reward, unless they have one for each slot."""
        lengths, terms = self._slots.lengths, slots.terms
        ratio, propensity = (terms.probability, terms.propensity), constant(1.0, lengths.size)
        weight, weighed, logged = self._slots.totals(ratio, terms.reward, terms.logged_reward)
        reward = logged = frozen(logged) if whole is None else whole
        if self._slate == "whole":  # each slot has the whole list's chances
            weight, propensity = (taken(each, slots.starts) for each in ratio)
        elif self._slate == "additive":  # the pseudo-inverse estimator's weight
            weight -= lengths - 1
        else:  # W is the mean of the slots' weights, or 1, and the reward is Σ w r / W
            weight = propensity if self._slate == "position" else np.divide(weight, lengths, weight)
            reward = _divided(weighed, weight, metric.low, metric.high)
        if limit := self._settings.max_weight:
            check_weights(limit, target.name, weight / propensity, self.events.faults)
        shared = row_weights(self.events.count, self.events), self.events.cluster
        return RowTerms(metric, propensity, frozen(weight), reward, logged, *shared, slots=slots)

    def _add_model(self, rows: RowTerms, predicted: np.ndarray, expected: np.ndarray) -> None:
        assert rows.slots
        slots, terms = self._slots, rows.slots.terms
        if self._slate == "cascade":  # a slot is reached with the weight of those above it
            above = np.append(1.0, terms.weight[:-1])
            above[slots.starts] = 1.0
            expected = frozen(expected * above)
        terms.predicted, terms.expected = predicted, expected
        assert terms.error is not None
        _, corrections, means = slots.totals(
            (terms.probability, terms.propensity), terms.error, expected
        )
        rows.predicted = frozen(rows.reward - _divided(corrections, rows.weight))
        rows.expected = frozen(means)

    def _distribution(self, target: Target) -> Distribution | None:
        """Over all actions in each slot, where the log has lists of lists."""
        if isinstance(target, Function) or not is_by_slot(target) or self._by_slot.widths is None:
            return None
        values = target.read(self._by_slot)
        return values if isinstance(values, Distribution) else None

    def _slot_events(self) -> Events:
        """Of the entries of the lists by slot, and any other columns that a slot needs."""
        settings, options = self._settings, self._settings.events
        wanted = [name for target in self._targets for name in slot_columns(target, self.events)]
        columns = self.events.batch.columns
        lists = [*settings.metrics_by_slot, *{options.propensity, options.action} & set(columns)]
        for metric, model in zip(options.metrics, settings.models, strict=True):
            if model and metric.name in settings.metrics_by_slot:
                lists += model.columns
        lists += (name for name in wanted if is_list(columns[name]))
        by_list = {*wanted, *filter(None, [options.count])}.difference(lists)
        batch = self._slots.batch(dict.fromkeys(lists), by_list)
        metrics = tuple(each for each in options.metrics if each.name in settings.metrics_by_slot)
        options = replace(options, metrics=metrics, weight=None, cluster=None, candidates=None)
        return (_WithoutPropensity if settings.examination else Events)(batch, options)

    def _propensities(self) -> np.ndarray:
        products = self._given_above(self._by_slot.propensity)
        if self._slate in CONDITIONAL and products.min() < MIN_PROPENSITY:
            cause = f"The list's chance up to here is under {MIN_PROPENSITY:g}. {SKIP_HINT}"
            column = self._settings.events.propensity
            self._by_slot.faults.flag(products < MIN_PROPENSITY, column, cause)
            products = replaced(products, products < MIN_PROPENSITY, 1.0)
        return products

    def _given_above(self, chances: np.ndarray) -> np.ndarray:
        """The chance of all that a slot's reward may depend on."""
        if self._slate not in CONDITIONAL:
            return chances
        products = self._slots.running_product(chances)
        if self._slate == "cascade":
            return products
        return frozen(repeated(products[self._slots.stops - 1], self._slots.lengths))


def _leading_column(settings: Settings) -> str:
    """Its lists say how many slots each row has."""
    return settings.metrics_by_slot[0] if settings.metrics_by_slot else settings.events.propensity


def _slots(settings: Settings, faults: Faults, limit: int) -> Slots:
    return Slots(faults, _leading_column(settings), limit, is_metric=bool(settings.metrics_by_slot))


def _longest(settings: Settings, batch: Batch) -> int:
    return int(_slots(settings, Faults(batch, "skip"), MAX_SLOTS).lengths.max())


def _divided(
    totals: np.ndarray, weights: np.ndarray, low: float = -np.inf, high: float = np.inf
) -> np.ndarray:
    divide_within(totals, frozen(weights), float(low), float(high))
    return frozen(totals)
