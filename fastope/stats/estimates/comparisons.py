"""A target's lift over the logger or another target, with what a verdict needs to know of it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from fastope.accumulators.paired import PairedProducts
from fastope.stats.caching import cached_method
from fastope.stats.estimates.caps import Capped
from fastope.stats.estimates.headline import Headline
from fastope.stats.estimates.normal import MIN_CARRYING_ROWS, Rewards, Widening
from fastope.stats.estimates.tails import skewness
from fastope.stats.mean import OUTWARDS, Mean, effective_count


class Comparison(ABC):
    """`policies` holds the target's headline and then, unless it is the logger, the baseline's."""

    def __init__(self, policies: Sequence[Headline]) -> None:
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
    @abstractmethod
    def squared_differences(self) -> np.ndarray:
        """Of the two policies' weights, summed as for a variance."""

    @property
    @abstractmethod
    def largest_differences(self) -> np.ndarray:
        """Of the target's weight over the baseline's, and of the baseline's over the target's."""

    @property
    @abstractmethod
    def carrying_rows(self) -> np.ndarray:
        """In effect, how many rows the lift rests on."""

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

    @cached_method
    def widening(self, delta: float) -> Widening:
        """Each end allows for what suits it least in either policy."""
        own, *baseline = map(self._slack, self.policies)
        slack = own - baseline[0][::-1] if baseline else own
        above, below = self.largest_differences
        event = np.maximum(self.events * above, self.events[::-1] * below)
        return Widening(event, slack + self.leak_slack(delta))

    def leak_slack(self, delta: float) -> np.ndarray | float:
        """Undoes what a leak could have pulled an end towards 0, up to the end without a model."""
        if not self.headline.uses_model.any():
            return 0.0
        leak = np.max([each.possible_leak for each in self.policies], 0)
        if not leak.any():
            return 0.0
        robust, plain = (OUTWARDS * self.of_form(form).ends(delta) for form in (True, False))
        return OUTWARDS * np.fmax(np.minimum(leak * robust, plain - robust), 0.0)

    def _slack(self, policy: Headline) -> np.ndarray:
        return policy.slack


class OverLogger(Comparison):
    def of_form(self, robust: bool, gap: np.ndarray | None = None) -> Mean:
        return self.headline.lift(robust, gap)

    @property
    def squared_differences(self) -> np.ndarray:
        return self.means.squares_about("weight", 1.0)

    @property
    def skewness(self) -> np.ndarray:
        return skewness(self.sums.by_slot.octaves["lift gain"], self.sums.by_slot.n)

    @property
    def largest_differences(self) -> np.ndarray:
        """The logger's own rows are never few, so they count as 0."""
        heaviest = self.sums.by_slot.maxima["weight"]
        return np.array([np.maximum(heaviest - 1, 0), np.zeros(heaviest.size)])

    @property
    def carrying_rows(self) -> np.ndarray:
        return np.minimum(self.means.carrying_rows("lift"), self.means.carrying_rows("snips"))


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
    """With an open range. No reward model is of the capped metric."""

    def __init__(self, uncapped: Comparison) -> None:
        super().__init__(uncapped.policies)
        self._uncapped, self.capped = uncapped, Capped(self.sums)

    def of_form(self, robust: bool, gap: np.ndarray | None = None) -> Mean:
        return self.capped.lift(0.0 if gap is None else gap)

    @property
    def squared_differences(self) -> np.ndarray:
        return self.capped.total(self.capped.products.second[5])

    @property
    def largest_differences(self) -> np.ndarray:
        above, below = self._uncapped.largest_differences
        return np.array([above, below if len(self.policies) > 1 else np.ones(below.size)])

    @property
    def carrying_rows(self) -> np.ndarray:
        return self.capped.carrying_rows

    @cached_property
    def events(self) -> np.ndarray:
        """Where few rows come near the cap, either policy may lack one that reaches it."""
        return self.rewards.events(self.sums, self.capped.rows_near_cap < MIN_CARRYING_ROWS / 2)

    def _slack(self, policy: Headline) -> np.ndarray:
        return (policy.weights.missing + self.sums.skipped_share) * self.rewards.room * OUTWARDS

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
