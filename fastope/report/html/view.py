"""What the templates can call: formats for numbers and names, and the charts of a report."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from jinja2 import ChainableUndefined, Environment, PackageLoader
from markupsafe import Markup

from fastope import formatting
from fastope.report import wording
from fastope.report.conclusion import conclusion
from fastope.report.html import charts
from fastope.report.html.charts import Row
from fastope.stats.results import Group, MetricResult, TargetResult, to_json

CHARTED_SEGMENTS = 12
OPEN_TARGETS = 3
_NAMED_SEGMENTS = 5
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
    jinja.filters.update(
        number=number, span=span, count="{:,}".format, in_words=path_in_words, plain=to_json
    )
    jinja.globals.update(
        charts=charts,
        formatting=formatting,
        wording=wording,
        conclusion=conclusion,
        cautions=cautions,
        ranked=ranked,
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


def ranked(report: MetricResult) -> list[tuple[str, TargetResult]]:
    return [(name, report.targets[name]) for name in report.ranking]


def cautions(report: MetricResult) -> list[tuple[str, str]]:
    """What a reader of the first table should know, each beside its target's name."""
    return [
        (name, text)
        for name, target in ranked(report)
        for text in [*target.warnings, *_missing(target), *_losses(name, report)]
    ]


def _missing(target: TargetResult) -> Iterator[str]:
    for path, kind in {"interval": "guaranteed", "ips.ci": "normal"}.items():
        why = target.absent.get(path)
        if why and target.lift and why not in target.warnings:
            yield f"No {kind} interval. {why}"


def _losses(name: str, report: MetricResult) -> Iterator[str]:
    """A target that wins overall may still lose in some segments."""
    groups = report.groups if "better" in (report.targets[name].verdict or "") else []
    lost = [group for group in groups if "worse" in (group.targets[name].verdict or "")]
    sure = [group for group in lost if group.targets[name].verdict == "worse"]
    # Among many segments, some are "likely worse" by chance alone.
    named = sure or (lost if len(groups) <= CHARTED_SEGMENTS else [])
    if named:
        listed = "; ".join(wording.segment_name(group.key) for group in named[:_NAMED_SEGMENTS])
        more = "; …" * (len(named) > _NAMED_SEGMENTS)
        verdict = "Worse" if sure else "Likely worse"
        share = f"{len(named):,} of {len(groups):,} segments"
        yield f"{verdict} than the logger in {share}: {listed}{more}"


def verdict_counts(name: str, groups: Sequence[Group]) -> list[tuple[Any, int]]:
    return Counter(group.targets[name].verdict for group in groups).most_common()


def path_in_words(path: str) -> str:
    """A key of `absent`, such as "ips.ci"."""
    return " of ".join(_WORDS.get(part, part) for part in reversed(path.split(".")))


def value_chart(report: MetricResult) -> Markup:
    rows = [_row(name, target) for name, target in ranked(report)]
    logger = _row("(logger)", report.logging, charts.GREY)
    return charts.intervals(report.metric, [*rows, logger], logger.value, "value")


def lift_chart(report: MetricResult) -> Markup:
    rows = [_row(name, target.lift) for name, target in ranked(report)]
    # The logger's row keeps this chart level with that of the values.
    rows.append(Row("(logger)", 0.0, None, None, charts.GREY))
    return charts.intervals(report.metric, rows, 0.0, "lift over the logger")


def segment_chart(name: str, groups: Sequence[Group]) -> Markup:
    if len(groups) > CHARTED_SEGMENTS:
        groups = sorted(groups, key=lambda group: -group.rows)[:CHARTED_SEGMENTS]
    rows = [_row(wording.segment_name(group.key), group.targets[name].lift) for group in groups]
    return charts.intervals(name, rows, 0.0, "lift over the logger")


def _row(label: str, result: object, color: str = charts.BLUE) -> Row:
    value, ci, interval = (getattr(result, key, None) for key in ("value", "ci", "interval"))
    return Row(label, value, ci, interval, color)
