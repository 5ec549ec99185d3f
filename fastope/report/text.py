"""The report for a terminal: the answer first, and on one screen."""

import io
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from fastope.formatting import MISSING, amount, confidence, counted, digits_for, interval, percent
from fastope.report.conclusion import conclusion
from fastope.report.wording import SYMBOLS, reading_notes, segment_name
from fastope.stats.results import Estimate, Lift, MetricResult, PacBayes, TargetResult

_COLOURS = {
    "better": "bold green",
    "likely better": "green",
    "worse": "bold red",
    "likely worse": "red",
}
_SHOWN_SEGMENTS, _SHOWN_TARGETS, _SHOWN_WARNINGS = 6, 10, 4
_UNWRAPPED_WIDTH = 100


def plain_text(metrics: Sequence[MetricResult], details: bool) -> str:
    stream = io.StringIO()
    _write(
        Console(file=stream, width=_UNWRAPPED_WIDTH, force_jupyter=False, force_terminal=False),
        metrics,
        details,
    )
    return "\n".join(line.rstrip() for line in stream.getvalue().splitlines())


def print_text(metrics: Sequence[MetricResult], details: bool) -> None:
    if sys.stdout.isatty():
        _write(Console(), metrics, details)
    else:
        print(plain_text(metrics, details))


def _write(console: Console, metrics: Sequence[MetricResult], details: bool) -> None:
    for place, report in enumerate(metrics):
        for block, part in enumerate(filter(None, _blocks(report, details))):
            if place or block:
                console.print()
            console.print(part)


def _blocks(report: MetricResult, details: bool) -> Iterator[RenderableType | None]:
    names = report.ranking if details else report.ranking[:_SHOWN_TARGETS]
    whole = report.targets[names[0]].lift is not None
    direction = "higher" if report.higher_is_better else "lower"
    yield _text(f"{report.metric} ({direction} is better), {counted(report.rows, 'row')}", "bold")
    if whole:
        yield _answer(report, names)
        yield Text("\n").join(map(_text, conclusion(report)))
    if details or not whole:
        yield from (_every_estimate(name, report.targets[name]) for name in names)
    if report.groups:
        yield _segments(report, names, whole, details)
    yield Text("\n").join(map(_text, _notes(report, names, whole, details))) or None


def _answer(report: MetricResult, names: list[str]) -> Table:
    """Guaranteed intervals, or normal ones on a log where nothing can be guaranteed."""
    logging, level = report.logging, confidence(report.delta)
    value_key = "interval" if logging.interval else "ci"
    lift_key = "interval" if logging.interval and None not in report.range else "ci"
    heads = {"interval": f"{level} guaranteed", "ci": f"{level} normal"}
    rows = []
    for name in names:
        target = report.targets[name]
        lift = target.lift
        assert target.value is not None
        assert lift
        assert target.verdict
        shown = _with_interval(target.value, getattr(target, value_key)) + _with_interval(
            lift.value, getattr(lift, lift_key), True
        )
        rows.append([name, *shown, target.verdict])
    rows.append(
        ["(logger)", *_with_interval(logging.value, getattr(logging, value_key)), "", "", ""]
    )
    return _table(["target", "value", heads[value_key], "lift", heads[lift_key], "verdict"], rows)


def _with_interval(value: float, ends: Any, signed: bool = False) -> list[str]:
    return [amount(value, digits_for(ends), signed=signed), interval(ends, signed=signed)]


def _value(estimate: Estimate | Lift | None) -> str:
    if estimate is None:
        return MISSING
    half_width = estimate.stderr or 0.0
    text = amount(estimate.value, digits_for((estimate.value, estimate.value + half_width), 5))
    return f"{text} ({_parameter(estimate)})" if _parameter(estimate) else text


def _parameter(result: Estimate | Lift | PacBayes) -> str:
    values = {sign: getattr(result, key, None) for key, sign in SYMBOLS.items()}
    return ", ".join(f"{sign}={amount(x)}" for sign, x in values.items() if x is not None)


def _every_estimate(name: str, target: TargetResult) -> Table:
    lifts = {"lift": target.lift, "lift_dr": target.lift_dr}
    estimates = target.estimates | {key: lift for key, lift in lifts.items() if lift}
    rows = [
        [
            key,
            _value(each),
            amount(each.stderr if each else None),
            interval(each.ci) if each and not _parameter(each) else "",
        ]
        for key, each in estimates.items()
    ]
    columns = 4 if target.lift else 3
    return _table(
        [f"estimates for {name}", "value", "stderr", "normal interval"][:columns],
        (row[:columns] for row in rows),
    )


def _segments(report: MetricResult, names: list[str], whole: bool, details: bool) -> Table:
    groups = report.groups
    if not details:
        # Where the leading target loses matters most.
        names = names[:1]
        losing = [(g.targets[names[0]].verdict or "").endswith("worse") for g in groups]
        places = sorted(range(len(groups)), key=lambda at: (not losing[at], -groups[at].rows))
        groups = [groups[at] for at in sorted(places[:_SHOWN_SEGMENTS])]
    guaranteed = report.logging.interval and None not in report.range
    key, kind = ("interval", "guaranteed") if guaranteed else ("ci", "normal")
    rows = []
    for group in groups:
        for name in names:
            target, first = group.targets[name], name == names[0]
            row = [segment_name(group.key), f"{group.rows:,}"] if first else ["", ""]
            if target.lift and target.verdict:
                cells = [
                    *_with_interval(target.lift.value, getattr(target.lift, key), True),
                    target.verdict,
                ]
            else:
                cells = [_value(each) for each in target.estimates.values()]
            rows.append([*row, name, *cells])
    heads = ["lift", f"{confidence(report.delta)} {kind}", "verdict"]
    heads = heads if whole else list(report.targets[names[0]].estimates)
    return _table([", ".join(groups[0].key), "rows", "target", *heads], rows)


def _notes(report: MetricResult, names: list[str], whole: bool, details: bool) -> Iterator[str]:
    yield from reading_notes(report)
    targets = {name: report.targets[name] for name in names}
    warnings = _by_text((name, text) for name in names for text in targets[name].warnings)
    for text, owners in list(warnings.items())[: None if details else _SHOWN_WARNINGS]:
        yield f"Warning ({', '.join(owners)}): {text}"
    if whole:
        missing = _by_text(pair for item in targets.items() for pair in _missing(*item, details))
        yield from (text.replace(":", f" ({', '.join(of)}):", 1) for text, of in missing.items())
    worst = report.range[not report.higher_is_better]
    if worst and whole and details:
        yield f"Smoothing acts on the distance from {amount(worst)}, so at α=1 it differs from ips."
    if details:
        yield from (line for item in targets.items() for line in _technical(*item))
    left = {
        "more target": len(report.targets) - len(names),
        "more segment": len(report.groups) - _SHOWN_SEGMENTS,
        "more warning": len(warnings) - _SHOWN_WARNINGS,
    }
    more = [counted(count, what) for what, count in left.items() if count > 0]
    more += ["the other targets by segment"] * bool(report.groups and len(names) > 1)
    if more and not details:
        yield f"Not shown: {', '.join(more)}. See --details, --json or --html."


def _missing(name: str, target: TargetResult, details: bool) -> Iterator[tuple[str, str]]:
    """Why a reader finds no interval where one is expected."""
    labels = {"interval": "guaranteed interval", "lift.interval": "guaranteed lift"}
    if target.verdict == "undecided" or details:
        labels |= {"lift.ci": "normal interval", "likely verdict": "likely verdict"}
    if details:
        labels["pac_bayes"] = "PAC-Bayes bound"
    told = set(target.warnings)
    for path, label in labels.items():
        why = target.absent.get(path)
        if why and why not in told:
            told.add(why)
            yield name, f"No {label}: {why[0].lower()}{why[1:]}"


def _technical(name: str, target: TargetResult) -> Iterator[str]:
    found, bound = target.diagnostics, target.pac_bayes
    yield (
        f"Weights ({name}): effective rows {amount(found.ess)}, mean "
        f"{amount(found.mean_weight, 4)}, largest {amount(found.max_weight)} "
        f"({percent(found.max_weight_share)} of all), above 0 in "
        f"{found.overlapping_rows:,} rows."
    )
    if bound:
        terms = ", ".join(
            f"{key} {amount(getattr(bound, key))}"
            for key in ("estimate", "bias", "variance", "radius")
        )
        yield (
            f"PAC-Bayes ({name}): {interval(bound.interval)} at {_parameter(bound)}, "
            f"KL={amount(bound.kl)}; {terms}."
        )


def _by_text(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    owners: dict[str, list[str]] = {}
    for name, text in pairs:
        owners.setdefault(text, []).append(name)
    return owners


def _table(heads: list[str], rows: Iterable[list[str]]) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    for head in heads:
        table.add_column(_text(head), overflow="fold")
    for row in rows:
        table.add_row(*map(_text, row[:-1]), _text(row[-1], _COLOURS.get(row[-1], "")))
    return table


def _text(text: str, style: str = "") -> Text:
    """Users' names are neither markup nor terminal commands."""
    return Text("".join(c if c.isprintable() else repr(c)[1:-1] for c in text), style)
