"""Lower bounds on means, by betting against them.

Let the terms be x ≥ −c, and μ the average of their means, each given the terms before it. For a
bet 0 < θ < 1/c, Π (1 + θ x) / (1 + θ μ)ⁿ is at most a martingale. So is a mixture of bets under a
prior that is fixed beforehand. By Ville's inequality it stays under 1/δ at every n, with
probability 1 − δ. It falls as μ grows, so the μ at which it equals 1/δ is a lower bound.

Terms of several kinds may share a mixture, if the mean of each is at most μ. Understating wealth is
always safe, and so is leaving out any bets, even by looking at the data.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fastope.stats.bins import Atoms

# Bets are half an octave apart. Above a floor they start just under the largest that is allowed.
_RANKS = np.arange(60)[:, None]
STAKES = 0.95 * 2.0 ** (-_RANKS / 2)
# Terms that are never negative allow any bet, and the best one depends on their scale.
_OCTAVES = np.arange(-280, 280) / 2
_FREE_BETS = 2.0**_OCTAVES
_WINDOW, _BELOW_BEST = 24, 12  # so many of those are computed, so many of them under the best
_CELLS_AT_ONCE = 2**15  # to stay in the processor's cache
_MAX_STEPS, _TOLERANCE = 30, 1e-6


def _log_shares(weights: np.ndarray) -> np.ndarray:
    return np.log(weights / weights.sum())


LOG_PRIOR = _log_shares((_RANKS + 4.0) ** -1.5)
# For shares of a bounded range, and for distances in a metric's own units.
SHARES_PRIOR = _log_shares(np.where(_OCTAVES < 0, 1 - _OCTAVES / 5, 1 + _OCTAVES / 2) ** -2.2)
UNITS_PRIOR = _log_shares(1 / (1 + ((_OCTAVES + 7) / 12) ** 4))


class Bets(NamedTuple):
    """By bet and segment."""

    size: np.ndarray  # θ
    log_prior: np.ndarray
    growth: np.ndarray  # at most Σ log(1 + θ x)
    total: np.ndarray  # for forecasts of a lift: Σ x before any clipping

    def given(self, share: float | np.ndarray) -> "Bets":
        """With this share of a mixture's prior."""
        return self._replace(log_prior=self.log_prior + np.log(share))


def bets_of(*parts: np.ndarray) -> Bets:
    return Bets(*np.broadcast_arrays(*parts))


def mixture(members: Sequence[Bets]) -> Bets:
    return members[0] if len(members) == 1 else Bets(*map(np.vstack, zip(*members, strict=True)))


def bets_above(floor: float, atoms: Atoms, size: int) -> Bets:
    """On terms that are at least `floor`, which is negative. Those that `atoms` lacks are 0."""
    return placed(np.broadcast_to(STAKES / -floor, (STAKES.size, size)), LOG_PRIOR, atoms)


def placed(bets: np.ndarray, log_prior: np.ndarray, atoms: Atoms) -> Bets:
    terms = _Terms(atoms, bets.shape[1])
    return bets_of(bets, log_prior, terms.sum(np.log1p, bets), terms.total)


def free_bets(atoms: Atoms, n: np.ndarray, log_prior: np.ndarray) -> Bets:
    """On n terms that are never negative. Only the bets around the best one are computed."""
    terms = _Terms(atoms, n.size)
    best, stride = np.zeros(n.size, np.intp), _FREE_BETS.size
    while stride > 2:
        stride = -(-stride // 8)
        bets = _FREE_BETS.take(best + stride * np.arange(1, 8)[:, None], mode="clip")
        # A bet is best for the log wealth that this divergence equals, and about 7 is needed.
        # Beyond staking nine tenths of one's wealth there is little to gain.
        staked = np.minimum(terms.sum(_staked_share, bets) / n, 0.9)
        divergence = terms.sum(np.log1p, bets) + n * np.log1p(-staked)
        best += stride * np.logical_and.accumulate((divergence < 7) & (staked < 0.9)).sum(0)
    window = (best - _BELOW_BEST).clip(0, _FREE_BETS.size - _WINDOW) + np.arange(_WINDOW)[:, None]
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


def lower_bound(bets: Bets, n: np.ndarray | float, delta: np.ndarray | float) -> np.ndarray:
    """The mean of n terms at which wealth is 1/δ.

    The search starts from the best single bet, which is below the root. Log wealth is convex, so
    each of Newton's steps stays below it too.
    """
    surplus = bets.log_prior + bets.growth + np.log(delta)

    def log_wealths(mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        stakes = bets.size * mean
        return surplus - n * np.log1p(stakes), -n * bets.size / (1 + stakes)

    # No term is below the floor that the largest bet allows for, so no mean is.
    least = -0.99 / bets.size.max(0)
    start = np.maximum((np.expm1(surplus / n) / bets.size).max(0), least)
    found = _root(log_wealths, start, falling=True)
    return np.where(found > least, found, -np.inf)


def growth_needed(bets: Bets, delta: np.ndarray | float) -> np.ndarray:
    """How many times as many such terms would show that their mean is above 0. It may be inf."""
    goal = -np.log(delta) - bets.log_prior
    start = np.where(bets.growth > 0, goal / bets.growth, np.inf).min(0)
    reached = np.isfinite(start)
    found = _root(lambda k: (k * bets.growth - goal, bets.growth), np.where(reached, start, 0.0))
    return np.where(reached, found, np.inf)


def _root(
    logs_and_slopes: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    start: np.ndarray,
    *,
    falling: bool = False,
) -> np.ndarray:
    """Where Σ exp(logs) is 1, from a start where it is more. Each segment stops by itself."""
    for _ in range(_MAX_STEPS):
        logs, slopes = logs_and_slopes(start)
        best = logs.max(0)
        wealths = np.exp(np.maximum(logs - best, -700.0))  # exp is slow where it underflows
        total = wealths.sum(0)
        gap, slope = best + np.log(total), (wealths * slopes).sum(0) / total
        moving = (gap > _TOLERANCE) & ((slope < 0) == falling)
        if not moving.any():
            break
        start = np.where(moving, start - gap / slope, start)
    return start


def _staked_share(stakes: np.ndarray) -> np.ndarray:
    return stakes / (1 + stakes)


class _Terms:
    """Atoms in order of owner, with at least one for each."""

    def __init__(self, atoms: Atoms, size: int) -> None:
        present = atoms.masses > 0
        owners = np.concatenate([np.arange(size), atoms.owners[present]])
        order, zeros = owners.argsort(kind="stable"), np.zeros(size)
        self._owners = owners[order]
        self._values = np.concatenate([zeros, atoms.values[present]])[order]
        self._masses = np.concatenate([zeros, atoms.masses[present]])[order]
        self._starts = self._owners.searchsorted(np.arange(size))
        self.total = atoms.total(atoms.values, size)

    def sum(self, function: Callable[[np.ndarray], np.ndarray], bets: np.ndarray) -> np.ndarray:
        """Σ function(θ x), by bet and segment."""
        sums, at_once = np.empty(bets.shape), max(_CELLS_AT_ONCE // self._values.size, 1)
        for start in range(0, len(bets), at_once):
            some = slice(start, start + at_once)
            terms = function(bets[some].take(self._owners, axis=1) * self._values)
            np.add.reduceat(terms * self._masses, self._starts, axis=1, out=sums[some])
        return sums
