"""Bets on centred terms, which are tight on both sides where weights have a limit or can get one.

Let ρ be the target's weight less the baseline's: 1 for the logger, and 0 for a plain value. For any
prediction q of the gain u, the term ρ (u − q) + Σₖ (tₖ − bₖ) qₖ has the difference as its mean. It
has a floor if |ρ| ≤ τ. Either `max_weight` says so, or on a full log ρ is clipped to ±τ, and the
probability that clipping removes is charged at its worst.

The charge h is known before the action is drawn. A mean is at least −1, so a row's factor
(1 + θ x) exp(−θ h / (1 − θ)) has a mean of at most 1 + θ μ, which is all that a bet needs.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastope.accumulators.centred import CLIPS, PREDICTION_SLACK
from fastope.accumulators.stores import Channel
from fastope.kernels.layout import ROUNDING
from fastope.stats.bounds.betting import LOG_PRIOR, STAKES, Bets, bets_of, least_growth

Array = np.ndarray | float
# One bet for each clip, as large as it allows.
TAUS = CLIPS[:, None]
CLIP_PRIOR = LOG_PRIOR[: TAUS.size] - np.logaddexp.reduce(LOG_PRIOR[: TAUS.size])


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

    def mapped(self, offset: Array, slope: Array) -> "Products":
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

    def joined(self, other: "Products") -> "Products":
        order = np.concatenate([self.owners, other.owners]).argsort(kind="stable")
        return Products(*(np.hstack(both)[..., order] for both in zip(self, other, strict=True)))


class Clipping(NamedTuple):
    """The limit on |ρ| for each bet, and by bet and segment the probability that it removes."""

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
    return Clipping(
        np.full(TAUS.shape, limit), 0 * TAUS, 0 * TAUS, STAKES[: TAUS.size], declared=True
    )


@dataclass(frozen=True)
class CentredTerms:
    """The terms of one end of an interval."""

    clipping: Clipping
    level: float  # Σₖ (tₖ − bₖ): 1 for a value and 0 for a lift
    rows: np.ndarray
    skipped: np.ndarray  # two rows: those that count as u = 0, and as u = 1
    # If rows were downsampled, every term is multiplied by s / S, after this is taken from it.
    sampled: bool = False
    shift: float = 0.0

    def about(self, cells: Products, *centres: float | None) -> Iterator[Bets]:
        """With each of these constants for q. Under None, q has a uniform prior of its own."""
        (tau, gained, lost, _, declared), level, owners = self.clipping, self.level, cells.owners
        edge = cells.edge.clip(-tau, tau)
        kept = declared | (edge == cells.edge)
        one, u, _, rho, rho_u = cells.first[:5]
        # A term is a − q b, with a = ρ u − shift and b = ρ − level.
        a = np.where(kept, rho_u, edge * u) - self.shift * one
        b = np.where(kept, rho, edge * one) - level * one
        aa, ab, bb = self._squares(cells.second, edge, kept)
        whole_rho, whole_rho_u = self._totals(cells, cells.first[3:5])
        always = self._other_charges(cells, 1.0)
        for centre in centres:
            far = 1.0 if centre is None else max(centre, 1 - centre)
            bets, rate = self._bets(np.maximum(far * (tau - level) + level, 1.0), 1.0)
            if centre is None:
                crossed, curvature = self._totals(cells, ab), self._totals(cells, bb).clip(1e-30)
                slope = crossed - (self._totals(cells, b) + gained - lost) / bets
                low, high = _best_window(slope, curvature, bets)
                # More rows would narrow the window on the best centre, so forecasts omit its cost.
                off = ((low + high) / 2 - (crossed / curvature).clip(0, 1)) ** 2 + (
                    high - low
                ) ** 2 / 12
                passing = bets * curvature * off / 2
            else:
                low = high = np.full((1, self.rows.size), centre)
                passing = 0 * bets
            # A value is never negative, which allows a larger bet.
            size, q = rate if level and not self.sampled else bets, (low + high) / 2
            worst = (self._floor(rho, 0.0, 1.0, low, high) for rho in (tau, (level - 1) * tau))
            rest = self._of_skipped(size, *worst) - rate * (q * (gained - lost) + lost + always)
            total, share = whole_rho_u - q * whole_rho - passing, high - low
            low, high = low.take(owners, axis=1), high.take(owners, axis=1)
            q, mean_square = (low + high) / 2, (low * (low + high) + high * high) / 3
            floor = self._floor(edge, cells.least, cells.most, low, high)
            growth = self._growth(cells, size, a - q * b, aa - 2 * q * ab + mean_square * bb, floor)
            found = bets_of(size, CLIP_PRIOR, growth + rest, total)
            yield found.given(share) if centre is None else found

    def modelled(self, cells: Products, mirrored: bool) -> Bets:
        """With a reward model. The lanes are 1, y, y², e, e², d, d² and e d, where e is its
        error, d its own estimate of the difference, and y = ρ e + d.
        """
        tau, gained, lost, _, declared = self.clipping
        error = 1 + PREDICTION_SLACK
        depth = error * (tau + 1) + PREDICTION_SLACK
        bets, rate = self._bets(depth, 2 * error)
        edge = cells.edge.clip(-tau, tau)
        kept = declared | (edge == cells.edge)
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
        growth = self._growth(cells, bets, totals, squares, floor)
        growth += self._of_skipped(bets, -depth, -depth)
        growth -= rate * error * (gained + lost + self._other_charges(cells, 2.0))
        return bets_of(bets, CLIP_PRIOR, growth, sign * self._totals(cells, cells.first[1]))

    def _squares(self, lanes: np.ndarray, edge: np.ndarray, kept: np.ndarray) -> list[np.ndarray]:
        """Sums of a², a b and b²."""
        one, level, shift = lanes[0], self.level, self.shift
        clipped = edge * one, edge * lanes[1], *(edge**2 * lane for lane in lanes[:3])
        rho, rho_u, square, square_u, square_uu = (
            np.where(kept, *both) for both in zip(lanes[3:], clipped, strict=True)
        )
        return [
            square_uu - shift * (2 * rho_u - shift * one),
            square_u - level * rho_u - shift * (rho - level * one),
            square - level * (2 * rho - one),
        ]

    def _floor(
        self, edge: np.ndarray, least: Array, most: Array, low: np.ndarray, high: np.ndarray
    ) -> np.ndarray:
        """For ρ from 0 to `edge`, u from `least` to `most`, and q from `low` to `high`."""
        u = np.where(edge > 0, least, most)
        at_low, at_high = (np.minimum(edge * (u - q), 0) + self.level * q for q in (low, high))
        return np.minimum(at_low, at_high) - self.shift

    def _of_skipped(self, bets: np.ndarray, *floors: np.ndarray) -> np.ndarray:
        """Their least growth. It is concave in u, so u at 0 and 1 is the worst case."""
        stakes = bets * np.minimum(floors, 0.0)
        return (self.skipped[:, None] * np.log1p(stakes)).sum(0)

    def _other_charges(self, cells: Products, most: float) -> np.ndarray:
        """For rounded weights, and the most that clipping could take from skipped rows."""
        unknown = 0.0 if self.clipping.declared else most * self.skipped.sum(0)
        return 2 * ROUNDING * self._totals(cells, cells.first[0]) + unknown

    def _bets(self, depth: np.ndarray, most: float) -> tuple[np.ndarray, np.ndarray]:
        """For terms above −`depth` with charges up to `most`: the bets, and what a unit of charge
        costs each in log wealth.
        """
        stakes, most = self.clipping.stakes, 0.0 if self.clipping.declared else most
        if self.sampled and most:
            # Only kept rows show their charge h. Each has the factor 1 − θ h / (1 − θ depth).
            bets = stakes / (depth + most)
            rate = -np.log1p(-bets * most / (1 - bets * depth)) / most
        else:
            bets = stakes / depth
            rate = bets / (1 - bets)
        return bets, rate

    def _growth(
        self,
        cells: Products,
        bets: np.ndarray,
        totals: np.ndarray,
        squares: np.ndarray,
        floor: np.ndarray,
    ) -> np.ndarray:
        count = cells.first[0]
        if self.sampled:  # a cell's rows are not counted, but further terms of 0 change nothing
            count, floor = self.rows[cells.owners], np.minimum(floor, 0.0)
        return self._totals(cells, least_growth(bets, count, totals, squares, floor))

    def _totals(self, cells: Products, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, cells.owners.searchsorted(np.arange(self.rows.size)), -1)


def _best_window(
    slope: np.ndarray, curvature: np.ndarray, bets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The centres that hold most wealth, if log wealth is θ² (slope q − curvature q² / 2).

    Wealth over any window is at least its width times the exponential of its mean logarithm, so
    one window can stand in for the whole mixture.
    """
    best, half = (slope / curvature).clip(0, 1), np.maximum(np.sqrt(3 / curvature) / bets, 1e-9)
    return np.maximum(best - half, 0), np.minimum(best + half, 1)
