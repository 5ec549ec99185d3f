"""Results for the slots of ranked lists."""

import numpy as np

from fastope.accumulators.slots import Positions
from fastope.stats.columns import cut, finite
from fastope.stats.estimates.smoothing import Curve, Smoothing
from fastope.stats.estimates.unsmoothed import Means
from fastope.stats.mean import Mean, effective_count
from fastope.stats.results import Position, Rows
from fastope.stats.sums import Sums


class SlotSmoothing:
    """As `Smoothing`, for lists whose slots are weighted one by one.

    A list's lift is the sum of its slots' lifts, under every model. The slots of one list are not
    independent, so there is no standard error.
    """

    def __init__(self, means: Means) -> None:
        self._lists, self._slots = means, Means(means.sums.by_slot)
        self._smoothing = Smoothing(self._slots)

    def estimate(
        self, name: str, given: float | None, selection: str, delta: float
    ) -> tuple[np.ndarray, Mean]:
        parameter, mean = self._smoothing.estimate(name, given, selection, delta)
        return parameter, Mean(self._of_list(mean.value), mean.stderr, mean.known & False)

    def grid(self, name: str) -> Curve:
        curve = self._smoothing.grid(name)
        return curve._replace(values=self._of_list(curve.values), known=curve.known & False)

    def _of_list(self, value: np.ndarray) -> np.ndarray:
        length = self._slots.sums.weighted_n / self._lists.sums.weighted_n
        return self._lists.mean("logger") + length * (value - self._slots.mean("logger"))


def positions(sums: Sums) -> list[Rows[Position]]:
    """Values are shares of a list's, so they add up to `ips` and to the logger's value."""
    owners, places, lanes = sums[Positions.cells].channel("sums")
    rows, ips, logged, weight, squares = lanes.T[:5]
    has_values = sums.metric.name in sums.settings.metrics_by_slot
    values = finite(np.array([ips, logged]) / sums.weighted_n[owners], has_values)
    table = [places, rows, *values, finite(effective_count(weight, squares))]
    return cut(Position, np.column_stack(table), np.bincount(owners, minlength=sums.size))
