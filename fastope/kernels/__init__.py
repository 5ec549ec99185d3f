"""Numba loops, which never see Arrow.

A submodule loads when it is first used as an attribute, so that code which only merges or reports
can name its kernels without importing Numba.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import Any


def __getattr__(name: str) -> Any:
    # To name a function, pickle asks every module for it.
    if name.startswith("_") or not find_spec(f"{__name__}.{name}"):
        raise AttributeError(name)
    return import_module(f"{__name__}.{name}")
