"""Single results in words, and a scorecard's lines, for the terminal and the page alike."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from fastope.formatting import MISSING, amount, digits_for, interval, percent
from fastope.stats.launch import criteria
from fastope.stats.results import Difference, Ends, Evaluation, MetricResult, OpenEnds, TargetResult

NORMAL_MARK = "~"
_SYMBOLS = {"alpha": "α", "beta": "β", "tau": "τ", "gamma": "γ", "lam": "λ", "kl": "KL"}


def has_lifts(report: MetricResult) -> bool:
    """False where only the estimators that were named are reported."""
    return any(target.lift for target in report.targets.values())


def is_plain(evaluation: Evaluation) -> bool:
    """One metric that is to improve."""
    return len(evaluation.reports) == 1 and evaluation.reports[0].guardrail is None


def baseline_name(report: MetricResult) -> str:
    return report.baseline if report.baseline_is_target else "the logger"


def decisive(target: TargetResult) -> Difference:
    """The lift that the verdict is about: the capped metric's, unless only the other is clear."""
    assert target.lift
    if target.cap is None:
        return target.lift
    is_guaranteed = target.verdict in ("better", "worse")
    if is_guaranteed or _excludes_zero(target.cap.lift) or not _excludes_zero(target.lift):
        return target.cap.lift
    return target.lift


def _excludes_zero(lift: Difference) -> bool:
    return lift.ci is not None and not lift.ci[0] <= 0 <= lift.ci[1]


def segment_name(key: Mapping[str, Any]) -> str:
    return ", ".join("(null)" if value is None else str(value) for value in key.values())


def parameters(result: object) -> str:
    values = {sign: getattr(result, key, None) for key, sign in _SYMBOLS.items()}
    return ", ".join(f"{sign}={amount(x)}" for sign, x in values.items() if x is not None)


def change(target: TargetResult) -> str:
    relative = target.lift and target.lift.relative
    return f"{relative.value:+,.1%}" if relative else MISSING


def either_interval(guaranteed: OpenEnds | None, normal: Ends | None, signed: bool = False) -> str:
    is_normal = bool(normal and not guaranteed)
    return NORMAL_MARK * is_normal + interval(guaranteed or normal, signed=signed)


class Line(NamedTuple):
    """One metric of one target."""

    metric: str
    goal: str
    baseline: str
    value: str
    change: str
    interval: str  # of the lift
    verdict: str


def scorecard(evaluation: Evaluation, name: str) -> list[Line]:
    deciding = [report.metric for report in criteria(evaluation.reports)]
    return [_line(report, name, report.metric in deciding) for report in evaluation.reports]


def _line(report: MetricResult, name: str, decides: bool) -> Line:
    target = report.targets[name]
    goal = "rise" if report.higher_is_better else "fall"
    if report.guardrail is not None:
        harm = "fall" if report.higher_is_better else "rise"
        goal = f"{harm} < {percent(report.guardrail)}" if report.guardrail else f"not {harm}"
    digits = digits_for(target.ci or target.interval)
    return Line(
        report.metric,
        goal if decides else MISSING,
        amount(report.baseline_value(report), digits),
        amount(target.value, digits),
        change(target),
        _lift_interval(target),
        (target.guardrail.verdict if target.guardrail else target.verdict) or MISSING,
    )


def _lift_interval(target: TargetResult) -> str:
    """The one that the verdict rests on."""
    if target.lift is None:
        return MISSING
    lift = target.judged_lift if target.guardrail else decisive(target)
    assert lift
    is_likely = lift.ci and "likely" in ((target.guardrail or target).verdict or "")
    return either_interval(None if is_likely else lift.interval, lift.ci, signed=True)
