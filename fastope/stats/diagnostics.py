"""How far a log can speak about a target, and when a normal interval can be believed."""

import math
from typing import NamedTuple

import numpy as np

from fastope.kernels import layout
from fastope.stats.means import Means
from fastope.stats.panels import STEP_EDGES, edges
from fastope.stats.sums import Sums

MIN_CARRYING_ROWS, _MIN_CARRYING_CLUSTERS = 30, 15
# The mean weight is taken to be wrong beyond this many standard errors from 1, plus rounding.
_WEIGHT_ERRORS, _WEIGHT_ROUNDING = 3.5, 1e-5
_SIZES = {
    layout.LOGGER: layout.ABSOLUTE_LOGGER,
    layout.IPS: layout.ABSOLUTE_IPS,
    layout.LIFT: layout.ABSOLUTE_LIFT,
}
# The histogram's bins (low, high]: weight 0, small weights, octaves, and large weights.
_BIN_HIGHS = np.append(0.0, 2.0 ** np.arange(np.log2(STEP_EDGES[1]), np.log2(STEP_EDGES[-2]) + 2))
_BIN_LOWS = np.append(0.0, _BIN_HIGHS[:-1])


class Diagnostics:
    def __init__(self, means: Means) -> None:
        sums, tallies = means.sums, means.sums.tallies
        total, squares = sums.records.mass[layout.SNIPS], sums.records.mass[layout.SNIPS + 1]
        self.ess = _effective(total, squares)
        self.mean_weight = weight = means.estimate(layout.MEAN_WEIGHT)
        self.max_weight_share = np.minimum(
            tallies[layout.MAX_WEIGHT] / total * sums.mass / sums.n, 1.0
        )
        self.unsupported_mass = tallies[layout.UNSUPPORTED] * sums.full / sums.n  # 0 if unknown
        error = np.abs(weight.value + self.unsupported_mass - 1.0)
        allowed = _WEIGHT_ERRORS * weight.stderr + _WEIGHT_ROUNDING
        self.mean_weight_is_off = weight.known & (error > allowed)

    @property
    def surplus_weight(self) -> np.ndarray:
        return np.maximum(self.mean_weight.value - 1, 0.0) * self.mean_weight_is_off


class Histogram(NamedTuple):
    """The bins of one segment after those of another."""

    counts: np.ndarray  # of bins, for each segment
    low: np.ndarray
    high: np.ndarray
    rows: np.ndarray
    weight: np.ndarray


def carrying_rows(means: Means) -> dict[int, np.ndarray]:
    """In effect, how many rows each mean rests on: (Σ|x|)² / Σx², at the least over its parts."""
    sums = means.sums
    rows = {
        statistic: _effective(sums.tallies[size], means.squares_about(statistic, 0.0))
        for statistic, size in _SIZES.items()
    }
    rows[layout.LIFT] = np.minimum(rows[layout.LIFT], rows[layout.IPS])
    rows[layout.SNIPS] = rows[layout.IPS]
    # A mean of raw values is as uncertain with rare misses as with rare gains.
    ends = np.array([x for x in (sums.metric.low, sums.metric.high) if math.isfinite(x)])[:, None]
    for statistic in (layout.LOGGER, layout.SNIPS):
        totals = sums.records.mass[statistic] * (means.mean[statistic] - ends)
        from_ends = _effective(totals, means.squares_about(statistic, ends))
        rows[statistic] = np.minimum(rows[statistic], from_ends.min(0, initial=np.inf))
    return rows


def few_clusters_carry(means: Means, lane: int) -> np.ndarray | bool:
    """Whether a mean rests on few clusters although there are many more."""
    if not (buckets := means.buckets):
        return False
    carrying = _effective(buckets.sum(np.abs(buckets[lane])), buckets.sum(buckets[lane] ** 2))
    return carrying < np.minimum(_MIN_CARRYING_CLUSTERS, buckets.counts / 2)


def weight_histogram(sums: Sums) -> Histogram:
    """Rows and their total weight in each octave that has any, after the rows of weight 0."""
    steps, unrewarded = sums.channel(layout.STEPS), sums.channel(layout.ZERO_REWARD)
    low, high = edges(unrewarded.panels >> 1, layout.OCTAVE_SHIFT)
    bins = _BIN_HIGHS[1:-1].searchsorted(np.concatenate([STEP_EDGES[steps.panels], high])) + 1
    places = np.concatenate([steps.owners, unrewarded.owners]) * _BIN_HIGHS.size + bins
    rows, weight = (
        np.bincount(places, np.concatenate(parts), sums.size * _BIN_HIGHS.size)
        .astype(np.float64, copy=False)
        .reshape(sums.size, -1)
        for parts in (
            (steps.lanes[:, 0], unrewarded.lanes[:, 0]),
            (steps.lanes[:, 4], low * (unrewarded.lanes[:, 0] + unrewarded.lanes[:, 1])),
        )
    )
    # The lowest step also took rows of weight 0, and lacks those too light to be kept.
    rows[:, 1] += sums.tallies[layout.OVERLAPPING] - rows.sum(1)
    rows[:, 0] = sums.n - sums.tallies[layout.OVERLAPPING]
    shown = (rows != 0) | (_BIN_HIGHS == 0)
    bins = shown.nonzero()[1]
    return Histogram(shown.sum(1), _BIN_LOWS[bins], _BIN_HIGHS[bins], rows[shown], weight[shown])


def _effective(total: np.ndarray, squares: np.ndarray) -> np.ndarray:
    return np.where(squares > 0.0, np.square(total / np.sqrt(squares)), 0.0)
