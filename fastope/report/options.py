"""The options that report: none of them needs another pass over the log."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypedDict, Unpack

from fastope.errors import InputError, require_choice
from fastope.events.options import number
from fastope.stats.smoothing import SELECTIONS
from fastope.summary.terms import TERMS


class ReportArguments(TypedDict, total=False):
    delta: float
    alpha: float | None
    lam: float | None
    kl: float
    params: Mapping[str, float] | None
    selection: str


@dataclass(frozen=True)
class ReportOptions:
    delta: float
    lam: float | None
    kl: float
    parameters: dict[str, float]  # by estimator; α is that of "smoothed"
    selection: str


def report_options(**given: Unpack[ReportArguments]) -> ReportOptions:
    parameters = {}
    params = given.get("params") or {}
    if not isinstance(params, Mapping):
        raise InputError(f"params is a dict from estimator to number, not {params!r:.60}.")
    for name, value in params.items():
        require_choice("estimator with a parameter:", name, TERMS)
        parameters[name] = TERMS[name].checked(f"The parameter of {name}", value)
    if given.get("alpha") is not None:
        alpha = TERMS["smoothed"].checked("alpha", given["alpha"])
        if parameters.setdefault("smoothed", alpha) != alpha:
            raise InputError("alpha and the parameter of smoothed are one number, given as two.")
    lam, selection = given.get("lam"), given.get("selection", "mse")
    require_choice("selection", selection, SELECTIONS)
    return ReportOptions(
        delta=number("delta", given.get("delta", 0.05), 1e-100, 1, "[)"),
        lam=None if lam is None else number("lam", lam, 1e-50, 1e50),
        kl=number("kl", given.get("kl", 0.0), 0, 1e50),
        parameters=parameters,
        selection=selection,
    )


DEFAULT_OPTIONS = report_options()
