"""Streaming off-policy evaluation and learning, with guaranteed bounds."""

from importlib import import_module
from typing import Any

from fastope.errors import InputError

__version__ = "0.1.0.dev0"

# Numba takes most of a second to import, so each name loads on first use. Editors and type
# checkers read __init__.pyi.
_HOMES = {
    "Fit": "learning.fit",
    "GaussianPolicy": "policies.linear",
    "MixedLogitPolicy": "policies.linear",
    "Report": "report.result",
    "SoftmaxPolicy": "policies.linear",
    "Summary": "evaluation",
    "bandit_log": "learning.labelled",
    "convert": "conversion",
    "evaluate": "evaluation",
    "learn": "learning.learner",
    "load": "evaluation",
    "load_policy": "policies.loading",
    "merge": "evaluation",
    "predict": "learning.prediction",
    "simulate": "simulation",
    "summarize": "evaluation",
}
__all__ = ["InputError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fastope' has no attribute {name!r}")
    found = globals()[name] = getattr(import_module(f"fastope.{_HOMES[name]}"), name)
    return found


def __dir__() -> list[str]:
    return __all__
