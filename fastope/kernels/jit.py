"""How every kernel is compiled."""

import zlib
from collections.abc import Callable
from functools import cache, update_wrapper
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
from numba import extending

# Lets sums vectorise, and keeps NaN and infinity meaningful, unlike fastmath=True.
REORDER = {"reassoc", "contract", "nsz"}
intrinsic: Any = extending.intrinsic  # whose callers do not pass the first argument
_DEFAULTS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


class Kernel:
    """A function that is compiled under a name of its own for each signature.

    In Numba's cache, processes that compile one name at once can file one signature's code under
    another, and then read integers as floats.
    """

    def __init__(self, function: Any, options: dict[str, Any]) -> None:
        update_wrapper(self, function)
        self.py_func, self._options = function, options
        self._by_form: dict[Any, Any] = {}
        self._by_name: dict[str, Any] = {}
        self.within_kernels = numba.njit(**options)(function)

    def __call__(self, *arguments: Any) -> Any:
        form = _form(arguments)
        if form not in self._by_form:
            self._by_form[form] = self._dispatcher(arguments)
        return self._by_form[form](*arguments)

    def _dispatcher(self, arguments: tuple[Any, ...]) -> Any:
        function = self.py_func
        signature = zlib.crc32(repr([numba.typeof(each) for each in arguments]).encode())
        name = f"{function.__name__}_{_stamp():x}_{signature:x}"
        copy = FunctionType(function.__code__, function.__globals__, name, function.__defaults__)
        copy.__qualname__ = name
        try:
            compiled = numba.njit(cache=True, **self._options)(copy)
        except RuntimeError:  # no folder is writable
            compiled = numba.njit(**self._options)(copy)
        return self._by_name.setdefault(name, compiled)


@extending.typeof_impl.register(Kernel)
def _type_of_kernel(value: Kernel, context: Any) -> Any:
    return extending.typeof_impl(value.within_kernels, context)


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Compile a serial function that releases the GIL, cached on disk where that is possible."""
    return lambda function: Kernel(function, _DEFAULTS | options)


def helper(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """For a function that allocates nothing and that only kernels call. It is cached with them.

    Each literal argument compiles it anew, so pass np.int64(0), not 0.
    """
    return numba.njit(**_DEFAULTS | {"_nrt": False, "no_cpython_wrapper": True} | options)


def _form(values: tuple[Any, ...]) -> tuple[Any, ...]:
    """What decides the signature. It is ten times as quick to find as Numba's own types."""
    return tuple(
        [
            (value.dtype, value.ndim, value.flags.num)
            if type(value) is np.ndarray
            else (type(value), _form(value))
            if isinstance(value, tuple)
            else type(value)
            for value in values
        ]
    )


@cache
def _stamp() -> int:
    """Numba's cache watches only a kernel's own file, so the others go into its name."""
    return sum(zlib.crc32(path.read_bytes()) for path in Path(__file__).parent.glob("*.py"))
