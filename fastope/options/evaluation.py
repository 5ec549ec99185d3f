"""The options of `evaluate`, `summarize` and `Summary.update`."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from fastope.errors import InputError
from fastope.options.base import Options, declared
from fastope.options.checks import names, one_of, within
from fastope.options.fitting import FittingOptions
from fastope.options.kinds import KindOptions
from fastope.options.periods import period_length
from fastope.options.reading import LogOptions, PredictedSourceOptions, RunOptions, Source
from fastope.options.reporting import ReportOptions
from fastope.options.spellings import (
    PYTHON_ONLY,
    REPEATED,
    TEXT,
    Column,
    Columns,
    ColumnsByMetric,
    CountOrColumn,
    ManyColumns,
    Spelling,
    Typed,
)


def _ratios(option: str, value: Any) -> dict[str, list[str]]:
    ratios = {} if value is None else value
    if not isinstance(ratios, Mapping) or any(len(names(option, x)) != 2 for x in ratios.values()):
        raise InputError(f"{option} is a dict from a name to two metrics, not {value!r:.60}.")
    return {name: list(ratios[name]) for name in names(option, list(ratios))}


def _quotients(texts: list[str], _: Typed) -> dict[str, tuple[str, ...]]:
    found = [re.fullmatch(r"([^=]+?) *= *([^/]+?) */ *([^/]+)", text) for text in texts]
    if not all(found):
        raise ValueError("takes NAME=NUMERATOR/DENOMINATOR")
    return {parts[1]: parts.groups()[1:] for parts in found if parts}


@dataclass(frozen=True, kw_only=True)
class TargetOptions(Options):
    heading = "Targets"

    target: Annotated[Any, REPEATED] = None
    """Columns of a target's probability of the logged action, or of its list over all actions.
    With no target of any kind, the column 'target'.

    Also a policy, a function of a record batch, or a dict of any of these by name."""
    target_policy: Annotated[Any, REPEATED] = None
    """Files of saved policies.

    Also policies themselves, or a dict of either by name."""
    target_uniform: CountOrColumn = None
    """The uniform target over this many actions; or a column that gives their number or list."""
    target_action: Columns = None
    """Columns with a target's chosen action."""
    epsilon: Annotated[float | None, within(0, 1)] = None
    """The chance that `target_action` plays a uniformly random action instead."""
    actions: CountOrColumn = None
    """The number of actions for `epsilon`, or its column, where no list shows it."""
    target_scores: Columns = None
    """List columns of scores, whose softmax is a target."""
    temperature: Annotated[float | None, within(0, math.inf, "()")] = None
    """Divides `target_scores`; 1 by default."""
    target_table: Annotated[Any, REPEATED] = None
    """Files of probabilities or of chosen actions, keyed by columns of the log.

    Also frames, or a dict of either by name."""
    context: ManyColumns = None
    """A policy's context columns, if they are named otherwise than in training; and a fitted
    model's, which are by default the policy's, or else 'context'.

    For a function, the columns that it needs; by default it gets them all."""
    items: Annotated[Any, TEXT] = None
    """A file of items: ids in the column named as the action's, or else in the first, and features
    in the others. They join a policy's own items, or replace those with the same ids. A fitted
    model sees them too.

    Also a frame."""
    target_version: Annotated[str | None, PYTHON_ONLY] = None
    """A tag for a function's behaviour. With it, its summaries can be merged and checkpointed."""


@dataclass(frozen=True, kw_only=True)
class SumOptions(Options):
    """Each is an attribute of a summary's `Settings`, and is saved with it."""

    heading = "What to compute"

    by: Columns = None
    """Report each segment of these columns too."""
    time: Column = None
    """Report each period of this column too: timestamps, dates, ISO text, or numbers in
    `time_unit`. A target that is worse in the latest period is not recommended."""
    every: Annotated[str | None, period_length] = None
    """The length of a period of `time`, in UTC: such as 15min, 1h, 1d (the default), 1w or 1mo."""
    time_unit: Annotated[str | None, one_of("s", "ms", "us", "ns")] = None
    """s, ms, us or ns: the unit of numbers in `time`, which count from the start of 1970."""
    ratio: Annotated[
        Mapping[str, Sequence[str]] | None, _ratios, Spelling(list[str], _quotients, "NAME=A/B")
    ] = None
    """Ratios of two metrics, by name, such as revenue for each click.

    Each is a pair of names: {"rpc": ("revenue", "click")}."""
    max_weight: Annotated[float | None, within(1, math.inf, "[)")] = None
    """No action is more than this many times as likely under a target as under the logger."""


@dataclass(frozen=True, kw_only=True)
class SummaryOptions(SumOptions, KindOptions, FittingOptions):
    """These reach `Settings` in another form."""

    predicted: ColumnsByMetric = None
    """A reward model's column: a list over all actions, or its number for the logged one. With
    several metrics, say for which."""
    expected: ColumnsByMetric = None
    """Beside a number in `predicted`: columns of the model's mean under each target in turn."""
    baseline: Column = None
    """The target that lifts and verdicts are measured against; the logger by default."""
    estimator: Columns = None
    """Compute only these estimates, with no intervals, lift or verdict."""


@dataclass(frozen=True)
class _Logs(Options):
    source: Source
    """Logs (files, patterns, folders, URIs, or - for standard input) or saved summaries.

    Also an Arrow table, a pandas, Polars or Spark frame, a DuckDB relation, a dict of arrays, or
    batches of these."""


@dataclass(frozen=True)
class EvaluateOptions(
    _Logs,
    LogOptions,
    TargetOptions,
    SummaryOptions,
    ReportOptions,
    PredictedSourceOptions,
    RunOptions,
):
    pass


@dataclass(frozen=True)
class UpdateOptions(PredictedSourceOptions, RunOptions):
    source: Source
    """More rows, from any log that `evaluate` takes."""

    @classmethod
    def refuse(cls, name: str) -> None:
        if name in declared(EvaluateOptions):
            raise InputError(f"update reads rows with the summary's own settings, so not {name}=.")
        super().refuse(name)
