"""The report for a terminal: the answer first, and on one screen."""

import io
import sys
from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from fastope.encoding import spelled_out
from fastope.formatting import (
    MISSING,
    amount,
    confidence,
    counted,
    digits_for,
    interval,
    percent,
    printable,
)
from fastope.report import wording
from fastope.report.conclusion import conclusion
from fastope.report.notes import cap_notes, cautions, reading_notes
from fastope.report.wording import NORMAL_MARK, change, either_interval, parameters, segment_name
from fastope.stats.launch import closest
from fastope.stats.results import (
    Ends,
    Estimate,
    Evaluation,
    Group,
    Lift,
    MetricResult,
    OpenEnds,
    Period,
    Position,
    RatioResult,
    TargetResult,
)

_COLOURS = {"better": "green", "holds": "green", "worse": "red", "fails": "red"}
_SHOWN_GROUPS, _SHOWN_TARGETS, _SHOWN_SCORECARDS, _SHOWN_CAUTIONS = 6, 10, 3, 4
_UNWRAPPED_WIDTH = 100
Blocks = Iterator[RenderableType]


def plain_text(evaluation: Evaluation, details: bool) -> str:
    stream = io.StringIO()
    console = Console(
        file=stream, width=_UNWRAPPED_WIDTH, force_jupyter=False, force_terminal=False
    )
    _write(console, evaluation, details)
    return "\n".join(line.rstrip() for line in stream.getvalue().splitlines())


def print_text(evaluation: Evaluation, details: bool) -> None:
    if sys.stdout.isatty():
        _write(Console(), evaluation, details)
    else:
        print(spelled_out(plain_text(evaluation, details), sys.stdout))


def _write(console: Console, evaluation: Evaluation, details: bool) -> None:
    for place, block in enumerate(filter(None, _blocks(evaluation, details))):
        if place:
            console.print()
        console.print(block)


def _blocks(evaluation: Evaluation, details: bool) -> Blocks:
    reports, is_compared = evaluation.reports, wording.has_lifts(evaluation.reports[0])
    has_scorecard = is_compared and not wording.is_plain(evaluation)
    every = closest(reports) if has_scorecard else reports[0].ranking
    names = every if details else every[: _SHOWN_SCORECARDS if has_scorecard else _SHOWN_TARGETS]
    if has_scorecard:
        yield from _scorecard(evaluation, names, details)
    for report in reports if details or not has_scorecard else ():
        shown = report.ranking[: None if details else _SHOWN_TARGETS]
        answer = conclusion(evaluation) if is_compared and not has_scorecard else []
        yield from _metric(report, shown, answer, details)
    yield _lines(_notes(evaluation, names, len(every) - len(names), details))


def _scorecard(evaluation: Evaluation, names: list[str], details: bool) -> Blocks:
    reports, first = evaluation.reports, evaluation.reports[0]
    against = wording.baseline_name(first)
    yield _text(f"Scorecard against {against}, {counted(first.rows, 'row')}", "bold")
    yield _lines(conclusion(evaluation))
    for name in names:
        heads = [name, "must", first.baseline, "value", "change", "lift, ", "verdict"]
        yield _table(heads, map(list, wording.scorecard(evaluation, name)), first.delta, [5])
    for kind in ("groups", "periods") if names and not details else ():
        if groups := getattr(first, kind):
            by_metric = [getattr(report, kind) for report in reports]
            rows = [
                _described(groups[at])
                + [_outcome(each[at].targets[names[0]]) for each in by_metric]
                for at in _telling(by_metric, names[0], kind)
            ]
            head = _columns(groups)
            table = _table([head, "rows", *(report.metric for report in reports)], rows)
            table.title = _text(f"Change under {names[0]}", "bold")
            if any(cell.endswith("?") for row in rows for cell in row[2:]):
                table.caption = "? likely, but not guaranteed"
            yield table


def _outcome(target: TargetResult) -> str:
    is_likely, _, word = (target.verdict or "undecided").rpartition(" ")
    return change(target) + f" {word}{'?' * bool(is_likely)}" * (word != "undecided")


def _metric(report: MetricResult, names: list[str], answer: list[str], details: bool) -> Blocks:
    is_compared = wording.has_lifts(report)
    direction = "higher" if report.higher_is_better else "lower"
    yield _text(f"{report.metric} ({direction} is better), {counted(report.rows, 'row')}", "bold")
    if is_compared:
        yield _targets(report, names)
        yield _lines(answer)
    if details or not is_compared:
        yield from (_estimates(name, report.targets[name]) for name in names)
    rivals = [name for name in names if not report.is_baseline(name)] or names
    for name in rivals if details else rivals[:1]:
        if positions := report.targets[name].positions:
            yield _positions(name, positions[: None if details else _SHOWN_GROUPS])
    for kind in ("groups", "periods"):
        if groups := getattr(report, kind):
            shown = (
                groups if details else [groups[at] for at in _telling([groups], rivals[0], kind)]
            )
            yield _groups(report, shown, rivals if details else rivals[:1], is_compared)
    if details and is_compared and not isinstance(report, RatioResult):
        if worst := report.range[not report.higher_is_better]:
            yield f"Smoothing acts on the distance from {amount(worst)}, so at α=1 it is not ips."
        yield _lines(x for name in names for x in _technical(name, report.targets[name]))


def _targets(report: MetricResult, names: list[str]) -> Table:
    rows = []
    for name in names:
        target = report.targets[name]
        lift = ["", "", "(baseline)"] if report.is_baseline(name) else _lift(target)
        rows.append([name, *_level(target.value, target.interval, target.ci), *lift])
    logger = report.logging
    rows.append(["(logger)", *_level(logger.value, logger.interval, logger.ci), "", "", ""])
    return _table(["target", "value", "", "lift", "", "verdict"], rows, report.delta, [2, 4])


def _level(value: float | None, guaranteed: OpenEnds | None, normal: Ends | None) -> list[str]:
    return [amount(value, digits_for(guaranteed or normal)), either_interval(guaranteed, normal)]


def _lift(target: TargetResult) -> list[str]:
    lift, judged = target.lift, target.judged_lift
    if not (lift and judged):
        return [MISSING] * 3
    normal, value, note = judged.ci or lift.ci, lift.value, change(target)
    low, high = judged.ci or judged.interval or (None, None)
    if target.cap and low is not None and high is not None and not low <= value <= high:
        value, note = judged.value, "capped"  # as the interval beside it is
    size = amount(value, digits_for(judged.interval or normal), signed=True)
    return [
        size if note == MISSING else f"{size} ({note})",
        either_interval(judged.interval, normal, signed=True),
        target.verdict or MISSING,
    ]


def _estimates(name: str, target: TargetResult) -> Table:
    lifts = {"lift": target.lift, "lift_dr": target.lift_dr}
    estimates = target.estimates | {key: lift for key, lift in lifts.items() if lift}
    rows = [
        [
            key,
            _value(each),
            amount(each.stderr if each else None),
            interval(each.ci) if each and not parameters(each) else "",
        ]
        for key, each in estimates.items()
    ]
    columns = 4 if target.lift else 3
    heads = [f"estimates for {name}", "value", "stderr", "normal interval"]
    return _table(heads[:columns], (row[:columns] for row in rows))


def _value(estimate: Estimate | Lift | None) -> str:
    if estimate is None:
        return MISSING
    half_width = estimate.stderr or 0.0
    text = amount(estimate.value, digits_for((estimate.value, estimate.value + half_width), 5))
    return f"{text} ({parameters(estimate)})" if parameters(estimate) else text


def _positions(name: str, positions: Sequence[Position]) -> Table:
    rows = [[str(x.position), *map(amount, (x.value, x.logging, x.ess))] for x in positions]
    return _table(["position", name, "logger", "effective rows"], rows)


def _telling(by_metric: Sequence[Sequence[Group]], name: str, kind: str) -> Sequence[int]:
    """The places of the latest periods, or of the segments where a target loses and the largest."""
    places = range(len(by_metric[0]))
    if kind == "periods":
        return places[-_SHOWN_GROUPS:]

    def standing(at: int) -> tuple[bool, int]:
        loses = any("worse" in (groups[at].targets[name].verdict or "") for groups in by_metric)
        return not loses, -by_metric[0][at].rows

    return sorted(sorted(places, key=standing)[:_SHOWN_GROUPS])


def _groups(
    report: MetricResult, groups: list[Group], names: list[str], is_compared: bool
) -> Table:
    rows = []
    for group in groups:
        for name in names:
            target = group.targets[name]
            cells = _lift(target) if is_compared else list(map(_value, target.estimates.values()))
            rows.append([*(_described(group) if name == names[0] else ["", ""]), name, *cells])
    heads = [_columns(groups), "rows", "target"]
    if is_compared:
        return _table([*heads, "lift", "", "verdict"], rows, report.delta, [4])
    return _table([*heads, *report.targets[names[0]].estimates], rows)


def _columns(groups: Sequence[Group]) -> str:
    return "period" if isinstance(groups[0], Period) else ", ".join(groups[0].key)


def _described(group: Group) -> list[str]:
    return [segment_name(group.key), f"{group.rows:,}"]


def _notes(evaluation: Evaluation, names: list[str], hidden: int, details: bool) -> Iterator[str]:
    first, found = evaluation.reports[0], cautions(evaluation, names, details)
    yield from reading_notes(first)
    if details or not wording.is_plain(evaluation):
        yield from cap_notes(evaluation)
    for caution in found[: None if details else _SHOWN_CAUTIONS]:
        yield f"{caution.label} ({caution.subjects}): {caution.text}"
    left = {
        "more target": hidden,
        "more segment": len(first.groups) - _SHOWN_GROUPS,
        "earlier period": len(first.periods) - _SHOWN_GROUPS,
        "later position": len(first.targets[first.ranking[0]].positions or ()) - _SHOWN_GROUPS,
        "more note": len(found) - _SHOWN_CAUTIONS,
    }
    more = [counted(count, what) for what, count in left.items() if count > 0]
    if (first.groups or first.periods) and len(first.targets) - first.baseline_is_target > 1:
        more.append(f"the other targets by {'segment' if first.groups else 'period'}")
    if more and not details:
        yield f"Not shown: {', '.join(more)}. See --details, --json or --html."


def _technical(name: str, target: TargetResult) -> Iterator[str]:
    found, bound = target.diagnostics, target.pac_bayes
    yield (
        f"Weights ({name}): effective rows {amount(found.ess)}, mean "
        f"{amount(found.mean_weight, 4)}, largest {amount(found.max_weight)} "
        f"({percent(found.max_weight_share)} of all), above 0 in "
        f"{found.overlapping_rows:,} rows."
    )
    if bound:
        keys = "estimate", "bias", "variance", "radius"
        terms = ", ".join(f"{key} {amount(getattr(bound, key))}" for key in keys)
        yield f"PAC-Bayes ({name}): {interval(bound.interval)} at {parameters(bound)}; {terms}."


def _table(
    heads: list[str], rows: Iterable[list[str]], delta: float = 0.0, intervals: Sequence[int] = ()
) -> Table:
    """The heads of the columns of `intervals` gain their level and kind."""
    rows = list(rows)
    table = Table(
        box=None, pad_edge=False, header_style="dim", title_justify="left", caption_justify="left"
    )
    for at in intervals:
        marks = {row[at].startswith(NORMAL_MARK) for row in rows if "[" in row[at]}
        heads[at] += f"{confidence(delta)} {'guaranteed' if False in marks else 'normal'}"
        if len(marks) > 1:
            table.caption = f"{NORMAL_MARK} a normal interval, which is not guaranteed"
        else:
            for row in rows:
                row[at] = row[at].removeprefix(NORMAL_MARK)
    for head in heads:
        table.add_column(_text(head), overflow="fold")
    for first, *cells in rows:
        table.add_row(_text(first), *(_text(cell, _style(cell)) for cell in cells))
    return table


def _style(cell: str) -> str:
    colour = _COLOURS.get(cell.rpartition(" ")[2].removesuffix("?"), "")
    return colour if "likely" in cell or "?" in cell or not colour else f"bold {colour}"


def _lines(lines: Iterable[str]) -> Text:
    return Text("\n").join(map(_text, lines))


def _text(text: str, style: str = "") -> Text:
    """Users' names are neither markup nor terminal commands."""
    return Text(printable(text), style)
