"""The first sentences: the best evidence, its kind, and what would strengthen it."""

from collections.abc import Iterator, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR

from fastope.formatting import amount, confidence, counted, interval, percent
from fastope.report.wording import baseline_name, change, decisive, is_plain
from fastope.stats.launch import closest, criteria, falls_short
from fastope.stats.results import Evaluation, Group, Lift, MetricResult, TargetResult

_NAMED_SEGMENTS = 3


def conclusion(evaluation: Evaluation) -> list[str]:
    """Each entry suits a line of its own."""
    first = evaluation.reports[0]
    if not (is_plain(evaluation) or first.checks.failed):
        sentences = _launch(evaluation)
    elif name := first.recommended or first.likely_best:
        sentences = _for_a_winner(first, name)
    else:
        sentences = _without_a_winner(first)
    return [first.assumption, *sentences] if first.fitted and first.assumption else list(sentences)


def _for_a_winner(report: MetricResult, name: str) -> Iterator[str]:
    target, rivals = report.targets[name], len(_rivals(report))
    shared = f", with δ shared among {rivals} targets" * (rivals > 1)
    if report.recommended:
        least = amount(abs(report.shared_bounds[name].lift or 0.0), rounding=ROUND_FLOOR)
        yield f"Recommended: {name} ({confidence(report.delta)} guarantee{shared})."
        yield f"It {_lead(report, f'at least {least}')}."
        yield from _about_cap(report, target)
    else:
        yield f"Likely best: {name} (no guarantee{shared})."
        yield from _estimate(report, target)
        yield from _remedy(report, target)
    yield from _losses(report, name)


def _without_a_winner(report: MetricResult) -> Iterator[str]:
    rivals, sign = _rivals(report), 1 if report.higher_is_better else -1
    baseline = baseline_name(report)
    verdicts = {target.verdict for target in rivals.values()}
    ahead = (
        name for name in report.ranking if (report.targets[name].verdict or "").endswith("better")
    )
    leader = max(rivals, key=lambda name: sign * decisive(rivals[name]).value, default=None)
    if vetoed := next(ahead, None):
        target = rivals[vetoed]
        yield f"Recommended: none. {vetoed} is worse in the latest period, from {target.vetoed_by}."
        yield f"Over the whole log it is {target.verdict} than {baseline}."
    elif report.checks.failed:
        yield "Recommended: none. The propensities fail a check, which withholds the verdict."
    elif leader is None:
        yield f"Recommended: none. There is no target to compare with {baseline}."
    elif verdicts <= {"worse", "likely worse"}:
        target, who = rivals[leader], leader if len(rivals) == 1 else "Every target"
        if verdicts == {"worse"}:
            kind = f"worse than {baseline} ({confidence(report.delta)} guarantee)"
        else:
            kind = f"likely worse than {baseline} (no guarantee)"
        yield f"Recommended: none. {who} is {kind}."
        yield from _about_cap(report, target)
        yield from _remedy(report, target)
    elif sign * decisive(rivals[leader]).value > 0 and "likely verdict" in rivals[leader].absent:
        yield f"Recommended: none. {leader} is ahead, but not clearly enough for a verdict."
        yield from _estimate(report, rivals[leader])
        yield rivals[leader].absent["likely verdict"]
    else:
        yield f"Recommended: none. This log does not show that any target beats {baseline}."
        yield from _remedy(report, rivals[leader])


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
            yield from _losses(report, name, report.metric)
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
        remedy = " ".join(_remedy(report, report.targets[name]))
        by_remedy.setdefault(remedy, []).append(report.metric)
    yield from (
        f"No guarantee on {_listed(of, 'or')}. {why}" for why, of in by_remedy.items() if why
    )


def _losses(report: MetricResult, name: str, metric: str = "") -> Iterator[str]:
    """The segments in which a target loses."""
    for verdict in ("worse", "likely worse"):
        losing = [group for group in report.groups if group.targets[name].verdict == verdict]
        losing.sort(key=lambda group: -group.rows)
        if losing:
            places = "; ".join(map(_place, losing[:_NAMED_SEGMENTS]))
            rest = len(losing) - _NAMED_SEGMENTS
            where = f"in {metric} where" if metric else "where"
            yield f"But it is {verdict} {where} {places}{f'; and in {rest:,} more' * (rest > 0)}."


def _rivals(report: MetricResult) -> dict[str, TargetResult]:
    return {name: target for name, target in report.targets.items() if not report.is_baseline(name)}


def _lead(report: MetricResult, size: str) -> str:
    gain = f"earns {size} more" if report.higher_is_better else f"costs {size} less"
    if report.baseline_is_target:
        return f"{gain} than {report.baseline} on this log's traffic"
    return f"{gain} than the logger {'earned' if report.higher_is_better else 'did'} over this log"


def _estimate(report: MetricResult, target: TargetResult) -> Iterator[str]:
    lift = decisive(target)
    relative = lift.relative if isinstance(lift, Lift) else None
    share = f" ({percent(abs(relative.value), 2)})" if relative and relative.ci else ""
    yield f"It {_lead(report, f'about {amount(abs(lift.value))}{share}')}."
    ends = interval(lift.ci, signed=True)
    yield f"That lift's {confidence(report.delta)} normal interval is {ends}."
    yield from _about_cap(report, target)


def _about_cap(report: MetricResult, target: TargetResult) -> Iterator[str]:
    if target.cap and decisive(target) is target.cap.lift:
        yield (
            f"This is for {report.metric} capped at {amount(target.cap.value, 7)}, which cuts off "
            f"{percent(target.cap.share, 2)} of the logged total."
        )


def _remedy(report: MetricResult, target: TargetResult) -> Iterator[str]:
    """What stands between the target and a guaranteed verdict, if anything."""
    guardrail, path = target.guardrail, "cap.lift.interval" if target.cap else "lift.interval"
    if guardrail and guardrail.worst_loss is not None:
        loss = amount(100 * guardrail.worst_loss, 2, rounding=ROUND_CEILING)
        yield f"It could still worsen by {loss}%."
    elif why := target.absent.get(path) or (
        not guardrail and target.absent.get("guaranteed verdict")
    ):
        yield why
    elif not guardrail and target.rows_needed and (lift := decisive(target)).ci:
        rows = counted(float(f"{target.rows_needed:.2g}"), "row")
        claim = "it" if (lift.value > 0) == report.higher_is_better else "that it is worse"
        yield f"If the lift is as estimated, about {rows} would guarantee {claim}."


def _place(group: Group) -> str:
    keys = group.key.items()
    return " and ".join(f"{column} is {'null' if key is None else key}" for column, key in keys)


def _listed(parts: list[str], word: str = "and") -> str:
    return f"{', '.join(parts[:-1])} {word} {parts[-1]}" if len(parts) > 1 else parts[0]
