"""How the command line spells what Python gives as a list, a dict or a union of types."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias, TypeVar

from fastope.options.checks import count_or_name, names, one_name
from fastope.storage import FilePath

T = TypeVar("T")
Names = str | Sequence[str]
ByMetric: TypeAlias = T | Mapping[str, T]
Typed = Mapping[str, Any]  # every option on the command line, before any is parsed


@dataclass(frozen=True)
class Spelling:
    """An option of type bool, int, float, str or Literal needs none."""

    # What the command line holds: a list is given by repeating the option.
    type: Any = str
    # From that to the library's value. The message of its ValueError follows the option's name.
    parse: Callable[[Any, Typed], Any] | None = None
    form: str | None = None  # shown in the help, such as "NAME=VALUE"
    flag: str | None = None  # if it is not named as in Python
    takes_several: bool = False  # values after one flag


PYTHON_ONLY = Spelling(None)
TEXT, REPEATED = Spelling(), Spelling(list[str])


def as_number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"takes a number, not {text!r}") from None


def named_numbers(pairs: list[str], _: Typed) -> dict[str, float]:
    split = [pair.rpartition("=") for pair in pairs]
    if not all(name for name, _, _ in split):
        raise ValueError("takes NAME=VALUE")
    return {name: as_number(value) for name, _, value in split}


def _number_by_metric(values: list[str], typed: Typed) -> ByMetric[float]:
    is_alone = len(values) == 1 and "=" not in values[0]
    return as_number(values[0]) if is_alone else named_numbers(values, typed)


def _columns_by_metric(values: list[str], _: Typed) -> ByMetric[Names]:
    if not all("=" in value for value in values):
        return values
    columns: dict[str, list[str]] = {}
    for metric, _equals, column in (value.partition("=") for value in values):
        columns.setdefault(metric, []).append(column)
    return columns


def _number_or_column(text: str, _: Typed) -> int | str:
    return int(text) if text.removeprefix("-").isdecimal() else text


Column = Annotated[str | None, one_name]
Columns = Annotated[Names | None, names, REPEATED]
ManyColumns = Annotated[Names | None, names, Spelling(list[str], takes_several=True)]
CountOrColumn = Annotated[
    int | str | None, count_or_name, Spelling(str, _number_or_column, "K|COLUMN")
]
OptionalPath = Annotated[FilePath | None, TEXT]
NumberByMetric = Annotated[
    ByMetric[float] | None, Spelling(list[str], _number_by_metric, "[METRIC=]VALUE")
]
ColumnsByMetric = Annotated[
    ByMetric[Names] | None, Spelling(list[str], _columns_by_metric, "[METRIC=]COLUMN")
]
