"""Every metric, guardrail and ratio side by side, in words that the terminal and the page share."""

from collections.abc import Iterator, Sequence
from decimal import ROUND_CEILING
from typing import NamedTuple

from fastope.formatting import MISSING, amount, confidence, digits_for, interval, percent
from fastope.report.conclusion import baseline_name, conclusion, decisive, losses, remedy
from fastope.stats.launch import closest, criteria, falls_short
from fastope.stats.results import Ends, Evaluation, MetricResult, OpenEnds, TargetResult

NORMAL_MARK = "~"


class Line(NamedTuple):
    """One metric of one target."""

    metric: str
    goal: str
    baseline: str
    value: str
    change: str
    interval: str  # of the lift
    verdict: str


def is_compared(evaluation: Evaluation) -> bool:
    """Whether there are lifts, and not only the estimators that were named."""
    return any(target.lift for target in evaluation.reports[0].targets.values())


def is_plain(evaluation: Evaluation) -> bool:
    """One metric that is to improve."""
    return len(evaluation.reports) == 1 and evaluation.reports[0].guardrail is None


def lines(evaluation: Evaluation, name: str) -> list[Line]:
    deciding = [report.metric for report in criteria(evaluation.reports)]
    return [_line(report, name, report.metric in deciding) for report in evaluation.reports]


def _line(report: MetricResult, name: str, decides: bool) -> Line:
    target = report.targets[name]
    goal = "rise" if report.higher_is_better else "fall"
    if report.guardrail is not None:
        goal = f"{'fall' if report.higher_is_better else 'rise'} < {percent(report.guardrail)}"
    digits = digits_for(target.ci or target.interval)
    return Line(
        report.metric,
        goal if decides else MISSING,
        amount(report.baseline_value(report), digits),
        amount(target.value, digits),
        change(target),
        lift_interval(target),
        (target.guardrail.verdict if target.guardrail else target.verdict) or MISSING,
    )


def change(target: TargetResult) -> str:
    relative = target.lift and target.lift.relative
    return f"{relative.value:+,.1%}" if relative else MISSING


def lift_interval(target: TargetResult) -> str:
    """The one that the verdict rests on."""
    if target.lift is None:
        return MISSING
    lift = target.judged_lift if target.guardrail else decisive(target)
    assert lift
    is_likely = lift.ci and "likely" in ((target.guardrail or target).verdict or "")
    return either_interval(None if is_likely else lift.interval, lift.ci, signed=True)


def either_interval(guaranteed: OpenEnds | None, normal: Ends | None, signed: bool = False) -> str:
    is_normal = bool(normal and not guaranteed)
    return NORMAL_MARK * is_normal + interval(guaranteed or normal, signed=signed)


def cap_notes(evaluation: Evaluation) -> Iterator[str]:
    for report in evaluation.reports:
        if cap := report.targets[report.ranking[0]].cap:
            yield (
                f"Verdicts count {report.metric} up to {amount(cap.value)} a row, which leaves out "
                f"{percent(cap.share, 2)} of its total."
            )


def decision(evaluation: Evaluation) -> list[str]:
    """The first sentences of a report. Each entry suits a line of its own."""
    first = evaluation.reports[0]
    has_failed = "failed" in (first.checks.mean_weight, first.checks.action_counts)
    return conclusion(first) if is_plain(evaluation) or has_failed else list(_launch(evaluation))


def _launch(evaluation: Evaluation) -> Iterator[str]:
    reports, name = evaluation.reports, evaluation.recommended or evaluation.likely_best
    if name is None:
        yield "Recommended: none."
        for name in closest(reports)[:1]:
            yield from _obstacles(reports, name, "likely better")
        return
    claims = _listed([_claim(report, name) for report in criteria(reports)])
    against = f"Against {baseline_name(reports[0])}, over this log, it"
    if evaluation.recommended:
        yield f"Recommended: {name} ({confidence(reports[0].delta)} guarantee)."
        yield f"{against} {claims}."
    else:
        yield f"Likely best: {name} (no guarantee)."
        yield f"{against} likely {claims}."
    for report in criteria(reports):
        if report.guardrail is None:
            yield from losses(report, name, report.metric)
    yield from _obstacles(reports, name, "better")


def _claim(report: MetricResult, name: str) -> str:
    target = report.targets[name]
    if target.guardrail:
        return f"keeps {report.metric} within its {percent(target.guardrail.margin)} guardrail"
    capped = f" (up to {amount(target.cap.value)} a row)" if target.cap else ""
    return f"{'raises' if report.higher_is_better else 'lowers'} {report.metric}{capped}"


def _obstacles(reports: Sequence[MetricResult], name: str, requirement: str) -> Iterator[str]:
    """What keeps a target from meeting a requirement."""
    for report in criteria(reports):
        target = report.targets[name]
        if falls_short(target, requirement):
            yield _shortfall(report, name)
        elif target.vetoed_by:
            what = "breaks the guardrail on" if target.guardrail else "is worse in"
            yield f"In the latest period ({target.vetoed_by}), {name} {what} {report.metric}."


def _shortfall(report: MetricResult, name: str) -> str:
    target, metric = report.targets[name], report.metric
    verdict = (target.guardrail or target).verdict or ""
    state = "is undecided" if verdict == "undecided" else "is not guaranteed"
    if "worse" in verdict:
        return f"{name} is {verdict} in {metric} ({change(target)})."
    if not (guardrail := target.guardrail):
        return " ".join([f"That {name} improves {metric} {state}.", *remedy(target)])
    subject = f"{percent(guardrail.margin)} guardrail on {metric}"
    if "fails" in verdict:
        return f"{name} {verdict} the {subject} ({change(target)})."
    if guardrail.worst_loss is None:
        why = target.absent.get("cap.lift.interval" if target.cap else "lift.interval", "")
    else:
        loss = amount(100 * guardrail.worst_loss, 2, rounding=ROUND_CEILING)
        why = f"This log rules out only losses above {loss}%."
    return f"That {name} keeps the {subject} {state}. {why}".strip()


def _listed(parts: list[str]) -> str:
    return f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else parts[0]
