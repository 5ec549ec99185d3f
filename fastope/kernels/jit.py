"""How every kernel is compiled."""

from collections.abc import Callable
from typing import Any

import numba

# Lets sums vectorise, and keeps NaN and infinity meaningful, unlike fastmath=True.
REORDER = {"reassoc", "contract", "nsz"}


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Compile a serial function that releases the GIL, cached on disk where that is possible.

    The cache watches only the file that defines the kernel, so keep its helpers and constants in
    that file, or pass them as arguments.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        settings = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options}
        try:
            return numba.njit(cache=True, **settings)(function)
        except RuntimeError:  # no folder is writable
            return numba.njit(**settings)(function)

    return decorate
