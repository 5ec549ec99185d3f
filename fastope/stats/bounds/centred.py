"""Bets on centred terms, which are tight on both sides where weights have a limit or can get one.

Let ρ be the target's weight less the baseline's: 1 for the logger, and 0 for a plain value. For any
prediction q of the gain u, the term ρ (u − q) + Σₖ (tₖ − bₖ) qₖ has the difference as its mean. It
has a floor if |ρ| ≤ τ. Either `max_weight` says so, or on a full log ρ is clipped to ±τ, and the
probability that clipping removes is charged at its worst.

The charge h is known before the action is drawn. A mean is at least −1, so a row's factor
(1 + θ x) exp(−θ h / (1 − θ)) has a mean of at most 1 + θ μ, which is all that a bet needs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from fastope.accumulators.centred import CLIPS, PREDICTION_SLACK, ClippedMass
from fastope.events.options import MAX_WEIGHT_TOLERANCE
from fastope.kernels.layout import ROUNDING
from fastope.stats.bins import Products
from fastope.stats.bounds.betting import LOG_PRIOR, STAKES, Bets, bets_of, least_growth
from fastope.stats.sums import Sums

Array = np.ndarray | float
# One bet for each clip, as large as it allows.
TAUS = CLIPS[:, None]
CLIP_PRIOR = LOG_PRIOR[: TAUS.size] - np.logaddexp.reduce(LOG_PRIOR[: TAUS.size])


class Clipping(NamedTuple):
    """The limit on |ρ| for each bet, and by bet and entry the probability that it removes."""

    tau: np.ndarray
    gained: np.ndarray  # where the target plays more than the baseline
    lost: np.ndarray
    stakes: np.ndarray = STAKES[:1]  # each bet, as a share of the largest that its limit allows
    declared: bool = False

    def coarse(self) -> "Clipping":
        """At powers of two only."""
        if self.declared:
            return self
        ranks = np.arange(TAUS.size)
        tau, gained, lost = (part[ranks & ~1] for part in self[:3])
        return Clipping(tau, gained, lost, STAKES[ranks & 1])


def declared_limit(limit: float) -> Clipping:
    """One limit serves all bets."""
    none = np.zeros((1, 1))
    return Clipping(none + limit, none, none, STAKES[: TAUS.size], declared=True)


def clipping_for(sums: Sums, name: str) -> Clipping | None:
    """What limits ρ for the "value" or the "lift", if anything does."""
    paired = name == "lift" and sums.settings.baseline is not None
    policies = [sums, sums.of_baseline] if paired else [sums]
    if sums.has(ClippedMass) and all(each.full.all() for each in policies):
        masses = np.array(list(sums[ClippedMass.totals].values())[:-1])
        played, gained, lost = masses.reshape(3, CLIPS.size, sums.size)
        return Clipping(TAUS + (name == "value"), gained if paired else played, lost * paired)
    limit = weight_limit(sums, name)
    return declared_limit(limit) if limit else None


def weight_limit(sums: Sums, name: str) -> float | None:
    """On |ρ|, if the user has declared one."""
    settings, is_paired = sums.settings, sums.settings.baseline is not None
    if settings.max_weight is None:
        return None
    limit = settings.max_weight * (1 + 2 * MAX_WEIGHT_TOLERANCE)
    if name == "lift" and settings.traits.by_slot:  # each policy has a reward of its own
        return limit + (limit if is_paired else 1)
    return max(limit - (name == "lift" and not is_paired), 1.0)


@dataclass(frozen=True)
class CentredTerms:
    """The terms of one end of an interval. Arrays are by bet, and by cell or entry."""

    cells: Products
    clipping: Clipping
    level: float  # Σₖ (tₖ − bₖ): 1 for a value and 0 for a lift
    rows: np.ndarray
    skipped: np.ndarray  # two rows: those that count as u = 0, and as u = 1
    # If rows were downsampled, every term is multiplied by s / S, after this is taken from it.
    sampled: bool = False
    shift: float = 0.0

    def about(self, centre: float) -> Bets:
        """With this constant for q."""
        bets, rate = self._constant_bets(max(centre, 1 - centre))
        a, b, aa, ab, bb = self._sums
        squares = aa - centre * (2 * ab - centre * bb)
        growth = self._growth(bets, a - centre * b, squares, self._cell_floors(centre))
        return self._charged(bets, rate, growth, centre, centre)

    def about_any(self) -> Bets:
        """With a uniform prior on q.

        Wealth over a window of centres is at least its width times the exponential of its mean
        logarithm, so one window can stand in for the whole mixture. Log wealth is about
        θ² (slope q − curvature q² / 2), which shows the window that holds most.
        """
        bets, rate = self._constant_bets(1.0)
        a, b, aa, ab, bb = self._sums
        crossed, curvature = self._totals(ab), np.maximum(self._totals(bb), 1e-30)
        stakes = self._stakes(self._depth(1.0), 1.0)[0]
        slope = crossed - (self._totals(b) + self.clipping.gained - self.clipping.lost) / stakes
        best = (slope / curvature).clip(0, 1)
        half = np.maximum(np.sqrt(3 / curvature) / stakes, 1e-9)
        low, high = np.maximum(best - half, 0.0), np.minimum(best + half, 1.0)
        middle, variance = (low + high) / 2, np.square(high - low) / 12
        q, spread, *ends = np.take([middle, variance, low, high], self.cells.owners, -1)
        squares = aa - q * (2 * ab - q * bb) + spread * bb
        growth = self._growth(bets, a - q * b, squares, self._cell_floors(*ends))
        found = self._charged(bets, rate, growth, low, high).given(high - low)
        # More rows would narrow the window on the best centre, so forecasts omit its cost.
        off = np.square(middle - (crossed / curvature).clip(0, 1)) + variance
        return found._replace(total=found.total - stakes * curvature * off / 2)

    def modelled(self, mirrored: bool) -> Bets:
        """With a reward model. The lanes are 1, y, y², e, e², d, d² and e d, where e is its
        error, d its own estimate of the difference, and y = ρ e + d.
        """
        (tau, gained, lost, *_), cells, (edge, kept) = self.clipping, self.cells, self._clipped
        error = 1 + PREDICTION_SLACK
        depth = error * (tau + 1) + PREDICTION_SLACK
        bets, rate = self._stakes(depth, 2 * error)
        first, second = (
            np.where(kept, lanes[1], edge * lanes[3] + lanes[5])
            for lanes in (cells.first, cells.second)
        )
        one, _, yy, _, ee, _, dd, ed = cells.second
        squares = np.where(kept, yy, edge * (edge * ee + 2 * ed) + dd)
        offset, sign = (self.level - self.shift, -1) if mirrored else (-self.shift, 1)
        totals = offset * cells.first[0] + sign * first
        squares += offset * (offset * one + 2 * sign * second)
        floor = -error * (np.abs(edge) + 1) - PREDICTION_SLACK
        growth = self._growth(bets, totals, squares, floor)
        growth += self._of_skipped(bets, -depth, -depth)
        growth -= rate * error * (gained + lost + self._other_charges(2.0))
        return bets_of(bets, CLIP_PRIOR, growth, sign * self._totals(cells.first[1]))

    @cached_property
    def _clipped(self) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's edge after clipping, and whether its rows keep their ρ."""
        edge = np.maximum(np.minimum(self.cells.edge, self.clipping.tau), -self.clipping.tau)
        return edge, self.clipping.declared | (edge == self.cells.edge)

    @cached_property
    def _sums(self) -> tuple[np.ndarray, ...]:
        """Of a, b, a², a b and b². A term is a − q b, with a = ρ u − shift and b = ρ − level."""
        (edge, kept), level, shift = self._clipped, self.level, self.shift
        first, second = self.cells.first[:, None], self.cells.second[:, None]
        rho, rho_u = np.where(kept, first[3:5], edge * first[:2])
        a, b, one = rho_u - shift * first[0], rho - level * first[0], second[0]
        rho, rho_u = np.where(kept, second[3:5], edge * second[:2])
        square, square_u, square_uu = np.where(kept, second[5:], edge * edge * second[:3])
        aa = square_uu - shift * (2 * rho_u - shift * one)
        ab = square_u - level * rho_u - shift * (rho - level * one)
        return a, b, aa, ab, square - level * (2 * rho - one)

    def _depth(self, far: float) -> np.ndarray:
        """Of the floor, for a centre that is at most this far from either end."""
        return np.maximum(far * (self.clipping.tau - self.level) + self.level, 1.0)

    def _constant_bets(self, far: float) -> tuple[np.ndarray, np.ndarray]:
        bets, rate = self._stakes(self._depth(far), 1.0)
        # A value is never negative, which allows a larger bet.
        return rate if self.level and not self.sampled else bets, rate

    def _stakes(self, depth: np.ndarray, most: float) -> tuple[np.ndarray, np.ndarray]:
        """For terms above −`depth` with charges up to `most`: the bets, and what a unit of charge
        costs each in log wealth.
        """
        stakes = self.clipping.stakes
        if self.sampled and not self.clipping.declared:
            # Only kept rows show their charge h. Each has the factor 1 − θ h / (1 − θ depth).
            bets = stakes / (depth + most)
            return bets, -np.log1p(-bets * most / (1 - bets * depth)) / most
        bets = stakes / depth
        return bets, bets / (1 - bets)

    def _cell_floors(self, *centres: Array) -> np.ndarray:
        worst = np.where(self.cells.edge > 0, self.cells.least, self.cells.most)
        return self._floor(self._clipped[0], worst, centres)

    def _floor(self, edge: np.ndarray, u: Array, centres: Sequence[Array]) -> np.ndarray:
        """For ρ from 0 to `edge`, and q between the centres."""
        at = (np.minimum(edge * (u - q), 0.0) + (self.level * q - self.shift) for q in centres)
        return reduce(np.minimum, at)

    def _growth(
        self, bets: np.ndarray, totals: np.ndarray, squares: np.ndarray, floor: np.ndarray
    ) -> np.ndarray:
        count = self.cells.first[0]
        if self.sampled:  # a cell's rows are not counted, but further terms of 0 change nothing
            count, floor = self.rows[self.cells.owners], np.minimum(floor, 0.0)
        return self._totals(least_growth(bets, count, totals, squares, floor))

    def _charged(
        self, bets: np.ndarray, rate: np.ndarray, growth: np.ndarray, low: Array, high: Array
    ) -> Bets:
        """Less what clipping and skipped rows cost, for centres from `low` to `high`."""
        (tau, gained, lost, *_), q = self.clipping, (low + high) / 2
        growth = growth - rate * (q * (gained - lost) + lost + self._other_charges(1.0))
        if np.count_nonzero(self.skipped):
            # The worst ρ is the largest where u is 0, and the least where it is 1.
            at_0 = self._floor(tau, 0.0, (low, high))
            at_1 = self._floor((self.level - 1) * tau, 1.0, (low, high))
            growth += self._of_skipped(bets, at_0, at_1)
        rho, rho_u = self._totals(self.cells.first[3:5])
        return bets_of(bets, CLIP_PRIOR, growth, rho_u - q * rho)

    def _of_skipped(self, bets: np.ndarray, *floors: np.ndarray) -> np.ndarray:
        """Their least growth. It is concave in u, so u at 0 and 1 is the worst case."""
        stakes = bets * np.minimum(floors, 0.0)
        return (self.skipped[:, None] * np.log1p(stakes)).sum(0)

    def _other_charges(self, most: float) -> np.ndarray:
        """For rounded weights, and the most that clipping could take from skipped rows."""
        unknown = 0.0 if self.clipping.declared else most * self.skipped.sum(0)
        return 2 * ROUNDING * self._totals(self.cells.first[0]) + unknown

    def _totals(self, values: np.ndarray) -> np.ndarray:
        return self.cells.totals(values, self.rows.size)
