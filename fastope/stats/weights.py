"""The importance weights, which say how far a log can speak about a target."""

import numpy as np

from fastope.kernels.layout import OCTAVE_SHIFT
from fastope.stats.bins import STEP_EDGES, edges
from fastope.stats.columns import counts, cut, finite, numbers, results
from fastope.stats.mean import effective_count
from fastope.stats.results import Diagnostics, Rows, WeightBin
from fastope.stats.unsmoothed import Means

# The mean weight is taken to be wrong beyond this many standard errors from 1, plus rounding.
_WEIGHT_ERRORS, _WEIGHT_ROUNDING = 3.5, 1e-5
# The histogram's bins (low, high]: weight 0, small weights, octaves, and large weights.
_BIN_HIGHS = np.append(0.0, 2.0 ** np.arange(np.log2(STEP_EDGES[1]), np.log2(STEP_EDGES[-2]) + 2))
_BIN_LOWS = np.append(0.0, _BIN_HIGHS[:-1])


class Weights:
    def __init__(self, means: Means) -> None:
        self._sums = sums = means.sums
        self._total = means.record("snips").total
        self.ess = effective_count(self._total, means.record("snips variance").total)
        self.mean = mean = means.estimate("weight")
        self.unsupported_mass = sums.unsupported * sums.full / sums.n  # 0 if unknown
        error = np.abs(mean.value + self.unsupported_mass - 1.0)
        self.mean_is_off = mean.known & (error > _WEIGHT_ERRORS * mean.stderr + _WEIGHT_ROUNDING)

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
        )

    def histograms(self) -> list[Rows[WeightBin]]:
        """Rows and their total weight in each octave that has any, after the rows of weight 0."""
        sums = self._sums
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
