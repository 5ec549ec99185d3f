"""The decision over all metrics and guardrails.

A target must pass every criterion, so it passes wrongly only if it passes one that it should fail.
That is why criteria need not share δ.
"""

from collections.abc import Sequence

from fastope.stats.results import MetricResult, RatioResult, TargetResult

# The verdicts on a metric or a guardrail that meet each.
REQUIREMENTS = {
    "better": ("better", "holds"),
    "likely better": ("better", "holds", "likely better", "likely holds"),
}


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
