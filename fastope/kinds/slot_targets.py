"""Each form of a target, as the probability of the item that each slot of a logged list holds."""

import numpy as np

from fastope.errors import InputError
from fastope.events.arrays import Lists, frozen, number_lists, replaced
from fastope.events.faults import SKIP_HINT
from fastope.events.ids import ids
from fastope.events.reading import Events
from fastope.events.slots import Slots
from fastope.kernels.slots import find_in_rows, plackett_luce
from fastope.logs.arrays import pooled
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


def require_known_form(target: Target, slate: str) -> None:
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

    def __init__(self, slate: str, lists: Events, slots: Slots, by_slot: Events) -> None:
        self._slate, self._lists, self._slots, self._by_slot = slate, lists, slots, by_slot

    def probabilities(self, target: Target) -> np.ndarray:
        if isinstance(target, Scores):
            scores = number_lists(target.column, self._lists.faults)
            with np.errstate(over="ignore"):
                scores = scores._replace(values=frozen(scores.values / target.temperature))
            return self._plackett_luce(scores, target.column)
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
        slots, offsets = self._slots, self._slots.offsets
        logged = Lists(self._by_slot.action, offsets[:-1], offsets[1:])
        places = self._places(self._ranking(target), logged)
        cause = f"The position model can only reorder the items that were shown. {SKIP_HINT}"
        self._by_slot.faults.flag(places < 0, target.column, cause)
        return offsets[slots.rows] + np.maximum(places, 0)

    def _ranking(self, target: Choice) -> np.ndarray:
        codes = ids(target.column, self._by_slot.faults)
        self._slots.refuse_repeats(codes, target.column)
        return codes

    def _uniform(self, actions: int | str) -> np.ndarray:
        slots, counts = self._slots, action_counts(actions, self._lists)
        if self._slate != "additive":
            cause = "A list of distinct items cannot have more slots than there are actions."
            self._lists.faults.flag(counts < slots.lengths, f"--target-uniform {actions}", cause)
        left = counts[slots.rows] - slots.positions * (self._slate in CONDITIONAL)
        return frozen(1.0 / np.maximum(left, 1))

    def _plackett_luce(self, scores: Lists, column: str) -> np.ndarray:
        lists, slots, widths = self._lists, self._slots, scores.lengths
        if lists.candidates:
            cause = f"It needs a score for each of the row's candidates. {SKIP_HINT}"
            lists.faults.flag(widths != lists.candidates.lengths, column, cause)
            places = self._places(self._by_slot.action, lists.candidates)
            why = f"That id must stand exactly once in the row's {lists.options.candidates!r}."
        else:
            places = self._by_slot.action - lists.options.one_based
            why = f"That is no place in {column!r}. For ids, name their list with --candidates."
        outside = (places < 0) | (places >= widths[slots.rows])
        self._by_slot.faults.flag(outside, lists.options.action, why)
        chances, spare = pooled(slots.size), np.empty(widths.max() + 1)
        plackett_luce(slots.offsets, frozen(places, np.int64), tuple(scores), spare, chances)
        cause = "Scores are finite, or -inf to rule an item out, and must leave one for each slot."
        lists.faults.flag(np.isnan(chances[slots.offsets[:-1]]), column, f"{cause} {SKIP_HINT}")
        return replaced(chances, np.isnan(chances), 0.0)

    def _of_policy(self, target: PolicyTarget) -> np.ndarray:
        """As it serves a list: each slot is drawn from the candidates that are left."""
        policy, slots = target.policy, self._slots
        inputs = target.inputs(self._lists)
        offered = policy.with_candidates(inputs).candidates
        assert offered
        places = self._places(self._by_slot.action, offered.lists)
        entries = np.where(places < 0, -1, offered.offsets[slots.rows] + places)
        scores, chances = policy.batch_scores(inputs), np.zeros(slots.size)
        for position in range(slots.lengths.max()):
            here = (slots.positions == position) & (entries >= 0)
            chances[here] = policy.list_probabilities(scores, offered.offsets)[entries[here]]
            scores[entries[here]] = np.nan
        return frozen(chances)

    def _places(self, codes: np.ndarray, among: Lists) -> np.ndarray:
        places = pooled(codes.size, np.int64)
        find_in_rows(self._slots.offsets, codes, tuple(among), places)
        return places
