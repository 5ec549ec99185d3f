"""Conclusions as plain text, for the terminal and the page alike."""

from collections.abc import Iterator, Mapping
from decimal import ROUND_FLOOR
from typing import Any

from fastope.formatting import amount, confidence, counted
from fastope.stats.results import MetricResult

SYMBOLS = {"alpha": "α", "beta": "β", "tau": "τ", "gamma": "γ", "lam": "λ"}


def segment_name(key: Mapping[str, Any]) -> str:
    return ", ".join("(null)" if value is None else str(value) for value in key.values())


def recommendation(report: MetricResult) -> str:
    """For the whole report of one metric."""
    targets, chosen = report.targets, report.recommended
    shared = f", with δ shared among {len(targets)} targets" if len(targets) > 1 else ""
    if chosen is not None:
        lift, cap = abs(report.shared_bounds[chosen].lift or 0.0), targets[chosen].cap
        capped = f"with values capped at {amount(cap.value)} " if cap else ""
        return (
            f"Recommended: {chosen}. It beats the logger by at least "
            f"{amount(lift, rounding=ROUND_FLOOR)} {capped}"
            f"({confidence(report.delta)} guarantee{shared})."
        )
    verdicts = {name: target.verdict or "" for name, target in targets.items()}
    hopeful = [name for name in report.ranking if verdicts[name].endswith("better")]
    if hopeful:
        return (
            f"Recommended: none. {hopeful[0]} looks better than the logger, but that is not "
            f"guaranteed{shared}."
        )
    return "Recommended: none. This log does not show that any target beats the logger."


def reading_notes(report: MetricResult) -> Iterator[str]:
    """What was left out of the rows."""
    if report.skipped:
        yield (
            f"Skipped {counted(report.skipped, 'invalid row')}. Estimates describe the rest; "
            "any guaranteed interval assumes the worst of the skipped ones."
        )
    for reason, count in report.ignored.items():
        yield f"Lines that are no events ({reason}): {count:,}."
