"""The whole report as JSON: metrics, segments, targets and their ranking."""

import math
import re
from collections.abc import Sequence
from typing import Any

from fastope.events.options import Metric
from fastope.report.options import ReportOptions
from fastope.report.targets import Json, TargetReport
from fastope.stats.sums import Sums
from fastope.summary.settings import Settings
from fastope.summary.state import Key, State, overall

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


def assemble(settings: Settings, state: State, options: ReportOptions) -> Json:
    total, metrics = overall(state), settings.events.metrics
    reports = {
        metric.name: _metric_report(settings, state, total, index, options)
        for index, metric in enumerate(metrics)
    }
    return reports[metrics[0].name] if len(metrics) == 1 else {"metrics": reports}


def _metric_report(
    settings: Settings, state: State, total: State, index: int, options: ReportOptions
) -> Json:
    metric = settings.events.metrics[index]
    parts = _parts(settings, total, 0, index, options)
    results = _results(parts)
    report = {
        "rows": total.rows,
        "skipped": state.notes.skipped,
        "ignored": dict(sorted(state.notes.ignored.items())),
        "metric": metric.name,
        "higher_is_better": metric.higher_is_better,
        "range": [end if math.isfinite(end) else None for end in (metric.low, metric.high)],
        "delta": options.delta,
        **results,
        **_choice(parts, results["targets"], metric, options.delta),
        "groups": [],
    }
    for segment, key in _ordered_keys(settings, state) if settings.by else ():
        named = dict(zip(settings.by, key, strict=True))
        parts = _parts(settings, state, segment, index, options)
        report["groups"].append({"key": named, "rows": state.rows_in(segment), **_results(parts)})
    return report


def _parts(
    settings: Settings, state: State, segment: int, metric: int, options: ReportOptions
) -> dict[str, TargetReport]:
    return {
        target["name"]: TargetReport(Sums(settings, state, segment, metric, index), options)
        for index, target in enumerate(settings.targets)
    }


def _results(parts: dict[str, TargetReport]) -> Json:
    logging = next(iter(parts.values())).logging()
    return {"logging": logging, "targets": {name: part.target() for name, part in parts.items()}}


def _choice(parts: dict[str, TargetReport], targets: Json, metric: Metric, delta: float) -> Json:
    """Rank by worst ends that hold for all targets at once, then by estimate."""
    sign = math.copysign(1, metric.unit)
    bounds = {
        name: _worst_ends(part, targets[name], metric, delta, len(parts))
        for name, part in parts.items()
    }

    def standing(name: str) -> tuple[float, float]:
        worst = bounds[name]["value"]
        estimate = next(filter(None, targets[name]["estimates"].values()), None)
        return (
            math.inf if worst is None else -sign * worst,
            -sign * estimate["value"] if estimate else math.inf,
        )

    ranking = sorted(parts, key=standing)
    proven = (name for name in ranking if sign * (bounds[name]["lift"] or 0.0) > 0)
    return {"ranking": ranking, "recommended": next(proven, None), "shared_bounds": bounds}


def _worst_ends(part: TargetReport, target: Json, metric: Metric, delta: float, among: int) -> Json:
    side = 0 if metric.higher_is_better else 1
    value, lift = target["interval"], (target["lift"] or {}).get("interval")
    value, lift = value and value[side], lift and lift[side]
    if among > 1:
        value = None if value is None else part.bounds.worst_value(delta / among)
        lift = None if lift is None else part.bounds.worst_lift(delta / among)
    return {"value": value, "lift": lift}


def _ordered_keys(settings: Settings, state: State) -> list[tuple[int, Key]]:
    columns = [
        _typed(values, name in state.notes.untyped)
        for name, values in zip(settings.by, zip(*state.segments, strict=True), strict=True)
    ]
    keys = (item for item in enumerate(zip(*columns, strict=True)) if state.rows_in(item[0]))
    return sorted(keys, key=lambda item: [(x is None, isinstance(x, str), x) for x in item[1]])


def _typed(values: Sequence[Any], from_text: bool) -> Sequence[Any]:
    """Text from a source without types is shown as integers if all of it is, as in Parquet."""
    text = [value for value in values if isinstance(value, str)]
    if from_text and all(_INTEGER.fullmatch(value) for value in text):
        return [int(value) if isinstance(value, str) else value for value in values]
    return values
