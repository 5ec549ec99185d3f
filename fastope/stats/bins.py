"""From a sketch's cells to what stands in for their rows: weighted points, or sums of products."""

from typing import NamedTuple

import numpy as np

from fastope.accumulators.stores import Channel
from fastope.kernels import layout
from fastope.logs.arrays import pooled

# Chebyshev points with both ends, so that round keys such as 1 and 1/2 are exact.
_NODES = (1 - np.cos(np.pi * np.arange(layout.LANES) / (layout.LANES - 1))) / 2
_TO_CHEBYSHEV = np.zeros((layout.LANES, layout.LANES))
_TO_CHEBYSHEV[0, 0], _TO_CHEBYSHEV[:2, 1] = 1, (-1, 2)
for _k in range(2, layout.LANES):  # T_k = 2 (2x − 1) T_(k−1) − T_(k−2), in powers of x
    _last = _TO_CHEBYSHEV[:, _k - 1]
    _TO_CHEBYSHEV[:, _k] = 4 * np.roll(_last, 1) - 2 * _last - _TO_CHEBYSHEV[:, _k - 2]
_TO_NODES = np.linalg.inv(np.cos(np.outer(np.arccos(2 * _NODES - 1), range(layout.LANES))))
# Beyond twice so many multiplications BLAS starts threads, which go on spinning beside ours.
_SMALL_PRODUCT = 2**17
_POWERS = np.arange(4)[:, None]
_BELOW, _FINE, _ABOVE = layout.STEP_OCTAVES
# Step k holds the weights in (STEP_EDGES[k − 1], STEP_EDGES[k]], and the first holds 0 too.
STEP_EDGES = np.concatenate(
    [
        [0.0],
        2.0 ** np.arange(-_BELOW, 1),
        np.outer(2.0 ** np.arange(_FINE), 1 + np.arange(1, 65) / 64).ravel(),
        2.0 ** np.arange(_FINE + 1, _FINE + _ABOVE + 1),
        [np.inf],
    ]
)


class Atoms(NamedTuple):
    owners: np.ndarray
    values: np.ndarray
    masses: np.ndarray

    def total(self, terms: np.ndarray | float, size: int) -> np.ndarray:
        """Σ mass · term for each of `size` owners."""
        return np.bincount(self.owners, self.masses * terms, size)

    def at(self, values: np.ndarray) -> "Atoms":
        return Atoms(self.owners, values, self.masses)

    def filled(self, n: np.ndarray) -> "Atoms":
        """With an atom at 0 that brings each owner's mass up to n."""
        return joined(self, point(0.0, np.maximum(n - self.total(1.0, n.size), 0.0)))


def point(value: float, masses: np.ndarray) -> Atoms:
    """One atom for each owner."""
    return Atoms(np.arange(masses.size), np.zeros(masses.size) + value, masses)


def edges(bins: np.ndarray, shift: int) -> tuple[np.ndarray, np.ndarray]:
    return (bins << shift).view(np.float64), (bins + 1 << shift).view(np.float64)


def nodes(bins: np.ndarray) -> np.ndarray:
    low, high = edges(bins, layout.QUARTER_SHIFT)
    return (low[:, None] + (high - low)[:, None] * _NODES).ravel()


def node_weights(moments: np.ndarray) -> np.ndarray:
    """Weights W with Σ W f(node) = Σ g f(key) for every f that is of degree 7 on each bin.

    For key^θ with θ in [−2, 2], the error is under 5e-9 of each row's term.
    """
    # Going by Chebyshev coefficients puts the rounding in the high ones, which are tiny for a
    # smooth f. Each segment is a product of its own, too small for BLAS to start threads.
    coefficients = np.matmul(moments, _TO_CHEBYSHEV, out=pooled(moments.shape))
    weights = np.matmul(coefficients, _TO_NODES, out=pooled(moments.shape))
    return weights.reshape(*moments.shape[:-2], -1)


def integrals(factors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Σ W f(node) by parameter and segment. Segments may share their factors f(node)."""
    if factors.shape[1] > 1:
        return np.vecdot(factors, weights)
    sums, at_once = np.empty((len(weights), len(factors))), _SMALL_PRODUCT // (factors.size + 1) + 1
    for start in range(0, len(weights), at_once):
        some = slice(start, start + at_once)
        np.matmul(weights[some], factors[:, 0].T, out=sums[some])
    return sums.T


def weights_of_keys(keys: np.ndarray) -> np.ndarray:
    """Undo the squeezing of tiny weights."""
    if not keys.size or keys[0] >= layout.TINY:
        return keys
    octaves = np.minimum(keys / layout.TINY_OCTAVE, 1074)
    return np.where(keys < layout.TINY, np.exp2(-octaves), keys)


def pessimistic_atoms(channel: Channel, shift: int, ceiling: float = np.inf) -> Atoms:
    """Atoms with Σ mass f(value) ≤ Σ f(key) for every f whose fourth derivative is negative.

    Each bin gets its two ends and one inner point, which match its moments up to the third
    (Lobatto's rule). The cubic that meets f at the ends and touches it at that point lies below
    f on the whole bin. No key may exceed `ceiling`, and then no atom does.
    """
    signed = int(shift == layout.OCTAVE_SHIFT)
    sign = 1.0 - 2.0 * (channel.bins & signed)
    low, high = edges(channel.bins >> signed, shift)
    top = np.where((sign > 0) & (low < ceiling), np.minimum(high, ceiling), high)
    stretch = ((high - low) / (top - low)) ** _POWERS
    count, first, second, third = channel.moments[:, :4].T * stretch
    first = first.clip(0, count)
    spread = np.maximum(first - second, 0)
    # Rounding can put the inner point anywhere when nearly all keys sit on an end; the limits on
    # its mass keep the count and the mean right even then.
    inner = ((second - third) / np.maximum(spread, 1e-300)).clip(1e-12, 1 - 1e-12)
    room = np.minimum(first / inner, (count - first) / (1 - inner))
    at_inner = np.minimum(spread / (inner * (1 - inner)), room)
    at_top = np.maximum(first - at_inner * inner, 0)
    at_low = np.maximum(count - at_inner - at_top, 0)
    values = np.array([low, low + (top - low) * inner, top]) * sign
    masses = np.array([at_low, at_inner, at_top])
    return Atoms(channel.owners.repeat(3), values.T.ravel(), masses.T.ravel())


def joined(*parts: Atoms) -> Atoms:
    return Atoms(*map(np.concatenate, zip(*parts, strict=True)))


class Products(NamedTuple):
    """Cells of rows with like ρ, in order of owner. Sums are by lane and cell."""

    owners: np.ndarray
    edge: np.ndarray  # ρ is between 0 and this
    least: np.ndarray  # u is between these
    most: np.ndarray
    first: np.ndarray  # 1, u, u², ρ, ρ u, ρ², ρ² u and ρ² u², weighted for a sum
    second: np.ndarray  # the same, weighted for a sum of squares

    @classmethod
    def of(cls, first: Channel, second: Channel, edge: np.ndarray) -> "Products":
        ends = np.zeros(edge.size), np.ones(edge.size)
        return cls(first.owners, edge, *ends, first.moments.T, second.moments.T)

    def mapped(self, offset: np.ndarray | float, slope: np.ndarray | float) -> "Products":
        """With offset + slope u in place of u."""

        def line(one: np.ndarray, u: np.ndarray) -> np.ndarray:
            return offset * one + slope * u

        def powers(one: np.ndarray, u: np.ndarray, uu: np.ndarray) -> list[np.ndarray]:
            return [one, line(one, u), line(line(one, u), line(u, uu))]

        first, second = (
            np.array([*powers(*lanes[:3]), lanes[3], line(*lanes[3:5]), *powers(*lanes[5:])])
            for lanes in (self.first, self.second)
        )
        ends = offset + slope * self.least, offset + slope * self.most
        return Products(self.owners, self.edge, np.minimum(*ends), np.maximum(*ends), first, second)

    def totals(self, values: np.ndarray, size: int) -> np.ndarray:
        """From cells to their `size` owners."""
        return np.add.reduceat(values, self.owners.searchsorted(np.arange(size)), -1)

    def joined(self, other: "Products") -> "Products":
        order = np.concatenate([self.owners, other.owners]).argsort(kind="stable")
        return Products(*(np.hstack(both)[..., order] for both in zip(self, other, strict=True)))
