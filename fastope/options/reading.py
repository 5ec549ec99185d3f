"""The options that say where a log is, what its columns hold, and what reads it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Annotated, Any, Literal

from fastope.errors import InputError
from fastope.options.base import Options
from fastope.options.checks import names, one_name, require_distinct, within
from fastope.options.spellings import (
    PYTHON_ONLY,
    REPEATED,
    TEXT,
    ByMetric,
    Column,
    Columns,
    NumberByMetric,
    OptionalPath,
    Spelling,
    Typed,
)
from fastope.storage import FilePath

Source = Annotated[Any, REPEATED]


def _ranges(ranges: list[tuple[float, float]], typed: Typed) -> Any:
    metrics = [name for kind in ("reward", "cost", "successes") for name in typed.get(kind, ())]
    if len(ranges) not in (1, len(metrics)):
        raise ValueError("is given once, or once for each metric: rewards, then costs")
    return dict(zip(metrics, ranges, strict=True)) if len(ranges) > 1 else ranges[0]


def _column_or_constant(option: str, value: Any) -> str | None:
    """A constant is known by its text, since a column of that name comes first."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    return one_name(option, str(value) if is_number else value)


def _sql(option: str, value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise InputError(f'{option} takes SQL as text, such as "day > 3", not {value!r:.60}.')
    return value.strip()


def _named_sql(option: str, value: Any) -> tuple[tuple[str, str], ...] | None:
    """As pairs, which keep their order when they are saved."""
    pairs = list(value.items()) if isinstance(value, Mapping) else value
    if not isinstance(pairs, list | tuple) or any(
        not isinstance(pair, list | tuple) or len(pair) != 2 for pair in pairs
    ):
        raise InputError(f"{option} takes a dict of SQL by name, not {value!r:.60}.")
    require_distinct("derived column", names(option, [name for name, _ in pairs]))
    return tuple((name, _sql(option, text)) for name, text in pairs) or None


def _assignments(typed: list[str], _: Typed) -> list[tuple[str, str]]:
    parts = [each.partition("=") for each in typed]
    if not all(name.strip() and equals for name, equals, _ in parts):
        raise ValueError("takes NAME=SQL")
    return [(name.strip(), text) for name, _, text in parts]


@dataclass(frozen=True, kw_only=True)
class SqlOptions(Options):
    heading = "The log"

    where: Annotated[str | None, _sql, Spelling(form="SQL")] = None
    """A SQL condition, such as "country = 'FR'". Other rows are left out, and counted."""
    derive: Annotated[
        Mapping[str, str] | None, _named_sql, Spelling(list[str], _assignments, "NAME=SQL")
    ] = None
    """New columns, each from a SQL expression of its row. Any option may name them, and so may
    later expressions and `where`."""


@dataclass(frozen=True, kw_only=True)
class MetricOptions(Options):
    heading = "The log"

    reward: Columns = None
    """The reward's column, 'reward' by default. Name several to evaluate each as a metric."""
    cost: Columns = None
    """A column in which lower is better."""
    successes: Columns = None
    """How many of a row's `trials` were rewarded."""
    range: Annotated[
        ByMetric[Sequence[float]] | None, Spelling(list[tuple[float, float]], _ranges, "LO HI")
    ] = None
    """A metric's lowest and highest possible value, either of which may be infinite; one pair, or
    one for each metric. By default 0 to 1, and -1 to 0 for a cost."""
    missing_reward: NumberByMetric = None
    """What a null metric means, such as 0 for no click; one value, or one for each metric."""
    cap: NumberByMetric = None
    """Count a metric's larger values as this one; one value, or one for each metric."""


@dataclass(frozen=True, kw_only=True)
class ColumnOptions(SqlOptions):
    """Each is an attribute of `EventOptions`, and so is saved with a summary."""

    heading = "The log"

    propensity: Annotated[str | float | None, _column_or_constant, TEXT] = None
    """The column of the logger's probability of the logged action, or of its list over all
    actions; 'propensity' by default. Or a constant, such as 0.25."""
    action: Column = None
    """The column of the logged action, 'action' by default: an id, or a place in the lists,
    from 0."""
    candidates: Column = None
    """A list column of the ids that each row's other lists run over."""
    log_propensity: bool = False
    """The propensity column holds natural logarithms."""
    inverse_propensity: bool = False
    """The propensity column holds 1/p."""
    one_based: bool = False
    """Actions count from 1."""
    count: Column = None
    """The column that says how many events each row stands for."""
    exact_rewards: bool = False
    """Each of a row's counted events had exactly its reward."""
    trials: Column = None
    """The column of a row's number of impressions; goes with `successes`."""
    weight: Column = None
    """The column of sampling weights, 1/(keep rate)."""
    max_sampling_weight: Annotated[float | None, within(1, 1e12)] = None
    """No event was kept with a chance under 1 in this many. Guarantees under `weight` need it."""
    cluster: Column = None
    """The id column of the user, or other unit, whose rows are not independent."""
    independent_draws: bool = False
    """Each row's action was drawn afresh, even within a cluster, so guarantees hold by row."""
    on_invalid: Literal["error", "skip"] = "error"
    """'skip' drops and counts bad rows, where 'error' stops at the first."""


@dataclass(frozen=True, kw_only=True)
class LogOptions(MetricOptions, ColumnOptions):
    pass


@dataclass(frozen=True, kw_only=True)
class SourceOptions(Options):
    """The keywords of `open_log`."""

    heading = "The source"

    format: str | None = None
    """parquet, arrow, csv, tsv, jsonl, vw or dsjson, if a file's name does not tell."""
    filesystem: Annotated[Any, PYTHON_ONLY] = None
    """A PyArrow or fsspec file system on which the paths lie."""


@dataclass(frozen=True, kw_only=True)
class PredictedSourceOptions(SourceOptions):
    predictions: OptionalPath = None
    """Vowpal Wabbit's predictions file for this log, read as the column 'target'."""


@dataclass(frozen=True, kw_only=True)
class ThreadOptions(Options):
    heading = "Running"

    threads: int | None = None
    """Threads to use; all cores by default."""


@dataclass(frozen=True, kw_only=True)
class EngineOptions(ThreadOptions):
    executor: Annotated[Any, PYTHON_ONLY] = None
    """A Dask client, a Spark session or a concurrent.futures executor that reads the files."""


@dataclass(frozen=True, kw_only=True)
class RunOptions(EngineOptions):
    checkpoint: OptionalPath = None
    """A folder in which to keep progress, and from which to resume."""


@dataclass(frozen=True)
class ConvertOptions(SqlOptions, PredictedSourceOptions, ThreadOptions):
    heading = "Options"

    source: Source
    """Files, patterns, folders or URIs, or - for standard input.

    Also any table, frame or batches that `evaluate` takes."""
    out: Annotated[FilePath, TEXT]
    """The file to write: Parquet, unless it ends in .arrow, .csv, .tsv or .jsonl."""
