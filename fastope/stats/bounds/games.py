"""From bets to a bound on the mean by row, whether or not the rows were downsampled."""

from dataclasses import dataclass

import numpy as np

from fastope.kernels.layout import FLOOR
from fastope.stats.bounds.betting import Bets, growth_needed, lower_bound

# More events than any log has. The wealth of a given total only falls as their number grows.
UNCOUNTED = 2.0**100
_COUNTING_SHARE = 0.05  # of δ, for each bound on the number of events
Delta = np.ndarray | float


@dataclass(frozen=True)
class Game:
    """The mean by row is `scale` times the mean of n terms, plus `offset`."""

    bets: Bets
    n: np.ndarray
    scale: np.ndarray | float = 1.0
    offset: np.ndarray | float = 0.0
    without_model: "Game | None" = None  # the bets on no reward model, if others are on one

    def bound(self, delta: Delta) -> np.ndarray:
        # The sketches take terms under FLOOR for 0.
        return self.scale * (lower_bound(self.bets, self.n, delta) - 2 * FLOOR) + self.offset

    def growth_needed(self, mean: np.ndarray, delta: Delta) -> np.ndarray:
        """How many times as many rows would put the bound above 0, if their mean were this.

        Where it is NaN, the terms keep the mean that they have.
        """
        surplus = np.nan_to_num(self.bets.total - self.n * mean / self.scale)
        surplus -= self.n * self.offset / self.scale
        growth = self.bets.growth - self.bets.size * surplus
        return growth_needed(self.bets._replace(growth=growth), delta)


@dataclass(frozen=True)
class DownsampledGame(Game):
    """A dropped event's term is 0, so the bets bound a total. Others bound the number of events,
    which `n` estimates.
    """

    events: tuple[Bets, ...] = ()  # on each row's weight, and on its negative

    def bound(self, delta: Delta) -> np.ndarray:
        total = lower_bound(self.bets, UNCOUNTED, delta * (1 - 2 * _COUNTING_SHARE))
        fewest, most = (lower_bound(b, UNCOUNTED, delta * _COUNTING_SHARE) for b in self.events)
        events = np.where(total > 0, -most, np.maximum(fewest, 1e-300))
        return total / events - 2 * FLOOR + self.offset
