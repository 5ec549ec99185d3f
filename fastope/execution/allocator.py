"""Letting a Dask worker reuse the memory of one batch for the next.

Dask sets MALLOC_TRIM_THRESHOLD_, under which glibc maps and faults in every NumPy array of a
batch's size anew. That costs a third of the speed. The limits are lifted only while tasks run.
"""

import ctypes
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_DEFAULT_MMAP_THRESHOLD = 2**17
_REUSED_BYTES = 2**25  # the most that glibc itself would settle on
_lock = threading.Lock()
_tasks = 0


@contextmanager
def reusing_memory() -> Iterator[None]:
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    is_untouched = "MALLOC_MMAP_THRESHOLD_" not in os.environ
    if not (trim.isdecimal() and is_untouched and platform.libc_ver()[0] == "glibc"):
        yield
        return
    _count_task(1, int(trim))
    try:
        yield
    finally:
        _count_task(-1, int(trim))


def _count_task(change: int, trim: int) -> None:
    global _tasks
    mallopt = ctypes.CDLL(None).mallopt
    with _lock:
        _tasks += change
        mallopt(_M_TRIM_THRESHOLD, 2 * _REUSED_BYTES if _tasks else trim)
        mallopt(_M_MMAP_THRESHOLD, _REUSED_BYTES if _tasks else _DEFAULT_MMAP_THRESHOLD)
