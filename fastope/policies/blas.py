"""Keeps BLAS on one thread: its own would fight the fold's, and change the bits of a sum."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

_lock = threading.Lock()
_limits = ExitStack()
_holders = 0


@contextmanager
def serial_blas() -> Iterator[None]:
    """The limit is the whole process's, so the last thread to leave lifts it."""
    global _holders
    with _lock:
        if not _holders:
            _limits.enter_context(_controller().limit(limits=1, user_api="blas"))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _limits.close()


@cache
def _controller() -> Any:
    import scipy.linalg  # noqa: F401 (loads the BLAS that Numba calls, so that it is found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
