"""The importance weights, which say how far a log can speak about a target."""

import numpy as np

from fastope.accumulators.overlap import LowOverlap
from fastope.kernels.layout import OCTAVE_SHIFT, ROUNDING
from fastope.stats.bins import STEP_EDGES, edges
from fastope.stats.columns import counts, cut, finite, numbers
from fastope.stats.estimates.unsmoothed import Means
from fastope.stats.mean import effective_count
from fastope.stats.results import Diagnostics, Rows, WeightBin, results
from fastope.stats.sums import Sums

MIN_EFFECTIVE_SIZE = 100
# The relative error of a weight whose probabilities were stored with six digits; and with six
# decimals, if they are 0.001 or more.
DIGIT_ROUNDING, STORED_ROUNDING = 1e-5, 5e-4
# The mean weight differs from 1 beyond this many standard errors, and by up to so many more.
_EVIDENT, _PLAUSIBLE = 3, 2
# The histogram's bins (low, high]: weight 0, small weights, octaves, and large weights.
_BIN_HIGHS = np.append(0.0, 2.0 ** np.arange(np.log2(STEP_EDGES[1]), np.log2(STEP_EDGES[-2]) + 2))
_BIN_LOWS = np.append(0.0, _BIN_HIGHS[:-1])


class Weights:
    def __init__(self, means: Means) -> None:
        self.means, self._sums, sums = means, means.sums, means.sums
        self._total = means.record("snips").total
        self.ess = effective_count(self._total, means.record("snips variance").total)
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

    def diagnostics(self) -> list[Diagnostics]:
        sums, largest = self._sums, self._sums.maxima["weight"]
        share = np.minimum(largest / self._total * sums.weighted_n / sums.n, 1.0)
        return results(
            Diagnostics,
            ess=numbers(self.ess),
            mean_weight=numbers(self.mean.value),
            mean_weight_stderr=numbers(self.mean.stderr, self.mean.known),
            max_weight=numbers(largest),
            max_weight_share=numbers(share, sums.overlaps),
            overlapping_rows=counts(sums.tallies["overlapping"]),
            rewarded_rows=counts(sums.tallies["rewarded"]),
            unsupported_mass=numbers(self.unsupported_mass, sums.full),
            low_overlap_mass=numbers(
                self.low_overlap_mass, np.full(sums.size, sums.settings.fits_propensities)
            ),
        )


def histograms(sums: Sums) -> list[Rows[WeightBin]]:
    """Rows and their total weight in each octave that has any, after the rows of weight 0."""
    steps, zeros = sums.sketch.channel("threshold"), sums.sketch.channel("zero reward")
    low, high = edges(zeros.bins >> 1, OCTAVE_SHIFT)
    bins = _BIN_HIGHS[1:-1].searchsorted(np.concatenate([STEP_EDGES[steps.bins], high])) + 1
    places = np.concatenate([steps.owners, zeros.owners]) * _BIN_HIGHS.size + bins
    rows, weight = (
        np.bincount(places, np.concatenate(parts), sums.size * _BIN_HIGHS.size)
        .astype(np.float64, copy=False)
        .reshape(sums.size, -1)
        for parts in (
            (steps.moments[:, 0], zeros.moments[:, 0]),
            (steps.moments[:, 4], low * (zeros.moments[:, 0] + zeros.moments[:, 1])),
        )
    )
    # The lowest step also took rows of weight 0, and lacks those too light to be kept.
    rows[:, 1] += sums.tallies["overlapping"] - rows.sum(1)
    rows[:, 0] = sums.n - sums.tallies["overlapping"]
    shown = (rows != 0) | (_BIN_HIGHS == 0)
    bins = shown.nonzero()[1]
    table = np.column_stack([_BIN_LOWS[bins], _BIN_HIGHS[bins], rows[shown], weight[shown]])
    return cut(WeightBin, finite(table), shown.sum(1))
