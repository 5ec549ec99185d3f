"""The `fastope` command. It parses, calls the library and prints."""

import os
import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Parameter

from fastope.errors import InputError

BAD_INPUT, INTERRUPTED, BROKEN_PIPE = 2, 130, 141
# Each command's module loads only when it is run.
_COMMANDS = {
    "evaluate": ("evaluate", "Estimate and bound the value of target policies."),
    "merge": ("evaluate", "Add saved summaries into one."),
    "simulate": ("simulate", "Write a log whose true values are known."),
    "learn": ("learn", "Learn a policy from a log, and certify its value."),
    "predict": ("learn", "Write a policy's probabilities, and drawn actions."),
    "convert": ("convert", "Write any readable log as Parquet."),
}


def main(arguments: Sequence[str] | None = None) -> int:
    app = App(
        name="fastope",
        help="How would a new policy do? Estimates and guaranteed bounds from logged decisions.",
        default_parameter=Parameter(negative=()),
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    for command, (module, summary) in _COMMANDS.items():
        app.command(f"fastope.cli.{module}:{command}", name=command, help=summary)
    try:
        status = app(arguments, exit_on_error=False, print_error=False)
        sys.stdout.flush()
    except (InputError, CycloptsError) as error:
        message = "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(error))
        print(f"fastope: {message}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        from fastope.execution.threads import has_stragglers

        if has_stragglers():  # all is saved by now
            os._exit(INTERRUPTED)
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKEN_PIPE
    return status or 0
