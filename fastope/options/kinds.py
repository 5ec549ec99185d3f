"""The options that say what a row's decision is, if it is not one action out of a few."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastope.errors import InputError
from fastope.options.base import Options
from fastope.options.checks import number, require_owners, whole, within
from fastope.options.spellings import Column, Spelling, Typed, as_number

MAX_SLOTS = 200
Slate = Literal["whole", "cascade", "independent", "additive", "position"]
CHOOSING_A_SLATE = (
    "If rows are ranked lists, say with --slate what a slot's reward depends on: anything (whole), "
    "its item and those above (cascade), its item alone (independent), or its item's appeal and "
    "its position (position). If a list has one reward that adds up over slots, use additive."
)


def _examination(option: str, value: Any) -> tuple[float, ...]:
    if not (isinstance(value, Collection) and 0 < len(value) <= MAX_SLOTS):
        raise InputError(f"{option} takes a number for each slot, and {MAX_SLOTS} at most.")
    return tuple(number(f"Each {option}", each, 1e-6, 1) for each in value)


def _numbers(texts: list[str], _: Typed) -> list[float]:
    return [as_number(part) for text in texts for part in text.split(",")]


def _action_range(option: str, value: Any) -> tuple[float, float]:
    if not isinstance(value, Sequence) or len(value) != 2:
        raise InputError(f"{option} takes two numbers, low and high, not {value!r:.60}.")
    low = number(f"The low end of {option}", value[0], -1e40, 1e40)
    return low, number(f"The high end of {option}", value[1], low, 1e40, "(]")


@dataclass(frozen=True, kw_only=True)
class SlateOptions(Options):
    heading = "Lists, continuous actions and groups"

    slate: Slate | None = None
    """Each row is a ranked list, with its propensities, actions, targets and rewards as lists by
    slot. A slot's reward depends on: anything ('whole'); its item and those above ('cascade'); its
    item alone ('independent'); its item's appeal times `examination` ('position'). Under
    'additive' a list has one reward, a sum of slot effects."""
    examination: Annotated[
        Sequence[float] | None,
        _examination,
        Spelling(list[str], _numbers, "P", takes_several=True),
    ] = None
    """For the 'position' model: each slot's chance of being looked at, from the top."""
    impression: Column = None
    """The log has a row for each slot, and this column holds the id of its list."""
    position: Column = None
    """With `impression`: the column that numbers a list's slots; 'position' if there is one, and
    otherwise they come in the order of their rows."""


@dataclass(frozen=True, kw_only=True)
class KindOptions(SlateOptions):
    slots: Annotated[int | None, whole(1, MAX_SLOTS)] = None
    """The most slots that a list may have; by default as many as the log's longest."""
    density: bool = False
    """Actions are numbers, and `propensity` and `target` are densities."""
    bandwidth: Annotated[float | None, within(1e-40, math.inf, "[)")] = None
    """With `density`: `target_action` is spread evenly over this distance on each side."""
    action_range: Annotated[
        Sequence[float] | None, _action_range, Spelling(tuple[float, float], form="LO HI")
    ] = None
    """With `density`: the lowest and the highest possible action."""
    item_group: Column = None
    """A column of `items`. Weights compare the chances of the logged item's group, not its own."""


def require_slate_options(given: SlateOptions) -> None:
    require_owners(given, impression="slate", position="impression")
    if (given.slate == "position") != bool(given.examination):
        raise InputError("--slate position and --examination go together.")
