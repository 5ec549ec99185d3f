"""A metric's results in the form that ratios and guardrails build on."""

from collections.abc import Sequence

import numpy as np

from fastope.stats.columns import Column, as_arrays
from fastope.stats.results import LoggerResult, TargetResult
from fastope.stats.target import TargetAnalysis
from fastope.stats.weights import MIN_EFFECTIVE_SIZE

# Of δ, which leaves room for the error of the normal approximation.
_LIKELY_SHARE = 0.6


class MetricOutcomes:
    """One metric's results in a batch of segments, and its guaranteed intervals at any δ.

    An interval is an array of low and of high ends, NaN where it is withheld. A policy is a
    target's place, or None for the logger.
    """

    def __init__(self, analyses: Sequence[TargetAnalysis]) -> None:
        self.analyses, sums = analyses, analyses[0].sums
        self.metric, place = sums.metric, sums.settings.baseline
        self.higher_is_better = bool(sums.metric.higher_is_better)
        baseline = None if place is None else analyses[place].headline()
        self.targets: list[list[TargetResult]] = [each.target(baseline) for each in analyses]
        self.logger: list[LoggerResult] = analyses[0].logger()

    def of(self, policy: int | None) -> Column:
        return self.logger if policy is None else self.targets[policy]

    def value(self, policy: int | None, delta: float) -> np.ndarray:
        reported = [each.interval for each in self.of(policy)]
        ends = self._ends(policy or 0, "logger" if policy is None else "value", delta, reported)
        return ends.clip(self.metric.low, self.metric.high)

    def lift(self, target: int, delta: float) -> np.ndarray:
        """With an open range, that of the capped metric."""
        lifts = (each.judged_lift for each in self.targets[target])
        return self._ends(target, "lift", delta, [lift and lift.interval for lift in lifts])

    def _ends(self, target: int, name: str, delta: float, reported: Column) -> np.ndarray:
        """Withheld wherever the reported interval is."""
        if not any(reported):
            return np.full((2, len(reported)), np.nan)
        ends = np.sort(self.analyses[target].guarantees.bounds.interval(name, delta), 0)
        return np.where([each is not None for each in reported], ends, np.nan)


def likely_ends(
    analyses: Sequence[TargetAnalysis], target: int, lifts: Column, delta: float
) -> np.ndarray:
    """The lifts' normal intervals at a share of δ, or NaN where they can carry no verdict."""
    sums, among = analyses[target].sums, analyses[target].peers.comparisons
    policies = [analyses[at] for at in (target, sums.settings.baseline) if at is not None]
    sound = [(x.weights.ess >= MIN_EFFECTIVE_SIZE) & ~x.guarantees.crossed for x in policies]
    values = np.array([lift.value if lift else np.nan for lift in lifts])
    unit = analyses[target].comparison.lift._replace(stderr=np.ones(sums.size))
    stretch = unit.half_width(_LIKELY_SHARE * delta / among) / unit.half_width(delta)
    ends = values + stretch * (np.array(as_arrays([x and x.ci for x in lifts])) - values)
    return np.where(np.all(sound, 0) & (not sums.is_biased), ends, np.nan)


def sides(
    lift: np.ndarray, higher_is_better: bool, allowed: np.ndarray | tuple[float, float] = (0, 0)
) -> np.ndarray:
    """1 where a lift loses less than is `allowed`, −1 where it loses more, or 0. Both are ends."""
    worst, best = lift if higher_is_better else -lift[::-1]
    return (worst > -allowed[0]) * 1 - (best < -allowed[1])
