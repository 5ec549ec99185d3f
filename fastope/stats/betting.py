"""Lower bounds on means by betting against them (Waudby-Smith and Ramdas, 2024).

For y ≥ 0 with mean μ, wealth(v) = Σ_j π_j Π_i (1 − b_j + b_j y_i / v) is a martingale at v = μ and
falls as v grows. By Ville's inequality, μ exceeds the v at which wealth is 1/δ, at every number of
rows at once, with probability 1 − δ.

Nearly all wealth comes from a window of neighbouring bets, so only those are computed. Larger bets
are dropped. A bet's log wealth f(b) is concave with f(0) = 0, so below the window's last bet c,
f(b) ≥ f(c) b / c; by Jensen's inequality those bets hold at least (Σπ) exp(f(c) mean(b) / c).
Both steps understate wealth wherever the window lies, and so can only lower the bound.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastope.kernels import layout
from fastope.stats.panels import Atoms, joined

_RANKS = np.arange(1, 121)
BETS = 2.0 ** (-_RANKS / 4)
PRIOR = (_RANKS + 7.0) ** -1.5 / ((_RANKS + 7.0) ** -1.5).sum()
# Of the bets after each one: Σπ, and their mean as a share of that one.
_AFTER = np.triu(np.tile(PRIOR, (PRIOR.size, 1)), 1)
_REST_PRIOR = np.maximum(_AFTER.sum(1), 1e-300)
_REST_SIZE = (_AFTER * BETS).sum(1) / _REST_PRIOR / BETS
# A window has so many bets, so many of them above the one that the moments suggest. If a bet at
# its edge turns out to hold more than this share of wealth, all bets are computed instead.
_WINDOW, _ABOVE, _EDGE_SHARE = 24, 7, 1e-3
_LOWEST_LOG_RATIO = -300.0
_MAX_STEPS, _TOLERANCE = 80, 0.05
_STAKES_AT_ONCE = 2**15  # to stay in the processor's cache


class Sample(NamedTuple):
    """Each segment's values z ≥ `floor`. Those that `atoms` lacks are 0."""

    atoms: Atoms
    delta: float | np.ndarray
    floor: float


def lower_bounds(samples: Sequence[Sample], n: np.ndarray) -> np.ndarray:
    """A lower bound on the mean, for each sample and each segment of n rows."""
    rows, delta, floor = settings = np.empty((3, len(samples), n.size))
    for at, sample in enumerate(samples):
        rows[at], delta[at], floor[at] = n, sample.delta, sample.floor
    rows, delta, floor = settings.reshape(3, -1)
    atoms = _with_zeros([sample.atoms for sample in samples], rows)
    mean = atoms.total(atoms.values, rows.size) / rows
    bounds, unsolved = floor.copy(), mean > floor
    for width in (_WINDOW, BETS.size):
        if unsolved.any():
            games = _Games(atoms.only(unsolved), rows[unsolved], mean[unsolved], floor[unsolved])
            bounds[unsolved], unsolved[unsolved.copy()] = games.solve(delta[unsolved], width)
    return bounds.reshape(len(samples), -1)


def _with_zeros(parts: Sequence[Atoms], n: np.ndarray) -> Atoms:
    """All parts in order of their owners, which are now the pairs of a part and a segment."""
    owners, values, masses = joined(*parts)
    owners += np.arange(0, n.size, n.size // len(parts)).repeat([p.owners.size for p in parts])
    owners, values, masses = Atoms(owners, values, masses).filled(n)
    present = (masses > 0).nonzero()[0]
    order = present[owners[present].argsort(kind="stable")]
    return Atoms(owners[order], values[order], masses[order])


class _Games:
    """Betting is on y = z − floor, but the arithmetic stays in z, so that a mean near 0 keeps its
    digits. The unknown of each game is its log ratio, log(v / mean(y)).
    """

    def __init__(self, atoms: Atoms, n: np.ndarray, mean: np.ndarray, floor: np.ndarray) -> None:
        self._owners, self._z, self._masses = atoms
        self._starts = atoms.owners.searchsorted(np.arange(n.size))
        self._n, self._mean, self._floor, self._centre = n, mean, floor, mean - floor

    def solve(self, delta: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
        """The bounds, and whether a window of `width` bets was too narrow for each.

        Log wealth is convex in log v, so every step of Newton's ends at or below the root:
        stopping anywhere is safe. Each game stops by itself, whatever the others do.
        """
        goal = -np.log(delta)
        log_ratio, best_bet = self._guess(goal)
        first = np.fmin(np.fmax(-4 * np.log2(best_bet) - 1 - _ABOVE, 0), BETS.size - width)
        window = first.astype(np.intp) + np.arange(width)[:, None]
        log_prior = np.log(np.concatenate([PRIOR[window], _REST_PRIOR[window[-1:]]]))
        moving, edge = np.ones(goal.size, bool), np.zeros(goal.size)
        for step in range(_MAX_STEPS):
            logs, slopes = self._log_wealths(self._returns(log_ratio), window)
            wealth, shares = _mixed(logs + log_prior)
            gap, slope = wealth - goal, (shares * slopes).sum(0)
            stepped = np.where(slope < 0, log_ratio - gap / slope, _LOWEST_LOG_RATIO)
            np.fmax(stepped, _LOWEST_LOG_RATIO, out=log_ratio, where=moving)
            np.maximum(shares[0] * (window[0] > 0), shares[-2], out=edge, where=moving)
            moving &= (gap if step else np.abs(gap)) > _TOLERANCE
            if not moving.any():
                break
        base, rest = self._level(log_ratio)
        bounds = np.where(log_ratio > _LOWEST_LOG_RATIO, base + rest - 2 * layout.FLOOR, -np.inf)
        return np.maximum(bounds, self._floor), ~(edge <= _EDGE_SHARE)

    def _guess(self, goal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log ratio and the best bet there, from the first two moments."""
        spread = (self._z - self._mean[self._owners]) / self._centre[self._owners]
        variance = np.add.reduceat(self._masses * spread**2, self._starts) / self._n
        cost = (goal + 3) / self._n  # not knowing the best bet costs about 3
        lead = np.sqrt(2 * cost * variance) + cost  # mean(y / v − 1)
        return -np.log1p(lead), lead / (variance * (1 + lead) ** 2 + lead**2)

    def _level(self, log_ratio: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """floor + v as a sum of two, starting from the mean or the floor, whichever is nearer."""
        near = log_ratio > -1
        rest = self._centre * np.where(near, np.expm1(log_ratio), np.exp(log_ratio))
        return np.where(near, self._mean, self._floor), rest

    def _returns(self, log_ratio: np.ndarray) -> np.ndarray:
        """y / v − 1 for each atom."""
        (base, rest), v = self._level(log_ratio), self._centre * np.exp(log_ratio)
        excess = self._z - base[self._owners] - rest[self._owners]
        return np.maximum(excess / v[self._owners], -1.0)

    def _log_wealths(self, returns: np.ndarray, window: np.ndarray) -> np.ndarray:
        """f and its slope in log v, for each bet of the window and then for the rest as one."""
        largest, fractions = BETS[window[0]][self._owners], BETS[: len(window), None] / BETS[0]
        gains, falls = largest * returns, -largest * self._masses * (1 + returns)
        found = np.empty((2, len(window) + 1, window.shape[1]))
        logs, slopes = found[:, :-1]
        at_once = max(_STAKES_AT_ONCE // returns.size, 1)
        for start in range(0, len(window), at_once):
            some = slice(start, start + at_once)
            stakes = fractions[some] * gains
            terms = np.log1p(stakes)
            terms *= self._masses
            np.add.reduceat(terms, self._starts, axis=1, out=logs[some])
            stakes += 1.0
            np.add.reduceat(np.divide(falls, stakes, out=terms), self._starts, 1, out=slopes[some])
        slopes *= fractions
        found[:, -1] = found[:, -2] * _REST_SIZE[window[-1]]
        return found


def _mixed(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """log Σ exp down each column, and each term's share of that sum."""
    best = logs.max(0)
    shares = np.exp(np.maximum(logs - best, -700.0))  # exp is slow where it underflows
    total = shares.sum(0)
    return best + np.log(total), shares / total
