"""Guardrails: metrics that need not improve, but must be shown to lose little.

With m targets, the lift and the baseline's value each get an interval at δ/m. A guardrail rests on
one end of each, so the chance that one is said to hold wrongly, for any target, is at most δ.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from fastope.errors import InputError, require_choice
from fastope.stats.columns import as_arrays
from fastope.stats.outcomes import MetricOutcomes, likely_ends, sides
from fastope.stats.ratios import RatioOutcomes
from fastope.stats.results import Guardrail, GuardrailVerdict
from fastope.stats.verdicts import VERDICTS

if TYPE_CHECKING:
    from fastope.summary.settings import Settings

_VERDICTS: tuple[GuardrailVerdict, ...] = (
    "fails",
    "likely fails",
    "undecided",
    "likely holds",
    "holds",
)


def check_guardrails(settings: "Settings", margins: Mapping[str, float] | None) -> None:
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
    baseline, among = analysis.sums.settings.baseline, analysis.peers.comparisons
    (base,), higher_is_better = outcomes.of(baseline), outcomes.higher_is_better
    guaranteed, size = (
        outcomes.lift(target, delta / among),
        _sizes(outcomes.value(baseline, delta / among)),
    )
    likely = likely_ends(outcomes.analyses, target, [result.judged_lift], delta)
    likely_size = _sizes(np.array(as_arrays([base.ci or [base.value, base.value]])))
    sure = sides(guaranteed, higher_is_better, _times(margin, size)).item()
    strength = 2 * sure or sides(likely, higher_is_better, _times(margin, likely_size)).item()
    # What is better is within any guardrail.
    own = VERDICTS.index(result.verdict or "undecided") - 2
    loss = (-guaranteed[0] if higher_is_better else guaranteed[1]).item()
    share = np.divide(loss, size[0 if loss > 0 else 1]).item()
    return Guardrail(
        margin=margin,
        worst_loss=share if np.isfinite(share) else None,
        verdict=_VERDICTS[2 + (max(strength, own) if own > 0 else strength)],
    )


def _sizes(ends: np.ndarray) -> np.ndarray:
    """The least and the greatest absolute value in an interval."""
    return np.array([np.maximum(np.maximum(ends[0], -ends[1]), 0.0), np.abs(ends).max(0)])


def _times(margin: float, sizes: np.ndarray) -> np.ndarray:
    return margin * sizes if margin else np.zeros_like(sizes)  # a size may be infinite
