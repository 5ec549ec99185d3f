"""From the user's arguments to targets."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from fastope.errors import InputError, flag, whole_number
from fastope.logs.files.uris import public_name
from fastope.logs.log import Log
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
    targets = list(_targets(given, defaults, action))
    if not targets:
        key = "target_action" if "target_action" in defaults else "target"
        fallback: dict[str, Any] = {key: defaults.get(key, key)}
        targets = list(_targets(replace(given, **fallback), defaults, action))
    if len(targets) > MAX_TARGETS:
        raise InputError(f"The limit is {MAX_TARGETS:,} targets in one pass.")
    require_distinct("target", [target.name for target in targets])
    return tuple(targets)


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


def _targets(given: EvaluateOptions, defaults: Mapping[str, str], action: str) -> Iterator[Target]:
    listed = given.target
    for name, item in _named(listed, "policy"):
        if not isinstance(listed, Mapping):
            name = item if isinstance(item, str) else getattr(item, "__name__", name)
        yield _target(name, item, given, defaults)
    for name, item in _named(given.target_policy, "policy"):
        policy = load_policy(item) if is_path(item) else item
        yield _target(name, policy, given, defaults)
    if (uniform := _count("target_uniform", given.target_uniform)) is not None:
        by_slot = uniform == defaults.get("actions_by_slot")
        yield (UniformBySlot if by_slot else Uniform)("uniform", uniform)
    for column in names("target_action", given.target_action):
        yield Choice(column, column, given.epsilon or 0.0, _count("actions", given.actions))
    for column in names("target_scores", given.target_scores):
        yield Scores(column, column, given.temperature or 1.0)
    tables = given.target_table
    if isinstance(tables, Mapping) and not any(map(_is_table, tables.values())):
        tables = [tables]  # a dict of columns
    for name, table in _named(tables, "table"):
        yield Table(name, _open_table(table, given.filesystem), action)


def _target(name: str, item: Any, given: EvaluateOptions, defaults: Mapping[str, str]) -> Target:
    context, version = names("context", given.context) or None, given.target_version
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


def _open_table(table: Any, filesystem: Any) -> Log:
    """A path is on the log's file system, unless file:// says that it is on this machine."""
    is_local = isinstance(table, str) and table.startswith("file://")
    return open_log(table, filesystem=None if is_local else filesystem)


def _is_table(value: Any) -> bool:
    return is_path(value) or isinstance(value, Mapping) or hasattr(value, "columns")


def _count(option: str, value: Any) -> int | str | None:
    if value is None or isinstance(value, str):
        return value
    return whole_number(option, value, 1, 2**53)
