"""Tests of a user's reward model against the whole log. A failure only sets the model aside."""

import numpy as np

from fastope.accumulators.agreement import ModelAgreement
from fastope.accumulators.moments import ModelMoments
from fastope.kernels.layout import ROUNDING
from fastope.stats.estimates.unsmoothed import Means

_GAP_ERRORS, _LEAK_ERRORS = 3, 2.5


def model_agrees(means: Means, lacks_weight: np.ndarray | bool = False) -> np.ndarray:
    """Whether w q − m, about the mean of m, neither lies off 0 nor rises with m.

    It rises where a row's reward has leaked into its predictions. Weight that the log lacks moves
    it off 0 too, so that may be excused.
    """
    sums = means.sums
    if not sums.has(ModelAgreement):
        return np.full(sums.size, bool(sums.settings.fitted or sums.settings.item_group))
    totals, upper = (
        np.sum(list(sums.everywhere(store).values()), 1)
        for store in (ModelAgreement.totals, ModelAgreement.products)
    )
    products, places = np.zeros((4, 4)), np.triu_indices(4)
    products[places] = products[places[::-1]] = upper
    m = sums.everywhere(ModelMoments.records)["dm"]
    centre = (m.total * m.x_pivot + m.x_sum).sum() / m.total.sum() - sums.metric.origin
    factors = np.array([[1, -centre, 0, 0], [-centre, centre**2, 1, -centre]])
    parts = factors[:, :, None] * products * factors[:, None]
    squares = np.maximum(parts.sum((1, 2)), 1e-14 * np.abs(parts).sum((1, 2)))
    if sums.settings.events.bets_on_clusters and means.buckets:
        squares *= max(means.buckets.typical_cluster.max(), 1.0)
    gap, leak = factors @ totals
    rounding = ROUNDING * m.total.sum() * max(abs(centre), abs(sums.metric.origin))
    is_off = abs(gap) > _GAP_ERRORS * np.sqrt(squares[0]) + rounding
    # Under cascade, m holds the weights of the slots above, so it rises with them anyway.
    leaks = leak > _LEAK_ERRORS * np.sqrt(squares[1]) and sums.settings.slate != "cascade"
    return np.full(sums.size, not leaks) & (lacks_weight | (not is_off))
