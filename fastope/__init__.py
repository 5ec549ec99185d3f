"""Streaming off-policy evaluation and learning, with guaranteed bounds."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fastope.errors import InputError

if TYPE_CHECKING:
    from fastope.evaluation import Summary, evaluate, load, summarize
    from fastope.report.result import Report
    from fastope.simulation import simulate

# Numba takes most of a second to import, so each name loads on first use.
_HOMES = {
    "Report": "report.result",
    "Summary": "evaluation",
    "evaluate": "evaluation",
    "load": "evaluation",
    "simulate": "simulation",
    "summarize": "evaluation",
}

__all__ = ["InputError", "Report", "Summary", "evaluate", "load", "simulate", "summarize"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fastope' has no attribute {name!r}")
    return getattr(import_module(f"fastope.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
