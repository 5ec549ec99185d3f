"""The headline estimate of a target's value.

The mean weight should be 1, so what it lacks is credited with some reward β, and the estimate is
mean(w r) + β (1 − mean(w)). That is a control variate on w − 1. With a reward model, the same is
done to the doubly robust estimate, and β is then an error of the model.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from fastope.stats.caching import cached_method
from fastope.stats.estimates.agreement import model_agrees
from fastope.stats.estimates.weights import Weights
from fastope.stats.mean import Mean

# Where weight is missing, β leans to the self-normalised estimate as if that were so many rows of
# the largest weight.
_PRIOR_ROWS = 10
# A sum of squares under these shares of its parts is lost to rounding, as on rewards of 1e9 ± 1.
# The value has a close substitute, and the lift only a rough one.
_VALUE_RESOLUTION, _LIFT_RESOLUTION = 1e-9, 1e-14


class Headline:
    """A form is "plain" (False) or "robust" (True), and each entry takes its better one."""

    def __init__(self, weights: Weights, baseline: "Headline | None" = None) -> None:
        self.weights, self.means, self.sums = weights, weights.means, weights.means.sums
        self.lacking = 1 - weights.mean.value
        self._baseline = baseline

    @cached_property
    def uses_model(self) -> np.ndarray:
        if not self.sums.has_model:
            return np.zeros(self.sums.size, bool)
        if self.sums.plain_is_biased[0]:
            return np.ones(self.sums.size, bool)
        if self._baseline:  # so that the model's errors cancel between the two
            return self._baseline.uses_model
        plain, robust = self.of_form(False), self.of_form(True)
        ratio = np.square(robust.stderr / plain.stderr)
        # A model can sharpen the value and yet blur the lift of a target that is near the logger.
        if self.sums.settings.baseline is None:
            ratio *= self.lift(True).stderr / self.lift(False).stderr
        return (ratio < 1) & model_agrees(self.means, self.weights.missing > 0)

    def chosen(self, of_form: Callable[[bool], Mean]) -> Mean:
        if np.count_nonzero(self.uses_model) in (0, self.sums.size):
            return of_form(bool(self.uses_model[0]))
        return of_form(True).where(self.uses_model, of_form(False))

    @cached_property
    def value(self) -> Mean:
        return self.chosen(self.of_form)

    def credit(self, robust: bool, gap: np.ndarray | None = None) -> np.ndarray:
        """β; or with a gap, that much more than the logger earns or the model predicts."""
        if gap is None:
            return self._coefficient(robust)
        return gap + (0.0 if robust else self.means.mean("logger"))

    @cached_method
    def _coefficient(self, robust: bool) -> np.ndarray:
        """The mean under w², which is near the coefficient of least variance."""
        means, name = self.means, "error" if robust else "snips"
        lean = (self.lacking > 0) * _PRIOR_ROWS / (self.weights.heavy_rows + _PRIOR_ROWS)
        by_square = means.mean(f"{name} variance")
        credit = by_square + lean * (means.mean(name) - by_square)
        return np.where(np.isfinite(credit), credit, 0.0 if robust else means.mean("logger"))

    def lift(self, robust: bool, gap: np.ndarray | None = None) -> Mean:
        """Over the logger."""
        means, credit = self.means, self.credit(robust, gap)
        rough = means.squares_about("weight", 1.0) * means.squares_about("logger", credit)
        statistic = "lift_dr" if robust else "lift"
        return self._credited(statistic, credit, rough / self.sums.squared_n, _LIFT_RESOLUTION)

    @cached_property
    def slack(self) -> np.ndarray:
        """How far down and up it could be, if what the log lacks earned an end of the range."""
        sums, metric = self.sums, self.sums.metric
        if not metric.bounded:  # such an interval is withheld instead
            return np.zeros((2, sums.size))
        limits = np.array([[metric.low], [metric.high]])
        # The model's prediction for the missing actions could be anywhere in the range.
        credit = np.where(self.uses_model, limits[::-1], self.credit(False))
        skipped = sums.skipped_share * (limits - self.value.value.clip(*limits))
        return self.weights.missing * (limits - credit) + skipped

    def influence(self, statistic: str, credit: np.ndarray) -> np.ndarray:
        """Each bucket's share of the error, under clusters."""
        buckets = self.means.buckets
        assert buckets
        totals = self.means.bucket_totals(statistic) - buckets.spread(credit) * buckets["weight"]
        return buckets.influence(totals)

    @cached_method
    def of_form(self, robust: bool) -> Mean:
        means, credit, name = self.means, self.credit(robust), "error" if robust else "snips"
        # Where the target plays none of the logged actions, this is 0 times an undefined mean.
        gap = np.where(self.sums.overlaps, self.weights.mean.value * (means.mean(name) - credit), 0)
        rough = means.squares_about(name, credit) - self.sums.squared_n * gap**2
        rough += means.squares("dm") if robust else 0.0
        return self._credited("dr" if robust else "ips", credit, rough, _VALUE_RESOLUTION)

    def _credited(
        self, statistic: str, credit: np.ndarray, rough: np.ndarray, resolution: float
    ) -> Mean:
        means = self.means
        value = means.mean(statistic) + credit * self.lacking
        if means.buckets:
            return means.buckets.estimate(value, self.influence(statistic, credit))
        own = means.squares(statistic)
        most = np.sqrt(np.maximum(own, 0.0)) * np.sqrt(np.maximum(means.squares("weight"), 0.0))
        covariation = means.with_weight(statistic).clip(-most, most)  # any more is rounding
        rest = credit * (credit * means.squares("weight") - 2 * covariation)
        squares = np.where(own + rest >= resolution * own, own + rest, rough)
        return Mean(value, means.stderr(squares), means.has_stderr)
