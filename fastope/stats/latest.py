"""The latest period's veto: beating the baseline of last month is no reason to launch today."""

from collections.abc import Mapping, Sequence

from fastope.stats.results import Period, TargetResult


def veto(
    targets: Mapping[str, TargetResult], periods: Sequence[Period], higher_is_better: bool
) -> None:
    """Set `vetoed_by`. A veto claims nothing, so either kind of interval will do, at its own δ."""
    for period in latest(periods):
        for name, target in targets.items():
            if not target.vetoed_by and _is_worse(period.targets[name], higher_is_better):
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


def _is_worse(target: TargetResult, higher_is_better: bool) -> bool:
    intervals = [target.lift.interval, target.lift.ci] if target.lift else []
    best_ends = (ends[higher_is_better] for ends in intervals if ends)
    return any(end and (end < 0) == higher_is_better for end in best_ends)
