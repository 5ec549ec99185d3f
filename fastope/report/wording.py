"""Names and notes as plain text, for the terminal and the page alike."""

from collections.abc import Iterator, Mapping
from typing import Any

from fastope.formatting import counted
from fastope.stats.results import MetricResult

SYMBOLS = {"alpha": "α", "beta": "β", "tau": "τ", "gamma": "γ", "lam": "λ"}


def segment_name(key: Mapping[str, Any]) -> str:
    return ", ".join("(null)" if value is None else str(value) for value in key.values())


def reading_notes(report: MetricResult) -> Iterator[str]:
    """What was left out of the rows."""
    if report.skipped:
        yield (
            f"Skipped {counted(report.skipped, 'invalid row')}. Targets are estimated from the "
            "rest, and their intervals allow for the worst of the skipped ones."
        )
    for reason, count in report.ignored.items():
        yield f"Lines that are no events ({reason}): {count:,}."
