"""A metric's results in the form that ratios and guardrails build on."""

from collections.abc import Sequence

import numpy as np

from fastope.stats.columns import Absent, Column
from fastope.stats.results import LoggerResult, TargetResult
from fastope.stats.target import TargetAnalysis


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

    def likely(self, target: int, threshold: float) -> np.ndarray:
        """1 where the lift is likely better than this, −1 where it is likely worse, or 0."""
        lifts = [each.lift for each in self.targets[target]]
        caps, size = [each.cap for each in self.targets[target]], len(lifts)
        return self.analyses[target].likely(
            lifts, caps, np.ones(size, bool), Absent(size), threshold
        )

    def _ends(self, target: int, name: str, delta: float, reported: Column) -> np.ndarray:
        """Withheld wherever the reported interval is."""
        if not any(reported):
            return np.full((2, len(reported)), np.nan)
        ends = np.sort(self.analyses[target].guarantees.bounds.interval(name, delta), 0)
        return np.where([each is not None for each in reported], ends, np.nan)


def sides(lift: np.ndarray, higher_is_better: bool, threshold: float) -> np.ndarray:
    """1 where an interval is all on the better side of the threshold, −1 on the worse, or 0."""
    return ((lift[0] > threshold) * 1 - (lift[1] < threshold)) * (1 if higher_is_better else -1)
