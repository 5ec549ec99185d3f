"""A metric with an open range, cut at a cap.

Nothing limits the lift of the metric itself, since a jackpot may never have come up. The cap is a
power of two away from the range's finite end. Every such cap has its share of δ, so the log may
choose one: the smallest with few rows beyond it.
"""

import math
from functools import cached_property

import numpy as np

from fastope.accumulators.centred import CAP_BUCKETS, COARSE, REWARD_OCTAVES, CapProducts
from fastope.accumulators.stores import Channel
from fastope.stats.bins import Products
from fastope.stats.estimates.comparisons import Comparison
from fastope.stats.estimates.headline import Headline
from fastope.stats.estimates.normal import MIN_CARRYING_ROWS, Rewards
from fastope.stats.mean import OUTWARDS, Mean, effective_count
from fastope.stats.sums import Sums

_OCTAVES = np.arange(REWARD_OCTAVES.lowest, REWARD_OCTAVES.highest + 1)
_PRIOR = np.where((_OCTAVES >= -2) & (_OCTAVES <= 20), 10.0, 1.0)
_PRIOR /= _PRIOR.sum()
# At most so many rows lie beyond the cap, and at most this share of those with any reward.
_ROWS_BEYOND, _SHARE_BEYOND = 30, 0.1
# While it cuts off more than this share of the total, it is doubled, unless so few rows are beyond.
_TOTAL_BEYOND, _OUTLIERS = 0.05, 5


class Capped(Comparison):
    """The lift of the capped metric, of which there is no reward model."""

    def __init__(self, uncapped: Comparison) -> None:
        super().__init__(*uncapped.policies)
        sums, metric = self.sums, self.sums.metric
        self._sketch = sums[CapProducts.cells]
        first = self._sketch.channel("lift")
        second = self._sketch.channel("lift squared") if sums.settings.events.weight else first
        self._chosen, self.share, self._rows_near_cap = _chosen_caps(sums, first, second)
        self._distance, self.prior = 2.0 ** _OCTAVES[self._chosen], _PRIOR[self._chosen]
        self._below = self._distance * math.isinf(metric.low)
        self._width = self._below + self._distance * math.isinf(metric.high)
        self._low = metric.anchor - self._below
        self.cap = self._low + self._width * math.isinf(metric.high)
        self.unit = math.copysign(1, metric.unit) * self._width
        self.products = cells = self._capped(first, second, COARSE.size)
        self.baseline_gain = self._total(cells.first[1]) / self._total(cells.first[0])
        self.squared_differences = self._total(cells.second[5])
        self.largest_differences = uncapped.largest_differences.copy()
        if len(self.policies) == 1:  # the logger's rows may be few near the cap
            self.largest_differences[1] = 1.0
        by_gains, by_misses = (
            effective_count(self._total(np.abs(each.first[4])), self._total(each.second[7]))
            for each in (cells, cells.mapped(1.0, -1.0))
        )
        self.carrying_rows = np.minimum(by_gains, by_misses)

    @property
    def skipped(self) -> Products:
        cells = self._sketch.channel("skipped")
        return self._capped(cells, cells, COARSE.size)

    @cached_property
    def rewards(self) -> Rewards:
        size, gains, squares = self._total(self.products.first[:3])
        low, high = self._low, self._low + self._width
        mean = np.where(self.unit > 0, low, high) + self.unit * gains / size
        variance = self.unit**2 * np.maximum(squares / size - np.square(gains / size), 0.0)
        return Rewards(low, high, mean, variance)

    @cached_property
    def events(self) -> np.ndarray:
        """Where few rows come near the cap, either policy may lack one that reaches it."""
        return self.rewards.events(self.sums, self._rows_near_cap < MIN_CARRYING_ROWS / 2)

    @property
    def informative_share(self) -> np.ndarray:
        room, variance = self.rewards.room.min(0), self.rewards.variance
        return room**2 / (room**2 + variance)

    def leak_slack(self) -> float:
        return 0.0

    def _slack(self, policy: Headline) -> np.ndarray:
        return (policy.weights.missing + self.sums.skipped_share) * self.rewards.room * OUTWARDS

    def of_form(self, robust: bool, gap: np.ndarray | None = None) -> Mean:
        """The mean of ρ (u − ū), in the metric's units. A gap moves ū by that much."""
        sums, centre = self.sums, self.baseline_gain + (0.0 if gap is None else gap / self.unit)
        cells = self.products.mapped(-centre[self.products.owners], 1.0)
        size = self._total(cells.first[0])
        lift = self._total(cells.first[4]) / size
        if sums.clustered:
            variance, degrees = self._variance_by_buckets(centre, lift)
        else:
            one, term, square = self._total(cells.second[[0, 4, 7]])
            variance, degrees = (square - lift * (2 * term - lift * one)) * sums.n, None
            variance /= np.maximum(sums.n - 1, 1)
        # Rounding swamps the spread of values that lie far from the range's end.
        known = (sums.n > 1) & (variance > 1e-9 * self._total(self.products.second[7]))
        stderr = np.sqrt(np.maximum(variance, 0.0)) / size
        return Mean(self.unit * lift, self._width * stderr, known, degrees)

    def _variance_by_buckets(
        self, centre: np.ndarray, lift: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """That of the total, and its degrees of freedom."""
        channel = self._sketch.channel("buckets")
        one, _, _, rho, rho_u, *_ = self._capped(channel, channel, CAP_BUCKETS).first
        owners, buckets = channel.owners, (channel.bins - 1) % CAP_BUCKETS
        sizes, errors = np.zeros((2, self.sums.size, CAP_BUCKETS))
        np.add.at(sizes, (owners, buckets), one)
        np.add.at(errors, (owners, buckets), rho_u - centre[owners] * rho - lift[owners] * one)
        shares = sizes / sizes.sum(1, keepdims=True)
        squares = np.where(shares < 1, errors**2 / np.maximum(1 - shares, 1e-16), 0.0)
        return squares.sum(1), np.maximum(1 / (shares**2).sum(1) - 1, 1.0)

    def _capped(self, first: Channel, second: Channel, later_bins: int) -> Products:
        """With the capped metric's gain in place of the distance."""
        owners = first.owners
        octave, negative = np.divmod((first.bins - 1) // later_bins, 2)
        sign, outer = 1 - 2 * negative, 2.0 ** _OCTAVES[octave]
        cells = Products.of(first, second, COARSE.outer_edges(first.bins - 1))._replace(
            least=sign * outer / 2 * (octave > 0), most=sign * outer
        )
        within, width = octave <= self._chosen[owners], self._width[owners]
        offset = self._below[owners] + ~within * sign * self._distance[owners]
        cells = cells.mapped(offset / width, within / width)
        return cells if self.sums.metric.higher_is_better else cells.mapped(1.0, -1.0)

    def _total(self, values: np.ndarray) -> np.ndarray:
        return self.products.totals(values, self.sums.size)


def _chosen_caps(sums: Sums, first: Channel, second: Channel) -> tuple[np.ndarray, ...]:
    """Each cap's place, the share of the total that it cuts off, and the rows beyond half of it."""
    octaves = (first.bins - 1) // COARSE.size // 2
    count, sizes = first.moments[:, 0], np.abs(first.moments[:, 1])
    table, effective = np.zeros((sums.size, _OCTAVES.size, 3)), count**2 / second.moments[:, 0]
    np.add.at(table, (first.owners, octaves), np.column_stack([effective, count, sizes]))
    # Beyond each cap. The last octave has no limit, and the first holds the rewards of 0.
    rows, events, total = np.moveaxis(table[:, :0:-1].cumsum(1)[:, ::-1], -1, 0)
    shares = np.fmax((total - events * 2.0 ** _OCTAVES[:-1]) / total[:, :1], 0.0)
    # A bet must allow for losing the cap times the largest sampling weight.
    most = _ROWS_BEYOND * (sums.settings.events.max_sampling_weight or 1)
    too_low = rows > np.minimum(_SHARE_BEYOND * rows[:, :1], most)
    too_low |= (shares > _TOTAL_BEYOND) & (rows > _OUTLIERS)
    chosen = np.where(rows[:, 0] > 0, np.minimum(too_low.sum(1), _OCTAVES.size - 2), -_OCTAVES[0])
    return chosen, shares[np.arange(sums.size), chosen], rows[np.arange(sums.size), chosen - 1]
