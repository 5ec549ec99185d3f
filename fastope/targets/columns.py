"""Targets that the log's own columns define."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fastope.errors import InputError
from fastope.events.arrays import (
    constant,
    frozen,
    is_list,
    list_parts,
    marked,
    number_lists,
    numbers,
    replaced,
)
from fastope.events.entries import entries_from, packed, repeated
from fastope.events.faults import SKIP_HINT
from fastope.events.ids import ids, narrow_ids
from fastope.events.options import MAX_COUNT
from fastope.events.probabilities import Distribution, distribution, probabilities, totals_of
from fastope.events.reading import Events
from fastope.kernels.checks import mark_outside
from fastope.kernels.lists import below_maximum
from fastope.kernels.targets import chances_of_choice
from fastope.logs.arrays import pooled
from fastope.logs.batch import MAX_ACTIONS, Kind
from fastope.targets.base import Target
from fastope.targets.support import Support


@dataclass
class _FromColumns(Target):
    """Its identity holds all of it, so a saved summary can rebuild it."""

    kind: ClassVar[str]
    name: str

    def identity(self) -> dict[str, Any]:
        return {"kind": self.kind, **vars(self)}


@dataclass
class Probabilities(_FromColumns):
    kind = "probabilities"
    needs_action = False
    column: str

    def columns(self) -> dict[str, Kind]:
        return {self.column: Kind.NUMBER}

    def read(self, events: Events) -> np.ndarray | Distribution:
        column, faults = self.column, events.faults
        if not is_list(events.batch.columns[column]):
            return probabilities(numbers(column, faults), column, faults)
        lists = number_lists(column, faults)
        events.place(lists.lengths, column)
        return distribution(lists, column, faults)


@dataclass
class Uniform(_FromColumns):
    kind = "uniform"
    needs_action = False
    actions: int | str

    def columns(self) -> dict[str, Kind]:
        return _count_column(self.actions)

    def read(self, events: Events) -> np.ndarray | Distribution:
        if events.widths is None:
            return _shared_out(1.0, self.actions, events)
        counts = action_counts(self.actions, events)
        events.place(frozen(counts, np.int64), f"--target-uniform {self.actions}")
        widths = frozen(events.widths, np.int64)
        starts = frozen(np.zeros_like(widths), np.int64)
        return Distribution(constant(1.0, int(widths.max())), starts, widths, frozen(counts))

    def support(self, events: Events, actions: np.ndarray) -> list[Support]:
        return [_evenly(1.0, self.actions, events, actions)]

    def support_size(self, actions: int) -> int:
        return self.actions if isinstance(self.actions, int) else actions


class UniformBySlot(Uniform):
    """Its column gives the number of actions on offer in each slot of a ranked list."""

    kind = "uniform_by_slot"


@dataclass
class Choice(_FromColumns):
    """Plays the action in `column`, or with probability `epsilon` any action uniformly."""

    kind = "action"
    column: str
    epsilon: float
    actions: int | str | None

    def columns(self) -> dict[str, Kind]:
        return _count_column(self.actions) | {self.column: Kind.ID}

    def read(self, events: Events) -> np.ndarray | Distribution:
        chosen = narrow_ids(self.column, events.faults)
        if events.widths is not None:
            lengths = events.widths
            if self.actions is not None:
                lengths = frozen(action_counts(self.actions, events), np.int64)
            events.place(lengths, f"--actions {self.actions}")
            places = events.place_of(frozen(chosen, np.int64), self.column)
            return self._over_lists(events.widths, places)
        if self.epsilon and self.actions is None:
            raise InputError("--epsilon needs the number of actions: give --actions.")
        floor = None if self.actions is None else _shared_out(self.epsilon, self.actions, events)
        logged, chances = narrow_ids(events.options.action, events.faults), pooled(chosen.size)
        chances_of_choice(chosen, logged, floor, 1.0 - self.epsilon, chances)
        return frozen(chances)

    def support(self, events: Events, actions: np.ndarray) -> list[Support]:
        parts = [Support.certain(ids(self.column, events.faults), 1.0 - self.epsilon)]
        if self.epsilon and self.actions is not None:
            parts.append(_evenly(self.epsilon, self.actions, events, actions))
        return parts

    def support_size(self, actions: int) -> int:
        return 1 + bool(self.epsilon) * (self.actions if isinstance(self.actions, int) else actions)

    def _over_lists(self, widths: np.ndarray, chosen: np.ndarray) -> Distribution:
        widths = np.maximum(widths, 1)  # a row without actions is already a fault
        values = repeated(self.epsilon / widths, widths)
        lists = packed(values, widths)
        values[lists.starts + chosen] += 1 - self.epsilon
        return Distribution(*lists, constant(1.0, widths.size))


@dataclass
class Scores(_FromColumns):
    """The softmax of a list of scores."""

    kind = "scores"
    column: str
    temperature: float

    def columns(self) -> dict[str, Kind]:
        return {self.column: Kind.NUMBER}

    def read(self, events: Events) -> Distribution:
        scores = number_lists(self.column, events.faults)
        lengths = scores.lengths
        events.place(lengths, self.column)
        values = pooled(lengths.sum())
        below_maximum(tuple(scores), values)
        if self.temperature != 1:
            with np.errstate(over="ignore"):
                values /= self.temperature
        np.exp(values, out=values)
        lists = packed(values, lengths)
        totals = totals_of(lists)
        cause = f"Each action needs a finite score, or -inf to rule it out. {SKIP_HINT}"
        if (bad := marked(mark_outside, totals, 1.0, np.inf)) is not None:
            events.faults.flag(bad, self.column, cause)
            totals = replaced(totals, bad, 1.0)
        return Distribution(*lists, totals)


def rebuild(identity: dict[str, Any]) -> Target:
    fields = dict(identity)
    kinds = {kind.kind: kind for kind in (Probabilities, Uniform, UniformBySlot, Choice, Scores)}
    kind = fields.pop("kind")
    if kind not in kinds:
        raise InputError(
            f"Target {identity['name']!r} is a {kind}, which a saved summary does not hold. "
            "Summarize the new rows with that target, and add the two summaries."
        )
    return kinds[kind](**fields)


def _count_column(actions: int | str | None) -> dict[str, Kind]:
    return {actions: Kind.ID} if isinstance(actions, str) else {}


def _shared_out(chance: float, actions: int | str, events: Events) -> np.ndarray:
    """Each action's equal share of `chance`, in each row."""
    if not isinstance(actions, str):
        return constant(chance / actions, events.batch.rows)
    return frozen(np.divide(chance, action_counts(actions, events), pooled(events.batch.rows)))


def _evenly(chance: float, actions: int | str, events: Events, known: np.ndarray) -> Support:
    """Over the log's own ids if there are as many, and else over those from 0 (or 1)."""
    counts = action_counts(actions, events).astype(np.int64)
    if (counts == len(known)).all():
        return Support.over(known, counts.size, constant(chance / known.size, int(counts.sum())))
    places = events.action - events.options.one_based
    events.faults.refuse(
        (places < 0) | (places >= counts) | (counts > MAX_ACTIONS),
        events.options.action,
        lambda row: (
            f"A fitted model must know the {counts[row]:,} actions that a target spreads over, and "
            f"the log shows {len(known):,}. List them with --candidates, or with --items."
        ),
    )
    codes = entries_from(np.full(counts.size, events.options.one_based), counts)
    return Support(counts, codes, repeated(chance / counts, counts))


def action_counts(actions: int | str, events: Events) -> np.ndarray:
    """As floats: from a number, a column of numbers, or the lengths of a list column."""
    if not isinstance(actions, str):
        return constant(float(actions), events.batch.rows)
    if is_list(events.batch.columns[actions]):
        _, starts, stops = list_parts(actions, events.faults)
        counts = frozen(stops - starts)
    else:
        counts = numbers(actions, events.faults)
    bad = ~((counts >= 1) & (counts <= MAX_COUNT) & (counts == np.floor(counts)))
    events.faults.flag(bad, actions, f"A number of actions, 1 or more, is needed. {SKIP_HINT}")
    return replaced(counts, bad, 1.0) if bad.any() else counts
