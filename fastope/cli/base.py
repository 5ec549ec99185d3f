"""Commands made from declared options."""

import inspect
import re
from collections.abc import Callable, Iterator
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


def command(*groups: type[Options]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """The command takes the options of these groups, and its function gets one object for each.

    Arguments up to `source` are positional. Of two options with one name, the later is shown.
    """
    options = {
        name: option
        for group in groups
        for name, option in declared(group).items()
        if option.spelling is not PYTHON_ONLY
    }
    leading = list(options)[: list(options).index("source")]

    def decorate(body: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any, **typed: Any) -> Any:
            typed |= dict(zip(leading, args, strict=False), source=list(args[len(leading) :]))
            if not typed["source"]:
                usage = " ".join([body.__name__, *map(str.upper, leading), "SOURCE..."])
                raise InputError(f"Name what to read, before the options: fastope {usage}")
            given = {name: _parsed(options[name], typed) for name in typed}
            return body(
                *(g.of(**{k: v for k, v in given.items() if k in declared(g)}) for g in groups)
            )

        parameters = list(_parameters(options, leading))
        vars(run)["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        run.__doc__ = body.__doc__
        return run

    return decorate


def _parameters(options: dict[str, Option], leading: list[str]) -> Iterator[inspect.Parameter]:
    def as_flag(name: re.Match[str]) -> str:
        return _flag(options[name[1]]) if name[1] in options else name[1]

    make, headings = inspect.Parameter, dict[str, Group]()
    for name, option in options.items():
        spelling = option.spelling or Spelling(_plain(option.type))
        meaning = re.sub(r"`(\w+)`", as_flag, " ".join(option.meaning.split("\n\n")[0].split()))
        if name in (*leading, "source"):
            kind: Any = make.VAR_POSITIONAL if name == "source" else make.POSITIONAL_ONLY
            yield make(name, kind, annotation=Annotated[str, Parameter(help=meaning)])
            continue
        heading = option.group.heading
        shown = Parameter(
            name=_flag(option),
            help=meaning,
            metavar=spelling.form,
            group=headings.setdefault(heading, Group(heading, sort_key=len(headings))),
            negative=f"--no-{_flag(option)[2:]}" if option.default is True else (),
            consume_multiple=spelling.takes_several,
            allow_leading_hyphen=spelling.type == list[tuple[float, float]],  # as in -inf
            show_default=option.default not in (None, MISSING) and spelling.type is not bool,
        )
        # Once pydantic is imported, as pyiceberg does, cyclopts checks defaults against types.
        hint = spelling.type | None if option.default is None else spelling.type
        yield option.parameter.replace(kind=make.KEYWORD_ONLY, annotation=Annotated[hint, shown])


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
