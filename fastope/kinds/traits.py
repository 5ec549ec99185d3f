"""Which kind of log the settings describe, and what statistics must know about it."""

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from fastope.errors import InputError, flag
from fastope.events.options import Metric
from fastope.options.kinds import require_slate_options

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
    reader: str  # the module and class of its `LogKind`
    assumption: str | None = None
    # Weights apply slot by slot, so a row is not one weight times the reward that was logged.
    by_slot: bool = False
    depth: float = 1.0  # no weight is below 1 − depth
    why_no_propensities: str | None = None  # if they are not probabilities that can be smoothed


def traits_of(settings: "Settings") -> Traits:
    if slate := settings.slate:
        return Traits(
            "ranked_lists.RankedLists",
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
        return Traits("densities.Densities", spread or None, why_no_propensities=_UNITS)
    if group := settings.item_group:
        subject = "The reward" + ", less any model's prediction," * any(settings.models)
        assumption = f"{subject} is assumed to depend on an item only through its {group!r}."
        return Traits("item_groups.ItemGroups", assumption)
    fitted = settings.fitted
    return Traits("single_action.SingleAction", fitted.assumption if fitted else None)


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


def require_one_kind(settings: "Settings") -> None:
    """Refuse options that do not go together."""
    kinds = [name for name in ("slate", "density", "item_group") if getattr(settings, name)]
    if len(kinds) > 1:
        raise InputError(f"Give {flag(kinds[0])} or {flag(kinds[1])}, not both.")
    if kinds and settings.fitted:
        raise InputError(
            f"A fitted model is of one action in a row, so it takes no {flag(kinds[0])}."
        )
    owners = {"slots": "slate", "bandwidth": "density", "action_range": "density"}
    for option, owner in owners.items():
        if getattr(settings, option) and not getattr(settings, owner):
            raise InputError(f"{flag(option)} applies to {flag(owner)}, which is not given.")
    require_slate_options(settings)
    if settings.examination and (settings.slots or 0) > len(settings.examination):
        raise InputError(f"--examination needs a number for each of the {settings.slots} slots.")
    if settings.slate and settings.events.trials:
        raise InputError("A row of --trials is one action, so it takes no --slate. Use --count.")
    if settings.slate in ("additive", "position") and settings.max_weight:
        raise InputError(f"--slate {settings.slate} takes no --max-weight.")
    if settings.slate == "position" and any(settings.models):
        raise InputError("--slate position has no doubly robust form, so it takes no --predicted.")
    if settings.slate == "whole" and any(each and not each.expected for each in settings.models):
        raise InputError(
            "A slot's probabilities are given the logged slots above, so --slate whole needs "
            "--expected: the mean prediction over the target's own lists. Or use --slate cascade."
        )
    if bool(settings.item_group) != bool(settings.item_groups_hash):
        raise InputError("--item-group names a column of --items, which is not given.")


def _widened(metric: Metric, most: float, from_zero: bool) -> Metric:
    ends = [metric.low, metric.high, most * metric.low, most * metric.high, *[0.0] * from_zero]
    return replace(metric, low=min(ends), high=max(ends))
