"""Bets on buckets of clusters, which are independent where rows are not.

A bucket's term is the sum of its rows' terms, as `by_row` has them, and a bet must allow for losing
all of it. The sizes are taken as given. The few largest buckets are scaled down to the next one's
size, and the rows that this removes count at their worst, so that no robot limits every bet.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastope.accumulators.bounds import FineBuckets
from fastope.accumulators.clusters import BUCKET_TERMS, ClusterBuckets
from fastope.accumulators.stores import Channel
from fastope.kernels.layout import FLOOR, OCTAVE_SHIFT, ROUNDING
from fastope.logs.arrays import pooled
from fastope.stats.bins import Atoms, pessimistic_atoms
from fastope.stats.bounds.betting import Bets, mixture, placed, plain_bets
from fastope.stats.bounds.centred import CLIP_PRIOR, Clipping, clipping_for, declared_limit
from fastope.stats.bounds.games import Game
from fastope.stats.caching import cached_method
from fastope.stats.estimates.unsmoothed import Means
from fastope.stats.sums import Sums

_LARGE_BUCKETS = 3
# Shares of the prior: of the plain term, of each centre, and between targets of a centre of 0.
_PLAIN_SHARE, _CENTRE_SHARES, _ZERO_SHARE = 0.5, {1.0: 0.33, 0.5: 0.17}, {0.0: 0.35}
_FLOOR_OCTAVE = int(np.float64(FLOOR).view(np.int64)) >> OCTAVE_SHIFT


class _Buckets(NamedTuple):
    """In order of entry."""

    counts: np.ndarray  # of each entry
    totals: dict[str, np.ndarray]


class ClusterBets:
    def __init__(self, means: Means) -> None:
        self._sums, self._metric = means.sums, means.sums.metric
        self._is_paired = means.sums.settings.baseline is not None

    def game(self, name: str, side: str) -> Game:
        sums, other = self._sums, "best" if side == "worst" else "worst"
        policy, floor = "logger" if name == "logger" else "target", -1.0 if name == "lift" else 0.0
        baseline = "baseline" if self._is_paired else "logger"
        near = plain = self._distances(policy, side)
        if name == "lift":
            plain = near + self._distances(baseline, other)
            plain -= self._sizes
        deepest = floor if name == "logger" else floor + 1 - sums.settings.traits.depth
        atoms = self._atoms(plain, -deepest or 1.0, np.full(sums.size, deepest))
        counts = self._buckets.counts.astype(np.float64)
        members = [(_PLAIN_SHARE, plain_bets(atoms, deepest, counts, self._metric.bounded))]
        clipping = declared_limit(1.0) if name == "logger" else clipping_for(sums, name)
        if clipping and self._metric.bounded:
            far = self._distances(policy, other)
            if name == "lift":
                near = near - self._distances(baseline, side)
                far = far - self._distances(baseline, other)
            else:  # spreading the centre evenly keeps the buckets' sizes out of the noise
                far = far - self._spread(self._total(self._sizes) / counts)
            is_near = name == "lift" and self._is_paired
            for q, share in (_CENTRE_SHARES | (_ZERO_SHARE if is_near else {})).items():
                centred = (1 - q) * near - q * far - 4 * ROUNDING * self._sizes
                members.append((share, self._limited(centred, clipping, q)))
        size = self._buckets.totals["size"]
        rows, removed = self._total(size), self._total(self._divisors - self._spread(self._limits))
        return Game(mixture(*members), counts, self._limits * counts / rows, removed / rows * floor)

    def _limited(self, terms: np.ndarray, clipping: Clipping, centre: float) -> Bets:
        """Sums by bucket cannot be clipped, so a bet is lost if its limit would clip any action."""
        tau, gained, lost, stakes, _ = clipping.coarse()
        depth = np.maximum(tau * max(centre, 1 - centre), 1.0)
        depth = depth[0] * 2 ** np.ceil(np.log2(depth / depth[0]))
        holds = (gained + lost == 0) & (self._sums.skipped == 0)
        atoms = self._atoms(terms, depth[0, 0], -np.where(holds, depth, depth[-1]).min(0))
        bets = np.where(holds, stakes / depth, (stakes / depth)[-1])
        return placed(bets, CLIP_PRIOR, atoms).given(1.0 * holds)

    def _atoms(self, terms: np.ndarray, unit: float, floors: np.ndarray) -> Atoms:
        """Three for each octave, as a sketch would give.

        Only rounding takes a term under its floor. No atom is, if that is `unit` times a power of
        two.
        """
        keys = np.maximum(terms, self._spread(floors), out=pooled(terms.size))
        keys /= unit
        channel = _octave_moments(keys, self._spread(np.arange(self._sums.size)))
        atoms = pessimistic_atoms(channel, OCTAVE_SHIFT)
        return atoms.at(atoms.values * unit)

    @cached_method
    def _distances(self, policy: str, side: str) -> np.ndarray:
        """Each bucket's term for the "target", the "baseline" or the "logger"."""
        totals = (
            _buckets(self._sums.of_baseline) if policy == "baseline" else self._buckets
        ).totals
        value, weight = ("logger", "size") if policy == "logger" else ("ips", "weight")
        distances = pooled(totals[weight].size)
        np.multiply(totals[weight], -getattr(self._metric, side), out=distances)
        distances += totals[value]
        distances *= (1 - ROUNDING) / (self._metric.unit if side == "worst" else -self._metric.unit)
        distances /= self._divisors
        return distances

    @cached_property
    def _buckets(self) -> _Buckets:
        return _buckets(self._sums)

    @cached_property
    def _limits(self) -> np.ndarray:
        """The size that each entry's largest buckets are scaled down to."""
        counts, totals = self._buckets
        sizes = np.split(totals["size"], counts.cumsum()[:-1])
        ranks = np.maximum(counts - 1 - _LARGE_BUCKETS, 0)
        return np.array([np.partition(each, at)[at] for each, at in zip(sizes, ranks, strict=True)])

    @cached_property
    def _divisors(self) -> np.ndarray:
        return np.maximum(self._buckets.totals["size"], self._spread(self._limits))

    @cached_property
    def _sizes(self) -> np.ndarray:
        return self._buckets.totals["size"] / self._divisors

    def _total(self, values: np.ndarray) -> np.ndarray:
        counts = self._buckets.counts
        return np.add.reduceat(values, counts.cumsum() - counts)

    def _spread(self, values: np.ndarray) -> np.ndarray:
        return values.repeat(self._buckets.counts) if values.size > 1 else values


def _octave_moments(keys: np.ndarray, owners: np.ndarray) -> Channel:
    """As the sketch kernels would sum them, which a report may not load. It overwrites `keys`."""
    is_negative, bits = keys < 0, np.abs(keys, out=keys).view(np.int64)
    bits -= 1  # since bins are closed on the right
    cells = np.right_shift(bits, OCTAVE_SHIFT, out=pooled(keys.size, np.int64))
    np.maximum(cells, _FLOOR_OCTAVE - 1, out=cells)
    bits &= 2**OCTAVE_SHIFT - 1
    bits += 1
    place = np.multiply(bits, 2.0**-OCTAVE_SHIFT, out=pooled(keys.size))
    cells *= 2
    cells += is_negative
    first = 2 * (_FLOOR_OCTAVE - 1)
    width = cells.max() + 1 - first
    cells += owners * width - first
    cells *= 2
    cells[1::2] += 1  # so that no addition waits for the one before
    sums, power = np.zeros((4, 2 * width * (owners[-1] + 1))), keys
    power[:] = 1.0
    for each in sums:
        np.add.at(each, cells, power)
        power *= place
    moments = (sums[:, ::2] + sums[:, 1::2]).T
    (used,) = moments[:, 0].nonzero()
    used = used[used % width > 1]  # the first two bins hold the keys that count as 0
    return Channel(used // width, used % width + first, moments[used])


def _buckets(sums: Sums) -> _Buckets:
    if sums.is_whole_log and sums.has(FineBuckets):
        totals = sums[FineBuckets.totals]
        return _Buckets(np.array([totals["size"].size]), totals)
    owners, _, lanes = sums[ClusterBuckets.cells].channel("terms")
    counts = np.bincount(owners, minlength=sums.size)
    return _Buckets(counts, dict(zip(BUCKET_TERMS, lanes.T, strict=False)))
