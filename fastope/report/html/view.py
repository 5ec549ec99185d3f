"""What the templates can call: formats for numbers and names, and the charts of a report."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

from jinja2 import ChainableUndefined, Environment, PackageLoader
from markupsafe import Markup

from fastope import formatting
from fastope.report import notes, wording
from fastope.report.conclusion import conclusion
from fastope.report.html import charts
from fastope.report.html.charts import IntervalRow
from fastope.stats.launch import closest
from fastope.stats.results import Group, MetricResult

CHARTED_SEGMENTS = 12
OPEN_TARGETS = 3
_WORDS = {
    "ci": "normal interval",
    "interval": "guaranteed interval",
    "interval end": "one end of the guaranteed interval",
    "stderr": "standard error",
    "pac_bayes": "PAC-Bayes bound",
    "curve": "α curve",
}


@cache
def environment() -> Environment:
    jinja = Environment(
        loader=PackageLoader(__package__, ""),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        # What a report lacks, or holds as null, shows as a dash.
        undefined=ChainableUndefined,
    )
    jinja.filters.update(number=number, span=span, count="{:,}".format, in_words=path_in_words)
    jinja.globals.update(
        charts=charts,
        formatting=formatting,
        wording=wording,
        notes=notes,
        conclusion=conclusion,
        closest=closest,
        time_chart=time_chart,
        verdict_counts=verdict_counts,
        value_chart=value_chart,
        lift_chart=lift_chart,
        segment_chart=segment_chart,
        CHARTED_SEGMENTS=CHARTED_SEGMENTS,
        OPEN_TARGETS=OPEN_TARGETS,
    )
    return jinja


def number(value: float | None, ends: Sequence[float | None] | None = None, **options: Any) -> str:
    """With the digits that its interval calls for."""
    return formatting.amount(_or_none(value), formatting.digits_for(ends, least=4), **options)


def span(ends: Sequence[float | None] | None, signed: bool = False) -> str:
    return formatting.interval(_or_none(ends), signed=signed)


def _or_none(value: Any) -> Any:
    return None if isinstance(value, ChainableUndefined) else value


def verdict_counts(name: str, groups: Sequence[Group]) -> list[tuple[Any, int]]:
    return Counter(group.targets[name].verdict for group in groups).most_common()


def path_in_words(path: str) -> str:
    """A key of `absent`, such as "ips.ci"."""
    return " of ".join(_WORDS.get(part, part) for part in reversed(path.split(".")))


def value_chart(report: MetricResult) -> Markup:
    rows = [_row(name, report.targets[name], _color(report, name)) for name in report.ranking]
    rows.append(_row("(logger)", report.logging, charts.GREY))
    return charts.intervals(report.metric, rows, report.baseline_value(report), "value")


def lift_chart(report: MetricResult) -> Markup:
    """Its rows are level with those of the values."""
    rows = [
        IntervalRow(name, 0.0, None, None, charts.GREY)
        if report.is_baseline(name)
        else _row(name, report.targets[name].judged_lift)
        for name in report.ranking
    ]
    rows.append(
        IntervalRow("(logger)", None if report.baseline_is_target else 0.0, None, None, charts.GREY)
    )
    return charts.intervals(report.metric, rows, 0.0, _lift_label(report))


def segment_chart(report: MetricResult, name: str) -> Markup:
    groups = report.groups
    if len(groups) > CHARTED_SEGMENTS:
        groups = sorted(groups, key=lambda group: -group.rows)[:CHARTED_SEGMENTS]
    rows = [_row(wording.segment_name(each.key), each.targets[name].judged_lift) for each in groups]
    return charts.intervals(f"{report.metric}/{name}", rows, 0.0, _lift_label(report))


def time_chart(report: MetricResult, name: str) -> Markup:
    veto, rows, limits = report.targets[name].vetoed_by, [], []
    for period in report.periods:
        color = charts.RED if period.start == veto else charts.BLUE
        rows.append(_row(period.start, period.targets[name].judged_lift, color))
        if report.guardrail:
            allowed = report.guardrail * abs(report.baseline_value(period) or 0.0)
            limits.append(-allowed if report.higher_is_better else allowed)
    return charts.over_time(f"{report.metric}/{name}", rows, limits, _lift_label(report))


def _lift_label(report: MetricResult) -> str:
    capped = "capped " * bool(report.targets[report.ranking[0]].cap)
    return f"{capped}lift over {wording.baseline_name(report)}"


def _color(report: MetricResult, name: str) -> str:
    return charts.GREY if report.is_baseline(name) else charts.BLUE


def _row(label: str, result: object, color: str = charts.BLUE) -> IntervalRow:
    value, ci, interval = (getattr(result, key, None) for key in ("value", "ci", "interval"))
    return IntervalRow(label, value, ci, interval, color)
