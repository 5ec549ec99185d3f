"""Options that several commands share, and their translation into the library's arguments."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from typing import Annotated, Any

from cyclopts import Group, Parameter

from fastope.errors import InputError

Columns = Annotated[list[str] | None, Parameter(consume_multiple=True)]
Ranges = Annotated[list[tuple[float, float]] | None, Parameter(allow_leading_hyphen=True)]


def group(name: str, place: int) -> Parameter:
    """Spreads a dataclass into options under one heading."""
    return Parameter(name="*", group=Group(name, sort_key=place))


@group("The log", 1)
@dataclass
class LogOptions:
    reward: list[str] | None = None
    "The reward's column, 'reward' by default. To evaluate several metrics, repeat it."
    cost: list[str] | None = None
    "A column in which lower is better."
    range: Ranges = None
    "LO HI: possible values, once or for each metric. By default 0 1, and -1 0 for a cost."
    missing_reward: list[str] | None = None
    "[METRIC=]VALUE: what a null metric means, such as 0 for no click."
    cap: list[str] | None = None
    "[METRIC=]VALUE: count larger values of the metric as this one."
    propensity: str | None = None
    "The logger's probability of the logged action, or its list over all actions."
    action: str | None = None
    "The logged action: an id, or a place in the lists, from 0."
    candidates: str | None = None
    "A list of the ids that each row's other lists run over."
    log_propensity: bool = False
    "The propensity column holds natural logarithms."
    inverse_propensity: bool = False
    "The propensity column holds 1/p."
    one_based: bool = False
    "Actions count from 1."
    count: str | None = None
    "How many events each row stands for."
    exact_rewards: bool = False
    "Each of a row's counted events had exactly its reward."
    trials: str | None = None
    "A row's number of impressions; goes with --successes."
    successes: list[str] | None = None
    "How many of a row's trials were rewarded."
    weight: str | None = None
    "Sampling weights, 1/(keep rate)."
    cluster: str | None = None
    "The id of the user, or other unit, whose rows are not independent."
    on_invalid: str | None = None
    "'error' (the default), or 'skip' to drop and count bad rows."
    format: str | None = None
    "parquet, arrow, csv, tsv, jsonl, vw or dsjson, if the file's name does not tell."

    def arguments(self) -> dict[str, Any]:
        given = only_given(self)
        metrics = [*(self.reward or ()), *(self.cost or ()), *(self.successes or ())]
        if self.range and len(self.range) not in (1, len(metrics)):
            raise InputError("Give --range once, or once for each metric: rewards, then costs.")
        if self.range:
            several = len(self.range) > 1
            given["range"] = (
                dict(zip(metrics, self.range, strict=True)) if several else self.range[0]
            )
        for option in given.keys() & {"missing_reward", "cap"}:
            values = given[option]
            alone = len(values) == 1 and "=" not in values[0]
            given[option] = as_number(option, values[0]) if alone else named_numbers(option, values)
        return given


@group("Running", 8)
@dataclass
class RunOptions:
    threads: int | None = None
    "Threads to use; all cores by default."
    scheduler: str | None = None
    "The address of a Dask scheduler to run on."

    @contextmanager
    def arguments(self) -> Iterator[dict[str, Any]]:
        with ExitStack() as stack:
            executor = None
            if self.scheduler:
                from fastope.execution.dask import connect

                executor = stack.enter_context(connect(self.scheduler))
            yield {"threads": self.threads, "executor": executor}


def only_given(options: Any) -> dict[str, Any]:
    return {k: v for k, v in asdict(options).items() if v is not None and v is not False}


def named_numbers(option: str, pairs: Iterable[str]) -> dict[str, float]:
    split = [pair.rpartition("=") for pair in pairs]
    if not all(name for name, _, _ in split):
        raise InputError(f"--{option.replace('_', '-')} takes NAME=VALUE.")
    return {name: as_number(option, value) for name, _, value in split}


def as_number(option: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"--{option.replace('_', '-')} takes a number, not {text!r}.") from None
