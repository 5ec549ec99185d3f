"""Bets on buckets of clusters, which are independent where rows are not.

A bucket's term is the sum of its rows' terms, as `by_row` has them, and a bet must allow for losing
all of it. The sizes are taken as given. The few largest buckets are scaled down to the next one's
size, and the rows that this removes count at their worst, so that no robot limits every bet.
"""

import numpy as np

from fastope.accumulators.stores import Channel
from fastope.kernels.layout import FLOOR, OCTAVE_SHIFT, ROUNDING
from fastope.logs.arrays import pooled
from fastope.stats.bins import Atoms, pessimistic_atoms
from fastope.stats.bounds.betting import Bets, Game, mixture, placed, plain_bets
from fastope.stats.bounds.centred import CLIP_PRIOR, Clipping, clipping_for, declared_limit
from fastope.stats.caching import cached_method
from fastope.stats.estimates.clusters import Buckets
from fastope.stats.estimates.unsmoothed import Means

_LARGE_BUCKETS = 3
# Shares of the prior: of the plain term, of each centre, and between targets of a centre of 0.
_PLAIN_SHARE, _CENTRE_SHARES, _ZERO_SHARE = 0.5, {1.0: 0.33, 0.5: 0.17}, {0.0: 0.35}
_FLOOR_OCTAVE = int(np.float64(FLOOR).view(np.int64)) >> OCTAVE_SHIFT


class ClusterBets:
    def __init__(self, means: Means) -> None:
        sums = self._sums = means.sums
        self._metric, self._is_paired = sums.metric, sums.settings.baseline is not None
        self._buckets = buckets = Buckets(sums, finest=True)
        sizes = np.split(buckets["size"], buckets.counts.cumsum()[:-1])
        ranks = np.maximum(buckets.counts - 1 - _LARGE_BUCKETS, 0)
        limits = np.array(
            [np.partition(each, at)[at] for each, at in zip(sizes, ranks, strict=True)]
        )
        self._divisors = np.maximum(buckets["size"], buckets.spread(limits))
        self._sizes, rows = buckets["size"] / self._divisors, buckets.sum(buckets["size"])
        self._scale = limits * buckets.counts / rows
        self._removed = buckets.sum(self._divisors - buckets.spread(limits)) / rows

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
                far = far - self._buckets.spread(self._buckets.sum(self._sizes) / counts)
            is_near = name == "lift" and self._is_paired
            for q, share in (_CENTRE_SHARES | (_ZERO_SHARE if is_near else {})).items():
                centred = (1 - q) * near - q * far - 4 * ROUNDING * self._sizes
                members.append((share, self._limited(centred, clipping, q)))
        return Game(mixture(*members), counts, self._scale, self._removed * floor)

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
        keys = np.maximum(terms, self._buckets.spread(floors), out=pooled(terms.size))
        keys /= unit
        channel = _octave_moments(keys, self._buckets.spread(np.arange(self._sums.size)))
        atoms = pessimistic_atoms(channel, OCTAVE_SHIFT)
        return atoms.at(atoms.values * unit)

    @cached_method
    def _distances(self, policy: str, side: str) -> np.ndarray:
        """Each bucket's term for the "target", the "baseline" or the "logger"."""
        totals = Buckets(self._sums.of_baseline, True) if policy == "baseline" else self._buckets
        value, weight = ("logger", "size") if policy == "logger" else ("ips", "weight")
        distances = pooled(totals[weight].size)
        np.multiply(totals[weight], -getattr(self._metric, side), out=distances)
        distances += totals[value]
        distances *= (1 - ROUNDING) / (self._metric.unit if side == "worst" else -self._metric.unit)
        distances /= self._divisors
        return distances


def _octave_moments(keys: np.ndarray, owners: np.ndarray) -> Channel:
    """As the sketch kernels would sum them, which a report may not load. It overwrites `keys`."""
    is_negative, bits = keys < 0, np.abs(keys, out=keys).view(np.int64)
    bits -= 1  # since bins are closed on the right
    cells = np.right_shift(bits, OCTAVE_SHIFT, out=pooled(keys.size, np.int64))
    np.maximum(cells, _FLOOR_OCTAVE - 1, out=cells)
    bits &= 2**OCTAVE_SHIFT - 1
    place = np.multiply(bits, 2.0**-OCTAVE_SHIFT, out=pooled(keys.size))
    place += 2.0**-OCTAVE_SHIFT
    cells *= 2
    cells += is_negative
    first = 2 * (_FLOOR_OCTAVE - 1)
    width = cells.max() + 1 - first
    cells += owners * width - first
    sums, power = np.zeros((4, width * (owners[-1] + 1))), keys
    power[:] = 1.0
    for each in sums:
        np.add.at(each, cells, power)
        power *= place
    (used,) = sums[0].nonzero()
    used = used[used % width > 1]  # the first two bins hold the keys that count as 0
    return Channel(used // width, used % width + first, sums.T[used])
