"""The decision: the order of the targets, and which of them pass every metric and guardrail.

A target must pass every criterion, so it passes wrongly only if it passes one that it should fail.
That is why criteria need not share δ.
"""

import math
from collections.abc import Mapping, Sequence

from fastope.stats.results import MetricResult, Period, RatioResult, SharedBound, TargetResult

# The verdicts on a metric or a guardrail that meet each.
REQUIREMENTS = {
    "better": ("better", "holds"),
    "likely better": ("better", "holds", "likely better", "likely holds"),
}


def ranked(
    targets: Mapping[str, TargetResult], bounds: Mapping[str, SharedBound], higher_is_better: bool
) -> list[str]:
    """By worst ends that hold for all targets at once, then by estimate."""
    sign = -1 if higher_is_better else 1

    def standing(name: str) -> list[float]:
        target, worst = targets[name], bounds[name].value if bounds else None
        values = (each.value for each in (target, *target.estimates.values()) if each)
        estimate = next((each for each in values if each is not None), None)
        return [math.inf if each is None else sign * each for each in (worst, estimate)]

    return sorted(targets, key=standing)


def criteria(reports: Sequence[MetricResult]) -> list[MetricResult]:
    """The metrics that must improve, then the guardrails. Other ratios only inform."""
    deciding = (x for x in reports if x.guardrail is not None or not isinstance(x, RatioResult))
    return sorted(deciding, key=lambda report: report.guardrail is not None) or list(reports)


def falls_short(target: TargetResult, requirement: str) -> bool:
    return (target.guardrail or target).verdict not in REQUIREMENTS[requirement]


def meeting(reports: Sequence[MetricResult], requirement: str) -> list[str]:
    """The targets that meet it in every criterion, best first."""
    deciding = criteria(reports)
    return [name for name in deciding[0].ranking if not _misses(deciding, name, requirement)]


def best(reports: Sequence[MetricResult]) -> tuple[str | None, str | None]:
    """The target to recommend, and the best of those that are likely to be better."""
    sure, likely = (meeting(reports, requirement) for requirement in REQUIREMENTS)
    return next(iter(sure), None), next(iter(sure + likely), None)


def closest(reports: Sequence[MetricResult]) -> list[str]:
    """All targets but the baseline, those that miss the fewest criteria first."""
    deciding = criteria(reports)
    rivals = [name for name in deciding[0].ranking if not deciding[0].is_baseline(name)]
    return sorted(rivals, key=lambda name: [_misses(deciding, name, x) for x in REQUIREMENTS][::-1])


def _misses(deciding: Sequence[MetricResult], name: str, requirement: str) -> int:
    targets = (report.targets[name] for report in deciding)
    return sum(falls_short(each, requirement) or bool(each.vetoed_by) for each in targets)


def veto(
    targets: Mapping[str, TargetResult],
    periods: Sequence[Period],
    higher_is_better: bool,
    baseline: str | None,
    margin: float,
) -> None:
    """Set `vetoed_by` where a target loses more than this share of the baseline's value.

    Beating the baseline of last month is no reason to launch today. A veto claims nothing, so any
    interval will do, at its own δ.
    """
    for period in _latest(periods):
        allowed = margin * abs(
            (period.targets[baseline] if baseline else period.logging).value or 0.0
        )
        for name, target in targets.items():
            if not target.vetoed_by and _loses(period.targets[name], higher_is_better, allowed):
                target.vetoed_by = period.start


def _latest(periods: Sequence[Period]) -> list[Period]:
    """The last one and, while they hold under half of a typical one's rows, those before it."""
    # The size of the period in which the average row lies, which stray times do not lower.
    typical = sum(each.rows**2 for each in periods) / max(sum(each.rows for each in periods), 1)
    found, rows = [], 0
    for period in reversed(periods):
        if rows >= typical / 2:
            break
        found.append(period)
        rows += period.rows
    return found


def _loses(target: TargetResult, higher_is_better: bool, allowed: float) -> bool:
    lifts = filter(None, [target.lift, target.judged_lift])
    best_ends = (ends[higher_is_better] for x in lifts for ends in (x.interval, x.ci) if ends)
    return any(end and (-end if higher_is_better else end) > allowed for end in best_ends)
