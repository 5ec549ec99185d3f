"""The first sentences: the best evidence, its kind, and what would strengthen it."""

from collections.abc import Iterator
from decimal import ROUND_FLOOR

from fastope.formatting import amount, confidence, counted, interval, percent
from fastope.stats.results import Difference, Group, Lift, MetricResult, TargetResult

_NAMED_SEGMENTS = 3


def conclusion(report: MetricResult) -> list[str]:
    """For the whole report of one metric. Each entry suits a line of its own."""
    name = report.recommended or report.likely_best
    return list(_without_a_winner(report) if name is None else _for_a_winner(report, name))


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
        yield from remedy(target)
    yield from losses(report, name)


def losses(report: MetricResult, name: str, metric: str = "") -> Iterator[str]:
    """The segments in which a target loses."""
    for verdict in ("worse", "likely worse"):
        losing = [group for group in report.groups if group.targets[name].verdict == verdict]
        losing.sort(key=lambda group: -group.rows)
        if losing:
            places = "; ".join(map(_place, losing[:_NAMED_SEGMENTS]))
            rest = len(losing) - _NAMED_SEGMENTS
            where = f"in {metric} where" if metric else "where"
            yield f"But it is {verdict} {where} {places}{f'; and in {rest:,} more' * (rest > 0)}."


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
    elif "failed" in (report.checks.mean_weight, report.checks.action_counts):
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
        yield from remedy(target)
    elif sign * decisive(rivals[leader]).value > 0 and "likely verdict" in rivals[leader].absent:
        yield f"Recommended: none. {leader} is ahead, but not clearly enough for a verdict."
        yield from _estimate(report, rivals[leader])
        yield rivals[leader].absent["likely verdict"]
    else:
        yield f"Recommended: none. This log does not show that any target beats {baseline}."
        yield from remedy(rivals[leader])


def baseline_name(report: MetricResult) -> str:
    return report.baseline if report.baseline_is_target else "the logger"


def _rivals(report: MetricResult) -> dict[str, TargetResult]:
    return {name: target for name, target in report.targets.items() if not report.is_baseline(name)}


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


def remedy(target: TargetResult) -> Iterator[str]:
    """What stands between the target and a guaranteed verdict, if anything."""
    paths = "cap.lift.interval" if target.cap else "lift.interval", "guaranteed verdict"
    if why := next(filter(None, map(target.absent.get, paths)), None):
        yield why
    elif target.rows_needed and decisive(target).ci:
        rows = float(f"{target.rows_needed:.2g}")
        yield f"If the lift is as estimated, about {counted(rows, 'row')} would guarantee it."


def _place(group: Group) -> str:
    keys = group.key.items()
    return " and ".join(f"{column} is {'null' if key is None else key}" for column, key in keys)
