"""The whole report as JSON: metrics, segments, targets and their ranking."""

import json
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastope.events.options import Metric
from fastope.kernels import layout
from fastope.options.reporting import ReportOptions
from fastope.report.columns import Column, Json, counts, numbers, objects
from fastope.report.targets import TargetReport
from fastope.stats.sums import Segments, Sums
from fastope.summary.settings import Settings
from fastope.summary.state import State, overall

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_SEGMENTS_AT_ONCE = 128
_plain = str.__str__  # a name may come as NumPy's string or an enum's, which a report cannot copy


def assemble(settings: Settings, state: State, options: ReportOptions) -> Json:
    total, metrics = overall(state) if settings.by else state, settings.events.metrics
    reports = {
        _plain(metric.name): _metric_report(settings, state, total, index, options)
        for index, metric in enumerate(metrics)
    }
    return reports[metrics[0].name] if len(metrics) == 1 else {"metrics": reports}


def _metric_report(
    settings: Settings, state: State, total: State, index: int, options: ReportOptions
) -> Json:
    metric = settings.events.metrics[index]
    parts = _parts(settings, total, slice(1), index, options)
    (logging,), (targets,) = _results(parts).values()
    return {
        "rows": total.rows,
        "skipped": state.notes.skipped,
        "ignored": dict(sorted(state.notes.ignored.items())),
        "metric": _plain(metric.name),
        "higher_is_better": bool(metric.higher_is_better),
        "range": [end if math.isfinite(end) else None for end in (metric.low, metric.high)],
        "delta": options.delta,
        "logging": logging,
        "targets": targets,
        **_choice(parts, targets, metric, options.delta),
        "groups": _groups(settings, state, index, options) if settings.by else [],
    }


def _parts(
    settings: Settings, state: State, segments: Segments, metric: int, options: ReportOptions
) -> dict[str, TargetReport]:
    return {
        _plain(target["name"]): TargetReport(Sums(settings, state, segments, metric, at), options)
        for at, target in enumerate(settings.targets)
    }


def _results(parts: dict[str, TargetReport]) -> dict[str, Column]:
    logging = next(iter(parts.values())).logging()
    targets = objects({name: part.target() for name, part in parts.items()})
    return {"logging": logging, "targets": targets}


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
    ends = {"value": value and value[side], "lift": lift and lift[side]}
    if among > 1 and ends["value"] is not None:
        for name, shared in part.bounds.worst(delta / among).items():
            (ends[name],) = numbers(shared)
    return ends


def _groups(settings: Settings, state: State, metric: int, options: ReportOptions) -> list[Json]:
    """The segments that have rows, in the order of their keys."""
    keys = {
        _plain(name): _typed(values, name in state.notes.untyped)
        for name, values in zip(settings.by, zip(*state.segments, strict=True), strict=True)
    }
    json.dumps(keys, allow_nan=False)  # a damaged summary could have NaN for a key
    ranks = [[(x is None, isinstance(x, str), x) for x in values] for values in keys.values()]
    rows, named = state.tallies[:, 0, layout.EVENTS], objects(keys)
    order = sorted(rows.nonzero()[0].tolist(), key=list(zip(*ranks, strict=True)).__getitem__)
    groups = []
    for start in range(0, len(order), _SEGMENTS_AT_ONCE):
        batch = order[start : start + _SEGMENTS_AT_ONCE]
        results = _results(_parts(settings, state, np.array(batch), metric, options))
        heads = {"key": [named[at] for at in batch], "rows": counts(rows[batch])}
        groups += objects(heads | results)
    return groups


def _typed(values: Sequence[Any], from_text: bool) -> Column:
    """Text from a source without types is shown as integers if all of it is, as in Parquet."""
    if from_text and all(_INTEGER.fullmatch(x) for x in values if isinstance(x, str)):
        return [int(value) if isinstance(value, str) else value for value in values]
    return list(values)
