"""A full log whose weights compare groups of items, where there are too many to compare each."""

import hashlib

import numpy as np

from fastope.errors import InputError
from fastope.events.arrays import Lists, frozen
from fastope.events.faults import SKIP_HINT
from fastope.events.ids import NULL_CODE
from fastope.events.probabilities import Distribution
from fastope.events.reading import Events
from fastope.features.catalogue import Catalogue, load_catalogue
from fastope.features.columns import FeatureColumn
from fastope.kernels.targets import add_by_group
from fastope.kinds.base import Decisions
from fastope.kinds.single_action import Play, SingleAction, check_weights, largest_weights
from fastope.logs.arrays import pooled
from fastope.logs.batch import Batch
from fastope.options.evaluation import EvaluateOptions
from fastope.targets.base import Target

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

    def __post_init__(self) -> None:
        if self.items is None:
            raise InputError(
                "A saved summary does not hold its items' groups. Summarize the new rows with "
                "--items, and add the two summaries."
            )
        self._items = self.items
        codes, groups = np.unique(self.items.values[0], return_inverse=True)
        self._count = codes.size
        # By row of the catalogue, and then for an item that it lacks.
        self._groups = np.append(np.where(codes[groups] == NULL_CODE, -1, groups), -1)

    def read(self, batch: Batch, *, trusting: bool) -> Decisions:
        decisions = super().read(batch, trusting=False)
        events = decisions.events
        if events.logger is None or events.widths is None:
            raise InputError(f"{_NOT_FULL} {events.options.propensity!r} must be a list.")
        groups = self._listed_groups(events, events.widths)
        logged = frozen(events.place(events.widths, "--items"), np.int64)
        propensity, logger = self._by_group(events.logger, groups, logged)
        for at, target in enumerate(self.targets):
            pairs = decisions.of_target(at)
            if pairs[0].distributions is None:
                raise InputError(f"{_NOT_FULL} target {target.name!r} must give them all.")
            probability, whole = self._by_group(pairs[0].distributions[1], groups, logged)
            if limit := self.settings.max_weight:
                check_weights(limit, target.name, largest_weights(whole, logger), events.faults)
            for rows in pairs:
                rows.propensity, rows.probability = propensity, probability
                rows.distributions = logger, whole
        return decisions

    def _check_weights(self, target: Target, play: Play, events: Events) -> None:
        """The limit is on the weights of groups, which `read` checks."""

    def _listed_groups(self, events: Events, widths: np.ndarray) -> Lists:
        """Those of the items that each row's lists run over."""
        items = events.candidates or Lists(
            np.arange(widths.max()) + events.options.one_based,
            frozen(np.zeros_like(widths), np.int64),
            frozen(widths, np.int64),
        )
        groups = items._replace(values=self._groups[self._items.find(items.values)])
        if groups.values.min(initial=0) < 0:
            events.faults.flag(
                groups.rows_with(groups.values < 0),
                events.options.candidates or "an item has no group",
                lambda row: (
                    f"The item at place {groups.row(row).argmin()} has no "
                    f"{self.settings.item_group!r} in --items. {SKIP_HINT}"
                ),
            )
            np.maximum(groups.values, 0, out=groups.values)
        return groups

    def _by_group(
        self, policy: Distribution, groups: Lists, logged: np.ndarray
    ) -> tuple[np.ndarray, Distribution]:
        """The chance of the logged item's group, and those of all the row's groups."""
        values = pooled(int(np.minimum(groups.lengths, self._count).sum()) + 1)
        offsets, places = pooled(logged.size + 1, np.int64), pooled(logged.size, np.int64)
        place_of = np.full(self._count, -1)
        add_by_group(tuple(policy), tuple(groups), logged, place_of, values, offsets, places)
        offsets = frozen(offsets, np.int64)
        whole = Distribution(
            frozen(values[: offsets[-1]]), offsets[:-1], offsets[1:], policy.totals
        )
        return whole.at(places), whole
