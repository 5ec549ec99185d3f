"""The choice among targets."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from fastope.stats.columns import numbers
from fastope.stats.results import MetricResult, SharedBound, TargetResult
from fastope.stats.target import TargetAnalysis

REQUIREMENTS = {"better": ("better",), "likely better": ("better", "likely better")}


def choice(
    analyses: Mapping[str, TargetAnalysis], targets: Mapping[str, TargetResult], delta: float
) -> dict[str, Any]:
    """Rank by worst ends that hold for all targets at once, then by estimate."""
    sign = math.copysign(1, next(iter(analyses.values())).sums.metric.unit)
    bounds = {
        name: _worst_ends(analysis, targets[name], delta, len(targets))
        for name, analysis in analyses.items()
    }

    def standing(name: str) -> tuple[float, float]:
        worst = bounds[name].value
        estimate = next(filter(None, targets[name].estimates.values()), None)
        return (
            math.inf if worst is None else -sign * worst,
            -sign * estimate.value if estimate else math.inf,
        )

    ranking = sorted(targets, key=standing)
    proven = (name for name in ranking if sign * (bounds[name].lift or 0.0) > 0)
    allowed = (name for name in proven if not targets[name].vetoed_by)
    return {"ranking": ranking, "recommended": next(allowed, None), "shared_bounds": bounds}


def meeting(metrics: Sequence[MetricResult], requirement: str) -> list[str]:
    """The targets with this verdict, or a stronger one, in every metric."""
    return [
        name
        for name in metrics[0].ranking
        if all(each.targets[name].verdict in REQUIREMENTS[requirement] for each in metrics)
        and not any(each.targets[name].vetoed_by for each in metrics)
    ]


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
