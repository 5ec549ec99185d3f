"""A value with its standard error."""

from statistics import NormalDist
from typing import NamedTuple


class Estimate(NamedTuple):
    value: float
    stderr: float | None
    degrees_of_freedom: float | None = None  # None for a normal error

    def reach(self, delta: float) -> float:
        """The radius that leaves δ/2 on each side."""
        return quantile(delta, self.degrees_of_freedom) * (self.stderr or 0.0)


def quantile(delta: float, degrees_of_freedom: float | None = None) -> float:
    if degrees_of_freedom is None:
        return -NormalDist().inv_cdf(delta / 2)
    from scipy.special import stdtrit

    return -float(stdtrit(degrees_of_freedom, delta / 2))
