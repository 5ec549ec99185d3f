"""From bets to a bound on the mean by row: for rows, for downsampled rows, and for clusters."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastope.accumulators.stores import Channel
from fastope.kernels.layout import FLOOR, OCTAVE_SHIFT
from fastope.stats.bins import Atoms, pessimistic_atoms
from fastope.stats.bounds.betting import Bets, growth_needed, lower_bound

# More events than any log has. The wealth of a given total only falls as their number grows.
UNCOUNTED = 2.0**100
_COUNTING_SHARE = 0.05  # of δ, for each bound on the number of events
_LARGE_BUCKETS = 3
Delta = np.ndarray | float


@dataclass(frozen=True)
class Game:
    """The mean by row is `scale` times the mean of n terms, plus `offset`."""

    bets: Bets
    n: np.ndarray
    scale: np.ndarray | float = 1.0
    offset: np.ndarray | float = 0.0
    without_model: int | None = None  # so many bets come before those on a reward model

    def bound(self, delta: Delta) -> np.ndarray:
        # The sketches take terms under FLOOR for 0.
        return self.scale * (lower_bound(self.bets, self.n, delta) - 2 * FLOOR) + self.offset

    def growth_needed(self, mean: np.ndarray, delta: Delta) -> np.ndarray:
        """How many times as many rows would put the bound above 0, if their mean were this.

        Where it is NaN, the terms keep the mean that they have.
        """
        surplus = np.nan_to_num(self.bets.total - self.n * mean / self.scale)
        surplus -= self.n * self.offset / self.scale
        growth = self.bets.growth - self.bets.size * surplus
        return growth_needed(self.bets._replace(growth=growth), delta)


@dataclass(frozen=True)
class DownsampledGame(Game):
    """A dropped event's term is 0, so the bets bound a total. Others bound the number of events,
    which `n` estimates.
    """

    events: tuple[Bets, ...] = ()  # on each row's weight, and on its negative

    def bound(self, delta: Delta) -> np.ndarray:
        total = lower_bound(self.bets, UNCOUNTED, delta * (1 - 2 * _COUNTING_SHARE))
        fewest, most = (lower_bound(b, UNCOUNTED, delta * _COUNTING_SHARE) for b in self.events)
        events = np.where(total > 0, -most, np.maximum(fewest, 1e-300))
        return total / events - 2 * FLOOR + self.offset


class BucketTerms(NamedTuple):
    """Turns sums over buckets into terms for a bet, which must allow for losing a whole bucket.

    The sizes are taken as given. The few largest buckets are scaled down to the next one's size,
    and the rows that this removes count at their worst, so that one robot does not limit every bet.
    """

    owners: np.ndarray
    divisors: np.ndarray
    counts: np.ndarray  # by segment, as are the following
    scale: np.ndarray
    removed: np.ndarray  # as a share of the rows

    @classmethod
    def of(cls, owners: np.ndarray, sizes: np.ndarray, segments: int) -> "BucketTerms":
        counts = np.bincount(owners, minlength=segments)
        by_segment = np.split(sizes, counts.cumsum()[:-1])
        ranks = np.maximum(counts - 1 - _LARGE_BUCKETS, 0)
        limit = np.array([np.partition(s, at)[at] for s, at in zip(by_segment, ranks, strict=True)])
        divisors, rows = np.maximum(sizes, limit[owners]), np.bincount(owners, sizes)
        removed = np.bincount(owners, divisors - limit[owners]) / rows
        return cls(owners, divisors, counts.astype(np.float64), limit * counts / rows, removed)

    def evenly(self, totals: np.ndarray) -> np.ndarray:
        """Totals whose terms are all the mean of these ones'."""
        means = np.bincount(self.owners, totals / self.divisors) / self.counts
        return means[self.owners] * self.divisors

    def atoms(self, totals: np.ndarray, floors: np.ndarray) -> Atoms:
        """Three for each octave, as a sketch would give. Only rounding passes a floor."""
        terms = np.maximum(totals / self.divisors, floors[self.owners])
        chosen = (np.abs(terms) > FLOOR).nonzero()[0]
        terms = terms[chosen]
        octaves = np.abs(terms).view(np.int64) - 1 >> OCTAVE_SHIFT
        place = np.abs(terms) / (octaves << OCTAVE_SHIFT).view(np.float64) - 1
        bins = 2 * octaves + (terms < 0)
        lowest = bins.min(initial=2**12)
        width = bins.max(initial=lowest) - lowest + 1
        cells, powers = self.owners[chosen] * width + (bins - lowest), [None, place]
        powers += place * place, place * place * place
        moments = np.column_stack([np.bincount(cells, power) for power in powers])
        (used,) = moments[:, 0].nonzero()
        channel = Channel(used // width, used % width + lowest, moments[used].astype(np.float64))
        return pessimistic_atoms(channel, OCTAVE_SHIFT)

    def game(self, bets: Bets, least_mean: float) -> Game:
        return Game(bets, self.counts, self.scale, self.removed * least_mean)
