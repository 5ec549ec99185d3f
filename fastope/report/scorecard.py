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


def has_lifts(report: MetricResult) -> bool:
    """False where only the estimators that were named are reported."""
    return any(target.lift for target in report.targets.values())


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
        harm = "fall" if report.higher_is_better else "rise"
        goal = f"{harm} < {percent(report.guardrail)}" if report.guardrail else f"not {harm}"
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
    found = conclusion(first) if is_plain(evaluation) or has_failed else _launch(evaluation)
    assumption = first.assumption if first.fitted else None
    return [assumption, *found] if assumption else list(found)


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
    cap = report.targets[name].cap
    metric = f"{report.metric} (up to {amount(cap.value)} a row)" if cap else report.metric
    if report.guardrail is not None:
        return f"keeps {metric} within its {percent(report.guardrail)} guardrail"
    return f"{'raises' if report.higher_is_better else 'lowers'} {metric}"


def _obstacles(reports: Sequence[MetricResult], name: str, requirement: str) -> Iterator[str]:
    """What keeps a target from meeting a requirement: losses first, then what is not yet shown."""
    doubtful = []
    for report in criteria(reports):
        target, metric = report.targets[name], report.metric
        verdict = (target.guardrail or target).verdict or ""
        if "fails" in verdict:
            margin = percent(report.guardrail)
            yield f"{name} {verdict} the {margin} guardrail on {metric} ({change(target)})."
        elif "worse" in verdict:
            yield f"{name} is {verdict} in {metric} ({change(target)})."
        elif target.vetoed_by:
            what = "breaks the guardrail on" if target.guardrail else "is worse in"
            yield f"In the latest period, from {target.vetoed_by}, {name} {what} {metric}."
        elif falls_short(target, requirement):
            doubtful.append(report)
    if doubtful and requirement != "better":
        claims = _listed([_claim(report, name) for report in doubtful], "or")
        yield f"This log does not show that {name} {claims}."
    by_remedy: dict[str, list[str]] = {}
    for report in doubtful:
        by_remedy.setdefault(_remedy(report.targets[name]), []).append(report.metric)
    yield from (
        f"No guarantee on {_listed(of, 'or')}. {why}" for why, of in by_remedy.items() if why
    )


def _remedy(target: TargetResult) -> str:
    if not target.guardrail:
        return " ".join(remedy(target))
    if target.guardrail.worst_loss is None:
        return target.absent.get("cap.lift.interval" if target.cap else "lift.interval", "")
    loss = amount(100 * target.guardrail.worst_loss, 2, rounding=ROUND_CEILING)
    return f"It could still worsen by {loss}%."


def _listed(parts: list[str], word: str = "and") -> str:
    return f"{', '.join(parts[:-1])} {word} {parts[-1]}" if len(parts) > 1 else parts[0]
