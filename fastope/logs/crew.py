"""Threads that share a queue of tasks with the thread that waits for the results."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache
from queue import Empty, SimpleQueue
from threading import Lock
from typing import Any
from weakref import WeakSet

_AHEAD = 3
_STOP_SECONDS = 1
_stragglers: WeakSet[Future[None]] = WeakSet()


class Task:
    """As much of a Future as a fold needs, at a tenth of the cost. Its result is taken once."""

    def __init__(self, crew: "Crew", call: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self._crew, self._call, self._arguments = crew, call, arguments
        self._outcome: tuple[Any, BaseException | None] = None, None
        self._unfinished = Lock()
        self._unfinished.acquire()
        self._claim, self._baton = Lock(), Lock()
        self._next: Task | None = None

    def result(self) -> Any:
        while self._unfinished.locked() and self._crew.lend_a_hand():
            pass
        with self._unfinished:
            (value, error), self._outcome = self._outcome, (None, None)
        if error:
            raise error
        return value

    def cancel(self) -> bool:
        """False if it has begun."""
        return self._claim.acquire(blocking=False)

    def abandon(self) -> None:
        """Once this returns, the task is not running and never will."""
        if not self.cancel():
            with self._unfinished:
                pass

    def precede(self, task: "Task") -> bool:
        """Have `task` run after this one. False if it need not wait."""
        self._next = task
        return self._baton.acquire(blocking=False)

    def run(self, catching: type[BaseException]) -> "Task | None":
        """Returns the task that waited for this one."""
        if not self._claim.acquire(blocking=False):
            return None
        try:
            self._outcome = self._call(*self._arguments), None
        except catching as error:
            self._outcome = None, error
        finally:
            self._arguments = ()
            self._unfinished.release()
        # Of `run` and `precede`, the later one starts the next task.
        return None if self._baton.acquire(blocking=False) else self._next


class Crew:
    def __init__(self, cores: list[None], helpers: int, *, with_caller: bool = True) -> None:
        """`cores` has an entry for each idle one. A helper takes one, up to so many `helpers`."""
        self.size = helpers + with_caller
        self._cores, self._helpers, self._with_caller = cores, helpers, with_caller
        self._queue: SimpleQueue[Task | None] = SimpleQueue()
        self._shifts: list[Future[None]] = []

    @property
    def is_alone(self) -> bool:
        """For now, so that tasks would only cost time."""
        return not (self._shifts or self._cores)

    def submit(self, call: Callable[..., Any], *arguments: Any, after: Task | None = None) -> Task:
        task = Task(self, call, arguments)
        if after is None or not after.precede(task):
            self._queue.put(task)
            if len(self._shifts) < self._helpers and self._cores:
                with suppress(IndexError):  # another crew was quicker
                    self._cores.pop()
                    self._shifts.append(_idle_threads().submit(self._work))
        return task

    def lend_a_hand(self) -> bool:
        """Run a task on the calling thread, if one is ready."""
        with suppress(Empty):
            if self._with_caller and (task := self._queue.get_nowait()):
                if following := task.run(Exception):  # Ctrl-C must not wait its turn
                    self._queue.put(following)
                return True
        return False

    def __enter__(self) -> "Crew":
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        """Let the helpers go. All tasks must have finished or been cancelled, unless one failed."""
        for _ in self._shifts:
            self._queue.put(None)
            self._cores.append(None)
        if failure:
            # A helper may be compiling, or waiting for a server: Ctrl-C must not wait with it.
            _stragglers.update(wait(self._shifts, _STOP_SECONDS).not_done)

    def _work(self) -> None:
        while task := self._queue.get():
            while task:
                task = task.run(BaseException)


def has_stragglers() -> bool:
    """Whether a helper is still at a task of a job that failed. Python would wait for it."""
    return not all(shift.done() for shift in _stragglers)


def read_ahead(crew: Crew, streams: Sequence[Iterator[Any]]) -> list[Generator[Any, None, None]]:
    """The same streams, whose items (never None) the crew produces early. Close each of them."""
    readers = [_ahead(crew, stream) for stream in streams]
    for reader in readers:
        next(reader)
    return readers


def _ahead(crew: Crew, items: Iterator[Any]) -> Generator[Any, None, None]:
    """Yields once when it is primed, and then the items."""
    coming: deque[Task] = deque()
    item: Any = True
    try:
        while item is not None:
            while len(coming) < _AHEAD and not crew.is_alone:
                coming.append(crew.submit(next, items, None, after=coming[-1] if coming else None))
            yield item
            item = coming[0].result() if coming else next(items, None)
            if coming:
                coming.popleft()
    finally:
        for task in reversed(coming):
            task.abandon()


@cache
def _idle_threads() -> ThreadPoolExecutor:
    """Kept between folds: a new thread, with its cold heap, costs as much as 100,000 rows."""
    return ThreadPoolExecutor(2**16, "fastope")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle_threads.cache_clear)
