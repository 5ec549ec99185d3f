"""From the user's arguments to targets."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from fastope.errors import InputError, flag
from fastope.logs.files.uris import public_name
from fastope.logs.sources import open_log
from fastope.options.checks import names, require_distinct
from fastope.options.evaluation import EvaluateOptions
from fastope.policies.base import Policy
from fastope.policies.loading import load_policy
from fastope.storage import is_path
from fastope.targets.base import Target
from fastope.targets.columns import Choice, Probabilities, Scores, Uniform, UniformBySlot
from fastope.targets.computed import Function, PolicyTarget
from fastope.targets.table import Table

MAX_TARGETS = 1000


def make_targets(
    given: EvaluateOptions, defaults: Mapping[str, str], action: str
) -> tuple[Target, ...]:
    for option, owner in (("epsilon", "target_action"), ("temperature", "target_scores")):
        if getattr(given, option) is not None and not (getattr(given, owner) or owner in defaults):
            raise InputError(f"{flag(option)} applies to {flag(owner)}, which is not given.")
    targets = [
        *_given_targets(given, defaults),
        *_column_targets(given, defaults),
        *_table_targets(given, action),
    ] or [_default_target(given, defaults)]
    if len(targets) > MAX_TARGETS:
        raise InputError(f"The limit is {MAX_TARGETS:,} targets in one pass.")
    require_distinct("target", [target.name for target in targets])
    return tuple(targets)


def _default_target(given: EvaluateOptions, defaults: Mapping[str, str]) -> Target:
    if column := defaults.get("target_action"):
        return Choice(column, column, given.epsilon or 0.0, given.actions)
    column = defaults.get("target", "target")
    return Probabilities(column, column)


def _given_targets(given: EvaluateOptions, defaults: Mapping[str, str]) -> Iterator[Target]:
    for name, item in _named(given.target, "policy"):
        if not isinstance(given.target, Mapping):
            name = item if isinstance(item, str) else getattr(item, "__name__", name)
        yield _target(name, item, given, defaults)
    for name, item in _named(given.target_policy, "policy"):
        yield _target(name, load_policy(item) if is_path(item) else item, given, defaults)


def _column_targets(given: EvaluateOptions, defaults: Mapping[str, str]) -> Iterator[Target]:
    if (actions := given.target_uniform) is not None:
        by_slot = actions == defaults.get("actions_by_slot")
        yield (UniformBySlot if by_slot else Uniform)("uniform", actions)
    for column in given.target_action or ():
        yield Choice(column, column, given.epsilon or 0.0, given.actions)
    for column in given.target_scores or ():
        yield Scores(column, column, given.temperature or 1.0)


def _table_targets(given: EvaluateOptions, action: str) -> Iterator[Target]:
    tables = given.target_table
    if isinstance(tables, Mapping) and not any(map(_is_table, tables.values())):
        tables = [tables]  # a dict of columns
    for name, table in _named(tables, "table"):
        # A path is on the log's file system, unless file:// says that it is on this machine.
        is_local = isinstance(table, str) and table.startswith("file://")
        log = open_log(table, filesystem=None if is_local else given.filesystem)
        yield Table(name, log, action)


def _target(name: str, item: Any, given: EvaluateOptions, defaults: Mapping[str, str]) -> Target:
    context, version = given.context or None, given.target_version
    if isinstance(item, str):
        return Probabilities(name, item)
    if isinstance(item, Policy):
        if given.items is not None and item.source.catalogue:
            item = item.with_items(given.items, filesystem=given.filesystem)
        # Only the policy's own column has the features that it scores.
        usual = None if item.source.fields else defaults.get("candidates")
        offered = given.candidates or usual or item.source.column
        return PolicyTarget(name, item, context, offered, given.fresh)
    if callable(item):
        return Function(name, item, context, None if version is None else str(version))
    hint = " Pass its .policy." if isinstance(getattr(item, "policy", None), Policy) else ""
    raise InputError(
        f"A target is a column's name, a policy or a function, not {type(item).__name__}.{hint}"
    )


def _named(value: Any, default: str) -> list[tuple[str, Any]]:
    """One item, a list or a dict, as named items. A file is named after its stem."""
    if isinstance(value, Mapping):
        return list(zip(names("A dict of targets", list(value)), value.values(), strict=True))
    items = [] if value is None else value if isinstance(value, list | tuple) else [value]
    numbered = len(items) > 1
    return [
        (_stem(item) or (f"{default}_{place}" if numbered else default), item)
        for place, item in enumerate(items, 1)
    ]


def _stem(item: Any) -> str:
    path = os.path.normpath(public_name(os.fsdecode(item))) if is_path(item) else ""
    return os.path.basename(path).partition(".")[0]


def _is_table(value: Any) -> bool:
    return is_path(value) or isinstance(value, Mapping) or hasattr(value, "columns")
