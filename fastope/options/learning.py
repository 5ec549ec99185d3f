"""The options of `learn` and `predict`."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

from fastope.options.base import Options
from fastope.options.checks import whole, within
from fastope.options.kinds import SlateOptions
from fastope.options.reading import (
    EngineOptions,
    LogOptions,
    Source,
    SourceOptions,
    SqlOptions,
    ThreadOptions,
)
from fastope.options.spellings import TEXT, Column, ManyColumns, OptionalPath, Spelling, Typed
from fastope.storage import FilePath

if TYPE_CHECKING:
    from fastope.policies.base import Policy


def _count_or_ids(names: list[str], _: Typed) -> Any:
    are_whole = all(name.removeprefix("-").isdecimal() and str(int(name)) == name for name in names)
    ids = [int(name) for name in names] if are_whole else names
    return ids[0] if are_whole and len(ids) == 1 else ids


@dataclass(frozen=True, kw_only=True)
class PolicyOptions(Options):
    heading = "The policy"

    context: ManyColumns = None
    """One list column ('context' by default), or plain columns of numbers, booleans and text."""
    categorical: ManyColumns = None
    """Columns of the context or of the items whose numbers are names of categories."""
    items: Annotated[Any, TEXT] = None
    """A file of items: ids in the column named as the action's, or else in the first, and features
    in the others. The policy then scores those features, and so can rank new items.

    Also a frame."""
    actions: Annotated[int | Sequence[int | str] | None, Spelling(list[str], _count_or_ids)] = None
    """The number of actions, or each one's id. By default, the log's actions."""
    policy: str | None = None
    """gaussian, mixed-logit or softmax, which are linear; or trees, which needs the 'models' extra.
    By default the prior's, or softmax; gaussian for pac-bayes."""
    prior: Annotated["Policy | FilePath | None", TEXT] = None
    """A policy to start from and stay near. It must not have been fitted to this log."""
    fresh: bool = False
    """The prior saw none of this log's events. Needed where its training rows are hard to
    recognise."""


@dataclass(frozen=True, kw_only=True)
class TrainingOptions(Options):
    heading = "Training"

    certificate: Literal["holdout", "pac-bayes"] = "holdout"
    """'holdout' certifies on rows that training never saw, and 'pac-bayes' on those that it did."""
    objective: str | None = None
    """advantage (the default), smoothed, ls (the default for pac-bayes), catoni, bernstein or
    london."""
    alpha: Annotated[float | None, within(0, 1)] = None
    """Fixes the α of the objective 'smoothed'."""
    lam: Annotated[float | None, within(1e-12, 100)] = None
    """Fixes a bound's λ."""
    delta: Annotated[float, within(1e-100, 0.5, "[)")] = 0.05
    """The error probability of each certificate."""
    holdout: Annotated[float, within(0, 0.9, "(]")] = 0.15
    """The share of the log that is held out to certify."""
    explore: Annotated[float, within(0, 1)] = 0.05
    """The share of rows in which the policy plays any offered action with equal probability, so
    that its log can judge a successor."""
    sharpen: bool = True
    """Make a hold-out policy play its best action nearly whenever it does not explore."""
    seed: int = 0
    """Decides which rows are held out."""
    memory_mb: Annotated[float, within(0, math.inf)] = 1000
    """Megabytes of decoded rows to keep between passes."""
    model_rows: Annotated[int, whole(1000, 10**8)] = 1_000_000
    """Trees are fitted to a sample of about this many rows at most, or of what fits `memory_mb`."""


@dataclass(frozen=True)
class LearnOptions(
    LogOptions, SlateOptions, PolicyOptions, TrainingOptions, SourceOptions, EngineOptions
):
    heading = "Options"

    source: Source
    """Logs: files, patterns, folders, URIs, or - for standard input.

    Also any table, frame or batches that `evaluate` takes."""


@dataclass(frozen=True)
class PredictOptions(SqlOptions, SourceOptions, ThreadOptions):
    heading = "Options"

    policy: Annotated["Policy | FilePath", TEXT]
    """A saved policy.

    Or the policy itself."""
    source: Source
    """Tables of contexts: files, patterns, folders, URIs, or - for standard input.

    Also a matrix, or any table, frame or batches that `evaluate` takes."""
    _: KW_ONLY
    out: OptionalPath = None
    """The file to write: Parquet, unless its name ends in .csv, .jsonl or .arrow."""
    context: ManyColumns = None
    """The context columns, if they are named otherwise than in training."""
    keep: ManyColumns = None
    """Columns to copy to the output, such as ids."""
    candidates: Column = None
    """A list column of the ids on offer in each row, or of structs of an id and its features. By
    default the one that the policy was learned with, if the source has it."""
    items: Annotated[Any, TEXT] = None
    """A file of items to add to the policy's own, or to replace those with the same ids.

    Also a frame."""
    k: Annotated[int | None, whole(1, 1000)] = None
    """Draw a list of up to this many distinct actions, each propensity conditional on those
    above it."""
    seed: int | None = None
    """Repeats the draws, for tests. By default each call draws afresh."""
    on_invalid: Literal["error", "skip"] = "error"
    """Under 'skip', a row with a bad context keeps its place and gets nulls."""
