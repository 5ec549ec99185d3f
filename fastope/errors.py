"""The error that bad input raises."""

from collections.abc import Collection
from difflib import get_close_matches
from importlib import import_module
from numbers import Integral
from types import ModuleType
from typing import Any


class InputError(ValueError):
    """A log, a saved file or an option cannot be used. The message names the cause."""


def flag(option: str) -> str:
    """As the command line spells it."""
    return f"--{option.replace('_', '-')}"


def require_choice(what: str, value: object, choices: Collection[str]) -> None:
    if isinstance(value, str) and value in choices:
        return
    nearest = get_close_matches(str(value), choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    raise InputError(f"Unknown {what} {value!r}.{hint} Choose from: {', '.join(choices)}.")


def whole_number(name: str, value: Any, low: int, high: int) -> int:
    if not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(
            f"{name} must be a whole number from {low} to {high:,}, not {value!r:.60}."
        )
    return int(value)


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs {module.partition('.')[0]}, from fastope's '{extra}' extra. "
            f'In a clone of fastope, run: pip install ".[{extra}]"'
        ) from error


class UncheckedValue(Exception):
    """A value is out of range, in rows that were taken on trust. Users never see it."""
