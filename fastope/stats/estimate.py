"""Values with their standard errors."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np


class Estimate(NamedTuple):
    value: np.ndarray
    stderr: np.ndarray
    known: np.ndarray  # where there is a standard error
    degrees_of_freedom: np.ndarray | None = None  # None for a normal error

    def half_width(self, delta: float) -> np.ndarray:
        """The radius that leaves δ/2 on each side."""
        if self.degrees_of_freedom is None:
            return normal_quantile(delta) * self.stderr
        from scipy.special import stdtrit

        return -stdtrit(self.degrees_of_freedom, delta / 2) * self.stderr


def normal_quantile(delta: float) -> float:
    return -NormalDist().inv_cdf(delta / 2)
