"""A target's lift over the logger or another target, with what a verdict needs to know of it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from fastope.accumulators.paired import PairedProducts
from fastope.stats.estimates.caps import Capped
from fastope.stats.estimates.headline import Headline
from fastope.stats.estimates.normal import Rewards, carrying_rows
from fastope.stats.estimates.tails import skewness
from fastope.stats.mean import Mean, effective_count


class Comparison(ABC):
    """`policies` holds the target's headline and then, unless it is the logger, the baseline's."""

    def __init__(self, policies: Sequence[Headline]) -> None:
        self.policies, self.headline = policies, policies[0]
        self.means, self.sums = self.headline.means, self.headline.sums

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
    @abstractmethod
    def squared_differences(self) -> np.ndarray:
        """Of the two policies' weights, summed as for a variance."""

    @property
    def skewness(self) -> np.ndarray | float:
        """Of the lift in gains, or 0 if it is not known."""
        return 0.0

    @cached_property
    def rewards(self) -> Rewards:
        return Rewards.of(self.means, self.headline.unexplained)

    @property
    def informative_share(self) -> np.ndarray:
        """In effect, the share of rows that carry the logger's mean, as rewarded ones do."""
        return carrying_rows(self.means, "logger") / self.sums.n


class OverLogger(Comparison):
    def of_form(self, robust: bool, gap: np.ndarray | None = None) -> Mean:
        return self.headline.lift(robust, self.headline.credit(robust, gap))

    @property
    def squared_differences(self) -> np.ndarray:
        return self.means.squares_about("weight", 1.0)

    @property
    def skewness(self) -> np.ndarray:
        return skewness(self.sums.by_slot.octaves["lift gain"], self.sums.by_slot.n)

    @property
    def largest_differences(self) -> np.ndarray:
        """Of the target's weight over the baseline's, and of the baseline's over the target's.

        The logger's own rows are never few, so they count as 0.
        """
        heaviest = self.sums.by_slot.maxima["weight"]
        return np.array([np.maximum(heaviest - 1, 0), np.zeros(heaviest.size)])

    @property
    def carrying_rows(self) -> np.ndarray:
        return np.minimum(carrying_rows(self.means, "lift"), carrying_rows(self.means, "snips"))


class OverTarget(Comparison):
    """Paired: both targets are judged on the same rows, so most of their noise cancels."""

    @property
    def squared_differences(self) -> np.ndarray:
        return self.sums[PairedProducts.totals]["dd"]

    @property
    def largest_differences(self) -> np.ndarray:
        return np.array(list(self.sums[PairedProducts.maxima].values()))

    @property
    def carrying_rows(self) -> np.ndarray:
        """As seen, or as expected of the rows on which the two differ."""
        totals, share = self.sums[PairedProducts.totals], self.informative_share
        expected = effective_count(totals["absolute d"], totals["dd"]) * share
        expected[totals["dd"] == 0] = np.inf  # under the position model, every list weighs 1
        return np.minimum(expected, effective_count(totals["absolute x"], totals["xx"]))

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


class OnCappedMetric(Comparison):
    def __init__(self, policies: Sequence[Headline], capped: Capped) -> None:
        super().__init__(policies)
        self.capped = capped

    def of_form(self, robust: bool, gap: np.ndarray | None = None) -> Mean:
        return self.capped.lift(0.0 if gap is None else gap)

    @property
    def squared_differences(self) -> np.ndarray:
        return self.capped.total(self.capped.products.second[5])

    @cached_property
    def rewards(self) -> Rewards:
        capped = self.capped
        size, gains, squares = capped.total(capped.products.first[:3])
        mean = np.where(capped.unit > 0, capped.low, capped.high) + capped.unit * gains / size
        variance = capped.unit**2 * np.maximum(squares / size - np.square(gains / size), 0.0)
        return Rewards(capped.low, capped.high, mean, variance)

    @property
    def informative_share(self) -> np.ndarray:
        room, variance = self.rewards.room.min(0), self.rewards.variance
        return room**2 / (room**2 + variance)
