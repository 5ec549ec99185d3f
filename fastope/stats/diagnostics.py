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


class Diagnostics(NamedTuple):
    ess: float
    mean_weight: float
    mean_weight_stderr: float | None
    max_weight: float
    max_weight_share: float | None
    overlapping_rows: int
    rewarded_rows: int
    unsupported_mass: float | None

    @property
    def mean_weight_is_off(self) -> bool:
        if self.mean_weight_stderr is None:
            return False
        expected = 1 - (self.unsupported_mass or 0.0)
        allowed = _WEIGHT_ERRORS * self.mean_weight_stderr + _WEIGHT_ROUNDING
        return abs(self.mean_weight - expected) > allowed

    @property
    def surplus_weight(self) -> float:
        return max(self.mean_weight - 1, 0.0) if self.mean_weight_is_off else 0.0


def diagnose(means: Means) -> Diagnostics:
    sums, tallies = means.sums, means.sums.tallies
    weight, largest = means.estimate(layout.MEAN_WEIGHT), tallies[layout.MAX_WEIGHT]
    total, squares = sums.records[layout.SNIPS].mass, sums.records[layout.SNIPS + 1].mass
    return Diagnostics(
        ess=_effective(total, squares),
        mean_weight=weight.value,
        mean_weight_stderr=weight.stderr,
        max_weight=largest,
        max_weight_share=min(largest / total * sums.mass / sums.n, 1.0) if total else None,
        overlapping_rows=int(tallies[layout.OVERLAPPING]),
        rewarded_rows=int(tallies[layout.REWARDED]),
        unsupported_mass=tallies[layout.UNSUPPORTED] / sums.n if is_full(sums) else None,
    )


def is_full(sums: Sums) -> bool:
    return sums.tallies[layout.FULL_EVENTS] == sums.n


def carrying_rows(means: Means, statistic: int) -> float:
    """In effect, how many rows a mean rests on: (Σ|x|)² / Σx², at the least over its parts."""
    sums = means.sums
    if statistic in (layout.IPS, layout.LIFT):
        return min(_by_size(means, statistic), _by_size(means, layout.IPS))
    # A mean of raw values is as uncertain with rare misses as with rare gains.
    mass, mean = sums.records[statistic].mass, means.mean(statistic)
    ends = filter(math.isfinite, (sums.metric.low, sums.metric.high))
    by_size = _by_size(means, layout.IPS if statistic == layout.SNIPS else statistic)
    return min(
        by_size,
        *(_effective(mass * (mean - x), means.squares(statistic, x)) for x in ends),
        math.inf,
    )


def few_clusters_carry(means: Means, lane: int) -> bool:
    """Whether a mean rests on few clusters although there are many more."""
    if not means.buckets:
        return False
    totals = means.buckets[lane]
    carrying = _effective(float(np.abs(totals).sum()), float(totals @ totals))
    return carrying < min(_MIN_CARRYING_CLUSTERS, totals.size / 2)


def weight_histogram(sums: Sums) -> list[dict[str, float]]:
    """Rows and their total weight in each octave (low, high], after the rows of weight 0."""
    steps, idle = sums.channel(layout.STEPS), sums.channel(layout.IDLE)
    low, high = edges(idle.panels >> 1, layout.OCTAVE_SHIFT)
    tops = np.clip(np.append(STEP_EDGES[steps.panels], high), STEP_EDGES[1], 2 * STEP_EDGES[-2])
    octaves, places = np.unique(np.ceil(np.log2(tops)), return_inverse=True)
    rows = np.bincount(places, np.append(steps.lanes[:, 0], idle.lanes[:, 0]))
    weights = np.append(steps.lanes[:, 4], low * (idle.lanes[:, 0] + idle.lanes[:, 1]))
    bins = {
        2.0**octave: [count, weight]
        for octave, count, weight in zip(
            octaves.tolist(), rows.tolist(), np.bincount(places, weights).tolist(), strict=True
        )
    }
    # The lowest step also took rows of weight 0, and lacks those too light to be kept.
    lowest = bins.setdefault(float(STEP_EDGES[1]), [0.0, 0.0])
    lowest[0] += sums.tallies[layout.OVERLAPPING] - rows.sum()
    zeros = int(sums.n - sums.tallies[layout.OVERLAPPING])
    return [{"low": 0.0, "high": 0.0, "rows": zeros, "weight": 0.0}] + [
        {"low": top / 2 * bool(top > STEP_EDGES[1]), "high": top, "rows": int(count), "weight": w}
        for top, (count, w) in sorted(bins.items())
        if count
    ]


def _by_size(means: Means, statistic: int) -> float:
    return _effective(means.sums.tallies[_SIZES[statistic]], means.squares(statistic, 0.0))


def _effective(total: float, squares: float) -> float:
    return (total / math.sqrt(squares)) ** 2 if squares > 0 else 0.0
