"""The `fastope` command. It parses, calls the library and prints."""

import atexit
import errno
import gc
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from cyclopts import App, CycloptsError, Parameter

from fastope.encoding import spell_out_on
from fastope.errors import InputError
from fastope.formatting import printable

BAD_INPUT, INTERRUPTED, BROKEN_PIPE, TERMINATED = 2, 130, 141, 143
# Each command's module loads only when it is run.
_COMMANDS = {
    "evaluate": "Estimate and bound the value of target policies.",
    "merge": "Add saved summaries into one.",
    "simulate": "Write a log whose true values are known.",
    "learn": "Learn a policy from a log, and certify its value.",
    "predict": "Write a policy's probabilities, and drawn actions.",
    "convert": "Write any readable log as Parquet.",
}


class _Terminated(KeyboardInterrupt):
    """SIGTERM unwinds as Ctrl-C does, which saves a checkpoint and removes temporary files."""


def main(arguments: Sequence[str] | None = None) -> int:
    app = App(
        name="fastope",
        help="How would a new policy do? Estimates and guaranteed bounds from logged decisions.",
        default_parameter=Parameter(negative=()),
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    for command, summary in _COMMANDS.items():
        app.command(f"fastope.cli.{command}:{command}", name=command, help=summary)
    # Searching Numba's objects for garbage would take a tenth of its start, and more at the exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    spell_out_on(sys.stdout, sys.stderr)
    try:
        with _unwinding_on_sigterm():
            status = app(arguments, exit_on_error=False, print_error=False)
            sys.stdout.flush()
    except (InputError, CycloptsError) as error:
        return _refuse(str(error))
    except KeyboardInterrupt as interrupt:
        from fastope.parallel.pool import has_stragglers

        status = TERMINATED if isinstance(interrupt, _Terminated) else INTERRUPTED
        if has_stragglers():  # all is saved by now
            os._exit(status)
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        # Python flushes standard output again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return BROKEN_PIPE
        return _refuse(f"Cannot write the output: {error.strerror}.")
    return status or 0


def _refuse(message: str) -> int:
    message = "\n".join(map(printable, message.split("\n")))
    print(f"fastope: {message}", file=sys.stderr)
    return BAD_INPUT


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    def unwind(*_: object) -> None:
        raise _Terminated

    is_main = threading.current_thread() is threading.main_thread()
    before = signal.signal(signal.SIGTERM, unwind) if is_main else None
    try:
        yield
    finally:
        if before is not None:
            signal.signal(signal.SIGTERM, before)
