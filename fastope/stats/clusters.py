"""Standard errors from sums over buckets of clusters."""

import math

import numpy as np

from fastope.kernels import layout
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

    @property
    def degrees_of_freedom(self) -> float:
        """Satterthwaite's, for variances that grow with a bucket's size."""
        if self._mass.size < 2:
            return 1.0
        return max(float(self._mass.sum() ** 2 / (self._mass @ self._mass)) - 1, 1.0)

    def smoothed(self, estimator: str) -> np.ndarray:
        return self._totals[layout.LANES + self._fixed.index(estimator)]

    def influence(self, totals: np.ndarray, per: int = layout.BUCKET_MASS) -> np.ndarray:
        """Each bucket's share of the error in Σ totals / Σ per, by the delta method."""
        below = self._totals[per]
        if not below.sum() > 0:
            return np.zeros_like(totals)
        residuals = totals - below * (totals.sum() / below.sum())
        return np.where(np.abs(residuals) > 1e-13 * np.abs(totals), residuals, 0.0) / below.sum()

    def stderr(self, influence: np.ndarray) -> float | None:
        if self._mass.size < 2:
            return None
        # A bucket pulls the mean towards itself by its share of the mass (Bell and McCaffrey).
        rest = np.maximum(1 - self._mass / self._mass.sum(), 1e-16)
        return math.sqrt(float((influence**2 / rest).sum()))
