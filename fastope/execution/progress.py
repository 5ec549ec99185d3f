"""A progress bar on standard error, for a terminal only, once a job has lasted a moment."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_DELAY_SECONDS = 0.4
_REFRESH_SECONDS = 0.1


@contextmanager
def progress_bar(label: str | None, total: float) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes an amount of work just done. A `total` of 0 is unknown."""
    done = 0.0

    def advance(amount: float) -> None:
        nonlocal done
        done += amount

    if label is None or sys.stderr is None or not sys.stderr.isatty():
        yield advance
        return
    finished = threading.Event()
    drawing = threading.Thread(target=_draw, args=(label, total, lambda: done, finished))
    drawing.start()
    try:
        yield advance
    finally:
        finished.set()
        drawing.join()


def _draw(label: str, total: float, done: Callable[[], float], finished: threading.Event) -> None:
    if finished.wait(_DELAY_SECONDS):
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress, TimeElapsedColumn

    with Progress(
        *Progress.get_default_columns(),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as bar:
        task = bar.add_task(escape(label), total=total or None)
        while not finished.wait(_REFRESH_SECONDS):
            bar.update(task, completed=done(), refresh=True)
