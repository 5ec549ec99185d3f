"""Standard errors from sums over buckets of clusters."""

import math

import numpy as np

from fastope.kernels import layout
from fastope.stats.estimate import Estimate
from fastope.stats.sums import Sums


class Buckets:
    """Each cluster lies within one bucket, so buckets are independent where rows are not."""

    def __init__(self, sums: Sums) -> None:
        _, lanes = sums.aligned(*range(layout.BUCKETS, layout.IDLE))
        self._totals = lanes.transpose(0, 2, 1).reshape(len(lanes) * layout.LANES, -1)
        self._mass = self._totals[layout.BUCKET_MASS]
        self._fixed = list(sums.settings.fixed)

    def __getitem__(self, lane: int) -> np.ndarray:
        return self._totals[lane]

    def degrees_of_freedom(self, influence: np.ndarray) -> float:
        """Satterthwaite's: the fewer of those by the buckets' sizes and by their errors."""
        by_size = float(self._mass.sum() ** 2 / (self._mass @ self._mass)) - 1
        shares = (influence / max(float(np.abs(influence).max()), 1e-300)) ** 2
        unevenness = float(shares.var()) * shares.size
        by_error = 2 * float(shares.sum()) ** 2 / unevenness if unevenness else by_size
        return max(min(by_size, by_error), 1.0)

    def smoothed(self, estimator: str) -> np.ndarray:
        return self._totals[layout.LANES + self._fixed.index(estimator)]

    def influence(self, totals: np.ndarray, per: int = layout.BUCKET_MASS) -> np.ndarray:
        """Each bucket's share of the error in Σ totals / Σ per, by the delta method."""
        below = self._totals[per]
        if not below.sum() > 0:
            return np.zeros_like(totals)
        residuals = totals - below * (totals.sum() / below.sum())
        return np.where(np.abs(residuals) > 1e-13 * np.abs(totals), residuals, 0.0) / below.sum()

    def estimate(self, value: float, influence: np.ndarray) -> Estimate:
        if self._mass.size < 2:
            return Estimate(value, None)
        # A bucket pulls the mean towards itself by its share of the mass (Bell and McCaffrey).
        rest = np.maximum(1 - self._mass / self._mass.sum(), 1e-16)
        stderr = math.sqrt(float((influence**2 / rest).sum()))
        return Estimate(value, stderr, self.degrees_of_freedom(influence))
