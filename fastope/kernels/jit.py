"""How every kernel is compiled."""

import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
from numba.core.caching import FunctionCache

# Lets sums vectorise, and keeps NaN and infinity meaningful, unlike fastmath=True.
REORDER = {"reassoc", "contract", "nsz"}


class _CheckedCache(FunctionCache):
    """Processes that compile at once can file one signature's code under another.

    Numba would run it, and read integers as floats.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        found = super().load_overload(sig, target_context)
        return found if found and found.signature.args == tuple(sig) else None


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Compile a serial function that releases the GIL, cached on disk where that is possible."""

    def decorate(function: Callable[..., Any]) -> Any:
        function.__qualname__ += _stamp_of_imports(function.__globals__)
        settings = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options}
        compiled = numba.njit(**settings)(function)
        with suppress(RuntimeError):  # no folder is writable
            compiled._cache = _CheckedCache(function)
        return compiled

    return decorate


def helper(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """As `kernel`, for a function that allocates nothing and that only kernels call.

    Each literal argument compiles it anew, so pass np.int64(0), not 0.
    """
    return kernel(_nrt=False, no_cpython_wrapper=True, **options)


def _stamp_of_imports(names: dict[str, Any]) -> str:
    """Numba's cache watches only a kernel's own file, but it keeps each name apart."""
    homes = {
        value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
        for value in names.values()
    }
    ours = (home for home in homes - {names["__name__"]} if str(home).startswith(__package__))
    return f"_{sum(map(_checksum, ours)):x}"


@cache
def _checksum(module: str) -> int:
    return zlib.crc32(Path(sys.modules[module].__file__ or "").read_bytes())
