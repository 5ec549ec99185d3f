"""The importance weights, which say how far a log can speak about a target."""

import numpy as np

from fastope.accumulators.overlap import LowOverlap
from fastope.kernels.layout import ROUNDING
from fastope.stats.estimates.unsmoothed import Means
from fastope.stats.mean import effective_count

MIN_EFFECTIVE_SIZE = 100
# The relative error of a weight whose probabilities were stored with six digits; and with six
# decimals, if they are 0.001 or more.
DIGIT_ROUNDING, STORED_ROUNDING = 1e-5, 5e-4
# The mean weight differs from 1 beyond this many standard errors, and by up to so many more.
_EVIDENT, _PLAUSIBLE = 3, 2


class Weights:
    def __init__(self, means: Means) -> None:
        self.means, sums = means, means.sums
        squares = means.record("snips variance").total
        self.ess = effective_count(means.record("snips").total, squares)
        # Σ w², as so many rows of the largest weight.
        self.heavy_rows = squares / sums.squared_n * sums.n / sums.maxima["weight"] ** 2
        self.mean = mean = means.estimate("weight")
        self.unsupported_mass = sums.unsupported * sums.full / sums.n  # 0 if unknown
        shortfall = 1 - self.unsupported_mass - mean.value
        is_evident = mean.known & (np.abs(shortfall) > _EVIDENT * mean.stderr + ROUNDING)
        self.low_overlap_mass = np.zeros(sums.size)
        if sums.settings.fits_propensities:  # the mean weight then shows the model's noise
            is_evident = np.zeros(sums.size, bool)
            self.low_overlap_mass = (sums[LowOverlap.totals]["mass"] / sums.weighted_n).clip(0, 1)
        self.mean_is_off = is_evident & (np.abs(shortfall) > DIGIT_ROUNDING)
        self.falls_short = is_evident & (shortfall > STORED_ROUNDING)
        # At most this much of the target's probability is in no row.
        lacking = np.where(
            self.mean_is_off & (shortfall > 0), shortfall + _PLAUSIBLE * mean.stderr, 0
        )
        self.missing = np.minimum(self.unsupported_mass + self.low_overlap_mass + lacking, 1.0)
        # Where the weights show rounding, which the checks let pass: how large it may be.
        self.rounding = STORED_ROUNDING * (is_evident & ~self.falls_short)
