"""From a batch's checked columns to the rows of each metric and target, in order of segment."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastope.events.arrays import as_stored, constant, frozen
from fastope.events.options import EventOptions
from fastope.events.probabilities import Distribution
from fastope.events.reading import Events, layers
from fastope.kernels.moments import Mass
from fastope.logs.arrays import pooled
from fastope.logs.batch import Batch
from fastope.summary.models import Predictions
from fastope.summary.segments import Segments
from fastope.summary.settings import Settings
from fastope.summary.summing import Rows
from fastope.targets.base import Target
from fastope.targets.columns import Probabilities


class Columns(NamedTuple):
    """One target's checked values, over all rows of a batch."""

    chance: np.ndarray
    distribution: Distribution | None
    expected: list[np.ndarray | None]  # for each metric


class PlainColumns(NamedTuple):
    """The usual log, whose columns go to the kernels as they are, in half the Python."""

    propensity: str
    metrics: list[str]
    targets: list[str]

    @classmethod
    def of(cls, settings: Settings, targets: Sequence[Target]) -> "PlainColumns | None":
        events = settings.events
        columns = [target.column for target in targets if isinstance(target, Probabilities)]
        usual = EventOptions(events.metrics, propensity=events.propensity, action=events.action)
        if events != usual or settings.by or any(settings.models) or len(columns) < len(targets):
            return None
        return cls(events.propensity, [metric.name for metric in events.metrics], columns)

    def rows(self, batch: Batch) -> list[Rows] | None:
        """Unchecked. None if a column needs converting."""
        stored = {}
        for name, column in batch.columns.items():
            if (values := as_stored(column)) is None:
                return None
            stored[name] = values
        starts, p = np.array([0, batch.rows]), stored[self.propensity]
        return [Rows(starts, p, stored[t], stored[r]) for r in self.metrics for t in self.targets]


def arranged_rows(
    events: Events,
    segments: Segments,
    models: Sequence[Predictions | None],
    targets: Sequence[Columns],
) -> list[list[Rows]]:
    """The rows of each pair, for each layer of events: trials have two."""
    arranged, options = segments.arranged, events.options
    p, count, weight = arranged(events.propensity), arranged(events.count), arranged(events.weight)
    cluster, logger = arranged(events.cluster, np.int64), _lists(events.logger, segments)
    chances = [(arranged(each.chance), _lists(each.distribution, segments)) for each in targets]
    found: list[list[Rows]] = [[], []] if options.trials else [[]]
    for metric, model in enumerate(models):
        values = arranged(events.metrics[metric])
        q = arranged(model.logged) if model else None
        for pairs, (r, repeats) in zip(found, layers(values, count, len(found) > 1), strict=True):
            mass = _mass(repeats, weight, r.size) if options.weight or count is not None else None
            error = None if q is None else frozen(np.subtract(r, q, pooled(r.size)))
            for (t, whole), target in zip(chances, targets, strict=True):
                m, lists = arranged(target.expected[metric]), whole and (logger, whole)
                pairs.append(Rows(segments.starts, p, t, r, mass, error, m, lists, cluster))
    return found


def _lists(lists: Distribution | None, segments: Segments) -> Any:
    if lists is None:
        return None
    starts, stops = (segments.arranged(each, np.int64) for each in (lists.starts, lists.stops))
    return Distribution(lists.values, starts, stops, segments.arranged(lists.totals))


def _mass(count: np.ndarray | None, weight: np.ndarray | None, rows: int) -> Mass:
    ones = constant(1.0, rows)
    return ones if count is None else count, ones if weight is None else weight
