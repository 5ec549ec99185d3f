"""The latest period's veto: beating the baseline of last month is no reason to launch today."""

from collections.abc import Mapping, Sequence

from fastope.stats.results import Period, TargetResult


def veto(
    targets: Mapping[str, TargetResult],
    periods: Sequence[Period],
    higher_is_better: bool,
    baseline: str | None,
    margin: float,
) -> None:
    """Set `vetoed_by` where a target loses more than this share of the baseline's value.

    A veto claims nothing, so any interval will do, at its own δ.
    """
    for period in latest(periods):
        allowed = margin * abs(
            (period.targets[baseline] if baseline else period.logging).value or 0.0
        )
        for name, target in targets.items():
            if not target.vetoed_by and _loses(period.targets[name], higher_is_better, allowed):
                target.vetoed_by = period.start


def latest(periods: Sequence[Period]) -> list[Period]:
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
