"""Guardrails: metrics that need not improve, but must be shown to lose little.

With m targets, the lift and the baseline's value each get an interval at δ/m. A guardrail rests on
one end of each, so the chance that one is said to hold wrongly, for any target, is at most δ.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import get_args

import numpy as np

from fastope.errors import InputError, require_choice
from fastope.kinds.settings import Settings
from fastope.stats.ratios import TargetRatio
from fastope.stats.results import Guardrail, GuardrailVerdict
from fastope.stats.target import TargetAnalysis
from fastope.stats.verdicts import VERDICTS, sides

_VERDICTS: tuple[GuardrailVerdict, ...] = get_args(GuardrailVerdict)[::-1]  # the worst first


def check_guardrails(settings: Settings, margins: Mapping[str, float] | None) -> None:
    names = [*settings.metric_names, *settings.ratio]
    for name in margins or ():
        require_choice("metric or ratio in guardrail:", name, names)
    if margins and settings.estimators:
        raise InputError("--guardrail needs the lift, which --estimator leaves out.")


def set_guardrails(targets: TargetAnalysis | TargetRatio, margin: float) -> None:
    """In the results for the whole log. A baseline gets none."""
    if not (baseline := targets.baseline):
        return
    metric, shared = targets.sums.metric, targets.sums.shared_delta
    # If the baseline's value may have either sign, both ends of its interval limit its size.
    ends_used = 2 if metric.low < 0 < metric.high else 1
    lift, higher_is_better = targets.lift_interval(shared), metric.higher_is_better
    sizes = _sizes(baseline.value_interval(shared / ends_used)[:, 0])

    def judge(side: Callable[[float], np.ndarray], least: float, greatest: float) -> np.ndarray:
        """It must hold for the least size of the baseline's value, or fail for the greatest."""
        strict, lenient = (
            margin and margin * size * (-1) ** higher_is_better for size in (least, greatest)
        )
        return (side(strict) > 0) * 1 - (side(lenient) < 0)

    strengths, base = 2 * judge(partial(sides, lift, higher_is_better), *sizes), baseline.results[0]
    if not strengths.all() and base.value is not None:
        likely = judge(targets.likely, *_sizes(base.ci or [base.value] * 2))
        strengths = np.where(strengths, strengths, likely)
    losses = -lift[0] if higher_is_better else lift[1]
    shares = losses / np.where(losses > 0, *sizes)
    for result, strength, share in zip(targets.results, strengths, shares.tolist(), strict=True):
        own = VERDICTS.index(result.verdict or "undecided") - 2
        # What is better is within any guardrail.
        verdict = _VERDICTS[2 + (max(strength, own) if own > 0 else strength)]
        result.guardrail = Guardrail(margin, share if np.isfinite(share) else None, verdict)


def _sizes(ends: Iterable[float]) -> tuple[float, float]:
    """The least and the greatest absolute value in an interval."""
    low, high = ends
    return np.max([low, -high, 0.0]), np.max([-low, high])
