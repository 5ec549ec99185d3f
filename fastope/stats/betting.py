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
from fastope.stats.bins import Atoms, joined

_RANKS = np.arange(1, 121)
BETS = 2.0 ** (-_RANKS / 4)
PRIOR = (_RANKS + 7.0) ** -1.5 / ((_RANKS + 7.0) ** -1.5).sum()
# Of the bets after each one: Σπ, and their mean as a share of that one.
_AFTER = np.triu(np.tile(PRIOR, (PRIOR.size, 1)), 1)
_REST_PRIOR = np.maximum(_AFTER.sum(1), 1e-300)
_REST_SIZE = (_AFTER * BETS).sum(1) / _REST_PRIOR / BETS
_LOG_PRIOR, _LOG_REST_PRIOR = np.log(PRIOR), np.log(_REST_PRIOR)
# A window has so many bets, so many of them above the one that the moments suggest. If a bet at
# its edge turns out to hold more than this share of wealth, all bets are computed instead.
_WINDOW, _ABOVE, _EDGE_SHARE = 24, 7, 1e-3
_LOWEST_LOG_RATIO = -300.0
_MAX_STEPS, _TOLERANCE = 80, 0.01  # of log(1/δ), before the last step
_STAKES_AT_ONCE = 2**15  # to stay in the processor's cache


class Sample(NamedTuple):
    """Each segment's values z ≥ `floor`. Those that `atoms` lacks are 0."""

    atoms: Atoms
    delta: float | np.ndarray
    floor: float


def lower_bounds(samples: Sequence[Sample], n: np.ndarray) -> np.ndarray:
    """A lower bound on the mean, for each sample and each segment of n rows.

    Log wealth is convex in log v, so every step of Newton's ends at or below the root: stopping
    anywhere is safe. Each game stops by itself, whatever the others do.
    """
    games = _Games.of(samples, n)
    log_ratio, best_bet = games.guess()
    unsolved = games.mean > games.floor  # after a round: those whose window was too narrow
    log_ratio[~unsolved] = _LOWEST_LOG_RATIO
    place = np.fmax(-4 * np.log2(best_bet) - 1 - _ABOVE, 0)
    for width in (_WINDOW, BETS.size):
        first = np.minimum(place, BETS.size - width).astype(np.intp)
        moving = unsolved.copy()
        for step in range(_MAX_STEPS):
            if not moving.any():
                break
            at = moving.nonzero()[0]
            window = first[at] + np.arange(width)[:, None]
            log_ratio[at], gap, unsolved[at] = games.only(moving).step(log_ratio[at], window)
            # Only the guess can lie above the root, where the gap is negative.
            moving[at] = (gap if step else np.abs(gap)) > _TOLERANCE * games.goal[at]
    base, rest = games.level(log_ratio)
    bounds = np.where(log_ratio > _LOWEST_LOG_RATIO, base + rest - 2 * layout.FLOOR, -np.inf)
    return np.maximum(bounds, games.floor).reshape(len(samples), -1)


class _Games(NamedTuple):
    """One for each sample and segment. Its unknown is the log ratio, log(v / mean(y)).

    Betting is on y = z − floor, but the arithmetic stays in z, so that a mean near 0 keeps its
    digits.
    """

    atoms: Atoms  # in order of game
    n: np.ndarray
    mean: np.ndarray
    floor: np.ndarray
    goal: np.ndarray  # log(1/δ)

    @classmethod
    def of(cls, samples: Sequence[Sample], rows: np.ndarray) -> "_Games":
        table = np.empty((3, len(samples), rows.size))
        for at, sample in enumerate(samples):
            table[0, at], table[1, at], table[2, at] = rows, sample.floor, sample.delta
        n, floor, delta = table.reshape(3, -1)
        owners, z, masses = joined(*(sample.atoms for sample in samples))
        owners += np.arange(0, n.size, rows.size).repeat([s.atoms.owners.size for s in samples])
        owners, z, masses = Atoms(owners, z, masses).filled(n)
        present = (masses > 0).nonzero()[0]
        order = present[owners[present].argsort(kind="stable")]
        atoms = Atoms(owners[order], z[order], masses[order])
        return cls(atoms, n, atoms.total(atoms.values, n.size) / n, floor, -np.log(delta))

    def only(self, chosen: np.ndarray) -> "_Games":
        if chosen.all():
            return self
        return _Games(self.atoms.only(chosen), *(column[chosen] for column in self[1:]))

    def guess(self) -> tuple[np.ndarray, np.ndarray]:
        """The log ratio and the best bet there, from the first two moments."""
        owners, z, _ = self.atoms
        spread = (z - self.mean[owners]) / (self.mean - self.floor)[owners]
        variance = self.atoms.total(spread**2, self.n.size) / self.n
        cost = (self.goal + 3) / self.n  # not knowing the best bet costs about 3
        lead = np.sqrt(2 * cost * variance) + cost  # about mean(y / v − 1)
        return -lead, lead / (variance * (1 + lead) ** 2 + lead**2)

    def level(self, log_ratio: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """floor + v as a sum of two, starting from the mean or the floor, whichever is nearer."""
        near = log_ratio > -1
        rest = (self.mean - self.floor) * np.where(near, np.expm1(log_ratio), np.exp(log_ratio))
        return np.where(near, self.mean, self.floor), rest

    def step(self, log_ratio: np.ndarray, window: np.ndarray) -> tuple[np.ndarray, ...]:
        """The next log ratio, log wealth less the goal, and whether the window is too narrow."""
        logs, slopes = self._log_wealths(self._returns(log_ratio), window)
        logs += np.concatenate([_LOG_PRIOR[window], _LOG_REST_PRIOR[window[-1:]]])
        best = logs.max(0)
        wealths = np.exp(np.maximum(logs - best, -700.0))  # exp is slow where it underflows
        total = wealths.sum(0)
        gap, slope = best + np.log(total) - self.goal, (wealths * slopes).sum(0) / total
        stepped = np.fmax(np.where(slope < 0, log_ratio - gap / slope, np.nan), _LOWEST_LOG_RATIO)
        edge = np.maximum(wealths[0] * (window[0] > 0), wealths[-2])
        return stepped, gap, edge > _EDGE_SHARE * total

    def _returns(self, log_ratio: np.ndarray) -> np.ndarray:
        """y / v − 1 for each atom."""
        (owners, z, _), (base, rest) = self.atoms, self.level(log_ratio)
        v = (self.mean - self.floor) * np.exp(log_ratio)
        return np.maximum((z - base[owners] - rest[owners]) / v[owners], -1.0)

    def _log_wealths(self, returns: np.ndarray, window: np.ndarray) -> np.ndarray:
        """f and its slope in log v, for each bet of the window and then for the rest as one."""
        owners, _, masses = self.atoms
        starts = owners.searchsorted(np.arange(self.n.size))
        largest, fractions = BETS[window[0]][owners], BETS[: len(window), None] / BETS[0]
        gains, falls = largest * returns, -largest * masses * (1 + returns)
        found = np.empty((2, len(window) + 1, self.n.size))
        logs, slopes = found[0, :-1], found[1, :-1]
        at_once = max(_STAKES_AT_ONCE // returns.size, 1)
        for start in range(0, len(window), at_once):
            some = slice(start, start + at_once)
            stakes = fractions[some] * gains
            terms = np.log1p(stakes)
            terms *= masses
            np.add.reduceat(terms, starts, axis=1, out=logs[some])
            stakes += 1.0
            np.add.reduceat(np.divide(falls, stakes, out=terms), starts, axis=1, out=slopes[some])
        slopes *= fractions
        found[:, -1] = found[:, -2] * _REST_SIZE[window[-1]]
        return found
