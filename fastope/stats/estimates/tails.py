"""Whether a metric's tail is too long for a normal interval."""

import math

import numpy as np

from fastope.kernels.layout import FLOOR
from fastope.stats.bins import Atoms, joined, point
from fastope.stats.mean import effective_count
from fastope.stats.sums import Sums

# How many rows must carry the variance: so many, or this share of the rows inside the range. Where
# the range is open, nothing limits a value that has not come up, so more is asked.
_BOUNDED, _OPEN = (30, 0.1), (100, 0.25)


def has_long_tail(sums: Sums) -> np.ndarray:
    """Where few rows carry the metric's variance, so that larger values are likely to be missing.

    Then the estimate and its standard error are both too low in most logs. It takes the sums of a
    metric's first target.
    """
    metric = sums.metric
    if sums.settings.estimators:  # nothing was sketched, and no `ci` is given
        return np.zeros(sums.size, bool)
    if math.isinf(metric.low) and math.isinf(metric.high):  # only this sketch has both signs
        atoms = sums.octaves["lift gain"]
        return _few_carry_the_variance(atoms, sums.n, atoms.total(1.0, sums.size), *_BOUNDED)
    if metric.bounded and (sums.tallies["at origin"] + sums.tallies["at best"] == sums.n).all():
        return np.zeros(sums.size, bool)
    inside = sums.octaves["logger"]
    best = (metric.best - metric.origin) / metric.unit if math.isfinite(metric.best) else 0.0
    gains = inside.at(np.where(inside.values > 0, inside.values, best + inside.values))
    atoms = joined(gains, point(best, sums.tallies["at best"]))
    needed = _BOUNDED if metric.bounded else _OPEN
    return _few_carry_the_variance(atoms, sums.n, inside.total(1.0, sums.size), *needed)


def skewness(atoms: Atoms, n: np.ndarray) -> np.ndarray:
    """Of the mean of n rows. Those that the atoms lack are 0."""
    atoms = _centred(atoms, n)
    squares = atoms.values**2
    spread = np.maximum(atoms.total(squares, n.size), 1e-100)
    return atoms.total(squares * atoms.values, n.size) / spread**1.5


def _few_carry_the_variance(
    atoms: Atoms, n: np.ndarray, inside: np.ndarray, rows: float, share: float
) -> np.ndarray:
    atoms = _centred(atoms, n)
    squares = atoms.values**2
    carrying = effective_count(atoms.total(squares, n.size), atoms.total(squares**2, n.size))
    return (carrying > 0) & (carrying < np.minimum(rows, share * inside))


def _centred(atoms: Atoms, n: np.ndarray) -> Atoms:
    """And scaled by the largest, so that no power overflows."""
    atoms, largest = atoms.filled(n), np.full(n.size, FLOOR)
    np.maximum.at(largest, atoms.owners, np.abs(atoms.values))
    values = atoms.values / largest[atoms.owners]
    return atoms.at(values - (atoms.total(values, n.size) / n)[atoms.owners])
