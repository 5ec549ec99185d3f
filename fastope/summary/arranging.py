"""From a batch's checked columns to the rows of each metric and target, in order of segment."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastope.events.arrays import constant, frozen
from fastope.events.probabilities import Distribution
from fastope.events.reading import Events, layers
from fastope.kernels.moments import Mass
from fastope.logs.arrays import pooled
from fastope.summary.models import Predictions
from fastope.summary.segments import Segments
from fastope.summary.summing import Rows


class Columns(NamedTuple):
    """One target's checked values, over all rows of a batch."""

    chance: np.ndarray
    distribution: Distribution | None
    expected: list[np.ndarray | None]  # for each metric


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
