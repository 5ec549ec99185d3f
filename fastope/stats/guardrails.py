"""Guardrails: metrics that need not improve, but must be shown to lose little.

With m targets, the lift and the baseline's value each get an interval at δ/m. A guardrail rests on
one end of each, so the chance that one is said to hold wrongly, for any target, is at most δ.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import partial

import numpy as np

from fastope.errors import InputError, require_choice
from fastope.kinds.settings import Settings
from fastope.stats.outcomes import MetricOutcomes, sides
from fastope.stats.ratios import RatioOutcomes
from fastope.stats.results import Guardrail, GuardrailVerdict
from fastope.stats.verdicts import VERDICTS

_VERDICTS: tuple[GuardrailVerdict, ...] = (
    "fails",
    "likely fails",
    "undecided",
    "likely holds",
    "holds",
)


def check_guardrails(settings: Settings, margins: Mapping[str, float] | None) -> None:
    for name in margins or ():
        require_choice(
            "metric or ratio in guardrail:", name, [*settings.metric_names, *settings.ratio]
        )
    if margins and settings.estimators:
        raise InputError("--guardrail needs the lift, which --estimator leaves out.")


def guardrail(
    outcomes: MetricOutcomes | RatioOutcomes,
    target: int,
    margin: float,
    delta: float,
) -> Guardrail:
    """For the whole log."""
    analysis, (result,) = outcomes.analyses[target], outcomes.targets[target]
    baseline, shared = analysis.sums.settings.baseline, delta / analysis.peers.comparisons
    (base,), higher_is_better = outcomes.of(baseline), outcomes.higher_is_better
    lift, sizes = outcomes.lift(target, shared), _sizes(outcomes.value(baseline, shared)[:, 0])

    def judge(side: Callable[[float], np.ndarray], least: float, greatest: float) -> int:
        """It must hold for the least size of the baseline's value, or fail for the greatest."""
        strict, lenient = (
            margin and margin * size * (-1) ** higher_is_better for size in (least, greatest)
        )
        return int(side(strict)[0] > 0) - int(side(lenient)[0] < 0)

    strength = 2 * judge(partial(sides, lift, higher_is_better), *sizes)
    if not strength and base.value is not None:
        strength = judge(partial(outcomes.likely, target), *_sizes(base.ci or [base.value] * 2))
    # What is better is within any guardrail.
    own = VERDICTS.index(result.verdict or "undecided") - 2
    loss = -lift[0, 0] if higher_is_better else lift[1, 0]
    share = float(np.divide(loss, sizes[0 if loss > 0 else 1]))
    return Guardrail(
        margin=margin,
        worst_loss=share if np.isfinite(share) else None,
        verdict=_VERDICTS[2 + (max(strength, own) if own > 0 else strength)],
    )


def _sizes(ends: Iterable[float]) -> tuple[float, float]:
    """The least and the greatest absolute value in an interval."""
    low, high = ends
    return np.max([low, -high, 0.0]), np.max([-low, high])
