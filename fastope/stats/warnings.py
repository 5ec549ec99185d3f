"""What a user should know about a result, and what to do about it."""

from collections.abc import Iterator

import numpy as np

from fastope.formatting import amount, counted, percent
from fastope.stats.checks import TREATED
from fastope.stats.estimates.weights import MIN_EFFECTIVE_SIZE, Weights
from fastope.stats.results import Diagnostics
from fastope.stats.sums import Sums

_HEAVY_SHARE = 0.1
_LOW_OVERLAP_SHARE = 0.01
_FEW_REWARDED = 20


def warnings_for(sums: Sums, weights: Weights, shown: list[Diagnostics]) -> list[list[str]]:
    """For each segment. `shown` holds the diagnostics as the report has them."""
    first = [sums.seen[1]] if sums.trained else []
    limit, column = sums.settings.max_weight, weight_warnings(sums, weights, shown)
    for texts, found, overlaps in zip(column, shown, sums.overlaps.tolist(), strict=True):
        texts[:0] = first
        if overlaps and found.rewarded_rows < _FEW_REWARDED:
            texts.append(
                f"This target rests on {counted(found.rewarded_rows, 'rewarded row')}, so "
                "automatic smoothing shrinks its estimates noticeably. Collect more rows."
            )
        if overlaps and limit is not None and found.unsupported_mass is None:
            texts.append(
                f"The interval assumes that no action, logged or not, has a weight above "
                f"{limit:g}. This log can show that only for logged actions."
            )
    return column


def weight_warnings(sums: Sums, weights: Weights, shown: list[Diagnostics]) -> list[list[str]]:
    n, randomised = sums.n.tolist(), _randomised(sums).tolist()
    texts = map(_of_weights, shown, n, randomised, weights.falls_short.tolist())
    return list(map(list, texts))


def _of_weights(
    found: Diagnostics, n: float, randomised: float, falls_short: bool
) -> Iterator[str]:
    if not randomised:
        yield (
            "Every propensity is 1: a logger that never explores says nothing about other "
            "actions. Check --propensity, or log with some randomness."
        )
    if (share := found.max_weight_share) is None:  # there is no weight to share
        yield (
            "No overlap: the target plays none of the logged actions, so the log says nothing "
            "about it. Check that both use the same action ids."
        )
        return
    if found.ess < MIN_EFFECTIVE_SIZE:
        yield (
            f"The effective sample size is only {amount(found.ess)} of {counted(n, 'row')}. "
            "Rely on the guaranteed interval, and collect more rows or explore more."
        )
    if share > _HEAVY_SHARE and share * n > 5:
        yield (
            f"One row holds {percent(share)} of all weight (w = {amount(found.max_weight)}). "
            "Check its propensity, and rely on the guaranteed interval."
        )
    if (found.unsupported_mass or 0.0) > 1e-9:
        yield (
            f"The target puts {percent(found.unsupported_mass)} of its probability on actions "
            "that the logger never plays. Estimates leave those out; intervals allow for them."
        )
    if (found.low_overlap_mass or 0.0) > _LOW_OVERLAP_SHARE:
        yield (
            f"Overlap is poor: {percent(found.low_overlap_mass)} of the target's probability is on "
            "actions that the logger hardly ever plays in such rows. Intervals allow for them. To "
            "compare where both play, choose those rows with --where."
        )
    if falls_short:
        yield (
            f"The mean weight is only {amount(found.mean_weight, 5)}, so intervals allow for "
            "weight that the log lacks. Probably the target plays actions that the logger rarely "
            f"or never does, the propensities are floored, or action ids are 1-based. {TREATED}"
        )


def _randomised(sums: Sums) -> np.ndarray:
    """Where some propensity is under 1. Only probabilities show a logger that never explores."""
    return sums.by_slot.maxima["randomised"] + bool(sums.settings.traits.why_no_propensities)
