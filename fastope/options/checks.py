"""Checks of one option. Each takes its name and value, and returns the value in one plain form."""

from collections.abc import Callable, Mapping, Sequence, Sized
from numbers import Real
from typing import Any

from fastope.errors import InputError, flag, require_choice, whole_number

Check = Callable[[str, Any], Any]


def names(option: str, value: Any) -> tuple[str, ...]:
    """One column name or several, as a tuple."""
    listed = () if value is None else value if isinstance(value, list | tuple) else (value,)
    for name in listed:
        if not isinstance(name, str) or not name:
            raise InputError(f"{option} takes column names, not {name!r:.60}.")
    return tuple(listed)


def one_name(option: str, value: Any) -> str | None:
    listed = names(option, value)
    if len(listed) > 1:
        raise InputError(f"{option} takes one column, not {len(listed)}.")
    return listed[0] if listed else None


def number(option: str, value: Any, low: float, high: float, ends: str = "[]") -> float:
    """`value` as a float, if it lies in the interval that `ends` brackets."""
    if isinstance(value, Real) and not isinstance(value, bool):
        x = float(value)
        is_above = x >= low if ends[0] == "[" else x > low
        is_below = x <= high if ends[1] == "]" else x < high
        if is_above and is_below:
            return x
    raise InputError(
        f"{option} must be a number in {ends[0]}{low:g}, {high:g}{ends[1]}, not {value!r:.60}."
    )


def switch(option: str, value: Any) -> bool:
    if isinstance(value, Sized):  # such as "false", which Python takes for true
        raise InputError(f"{option} is True or False, not {value!r:.60}.")
    return bool(value)


def within(low: float, high: float, ends: str = "[]") -> Check:
    return lambda option, value: number(option, value, low, high, ends)


def one_of(*choices: str) -> Check:
    def check(option: str, value: Any) -> str:
        require_choice(option, value, choices)
        return str.__str__(value)

    return check


def whole(low: int, high: int) -> Check:
    return lambda option, value: whole_number(option, value, low, high)


def count_or_name(option: str, value: Any) -> int | str:
    return value if isinstance(value, str) else whole_number(option, value, 1, 2**53)


def by_metric(option: str, value: Any, metrics: Sequence[str]) -> list[Any]:
    """An option's value for each metric, from one value for all or a dict by name."""
    if not isinstance(value, Mapping):
        return [value] * len(metrics)
    for name in value:
        require_choice(f"metric in {option}:", name, metrics)
    return [value.get(name) for name in metrics]


def require_distinct(what: str, listed: Sequence[str]) -> None:
    for name in listed:
        if listed.count(name) > 1:
            raise InputError(f"The {what} {name!r} is given twice.")


def require_owners(given: Any, **owners: str) -> None:
    """Refuse an option that is given without the one that it modifies."""
    for option, owner in owners.items():
        if getattr(given, option) is not None and not getattr(given, owner):
            raise InputError(f"{flag(option)} applies to {flag(owner)}, which is not given.")


def require_at_most_one(given: Any, *options: str) -> None:
    found = [option for option in options if getattr(given, option) not in (None, False, ())]
    if len(found) > 1:
        raise InputError(f"Give {flag(found[0])} or {flag(found[1])}, not both.")
