"""Groups of options, and the public calls that take them.

A group is a frozen dataclass, and groups combine by inheritance. A field is an option:

    delta: Annotated[float, within(0, 1)] = 0.05
    "What it means. A second paragraph would be left out of the command's help."

`Annotated` may hold a check and a `Spelling`.
"""

import ast
import inspect
import sys
import textwrap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import MISSING, fields
from functools import cache, wraps
from itertools import pairwise
from typing import (
    Annotated,
    Any,
    ClassVar,
    Concatenate,
    Literal,
    NamedTuple,
    ParamSpec,
    Self,
    TypeVar,
    get_args,
    get_origin,
)

from fastope.errors import require_choice
from fastope.options.checks import Check, one_of, switch
from fastope.options.spellings import Spelling

P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S")
G = TypeVar("G", bound="Options")


class Options:
    """Checked whenever it is made, so a check must accept its own result."""

    heading: ClassVar[str] = "Options"  # in the command's help
    # Of a public call: its arguments as they were passed, without defaults.
    given: Mapping[str, Any]

    def __post_init__(self) -> None:
        for option in declared(type(self)).values():
            value = getattr(self, option.name)
            if option.check and value is not option.default:
                object.__setattr__(self, option.name, option.check(option.name, value))

    @classmethod
    def of(cls, *args: Any, **kwargs: Any) -> Self:
        """From a user's arguments."""
        known = declared(cls)
        for name in kwargs:
            if name not in known:
                cls.refuse(name)
        options = cls(*args, **kwargs)
        object.__setattr__(options, "given", dict(zip(known, args, strict=False)) | kwargs)
        return options

    @classmethod
    def among(cls, given: Mapping[str, Any]) -> Self:
        """From those of these arguments that it declares."""
        return cls.of(**{name: value for name, value in given.items() if name in declared(cls)})

    @classmethod
    def refuse(cls, name: str) -> None:
        require_choice("option", name, declared(cls))

    def values(self, group: type["Options"]) -> dict[str, Any]:
        """The options of one group among these, by name."""
        return {name: getattr(self, name) for name in declared(group)}

    def given_of(self, *groups: type["Options"]) -> dict[str, Any]:
        return {k: v for k, v in self.given.items() if any(k in declared(g) for g in groups)}


class Option(NamedTuple):
    name: str
    group: type[Options]  # that declares it
    type: Any
    default: Any  # MISSING if it is required
    is_positional: bool
    check: Check | None
    spelling: Spelling | None

    @property
    def meaning(self) -> str:
        return _docstrings(self.group.__module__).get((self.group.__name__, self.name), "")

    @property
    def parameter(self) -> inspect.Parameter:
        make = inspect.Parameter
        kind = make.POSITIONAL_OR_KEYWORD if self.is_positional else make.KEYWORD_ONLY
        default = make.empty if self.default is MISSING else self.default
        return make(self.name, kind, default=default, annotation=self.type)


def declared(options: type) -> dict[str, Option]:
    """Positional options first, then group by group. A subclass may narrow an option's type."""
    return _declared(options)


@cache
def _declared(options: type) -> dict[str, Option]:
    field = {each.name: each for each in fields(options)}
    found: dict[str, Option] = {}
    for group in _groups(options):
        for name, hint in inspect.get_annotations(group).items():
            if name in field and name not in found:
                kind, *extras = get_args(hint) if get_origin(hint) is Annotated else (hint,)
                check = next(filter(callable, extras), None) or _check_of_type(kind)
                spelling = next((x for x in reversed(extras) if isinstance(x, Spelling)), None)
                default, is_positional = field[name].default, not field[name].kw_only
                found[name] = Option(name, group, kind, default, is_positional, check, spelling)
    return dict(sorted(found.items(), key=lambda item: not item[1].is_positional))


def _groups(options: type) -> Iterator[Any]:
    for base in options.__bases__:
        yield from _groups(base)
    yield options


def _check_of_type(kind: Any) -> Check | None:
    if kind is bool:
        return switch
    literals = [each for each in (kind, *get_args(kind)) if get_origin(each) is Literal]
    return one_of(*get_args(literals[0])) if literals else None


@cache
def _docstrings(module: str) -> dict[tuple[str, str], str]:
    """By class and attribute. Editors show an attribute's docstring, but Python drops it."""
    try:
        tree = ast.parse(inspect.getsource(sys.modules[module]))
    except OSError:  # installed without its source
        return {}
    found = {}
    for group in (node for node in tree.body if isinstance(node, ast.ClassDef)):
        for pair in pairwise(group.body):
            match pair:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    found[group.name, name] = inspect.cleandoc(text)
    return found


def takes(options: Callable[P, G]) -> Callable[[Callable[[G], R]], Callable[P, R]]:
    """Callers pass the options one by one, and the function gets them checked, as one object."""
    return lambda body: _public(body, options)


def method_takes(
    options: Callable[P, G],
) -> Callable[[Callable[[S, G], R]], Callable[Concatenate[S, P], R]]:
    """As `takes`, after `self`."""
    return lambda body: _public(body, options)


def _public(body: Callable[..., Any], options: Any) -> Any:
    signature, listed = inspect.signature(body), declared(options).values()
    own = list(signature.parameters.values())[:-1]

    @wraps(body)
    def call(*args: Any, **kwargs: Any) -> Any:
        return body(*args[: len(own)], options.of(*args[len(own) :], **kwargs))

    signature = signature.replace(parameters=own + [option.parameter for option in listed])
    vars(call)["__signature__"] = signature
    call.__annotations__ = {option.name: option.type for option in listed}
    call.__annotations__["return"] = signature.return_annotation
    about, heading, examples = (inspect.getdoc(body) or "").partition("\n\nExamples\n")
    entries = (f"{each.name}\n{textwrap.indent(each.meaning, '    ')}" for each in listed)
    call.__doc__ = "\n".join([about, "\nParameters\n----------", *entries]) + heading + examples
    return call
