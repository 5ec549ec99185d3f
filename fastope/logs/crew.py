"""Threads that share a queue of tasks with the thread that waits for the results."""

import atexit
import os
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Lock, Thread, get_ident
from time import monotonic
from typing import Any

# What is read ahead is in memory, so both its items and its bytes are limited.
_AHEAD, _AHEAD_BYTES = 3, 2**24
_STOP_SECONDS, _EXIT_SECONDS = 1, 10
# Threads rest between jobs: a new one, with its cold heap, costs as much as 100,000 rows.
_resting: list[SimpleQueue[Callable[[], None]]] = []
# The shifts that outlasted a failed job. A shift is a lock, held until its helper leaves.
_stragglers: list[Lock] = []


class Task:
    """As much of a Future as a fold needs, at a tenth of the cost. Its result is taken once."""

    def __init__(self, crew: "Crew", call: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self._crew, self._call, self._arguments = crew, call, arguments
        self._outcome: tuple[Any, BaseException | None] = None, None
        self._unfinished = Lock()
        self._unfinished.acquire()
        # The thread that runs it, or None once cancelled: set in one step, whatever Ctrl-C does.
        self._claim: dict[str, int | None] = {}
        self._baton = Lock()
        self._next: Task | None = None

    def result(self) -> Any:
        while self._unfinished.locked() and self._crew.lend_a_hand():
            pass
        with self._unfinished:
            (value, error), self._outcome = self._outcome, (None, None)
        if error:
            raise error
        return value

    def cancel(self) -> None:
        self._claim.setdefault("by", None)

    def abandon(self) -> None:
        """Once this returns, the task is not running and never will."""
        if self._claim.setdefault("by", None) not in (None, get_ident()):
            with self._unfinished:
                pass

    def precede(self, task: "Task") -> bool:
        """Have `task` run after this one. False if it need not wait."""
        self._next = task
        return self._baton.acquire(blocking=False)

    def run(self, catching: type[BaseException]) -> "Task | None":
        """Returns the task that waited for this one."""
        if self._claim.setdefault("by", get_ident()) is None:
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
        self._shifts: list[Lock] = []

    @property
    def is_alone(self) -> bool:
        """For now, so that tasks would only cost time."""
        return not (self._shifts or self._cores)

    def submit(self, call: Callable[..., Any], *arguments: Any, after: Task | None = None) -> Task:
        task = Task(self, call, arguments)
        if after is None or not after.precede(task):
            self._queue.put(task)
            if len(self._shifts) < self._helpers and self._cores:
                self._hire()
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
        self._queue.put(None)
        self._cores += [None] * len(self._shifts)
        if failure is KeyboardInterrupt:
            _free_compiler()
        if failure:
            # A helper may be compiling, or waiting for a server: Ctrl-C must not wait with it.
            _stragglers[:] = [shift for shift in _stragglers + self._shifts if shift.locked()]
            _await(self._shifts, _STOP_SECONDS)

    def _hire(self) -> None:
        try:
            self._cores.pop()
        except IndexError:  # another crew was quicker
            return
        shift = Lock()
        shift.acquire()
        try:
            _start(lambda: self._work(shift))
        except RuntimeError:  # no more threads, as when Python is closing
            if not self._with_caller:
                raise
        else:
            self._shifts.append(shift)

    def _work(self, shift: Lock) -> None:
        while task := self._queue.get():
            while task:
                task = task.run(BaseException)
        self._queue.put(None)  # for the next helper
        shift.release()


def has_stragglers() -> bool:
    """Whether a helper is still at a task of a job that failed. Python will wait a while for it."""
    return any(shift.locked() for shift in _stragglers)


def read_ahead(
    crew: Crew, streams: Sequence[Iterator[Any]], bytes_of: Callable[[Any], int]
) -> list[Generator[Any, None, None]]:
    """The same streams, whose items (never None) the crew produces early. Close each of them."""
    readers = [_ahead(crew, stream, bytes_of, _AHEAD_BYTES // len(streams)) for stream in streams]
    for reader in readers:
        next(reader)
    return readers


def _ahead(
    crew: Crew, items: Iterator[Any], bytes_of: Callable[[Any], int], room: int
) -> Generator[Any, None, None]:
    """Yields once when it is primed, and then the items."""
    coming: deque[Task] = deque()
    item, depth = None, 2
    try:
        while True:
            while len(coming) < depth and not crew.is_alone:
                coming.append(crew.submit(next, items, None, after=coming[-1] if coming else None))
            yield item
            item = coming[0].result() if coming else next(items, None)
            if item is None:
                return
            if coming:
                coming.popleft()
                depth = min(max(room // max(bytes_of(item), 1), 1), _AHEAD)
    finally:
        for task in reversed(coming):
            task.abandon()


def _start(work: Callable[[], None]) -> None:
    try:
        inbox = _resting.pop()
    except IndexError:
        inbox = SimpleQueue()
        Thread(target=_serve, args=(inbox,), name="fastope", daemon=True).start()
    inbox.put(work)


def _serve(inbox: SimpleQueue[Callable[[], None]]) -> None:
    while True:
        inbox.get()()
        _resting.append(inbox)


def _free_compiler() -> None:
    """Ctrl-C can leave this thread holding Numba's lock, for which helpers would wait for ever."""
    if locks := sys.modules.get("numba.core.compiler_lock"):
        while locks.global_compiler_lock.is_locked():  # by this thread
            locks.global_compiler_lock.release()


def _await(shifts: Sequence[Lock], seconds: float) -> None:
    start = monotonic()
    for shift in shifts:
        if shift.acquire(timeout=max(start + seconds - monotonic(), 0)):
            shift.release()


# Arrow and LLVM must not be unloaded under a helper.
atexit.register(_await, _stragglers, _EXIT_SECONDS)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resting.clear)
    os.register_at_fork(after_in_child=_stragglers.clear)
