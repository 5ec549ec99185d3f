"""A target's lift over the logger or another target, with what a verdict needs to know of it."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from fastope.accumulators.paired import PairedProducts
from fastope.stats.estimates.agreement import possible_leak
from fastope.stats.estimates.headline import Headline
from fastope.stats.estimates.normal import Rewards, Widening
from fastope.stats.estimates.tails import skewness
from fastope.stats.mean import OUTWARDS, Mean, effective_count


class Comparison(ABC):
    """`policies` holds the target's headline and then, unless it is the logger, the baseline's."""

    # Of the two policies' weights: the sum of squares, as for a variance; and the largest of the
    # target's over the baseline's, and of the baseline's over the target's.
    squared_differences: np.ndarray
    largest_differences: np.ndarray
    carrying_rows: np.ndarray  # in effect, how many rows the lift rests on

    def __init__(self, *policies: Headline) -> None:
        self.policies, self.headline = policies, policies[0]
        self.means, self.sums = self.headline.means, self.headline.sums
        self.weights = [each.weights for each in policies]

    @cached_property
    def lift(self) -> Mean:
        return self.crediting(None)

    def crediting(self, gap: np.ndarray | None) -> Mean:
        """The lift if missing weight earns this much more than the logger's mean, or than the
        model predicts. Without a gap, as it is reported.
        """
        return self.headline.chosen(lambda robust: self.of_form(robust, gap))

    @abstractmethod
    def of_form(self, robust: bool, gap: np.ndarray | None = None) -> Mean:
        """The lift with or without the reward model."""

    @property
    def ess(self) -> np.ndarray:
        """The smaller of the two policies' effective sample sizes."""
        return np.min([each.ess for each in self.weights], 0)

    @property
    def skewness(self) -> np.ndarray | float:
        """Of the lift in gains, or 0 if it is not known."""
        return 0.0

    @cached_property
    def rewards(self) -> Rewards:
        unexplained = np.where(self.headline.uses_model, self.means.unexplained, 1.0)
        return Rewards.of(self.means, unexplained)

    @cached_property
    def events(self) -> np.ndarray:
        return self.rewards.events(self.sums)

    @property
    def informative_share(self) -> np.ndarray:
        """In effect, the share of rows that carry the logger's mean, as rewarded ones do."""
        return self.means.carrying_rows("logger") / self.sums.n

    @cached_property
    def widening(self) -> Widening:
        """Each end allows for what suits it least in either policy."""
        own, *baseline = map(self._slack, self.policies)
        slack = own - baseline[0][::-1] if baseline else own
        above, below = self.largest_differences
        event = np.maximum(self.events * above, self.events[::-1] * below)
        return Widening(event, slack + self.leak_slack())

    def leak_slack(self) -> np.ndarray | float:
        """Undoes what a leak could have pulled an end towards 0, up to the end without a model."""
        if not self.headline.uses_model.any():
            return 0.0
        leak = np.max([possible_leak(each.means) for each in self.policies], 0)
        forms = self.of_form(True), self.of_form(False)
        robust, plain = (OUTWARDS * each.ends(self.sums.delta) for each in forms)
        outwards = np.fmax(np.minimum(leak * robust, plain - robust), 0.0)
        return OUTWARDS * outwards * self.headline.uses_model

    def _slack(self, policy: Headline) -> np.ndarray:
        return policy.slack


class OverLogger(Comparison):
    def __init__(self, target: Headline) -> None:
        super().__init__(target)
        means, heaviest = self.means, self.sums.by_slot.maxima["weight"]
        self.squared_differences = means.squares_about("weight", 1.0)
        # The logger's own rows are never few, so they count as 0.
        self.largest_differences = np.array([np.maximum(heaviest - 1, 0), np.zeros(heaviest.size)])
        self.carrying_rows = np.minimum(means.carrying_rows("lift"), means.carrying_rows("snips"))

    def of_form(self, robust: bool, gap: np.ndarray | None = None) -> Mean:
        return self.headline.lift(robust, gap)

    @property
    def skewness(self) -> np.ndarray:
        return skewness(self.sums.by_slot.octaves["lift gain"], self.sums.by_slot.n)


class OverTarget(Comparison):
    """Paired: both targets are judged on the same rows, so most of their noise cancels."""

    def __init__(self, target: Headline, baseline: Headline) -> None:
        super().__init__(target, baseline)
        totals = self.sums[PairedProducts.totals]
        self.squared_differences = totals["dd"]
        self.largest_differences = np.array(list(self.sums[PairedProducts.maxima].values()))
        # The rows that carry it are as seen, or as expected of those on which the two differ.
        seen = effective_count(totals["absolute x"], totals["xx"])
        expected = effective_count(totals["absolute d"], totals["dd"]) * self.informative_share
        expected[totals["dd"] == 0] = np.inf  # under the position model, every list weighs 1
        self.carrying_rows = np.minimum(expected, seen)

    def of_form(self, robust: bool, gap: np.ndarray | None = None) -> Mean:
        (own, other), statistic = self.policies, "dr" if robust else "ips"
        means, sums = self.means, self.sums
        first, second = own.credit(robust, gap), other.credit(robust, gap)
        value = means.mean(statistic) - other.means.mean(statistic)
        value += first * own.lacking - second * other.lacking
        if means.buckets:
            influence = own.influence(statistic, first) - other.influence(statistic, second)
            return means.buckets.estimate(value, influence)
        totals, term = sums[PairedProducts.totals], "y" if robust else "x"
        origin = 0.0 if robust else sums.metric.origin
        factors = {"d": origin - first, "v": second - first, term: np.ones(sums.size)}
        squares = sums.squared_n * value**2
        for one, a in factors.items():
            squares -= 2 * value * a * totals[one]
            for two, b in factors.items():
                squares += a * b * totals[min(one, two) + max(one, two)]
        return Mean(value, means.stderr(squares), means.has_stderr)
