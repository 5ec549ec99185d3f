"""Commands made from declared options."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import MISSING, dataclass
from typing import Annotated, Any, Literal, get_args, get_origin

from cyclopts import Group, Parameter

from fastope.errors import InputError, flag
from fastope.options.base import Option, Options, declared
from fastope.options.spellings import PYTHON_ONLY, Spelling


@dataclass(frozen=True, kw_only=True)
class Scheduler(Options):
    heading = "Running"

    scheduler: str | None = None
    """The address of a Dask scheduler to run on."""

    @contextmanager
    def executor(self) -> Iterator[Any]:
        if self.scheduler:
            from fastope.execution.dask import connect

            with connect(self.scheduler) as client:
                yield client
        else:
            yield None


@dataclass(frozen=True, kw_only=True)
class Destination(Options):
    """The library may return its rows instead, but the command must write them."""

    out: str
    """The file to write: Parquet, unless its name ends in .csv, .jsonl or .arrow."""


def command(*groups: type[Options]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """The command takes the options of these groups, and its function gets one object for each."""
    return lambda body: _command(body, groups)


def _command(body: Callable[..., Any], groups: Sequence[type[Options]]) -> Callable[..., Any]:
    """Options up to any `source` are positional. Of two with one name, the later is shown."""
    options = {
        name: option
        for group in groups
        for name, option in declared(group).items()
        if option.spelling is not PYTHON_ONLY
    }
    positional = list(options)[: list(options).index("source") + 1] if "source" in options else []

    def run(*args: Any, **typed: Any) -> Any:
        if len(args) < len(positional):
            usage = " ".join([body.__name__, *map(str.upper, positional)])
            raise InputError(f"Name what to read, before the options: fastope {usage}...")
        if positional:
            typed |= dict(
                zip(positional, args, strict=False), source=list(args[len(positional) - 1 :])
            )
        given = {name: _parsed(options[name], typed) for name in typed}
        return body(*(group.among(given) for group in groups))

    headings = dict.fromkeys(
        option.group.heading for name, option in options.items() if name not in positional
    )
    panels = {heading: Group(heading, sort_key=at) for at, heading in enumerate(headings)}
    parameters = [
        _argument(name, _help(option, options))
        if name in positional
        else _keyword(option, _help(option, options), panels[option.group.heading])
        for name, option in options.items()
    ]
    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    run.__doc__ = body.__doc__
    return run


def _help(option: Option, options: Mapping[str, Option]) -> str:
    """The first paragraph of its meaning, with the command's other options as flags."""
    text = " ".join(option.meaning.partition("\n\n")[0].split())
    return re.sub(r"`(\w+)`", lambda m: _flag(options[m[1]]) if m[1] in options else m[1], text)


def _argument(name: str, meaning: str) -> inspect.Parameter:
    make = inspect.Parameter
    kind = make.VAR_POSITIONAL if name == "source" else make.POSITIONAL_ONLY
    return make(name, kind, annotation=Annotated[str, Parameter(help=meaning)])


def _keyword(option: Option, meaning: str, panel: Group) -> inspect.Parameter:
    spelling = option.spelling or Spelling(_plain(option.type))
    shown = Parameter(
        name=_flag(option),
        help=meaning,
        metavar=spelling.form,
        group=panel,
        negative=f"--no-{_flag(option)[2:]}" if option.default is True else (),
        consume_multiple=spelling.takes_several,
        allow_leading_hyphen=spelling.type == list[tuple[float, float]],  # as in -inf
        show_default=option.default not in (None, MISSING) and spelling.type is not bool,
    )
    # Once pydantic is imported, as pyiceberg does, cyclopts checks defaults against types.
    hint = spelling.type | None if option.default is None else spelling.type
    kind = inspect.Parameter.KEYWORD_ONLY
    return option.parameter.replace(kind=kind, annotation=Annotated[hint, shown])


def _plain(kind: Any) -> Any:
    """The library checks a choice, and says which one was probably meant."""
    kinds = [kind] if get_origin(kind) is Literal else get_args(kind) or [kind]
    return str if get_origin(kinds[0]) is Literal else kinds[0]


def _flag(option: Option) -> str:
    return (option.spelling and option.spelling.flag) or flag(option.name)


def _parsed(option: Option, typed: dict[str, Any]) -> Any:
    if not (option.spelling and option.spelling.parse):
        return typed[option.name]
    try:
        return option.spelling.parse(typed[option.name], typed)
    except ValueError as error:
        raise InputError(f"{_flag(option)} {error}.") from None
