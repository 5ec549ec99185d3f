"""A lower bound on a mean by betting against it (Waudby-Smith and Ramdas, 2024).

For y ≥ 0 with mean μ, wealth(v) = Σ_j π_j Π_i (1 − b_j + b_j y_i / v) is a martingale at v = μ and
falls as v grows. By Ville's inequality, μ exceeds the v at which wealth is 1/δ, at every number of
rows at once, with probability 1 − δ.
"""

import math

import numpy as np

from fastope.kernels import layout
from fastope.stats.panels import Atoms

_RANKS = np.arange(1, 121)
BETS = 2.0 ** (-_RANKS / 4)
PRIOR = (_RANKS + 7.0) ** -1.5 / ((_RANKS + 7.0) ** -1.5).sum()
_LOG_PRIOR = np.log(PRIOR)
_LOWEST_LOG_RATIO = -300.0
_MAX_STEPS = 80


def lower_bound(atoms: Atoms, n: float, delta: float, floor: float = 0.0) -> float:
    """A lower bound on the mean of n values z ≥ `floor`; those that `atoms` lacks are 0.

    Betting is on y = z − floor, but the arithmetic stays in z, so that a mean near 0 keeps its
    digits. Log wealth is convex in log v, so Newton's steps, after the first, rise to the root
    from below: stopping anywhere is safe.
    """
    present = atoms.masses > 0
    z = np.append(atoms.values[present], 0.0)
    masses = np.append(atoms.masses[present], max(n - atoms.masses.sum(), 0.0))
    mean = float(masses @ z) / n
    centre = mean - floor
    if not centre > 0:
        return floor
    deviation = math.sqrt(float(masses @ ((z - mean) / centre) ** 2) / n)
    cost = math.log(1 / delta) + 2
    log_ratio = -math.log1p(math.sqrt(2 * cost / n) * deviation + cost / n)
    for step in range(_MAX_STEPS):
        v, guess = centre * math.exp(log_ratio), mean + centre * math.expm1(log_ratio)
        excess = z - guess if log_ratio > -1 else z - floor - v
        wealth, slope = _log_wealth(np.maximum(excess / v, -1.0), masses)
        gap = wealth + math.log(delta)
        if not slope < 0 or (gap < 0 and log_ratio <= _LOWEST_LOG_RATIO):
            return floor
        log_ratio = max(log_ratio - gap / slope, _LOWEST_LOG_RATIO)
        if abs(gap) < 2e-3 or (step and gap < 0):
            break
    if log_ratio > -1:
        return max(mean + centre * math.expm1(log_ratio) - 2 * layout.FLOOR, floor)
    return max(floor + centre * math.exp(log_ratio) - 2 * layout.FLOOR, floor)


def _log_wealth(returns: np.ndarray, masses: np.ndarray) -> tuple[float, float]:
    """Log wealth where y/v − 1 takes these values, and its slope in log v."""
    stakes = BETS[:, None] * returns
    logs = np.einsum("ij,j->i", np.log1p(stakes), masses) + _LOG_PRIOR
    stakes += 1.0
    slopes = BETS * np.einsum("ij,j->i", np.reciprocal(stakes, out=stakes), masses * (1 + returns))
    best = logs.max()
    shares = np.exp(logs - best)
    total = shares.sum()
    return float(best + math.log(total)), -float(shares @ slopes / total)
