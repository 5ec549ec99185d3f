"""Estimated means with their standard errors."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

OUTWARDS = np.array([[-1.0], [1.0]])  # for the low ends of intervals, and the high ends


class Mean(NamedTuple):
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

    def ends(self, delta: float) -> np.ndarray:
        return self.value + OUTWARDS * self.half_width(delta)

    def tiled(self, times: int) -> "Mean":
        return Mean._make(each if each is None else np.tile(each, times) for each in self)

    def where(self, chosen: np.ndarray, other: "Mean") -> "Mean":
        """This in the chosen entries, and the other in the rest."""
        both = zip(self, other, strict=True)
        return Mean._make(a if a is None or b is None else np.where(chosen, a, b) for a, b in both)


def normal_quantile(delta: float) -> float:
    return -NormalDist().inv_cdf(delta / 2)


def effective_count(total: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """(Σx)² / Σx²: how many equal values would carry a sum as evenly."""
    return np.where(squares > 0.0, np.square(total / np.sqrt(squares)), 0.0)
