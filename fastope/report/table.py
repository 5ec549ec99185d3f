"""The report as an Arrow table."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from fastope.stats.results import (
    Group,
    LoggerResult,
    MetricResult,
    Period,
    TargetResult,
    json_members,
)

Json = Mapping[str, Any]
_TYPES = {
    "metric": pa.string(),
    "target": pa.string(),
    "estimator": pa.string(),
    "verdict": pa.string(),
    "guardrail": pa.string(),
    "period": pa.string(),
    "vetoed_by": pa.string(),
    "rows_needed": pa.int64(),
    "overall": pa.bool_(),
    "recommended": pa.bool_(),
    "rows": pa.int64(),
    "overlapping_rows": pa.int64(),
    "rewarded_rows": pa.int64(),
    "warnings": pa.list_(pa.string()),
}


def as_table(metrics: Sequence[MetricResult]) -> pa.Table:
    """Rows for the whole log have `overall` set, since a null key is a segment of its own."""
    keys, rows = zip(*_rows(metrics), strict=True)
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {
        name: pa.array([row.get(name) for row in rows], _TYPES.get(name, pa.float64()))
        for name in names
    }
    segments: dict[str, pa.Array] = {}
    for column in max(keys, key=len):
        name = column
        while name in columns or name in segments:
            name = f"by_{name}"
        segments[name] = _key_array([key.get(column) for key in keys])
    return pa.table(segments | columns)


def _key_array(values: list[Any]) -> pa.Array:
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):  # files that disagree on the column's type
        return pa.array([None if value is None else str(value) for value in values])


def _rows(metrics: Sequence[MetricResult]) -> Iterator[tuple[Json, Json]]:
    for report in metrics:
        whole = Group({}, report.rows, report.logging, report.targets)
        for group in (whole, *report.groups, *report.periods):
            for name, target in group.targets.items():
                row = {"metric": report.metric, "target": name, "overall": group is whole}
                row |= {"rows": group.rows, "verdict": target.verdict}
                row["recommended"] = group is whole and report.recommended == name
                if report.periods:
                    row["period"] = group.start if isinstance(group, Period) else None
                    row["vetoed_by"] = target.vetoed_by
                key = {} if isinstance(group, Period) else group.key
                yield key, row | _measures(target, group.logging)


def _measures(target: TargetResult, logging: LoggerResult) -> dict[str, Any]:
    parts = {key: getattr(target, key) for key in ("lift", "lift_dr", "pac_bayes")}
    row = {key: getattr(target, key) for key in ("value", "estimator", "stderr", "rows_needed")}
    row |= _flat("", {"ci": target.ci, "interval": target.interval})
    for name, part in ({"logging": logging} | target.estimates | parts).items():
        row |= _flat(name, json_members(part) if part else {})
    if cap := target.cap:
        row |= {"cap": cap.value, "cap_share": cap.share} | _flat(
            "cap_lift", json_members(cap.lift)
        )
    if guardrail := target.guardrail:
        row |= {"guardrail": guardrail.verdict, "guardrail_worst_loss": guardrail.worst_loss}
    return row | json_members(target.diagnostics) | {"warnings": target.warnings}


def _flat(prefix: str, part: Json) -> dict[str, Any]:
    row = {}
    for key, value in part.items():
        name = prefix if key == "value" else f"{prefix}_{key}".lstrip("_")
        if key in ("ci", "interval"):
            row[f"{name}_low"], row[f"{name}_high"] = value or (None, None)
        elif key == "relative":
            row |= _flat(name, json_members(value) if value else {})
        elif key != "absent":
            row[name] = value
    return row
