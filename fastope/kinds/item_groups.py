"""A full log whose weights compare groups of items, where there are too many to compare each."""

import hashlib
from collections.abc import Sequence

import numpy as np

from fastope.errors import InputError
from fastope.events.arrays import frozen
from fastope.events.entries import packed
from fastope.events.faults import SKIP_HINT
from fastope.events.ids import NULL_CODE
from fastope.events.probabilities import Distribution
from fastope.events.reading import Events
from fastope.features.catalogue import Catalogue, load_catalogue
from fastope.features.columns import FeatureColumn
from fastope.kernels.groups import add_by_group, number_groups
from fastope.kinds.base import Decisions
from fastope.kinds.settings import Settings
from fastope.kinds.single_action import Play, SingleAction, check_weights, largest_weights
from fastope.logs.arrays import pooled
from fastope.logs.batch import Batch
from fastope.options.evaluation import EvaluateOptions
from fastope.targets.base import Target
from fastope.targets.support import listed_codes

_NOT_FULL = "--item-group adds up probabilities over all of a row's items, so"


def load_groups(options: EvaluateOptions, action: str) -> tuple[Catalogue | None, str | None]:
    """The items with their groups alone, and a hash of which has which."""
    if not options.item_group or options.items is None:
        return None, None
    column = FeatureColumn(options.item_group, "category")
    items = load_catalogue(options.items, action, columns=[column], filesystem=options.filesystem)
    pairs = np.array([items.codes, items.values[0]])[:, items.codes.argsort()]
    return items, hashlib.sha256(pairs.tobytes()).hexdigest()


class ItemGroups(SingleAction):
    may_trust = False

    def __init__(
        self, settings: Settings, targets: Sequence[Target], items: Catalogue | None
    ) -> None:
        super().__init__(settings, targets, items)
        if items is None:
            raise InputError(
                "A saved summary does not hold its items' groups. Summarize the new rows with "
                "--items, and add the two summaries."
            )
        self._items = items
        codes, groups = np.unique(items.values[0], return_inverse=True)
        self._count = codes.size
        # By row of the catalogue, and then for an item that it lacks.
        self._groups = np.append(np.where(codes[groups] == NULL_CODE, -1, groups), -1)

    def read(self, batch: Batch, *, trusting: bool) -> Decisions:
        events, layers = super().read(batch, trusting=False)
        grouping = self._grouping(events)
        logger = grouping.of(events.logger)
        propensity = logger.at(grouping.logged)
        for at, target in enumerate(self.targets):
            pairs = [targets[at] for layer in layers for targets in layer]
            if pairs[0].distributions is None:
                raise InputError(f"{_NOT_FULL} target {target.name!r} must give them all.")
            whole = grouping.of(pairs[0].distributions[1])
            probability = whole.at(grouping.logged)
            if self.settings.max_weight:
                weights = largest_weights(whole, logger)
                check_weights(self.settings.max_weight, target.name, weights, events.faults)
            for rows in pairs:
                rows.propensity, rows.probability = propensity, probability
                rows.distributions = logger, whole
        return Decisions(events, layers)

    def _check_weights(self, target: Target, play: Play, events: Events) -> None:
        """The limit is on the weights of groups, which `read` checks."""

    def _grouping(self, events: Events) -> "_Grouping":
        if events.logger is None or events.widths is None:
            raise InputError(f"{_NOT_FULL} {events.options.propensity!r} must be a list.")
        widths, codes = events.widths, listed_codes(events, events.widths)
        groups = self._groups[self._items.find(codes)]
        offsets = frozen(np.append(0, widths.cumsum()), np.int64)
        if groups.min(initial=0) < 0:
            lists = packed(groups, widths)
            column = events.options.candidates
            events.faults.flag(
                lists.rows_with(groups < 0),
                column or "an item has no group",
                lambda row: (
                    f"The item at place {lists.row(row).argmin()} has no "
                    f"{self.settings.item_group!r} in --items. {SKIP_HINT}"
                ),
            )
            groups = np.maximum(groups, 0)
        return _Grouping(offsets, groups, self._count, events.place(widths, "--items"))


class _Grouping:
    """Each row's groups, numbered in their order of appearance."""

    def __init__(
        self, offsets: np.ndarray, groups: np.ndarray, count: int, logged: np.ndarray
    ) -> None:
        self._offsets, self._places, widths = offsets, groups, np.empty(logged.size, np.int64)
        number_groups(offsets, groups, np.full(count, -1), widths)
        self._stops = frozen(widths.cumsum(), np.int64)
        self._starts = frozen(self._stops - widths, np.int64)
        self.logged = groups.take(offsets[:-1] + logged, mode="clip") if groups.size else logged

    def of(self, policy: Distribution | None) -> Distribution:
        assert policy
        values = pooled(self._stops[-1])
        values[:] = 0.0
        add_by_group(tuple(policy), self._offsets, self._places, self._starts, values)
        return Distribution(frozen(values), self._starts, self._stops, policy.totals)
