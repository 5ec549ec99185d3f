"""`where`, `derive` and a constant propensity, for a log that is read as events."""

from collections.abc import Iterable, Mapping
from typing import Any

from fastope.events.options import EventOptions
from fastope.logs.sql.rewrite import Rewrite


def event_rewrite(options: EventOptions, targets: Iterable[Mapping[str, Any]] = ()) -> Rewrite:
    """`targets` are identities."""
    chances = [target["column"] for target in targets if target["kind"] == "probabilities"]
    return Rewrite(
        options,
        constants=[options.propensity],
        outcomes=[metric.name for metric in options.metrics],
        draws=[options.action, options.propensity, *chances],
    )
