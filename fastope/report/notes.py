"""What follows the tables: assumptions, rows left out, caps, warnings and missing intervals."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fastope.formatting import amount, counted, percent
from fastope.report.conclusion import conclusion
from fastope.report.wording import has_lifts
from fastope.stats.results import Evaluation, MetricResult


class Caution(NamedTuple):
    label: str
    subjects: str  # the targets, and the metrics unless it is true of all
    text: str


def reading_notes(report: MetricResult) -> Iterator[str]:
    """What the kind of log assumes, and what was left out of the rows."""
    opens_conclusion = report.fitted and has_lifts(report)
    if report.assumption and not opens_conclusion:
        yield report.assumption
    if (fitted := report.fitted) and fitted.reward_model:
        yield f"The reward model ({fitted.reward_model}) is cross-fitted, and enters no guarantee."
    if report.skipped:
        yield (
            f"Skipped {counted(report.skipped, 'invalid row')}. Targets are estimated from the "
            "rest, and their intervals allow for the worst of the skipped ones."
        )
    for reason, count in report.ignored.items():
        yield f"Lines that are no events ({reason}): {count:,}."


def cap_notes(evaluation: Evaluation) -> Iterator[str]:
    for report in evaluation.reports:
        if cap := report.targets[report.ranking[0]].cap:
            yield (
                f"Verdicts count {report.metric} up to {amount(cap.value)} a row, which leaves out "
                f"{percent(cap.share, 2)} of its total."
            )


def cautions(evaluation: Evaluation, names: Sequence[str], details: bool) -> list[Caution]:
    """Warnings, then why an interval is missing where a reader expects one. Each is said once."""
    found: dict[str, tuple[str, dict[str, None], dict[str, None]]] = {}
    told = " ".join(conclusion(evaluation)) if has_lifts(evaluation.reports[0]) else ""
    for report in evaluation.reports:
        for name in names:
            for label, text in _cautions(report, name, details):
                if text not in told:
                    _, targets, metrics = found.setdefault(text, (label, {}, {}))
                    targets[name] = metrics[report.metric] = None
    listed = []
    for text, (label, targets, metrics) in found.items():
        subjects = ", ".join(targets)
        if len(metrics) < len(evaluation.reports):
            subjects += f"; {', '.join(metrics)}"
        listed.append(Caution(label, subjects, text))
    return sorted(listed, key=lambda caution: caution.label != "Warning")


def _cautions(report: MetricResult, name: str, details: bool) -> Iterator[tuple[str, str]]:
    target = report.targets[name]
    yield from (("Warning", text) for text in target.warnings)
    lift = "cap.lift" if target.cap else "lift"
    labels = {"interval": "guaranteed interval", f"{lift}.interval": "guaranteed lift"}
    if target.verdict == "undecided" or details:
        labels |= {f"{lift}.ci": "normal interval", "likely verdict": "likely verdict"}
    if details:
        labels["pac_bayes"] = "PAC-Bayes bound"
    for path, label in labels.items() if target.lift and not report.is_baseline(name) else ():
        if why := target.absent.get(path):
            yield f"No {label}", why
