"""The options that report: none of them needs another pass over the log."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal

from fastope.errors import InputError
from fastope.options.base import Options
from fastope.options.checks import number, within
from fastope.options.spellings import Spelling, named_numbers


def _by_estimator(option: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise InputError(f"{option} is a dict from estimator to number, not {value!r:.60}.")
    return dict(value)


def _margins(option: str, value: Any) -> dict[str, float]:
    if not isinstance(value, Mapping):
        raise InputError(f"{option} is a dict from metric to share, not {value!r:.60}.")
    what = "The guardrail on {}, where 0.02 means 2%,"
    return {name: number(what.format(name), share, 0, 1, "[)") for name, share in value.items()}


@dataclass(frozen=True, kw_only=True)
class ReportOptions(Options):
    heading = "The report"

    delta: Annotated[float, within(1e-100, 1, "[)")] = 0.05
    """The error probability of each interval."""
    guardrail: Annotated[
        Mapping[str, float] | None, _margins, Spelling(list[str], named_numbers, "METRIC=SHARE")
    ] = None
    """Metrics or ratios that need not improve, but must be shown to worsen by less than this share
    of the baseline's value, such as 0.02."""
    alpha: Annotated[float | None, within(0, 1)] = None
    """The exponent of 'smoothed' and of the PAC-Bayes bound; chosen from the data by default."""
    lam: Annotated[float | None, within(1e-50, 1e50)] = None
    """The PAC-Bayes bound's λ; chosen from the data by default."""
    kl: Annotated[float, within(0, 1e50)] = 0.0
    """The PAC-Bayes bound's KL term, which is 0 for a target fixed beforehand."""
    params: Annotated[
        Mapping[str, float] | None,
        _by_estimator,
        Spelling(list[str], named_numbers, "ESTIMATOR=VALUE", flag="--param"),
    ] = None
    """Parameters by estimator, such as 10 for clipped."""
    fresh: bool = False
    """These rows are new to the learned policies. Guarantees need this where a policy's training
    rows are too alike to be recognised. A summary that is read with it keeps it."""
    selection: Literal["mse", "slope"] = "mse"
    """How other parameters are chosen: 'mse' or 'slope'."""

    @cached_property
    def parameters(self) -> dict[str, float]:
        """By estimator; α is that of "smoothed"."""
        parameters = dict(self.params or {})
        if self.alpha is not None and parameters.setdefault("smoothed", self.alpha) != self.alpha:
            raise InputError("alpha and the parameter of smoothed are one number, given as two.")
        return parameters
