"""Lower bounds on means, by betting against them.

Let the terms be x ≥ −c, and μ the average of their means, each given the terms before it. For a
bet 0 < θ < 1/c, Π (1 + θ x) / (1 + θ μ)ⁿ is at most a martingale. So is a mixture of bets under a
prior that is fixed beforehand. By Ville's inequality it stays under 1/δ at every n, with
probability 1 − δ. It falls as μ grows, so the μ at which it equals 1/δ is a lower bound.

Terms of several kinds may share a mixture, if the mean of each is at most μ. Understating wealth is
always safe, and so is leaving out any bets, even by looking at the data.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastope.kernels.layout import FLOOR
from fastope.stats.bins import Atoms

# Bets are half an octave apart. Above a floor they start just under the largest that is allowed.
_RANKS = np.arange(60)[:, None]
STAKES = 0.95 * 2.0 ** (-_RANKS / 2)
# Terms that are never negative allow any bet, and the best one depends on their scale.
_OCTAVES = np.arange(-280, 280) / 2
_FREE_BETS = 2.0**_OCTAVES
# Those that are computed, of which so many are under the best.
_WINDOW, _BELOW_BEST = np.arange(24)[:, None], 12
# The best bet is sought for about the log wealth that a bound needs. Beyond staking this share of
# one's wealth there is little to gain.
_LOG_WEALTH, _MOST_STAKED = 7, 0.9
# How many half octaves it may lie above the best for normal terms. One huge term is the worst case.
_PROBES = np.array([2, 4, 7, 11, 16, 21])[:, None]
_CELLS_AT_ONCE = 2**14  # to stay in the processor's cache
# Newton's last step is from this far off in log wealth, and ends about its square away.
_MAX_STEPS, _LAST_STEP = 30, 1e-3
# More events than any log has. The wealth of a given total only falls as their number grows.
UNCOUNTED = 2.0**100
_COUNTING_SHARE = 0.05  # of δ, for each bound on the number of events


def _log_shares(weights: np.ndarray) -> np.ndarray:
    return np.log(weights / weights.sum())


LOG_PRIOR = _log_shares((_RANKS + 4.0) ** -1.5)
# For shares of a bounded range, and for distances in a metric's own units.
SHARES_PRIOR = _log_shares(np.where(_OCTAVES < 0, 1 - _OCTAVES / 5, 1 + _OCTAVES / 2) ** -2.2)
UNITS_PRIOR = _log_shares(1 / (1 + ((_OCTAVES + 7) / 12) ** 4))


class Bets(NamedTuple):
    """By bet and entry."""

    size: np.ndarray  # θ
    log_prior: np.ndarray
    growth: np.ndarray  # at most Σ log(1 + θ x)
    total: np.ndarray  # for forecasts of a lift: Σ x before any clipping

    def given(self, share: float | np.ndarray) -> "Bets":
        """With this share of a mixture's prior."""
        return self._replace(log_prior=self.log_prior + np.log(share))


@dataclass(frozen=True)
class Game:
    """The mean by row is `scale` times the mean of n terms, plus `offset`."""

    bets: Bets
    n: np.ndarray
    scale: np.ndarray | float = 1.0
    offset: np.ndarray | float = 0.0
    without_model: "Game | None" = None  # the bets on no reward model, if others are on one

    def bound(self, delta: float) -> np.ndarray:
        # The sketches take terms under FLOOR for 0.
        return self.scale * (lower_bound(self.bets, self.n, delta) - 2 * FLOOR) + self.offset

    def growth_needed(self, mean: np.ndarray, delta: float) -> np.ndarray:
        """How many times as many rows would put the bound above 0, if their mean were this.

        The answer may be inf. Where the mean is NaN, the terms keep the mean that they have.
        """
        surplus = np.nan_to_num(self.bets.total - self.n * mean / self.scale)
        surplus -= self.n * self.offset / self.scale
        growth = self.bets.growth - self.bets.size * surplus
        goal = -np.log(delta) - self.bets.log_prior
        start = np.where(growth > 0, goal / growth, np.inf).min(0)
        reached = np.isfinite(start)
        found = _root(lambda times: (times * growth - goal, growth), np.where(reached, start, 0.0))
        return np.where(reached, found, np.inf)


@dataclass(frozen=True)
class DownsampledGame(Game):
    """A dropped event's term is 0, so the bets bound a total. Others bound the number of events,
    which `n` estimates.
    """

    events: tuple[Bets, ...] = ()  # on each row's weight, and on its negative

    def bound(self, delta: float) -> np.ndarray:
        total = lower_bound(self.bets, UNCOUNTED, delta * (1 - 2 * _COUNTING_SHARE))
        fewest, most = (lower_bound(b, UNCOUNTED, delta * _COUNTING_SHARE) for b in self.events)
        events = np.where(total > 0, -most, np.maximum(fewest, 1e-300))
        return total / events - 2 * FLOOR + self.offset


def bets_of(size: np.ndarray, log_prior: np.ndarray, growth: np.ndarray, total: np.ndarray) -> Bets:
    """The other parts are broadcast to the shape of `growth`."""
    zeros = np.zeros(growth.shape)
    return Bets(size + zeros, log_prior + zeros, growth, total + zeros)


def mixture(*members: tuple[float, Bets]) -> Bets:
    """Each member has a share of the prior in proportion to its number."""
    if len(members) == 1:
        return members[0][1]
    total = sum(share for share, _ in members)
    parts = zip(*(bets.given(share / total) for share, bets in members), strict=True)
    return Bets(*map(np.concatenate, parts))


def plain_bets(atoms: Atoms, floor: float, n: np.ndarray, is_share: bool) -> Bets:
    """On n terms above a floor of 0 or less, which may be shares of a bounded range."""
    if floor:
        return bets_above(floor, atoms, n.size)
    return free_bets(atoms, n, SHARES_PRIOR if is_share else UNITS_PRIOR)


def bets_above(floor: float, atoms: Atoms, size: int) -> Bets:
    """On terms that are at least `floor`, which is negative. Those that `atoms` lacks are 0."""
    return placed((STAKES / -floor).repeat(size, 1), LOG_PRIOR, atoms)


def placed(bets: np.ndarray, log_prior: np.ndarray, atoms: Atoms) -> Bets:
    terms = _Terms(atoms, bets.shape[1])
    return bets_of(bets, log_prior, terms.sum(np.log1p, bets), terms.total)


def free_bets(atoms: Atoms, n: np.ndarray, log_prior: np.ndarray) -> Bets:
    """On n terms that are never negative. Only the bets around the best one are computed.

    A bet is best for the log wealth that its divergence equals. For small bets that is θ² / 2 times
    the sum of squares about the mean, and for large ones it is less, so the search goes up.
    """
    terms = _Terms(atoms, n.size)
    mean = terms.total / n
    squares = np.maximum(terms.sum(np.square, np.ones((1, n.size)))[0] - terms.total * mean, 0.0)
    small = np.fmin(np.sqrt(2 * _LOG_WEALTH / squares), _MOST_STAKED / (1 - _MOST_STAKED) / mean)
    start = _FREE_BETS.searchsorted(small) - 1
    bets = _FREE_BETS.take(start + _PROBES, mode="clip")
    staked = terms.sum(lambda stakes: stakes / (1.0 + stakes), bets) / n
    divergence = terms.sum(np.log1p, bets) + n * np.log1p(-staked)
    best = start + (_PROBES * ((divergence < _LOG_WEALTH) & (staked < _MOST_STAKED))).max(0)
    window = np.minimum(np.maximum(best - _BELOW_BEST, 0), _FREE_BETS.size - _WINDOW.size) + _WINDOW
    bets = _FREE_BETS[window]
    return bets_of(bets, log_prior[window], terms.sum(np.log1p, bets), terms.total)


def least_growth(
    bet: np.ndarray, count: np.ndarray, total: np.ndarray, squares: np.ndarray, floor: np.ndarray
) -> np.ndarray:
    """The least Σ log(1 + θ x) for terms above a floor with this count, sum and sum of squares.

    The logarithm's third derivative is positive, so the worst case has two values, one of them the
    floor (Radau's rule).
    """
    mean = total / count
    variance = np.maximum(squares / count - mean**2, 0.0)
    gap = np.maximum(mean - floor, 1e-30)
    above = variance / gap
    at_floor = above / (above + gap)
    other = np.log1p(bet * (floor + gap + above))
    return count * (at_floor * np.log1p(bet * floor) + (1 - at_floor) * other)


def lower_bound(bets: Bets, n: np.ndarray | float, delta: float) -> np.ndarray:
    """The mean of n terms at which wealth is 1/δ.

    The search starts from the best single bet, which is below the root. Log wealth is convex, so
    each of Newton's steps stays below it too.
    """
    surplus, steepest = bets.log_prior + bets.growth + np.log(delta), -n * bets.size

    def log_wealths(mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        stakes = bets.size * mean
        return surplus - n * np.log1p(stakes), steepest / (1.0 + stakes)

    # No term is below the floor that the largest bet allows for, so no mean is.
    least = -0.99 / bets.size.max(0)
    start = np.maximum((np.expm1(surplus / n) / bets.size).max(0), least)
    found = _root(log_wealths, start, falling=True)
    return np.where(found > least, found, -np.inf)


def _root(
    logs_and_slopes: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    start: np.ndarray,
    falling: bool = False,
) -> np.ndarray:
    """Where Σ exp(logs) is 1, from a start where it is more. Each entry stops by itself."""
    moving: np.ndarray | bool = True
    for _ in range(_MAX_STEPS):
        logs, slopes = logs_and_slopes(start)
        # No bet alone has more than the wealth that is sought, so none overflows.
        wealths = np.exp(np.maximum(logs, -700.0))  # exp is slow where it underflows
        total = wealths.sum(0)
        gap, slope = np.log(total), (wealths * slopes).sum(0) / total
        moving &= (gap > 0.0) & (slope < 0.0 if falling else slope > 0.0)
        start = np.where(moving, start - gap / slope, start)
        moving &= gap > _LAST_STEP
        if not np.count_nonzero(moving):
            break
    return start


class _Terms:
    """Atoms in a row for each owner, padded with zeros."""

    def __init__(self, atoms: Atoms, size: int) -> None:
        (present,) = (atoms.masses > 0.0).nonzero()
        present = present[atoms.owners[present].argsort(kind="stable")]
        counts = np.bincount(atoms.owners[present], minlength=size)
        used = np.arange(counts.max() + 1) < counts[:, None]
        self._values, self._masses = np.zeros((2, *used.shape))
        self._values[used], self._masses[used] = atoms.values[present], atoms.masses[present]
        self.total = np.vecdot(self._values, self._masses)

    def sum(self, function: Callable[[np.ndarray], np.ndarray], bets: np.ndarray) -> np.ndarray:
        """Σ function(θ x), by bet and entry."""
        sums = np.empty(bets.shape)
        at_once = max(_CELLS_AT_ONCE // (len(bets) * self._values.shape[1]), 1)
        for start in range(0, len(self._values), at_once):
            some = slice(start, start + at_once)
            terms = function(bets[:, some, None] * self._values[some])
            np.vecdot(terms, self._masses[some], out=sums[:, some])
        return sums
