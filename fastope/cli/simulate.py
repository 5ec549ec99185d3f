"""`fastope simulate`."""

import inspect
from json import dumps
from typing import Annotated, Any

from cyclopts import Parameter

from fastope import simulation


def simulate(
    *,
    out: str,
    context: Annotated[bool, Parameter(negative="--no-context")] = True,
    json: bool = False,
    **options: Any,
) -> None:
    log = simulation.simulate(out=out, context=context, **options)
    print(dumps(log.to_dict(), indent=2) if json else log)


def _adopt_library_options() -> None:
    """Give the command the library function's options, defaults and help, plus its own."""
    own = inspect.signature(simulate).parameters
    library = inspect.signature(simulation.simulate).parameters
    options = [
        option.replace(kind=option.KEYWORD_ONLY)
        for option in {**library, **own}.values()
        if option.kind != option.VAR_KEYWORD
    ]
    simulate.__signature__ = inspect.Signature(options)  # type: ignore[attr-defined]
    simulate.__annotations__ = {option.name: option.annotation for option in options}
    about = (inspect.getdoc(simulation.simulate) or "").partition("\n\nExamples")[0]
    simulate.__doc__ = f"{about}\njson\n    Print the values as JSON."


_adopt_library_options()
