"""From a summary's sums to the results for each metric, segment and target."""

import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastope.accumulators.state import State, overall
from fastope.stats.columns import Column, by_name, counts, results
from fastope.stats.ranking import choice
from fastope.stats.results import Group, MetricResult
from fastope.stats.sums import Sums
from fastope.stats.target import TargetAnalysis

if TYPE_CHECKING:
    from fastope.options.reporting import ReportOptions
    from fastope.summary.settings import Settings

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_SEGMENTS_AT_ONCE = 128
_plain = str.__str__  # a name may come as NumPy's string or an enum's


@np.errstate(all="ignore")  # statistics compute for all segments, and then keep what is defined
def analyse(settings: "Settings", state: State, options: "ReportOptions") -> list[MetricResult]:
    total = overall(state) if settings.by else state
    return [
        _metric_result(settings, state, total, metric, options)
        for metric in range(len(settings.events.metrics))
    ]


def _metric_result(
    settings: "Settings", state: State, total: State, index: int, options: "ReportOptions"
) -> MetricResult:
    metric = settings.events.metrics[index]
    analyses = _analyses(settings, total, np.arange(1), index, options)
    (logging,), (targets,) = _outcomes(analyses).values()
    return MetricResult(
        rows=total.rows,
        skipped=state.notes.skipped,
        ignored=dict(sorted(state.notes.ignored.items())),
        metric=_plain(metric.name),
        higher_is_better=bool(metric.higher_is_better),
        range=[end if math.isfinite(end) else None for end in (metric.low, metric.high)],
        delta=options.delta,
        logging=logging,
        targets=targets,
        **choice(analyses, targets, options.delta),
        groups=_groups(settings, state, index, options) if settings.by else [],
    )


def _analyses(
    settings: "Settings", state: State, segments: np.ndarray, metric: int, options: "ReportOptions"
) -> dict[str, TargetAnalysis]:
    return {
        _plain(target["name"]): TargetAnalysis(Sums(settings, state, segments, metric, at), options)
        for at, target in enumerate(settings.targets)
    }


def _outcomes(analyses: dict[str, TargetAnalysis]) -> dict[str, Column]:
    logging = next(iter(analyses.values())).logger()
    targets = by_name({name: analysis.target() for name, analysis in analyses.items()})
    return {"logging": logging, "targets": targets}


def _groups(
    settings: "Settings", state: State, metric: int, options: "ReportOptions"
) -> list[Group]:
    """The segments that have rows, in the order of their keys."""
    keys = {
        _plain(name): _typed(values, name in state.notes.untyped)
        for name, values in zip(settings.by, zip(*state.segments, strict=True), strict=True)
    }
    ranks = [[(x is None, isinstance(x, str), x) for x in values] for values in keys.values()]
    rows, named = state.segment_rows, by_name(keys)
    order = sorted(rows.nonzero()[0].tolist(), key=list(zip(*ranks, strict=True)).__getitem__)
    groups = []
    for start in range(0, len(order), _SEGMENTS_AT_ONCE):
        batch = order[start : start + _SEGMENTS_AT_ONCE]
        outcomes = _outcomes(_analyses(settings, state, np.array(batch), metric, options))
        key = [named[at] for at in batch]
        groups += results(Group, key=key, rows=counts(rows[batch]), **outcomes)
    return groups


def _typed(values: Sequence[Any], from_text: bool) -> Column:
    """Text from a source without types is shown as integers if all of it is, as in Parquet."""
    if from_text and all(_INTEGER.fullmatch(x) for x in values if isinstance(x, str)):
        return [int(value) if isinstance(value, str) else value for value in values]
    return list(values)
