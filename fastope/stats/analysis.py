"""From a summary's sums to the results for each metric, segment and target."""

import math
from typing import TYPE_CHECKING

import numpy as np

from fastope.accumulators.state import State, overall
from fastope.stats.breakdowns import Breakdown, periods_of, segments_of
from fastope.stats.columns import Column, by_name, results
from fastope.stats.latest import veto
from fastope.stats.peers import Peers
from fastope.stats.ranking import choice
from fastope.stats.results import MetricResult
from fastope.stats.sums import Sums
from fastope.stats.target import TargetAnalysis

if TYPE_CHECKING:
    from fastope.options.reporting import ReportOptions
    from fastope.summary.settings import Settings

_plain = str.__str__  # a name may come as NumPy's string or an enum's


@np.errstate(all="ignore")  # statistics compute for all segments, and then keep what is defined
def analyse(settings: "Settings", state: State, options: "ReportOptions") -> list[MetricResult]:
    total = overall(state) if settings.key_columns else state
    breakdowns = segments_of(settings, state), periods_of(settings, state)
    return [
        _metric_result(settings, total, breakdowns, metric, options)
        for metric in range(len(settings.events.metrics))
    ]


def _metric_result(
    settings: "Settings",
    total: State,
    breakdowns: tuple[Breakdown, Breakdown],
    index: int,
    options: "ReportOptions",
) -> MetricResult:
    metric = settings.events.metrics[index]
    whole = Peers(_sums(settings, total, np.arange(1), index))
    analyses = _analyses(whole, options)
    (logging,), (targets,) = _outcomes(settings, analyses).values()
    groups, periods = (_groups(settings, each, index, whole, options) for each in breakdowns)
    veto(targets, periods, metric.higher_is_better)
    return MetricResult(
        rows=total.rows,
        skipped=total.notes.skipped,
        ignored=dict(sorted(total.notes.ignored.items())),
        metric=_plain(metric.name),
        higher_is_better=bool(metric.higher_is_better),
        range=[end if math.isfinite(end) else None for end in (metric.low, metric.high)],
        delta=options.delta,
        baseline="logger" if settings.baseline is None else list(targets)[settings.baseline],
        checks=whole.checks,
        logging=logging,
        targets=targets,
        **choice(analyses, targets, options.delta),
        groups=groups,
        periods=periods,
    )


def _sums(settings: "Settings", state: State, segments: np.ndarray, metric: int) -> list[Sums]:
    return [Sums(settings, state, segments, metric, at) for at in range(len(settings.targets))]


def _analyses(peers: Peers, options: "ReportOptions") -> dict[str, TargetAnalysis]:
    return {
        _plain(sums.target["name"]): TargetAnalysis(sums, options, peers) for sums in peers.sums
    }


def _outcomes(settings: "Settings", analyses: dict[str, TargetAnalysis]) -> dict[str, Column]:
    every, place = list(analyses.values()), settings.baseline
    baseline = None if place is None else every[place].headline()
    targets = by_name({name: analysis.target(baseline) for name, analysis in analyses.items()})
    return {"logging": every[0].logger(), "targets": targets}


def _groups(
    settings: "Settings", breakdown: Breakdown, metric: int, whole: Peers, options: "ReportOptions"
) -> Column:
    groups = []
    for segments, columns in breakdown.batches():
        sums = _sums(settings, breakdown.state, segments, metric)
        analyses = _analyses(Peers(sums, whole, len(breakdown.order)), options)
        groups += results(breakdown.kind, **columns, **_outcomes(settings, analyses))
    return groups
