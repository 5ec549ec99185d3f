"""Each form of a target, as the probability of the item that each slot of a logged list holds."""

import numpy as np

from fastope.errors import InputError
from fastope.events.arrays import Lists, frozen, number_lists, replaced
from fastope.events.entries import entries_from, entries_of
from fastope.events.faults import SKIP_HINT
from fastope.events.ids import ids
from fastope.events.reading import Events
from fastope.events.slots import Slots
from fastope.kernels.slots import plackett_luce
from fastope.logs.arrays import pooled
from fastope.options.kinds import Slate
from fastope.targets.base import Target
from fastope.targets.columns import (
    Choice,
    Probabilities,
    Scores,
    Uniform,
    UniformBySlot,
    action_counts,
)
from fastope.targets.computed import Function, PolicyTarget

CONDITIONAL = "whole", "cascade"  # their probabilities are given the slots above


def require_known_form(target: Target, slate: Slate | None) -> None:
    name = f"Target {target.name!r}"
    if slate == "position" and not isinstance(target, Choice):
        raise InputError(f"{name}: the position model needs a ranking, from --target-action.")
    if isinstance(target, Choice) and target.epsilon and slate != "additive":
        raise InputError(f"{name}: --epsilon could repeat an item. Give probabilities by slot.")
    if isinstance(target, Scores | PolicyTarget) and slate not in CONDITIONAL:
        raise InputError(
            f"{name} draws its list item by item, and the chance of an item in a slot then has no "
            "closed form. Use --slate cascade or whole, or give probabilities by slot."
        )


def slot_columns(target: Target, events: Events) -> list[str]:
    """Those that it reads slot by slot. A function computes its column first."""
    if isinstance(target, Function):
        return [target.add_column(events)]
    return list(target.columns()) if is_by_slot(target) else []


def is_by_slot(target: Target) -> bool:
    return isinstance(target, UniformBySlot) or not isinstance(
        target, Scores | Uniform | PolicyTarget
    )


class SlotTargets:
    """`lists` has a row for each list, and `by_slot` one for each slot."""

    def __init__(self, slate: Slate | None, lists: Events, slots: Slots, by_slot: Events) -> None:
        self._slate, self._lists, self._slots, self._by_slot = slate, lists, slots, by_slot

    def probabilities(self, target: Target) -> np.ndarray:
        if isinstance(target, Scores):
            return self._plackett_luce(target)
        if isinstance(target, PolicyTarget):
            return self._of_policy(target)
        if isinstance(target, Uniform) and not is_by_slot(target):
            return self._uniform(target.actions)
        if isinstance(target, Choice) and self._slate != "additive":
            self._ranking(target)
        if isinstance(target, Function):
            target = Probabilities(target.name, target.column)
        return self._by_slot.chance(target.read(self._by_slot))

    def sources(self, target: Choice) -> np.ndarray:
        """For each slot of the target's ranking, the logged slot that held its item."""
        slots = self._slots
        logged = Lists(self._by_slot.action, slots.starts, slots.stops)
        found = entries_of(self._ranking(target), slots.lengths, logged)
        if found.min() >= 0:
            return found
        cause = f"The position model can only reorder the items that were shown. {SKIP_HINT}"
        self._by_slot.faults.flag(found < 0, target.column, cause)
        return np.where(found < 0, np.arange(slots.size), found)

    def _ranking(self, target: Choice) -> np.ndarray:
        codes = ids(target.column, self._by_slot.faults)
        self._slots.refuse_repeats(codes, target.column)
        return codes

    def _uniform(self, actions: int | str) -> np.ndarray:
        lengths, counts = self._slots.lengths, action_counts(actions, self._lists)
        if self._slate != "additive":
            cause = "A list of distinct items cannot have more slots than there are actions."
            self._lists.faults.flag(counts < lengths, f"--target-uniform {actions}", cause)
            counts = np.maximum(counts, lengths)
        left = entries_from(counts, lengths, -1 if self._slate in CONDITIONAL else 0)
        return frozen(np.divide(1.0, left, pooled(left.size)))

    def _plackett_luce(self, target: Scores) -> np.ndarray:
        lists, slots, column = self._lists, self._slots, target.column
        scores = number_lists(column, lists.faults)
        widths = scores.lengths
        if offered := lists.candidates:
            cause = f"It needs a score for each of the row's candidates. {SKIP_HINT}"
            lists.faults.flag(widths != offered.lengths, column, cause)
            places = entries_of(self._by_slot.action, slots.lengths, offered)
            places = places - offered.starts[slots.rows]
            why = f"That id must stand exactly once in the row's {lists.options.candidates!r}."
        else:
            places = self._by_slot.action - lists.options.one_based
            why = f"That is no place in {column!r}. For ids, name their list with --candidates."
        outside = (places < 0) | (places >= widths[slots.rows])
        self._by_slot.faults.flag(outside, lists.options.action, why)
        chances, spare = pooled(slots.size), np.empty(widths.max() + 1)
        places = frozen(places, np.int64)
        plackett_luce(slots.offsets, places, tuple(scores), target.temperature, spare, chances)
        cause = "Scores are finite, or -inf to rule an item out, and must leave one for each slot."
        lists.faults.flag(np.isnan(chances[slots.starts]), column, f"{cause} {SKIP_HINT}")
        return replaced(chances, np.isnan(chances), 0.0)

    def _of_policy(self, target: PolicyTarget) -> np.ndarray:
        """As it serves a list: each slot is drawn from the candidates that are left."""
        policy, slots = target.policy, self._slots
        inputs = target.inputs(self._lists)
        offered = policy.with_candidates(inputs).candidates
        assert offered
        entries = entries_of(self._by_slot.action, slots.lengths, offered.lists)
        scores, chances = policy.batch_scores(inputs), np.zeros(slots.size)
        for position in range(slots.lengths.max()):
            here = (slots.positions == position) & (entries >= 0)
            chances[here] = policy.list_probabilities(scores, offered.offsets)[entries[here]]
            scores[entries[here]] = np.nan
        return frozen(chances)
