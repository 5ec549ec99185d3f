"""Running tasks side by side, and taking their results in order with bounded memory."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from fastope.errors import InputError

S = TypeVar("S")


@dataclass(frozen=True)
class Refusal:
    """An error as a value, because engines wrap exceptions, or retry them."""

    error: Exception


def attempt(work: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return work(*arguments)
    except InputError as error:
        return Refusal(type(error)(*error.args))  # without its traceback and its cause


def accept(outcome: Any) -> Any:
    if isinstance(outcome, Refusal):
        raise outcome.error
    return outcome


def in_order(
    submit: Callable[[S], Any], tasks: Iterable[S], window: Callable[[], int]
) -> Generator[tuple[S, Any], None, None]:
    """Each task with its result. `submit` returns a future; at most `window()` are held."""
    running: deque[tuple[S, Any]] = deque()
    try:
        for task in errors_last(tasks):
            if isinstance(task, Refusal):
                while running:
                    yield _oldest(running)
                accept(task)
            else:
                running.append((task, submit(task)))
            while len(running) >= window():
                yield _oldest(running)
        while running:
            yield _oldest(running)
    finally:
        for _, future in running:
            future.cancel()


def errors_last(tasks: Iterable[S]) -> Generator[S | Refusal, None, None]:
    """A failure to make a task must wait its turn: an earlier task may fail too."""
    try:
        yield from tasks
    except Exception as error:
        yield Refusal(error)


def _oldest(running: deque[tuple[S, Any]]) -> tuple[S, Any]:
    task, future = running[0]
    outcome = future.result()
    running.popleft()
    return task, accept(outcome)
