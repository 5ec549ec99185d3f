"""Streaming off-policy evaluation and learning, with guaranteed bounds."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fastope.errors import InputError

if TYPE_CHECKING:
    from fastope.conversion import convert
    from fastope.evaluation import Summary, evaluate, load, merge, summarize
    from fastope.learning.fit import Fit
    from fastope.learning.labelled import bandit_log
    from fastope.learning.learner import learn
    from fastope.learning.prediction import predict
    from fastope.policies.linear import GaussianPolicy, MixedLogitPolicy, SoftmaxPolicy
    from fastope.policies.loading import load_policy
    from fastope.report.result import Report
    from fastope.simulation import simulate

__version__ = "0.1.0.dev0"

# Numba takes most of a second to import, so each name loads on first use.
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

__all__ = [
    "Fit",
    "GaussianPolicy",
    "InputError",
    "MixedLogitPolicy",
    "Report",
    "SoftmaxPolicy",
    "Summary",
    "bandit_log",
    "convert",
    "evaluate",
    "learn",
    "load",
    "load_policy",
    "merge",
    "predict",
    "simulate",
    "summarize",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fastope' has no attribute {name!r}")
    found = globals()[name] = getattr(import_module(f"fastope.{_HOMES[name]}"), name)
    return found


def __dir__() -> list[str]:
    return __all__
