"""What statistics must know about the kind of log that the settings describe."""

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from fastope.events.options import Metric

if TYPE_CHECKING:
    from fastope.kinds.settings import Settings

_SLATE_ASSUMPTIONS = {
    "whole": "Lists are weighted whole, which assumes nothing about how their slots interact.",
    "cascade": "A slot's reward is assumed to depend only on its item and those above it.",
    "independent": "A slot's reward is assumed to depend only on its own item.",
    "additive": (
        "A list's reward is assumed to be a sum of slot effects. The logger must draw slots "
        "independently, and give a chance to all that the target shows."
    ),
    "position": (
        "A slot's mean reward is assumed to be its item's appeal times the slot's examination."
    ),
}
_UNITS = "It depends on the action's units."
_NO_PROPENSITIES = "The position model uses no propensities."


class Traits(NamedTuple):
    assumption: str | None = None
    # Weights apply slot by slot, so a row is not one weight times the reward that was logged.
    by_slot: bool = False
    depth: float = 1.0  # no weight is below 1 − depth
    why_no_propensities: str | None = None  # if they are not probabilities that can be smoothed


def traits_of(settings: "Settings") -> Traits:
    if slate := settings.slate:
        return Traits(
            _SLATE_ASSUMPTIONS[slate],
            by_slot=slate != "whole",
            depth=(settings.slots or 1) if slate == "additive" else 1.0,
            why_no_propensities=_NO_PROPENSITIES if slate == "position" else None,
        )
    if settings.density:
        spread = settings.bandwidth and (
            f"A target that names an action is taken to play evenly within ±{settings.bandwidth:g} "
            "of it, and results are about that spread policy."
        )
        return Traits(spread or None, why_no_propensities=_UNITS)
    if group := settings.item_group:
        subject = "The reward" + ", less any model's prediction," * any(settings.models)
        assumption = f"{subject} is assumed to depend on an item only through its {group!r}."
        return Traits(assumption)
    if settings.fitted and settings.fits_propensities:
        return Traits(_fitted_assumption(settings.fitted.context))
    return Traits()


def _fitted_assumption(context: list[str]) -> str:
    if not context:
        return "The logger is assumed to have chosen alike in all rows; nothing is guaranteed."
    shown = ", ".join(context[:5]) + ", …" * (len(context) > 5)
    return (
        "Propensities were fitted, assuming that the logger saw nothing about the reward "
        f"beyond {shown}, and that the models are close to right; nothing is guaranteed."
    )


def row_metrics(settings: "Settings") -> tuple[Metric, ...]:
    """The range of a metric by slot becomes that of a list's term."""
    most = float(settings.slots or 1)
    if settings.slate == "position":
        # The largest term moves the items from the least examined slots to the most.
        chances = sorted((settings.examination or ())[: settings.slots])
        most = sum(high / low for low, high in zip(chances, chances[::-1], strict=True))
    return tuple(
        _widened(metric, most, settings.slate == "position")
        if metric.name in settings.metrics_by_slot
        else metric
        for metric in settings.events.metrics
    )


def _widened(metric: Metric, most: float, from_zero: bool) -> Metric:
    """To hold a total of between one reward (or none) and `most` times one."""
    ends = [metric.low, metric.high, most * metric.low, most * metric.high, *[0.0] * from_zero]
    return replace(metric, low=min(ends), high=max(ends))
