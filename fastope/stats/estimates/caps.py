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
from fastope.stats.mean import Mean, effective_count
from fastope.stats.sums import Sums

_OCTAVES = np.arange(REWARD_OCTAVES.lowest, REWARD_OCTAVES.highest + 1)
_PRIOR = np.where((_OCTAVES >= -2) & (_OCTAVES <= 20), 10.0, 1.0)
_PRIOR /= _PRIOR.sum()
# At most so many rows lie beyond the cap, and at most this share of those with any reward.
_ROWS_BEYOND, _SHARE_BEYOND = 30, 0.1
# While it cuts off more than this share of the total, it is doubled, unless so few rows are beyond.
_TOTAL_BEYOND, _OUTLIERS = 0.05, 5


class Capped:
    """`low` and `high` are the capped metric's range."""

    def __init__(self, sums: Sums) -> None:
        self._sums, metric = sums, sums.metric
        self._sketch = sums[CapProducts.cells]
        first = self._sketch.channel("lift")
        second = self._sketch.channel("lift squared") if sums.settings.events.weight else first
        octaves = (first.bins - 1) // COARSE.size // 2
        count, sizes = first.moments[:, 0], np.abs(first.moments[:, 1])
        table = np.zeros((sums.size, _OCTAVES.size, 3))
        effective = count**2 / second.moments[:, 0]
        np.add.at(table, (first.owners, octaves), np.column_stack([effective, count, sizes]))
        # Beyond each cap. The last octave has no limit, and the first holds the rewards of 0.
        rows, events, total = np.moveaxis(table[:, :0:-1].cumsum(1)[:, ::-1], -1, 0)
        shares = np.fmax((total - events * 2.0 ** _OCTAVES[:-1]) / total[:, :1], 0.0)
        # A bet must allow for losing the cap times the largest sampling weight.
        most = _ROWS_BEYOND * (sums.settings.events.max_sampling_weight or 1)
        too_low = rows > np.minimum(_SHARE_BEYOND * rows[:, :1], most)
        too_low |= (shares > _TOTAL_BEYOND) & (rows > _OUTLIERS)
        chosen = np.minimum(too_low.sum(1), _OCTAVES.size - 2)
        self._chosen = np.where(rows[:, 0] > 0, chosen, -_OCTAVES[0])
        self.share = shares[np.arange(sums.size), self._chosen]
        self.rows_near_cap = rows[np.arange(sums.size), self._chosen - 1]  # beyond half of it
        self._distance, self.prior = 2.0 ** _OCTAVES[self._chosen], _PRIOR[self._chosen]

        self._below = self._distance * math.isinf(metric.low)
        self._width = self._below + self._distance * math.isinf(metric.high)
        self.low = metric.anchor - self._below
        self.high = self.low + self._width
        self.cap = self.high if math.isinf(metric.high) else self.low
        self.unit = math.copysign(1, metric.unit) * self._width
        self.products = self._capped(first, second, COARSE.size)

    @property
    def skipped(self) -> Products:
        cells = self._sketch.channel("skipped")
        return self._capped(cells, cells, COARSE.size)

    @cached_property
    def baseline_gain(self) -> np.ndarray:
        """The logger's mean gain."""
        return self.total(self.products.first[1]) / self.total(self.products.first[0])

    @property
    def carrying_rows(self) -> np.ndarray:
        """In effect, how many rows the lift rests on: the fewer by gains and by misses."""
        both = self.products, self.products.mapped(1.0, -1.0)
        sums = ((self.total(np.abs(each.first[4])), self.total(each.second[7])) for each in both)
        return np.minimum(*(effective_count(*each) for each in sums))

    def lift(self, gap: np.ndarray | float = 0.0) -> Mean:
        """The mean of ρ (u − ū), in the metric's units. A gap moves ū by that much."""
        sums, centre = self._sums, self.baseline_gain + gap / self.unit
        cells = self.products.mapped(-centre[self.products.owners], 1.0)
        size = self.total(cells.first[0])
        lift = self.total(cells.first[4]) / size
        if sums.clustered:
            variance, degrees = self._variance_by_buckets(centre, lift)
        else:
            one, term, square = self.total(cells.second[[0, 4, 7]])
            variance, degrees = (square - lift * (2 * term - lift * one)) * sums.n, None
            variance /= np.maximum(sums.n - 1, 1)
        # Rounding swamps the spread of values that lie far from the range's end.
        known = (sums.n > 1) & (variance > 1e-9 * self.total(self.products.second[7]))
        stderr = np.sqrt(np.maximum(variance, 0.0)) / size
        return Mean(self.unit * lift, self._width * stderr, known, degrees)

    def _variance_by_buckets(
        self, centre: np.ndarray, lift: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """That of the total, and its degrees of freedom."""
        channel = self._sketch.channel("buckets")
        one, _, _, rho, rho_u, *_ = self._capped(channel, channel, CAP_BUCKETS).first
        owners, buckets = channel.owners, (channel.bins - 1) % CAP_BUCKETS
        sizes, errors = np.zeros((2, self._sums.size, CAP_BUCKETS))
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
        return cells if self._sums.metric.higher_is_better else cells.mapped(1.0, -1.0)

    def total(self, values: np.ndarray) -> np.ndarray:
        starts = self.products.owners.searchsorted(np.arange(self._sums.size))
        return np.add.reduceat(values, starts, -1)
