"""The order of the targets."""

import math
from collections.abc import Mapping
from typing import Any

from fastope.stats.columns import numbers
from fastope.stats.results import SharedBound, TargetResult
from fastope.stats.target import TargetAnalysis


def ranked(
    analyses: Mapping[str, TargetAnalysis], targets: Mapping[str, TargetResult], delta: float
) -> dict[str, Any]:
    """Rank by worst ends that hold for all targets at once, then by estimate."""
    sign = math.copysign(1, next(iter(analyses.values())).sums.metric.unit)
    bounds = {
        name: _worst_ends(analysis, targets[name], delta, analysis.peers.comparisons)
        for name, analysis in analyses.items()
    }

    def standing(name: str) -> tuple[float, float]:
        target, worst = targets[name], bounds[name].value
        estimates = (each.value for each in (target, *target.estimates.values()) if each)
        estimate = next((each for each in estimates if each is not None), None)
        return (
            math.inf if worst is None else -sign * worst,
            math.inf if estimate is None else -sign * estimate,
        )

    return {"ranking": sorted(targets, key=standing), "shared_bounds": bounds}


def _worst_ends(
    analysis: TargetAnalysis, target: TargetResult, delta: float, among: int
) -> SharedBound:
    side = 0 if analysis.sums.metric.higher_is_better else 1
    decisive = target.cap.lift if target.cap else target.lift
    value, lift = target.interval, decisive.interval if decisive else None
    ends = {"value": value[side] if value else None, "lift": lift[side] if lift else None}
    for name, end in ends.items():
        if among > 1 and end is not None:
            shared = analysis.guarantees.bounds.end(name, "worst", delta / among / 2)
            (ends[name],) = numbers(shared)
    return SharedBound(**ends)
