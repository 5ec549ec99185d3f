"""Standard errors and normal intervals as results, and when such an interval can be believed."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastope.stats.caching import cached_method
from fastope.stats.columns import Absent, Column, Interval, numbers
from fastope.stats.estimates.unsmoothed import Means
from fastope.stats.estimates.weights import Weights
from fastope.stats.mean import Mean, effective_count
from fastope.stats.reasons import ESTIMATES_ONLY, NO_OVERLAP, NO_SPREAD, Reasons, first_reasons
from fastope.stats.sums import Sums

MIN_CARRYING_ROWS, _MIN_CARRYING_CLUSTERS = 30, 15
# One more event on the heaviest row may move an estimate by so many standard errors before the
# headline's interval is widened for it, and before another estimator's is withheld.
_NEGLIGIBLE_EVENT, _DECISIVE_EVENT = 0.55, 1.5
# Weights are very heavy if the effective sample is under this share of the rows, and their squares
# add up to under so many rows of the largest.
_HEAVY_SHARE, _HEAVY_ROWS = 0.2, 100
_ONE_CLUSTER = "It needs two clusters or more."
_LONG_TAIL = "The metric has a long tail, so larger values than these are likely to be missing."


class Rewards(NamedTuple):
    """The logged rewards."""

    low: np.ndarray | float
    high: np.ndarray | float
    mean: np.ndarray
    variance: np.ndarray  # less what a reward model explains

    @classmethod
    def of(cls, means: Means, unexplained: np.ndarray | float) -> "Rewards":
        variance = unexplained * means.squares("logger") / means.sums.squared_n
        return cls(means.sums.metric.low, means.sums.metric.high, means.mean("logger"), variance)

    @property
    def room(self) -> np.ndarray:
        """From the mean down to the range's low end, and up to its high end."""
        return np.array([self.mean - self.low, self.high - self.mean])

    def events(self, sums: Sums, at_ends: np.ndarray | bool = False) -> np.ndarray:
        """How far one low and one high reward move the mean, on a row of weight 1.

        Heavy rows are few, so they often lack such a reward, and then the standard error is too
        small. It lies a deviation from the mean or, if rare, as far as the variance requires.
        """
        usual = np.fmax(np.sqrt(self.variance), self.variance / self.room[::-1])
        sizes = np.minimum(np.where(at_ends, np.inf, usual), self.room)
        return sizes / np.maximum(sums.weighted_n, sums.n)


class Widening(NamedTuple):
    """Of an interval's low end and its high end."""

    event: np.ndarray  # counts as one more term
    slack: np.ndarray  # then moves the end


def normal_interval(
    mean: Mean, delta: float, reasons: Reasons, widening: Widening | None = None
) -> Interval:
    if all(reasons):
        return Interval.withheld(reasons)
    if widening is None:
        return Interval.unless(reasons, mean.ends(delta))
    event = widening.event * (widening.event > _NEGLIGIBLE_EVENT * mean.stderr)
    ends = mean._replace(stderr=np.hypot(mean.stderr, event)).ends(delta)
    return Interval.unless(reasons, ends + widening.slack)


class NormalIntervals:
    """Some methods give columns by key. A `prefix` starts their paths in `absent`."""

    def __init__(self, weights: Weights, failed: Reasons, long_tail: np.ndarray) -> None:
        self._weights, self._means, self._sums = weights, weights.means, weights.means.sums
        self._failed, self._tail = failed, (long_tail, _LONG_TAIL)
        self.absent = Absent(self._sums.size)

    def with_stderr(self, mean: Mean, prefix: str, why: str = _ONE_CLUSTER) -> dict[str, Column]:
        stderrs = numbers(mean.stderr, mean.known)
        if None in stderrs:
            rules = (~self._means.has_stderr, "It needs two rows or more."), (~mean.known, why)
            self.absent.note(f"{prefix}stderr", first_reasons(len(stderrs), *rules))
        return {"value": numbers(mean.value), "stderr": stderrs}

    def with_ci(self, mean: Mean, carrier: str | None, prefix: str) -> dict[str, Column]:
        """`carrier` is the statistic that must rest on enough rows, or None for a biased mean."""
        widening = self._for_unseen_rows() if carrier == "ips" else None
        ci = normal_interval(mean, self._sums.delta, self._why_no_plain_ci(mean, carrier), widening)
        return self.with_stderr(mean, prefix) | {"ci": ci.column(self.absent, f"{prefix}ci")}

    def _for_unseen_rows(self) -> Widening | None:
        """With very heavy weights most logs lack their heaviest rows, and then IPS and its
        standard error are both too small. So one end allows for the weight that is lacking.
        """
        weights = self._weights
        is_heavy = (weights.ess < _HEAVY_SHARE * self._sums.n) & (weights.heavy_rows < _HEAVY_ROWS)
        if not is_heavy.any():
            return None
        lost = is_heavy * np.maximum(1 - weights.mean.value, 0.0) * self._means.mean("snips")
        return Widening(0.0 * self._sums.n, np.array([np.fmin(lost, 0.0), np.fmax(lost, 0.0)]))

    def why_no_widened_ci(self, mean: Mean, rows: np.ndarray, policies: list[Weights]) -> Reasons:
        """For an interval that a bounded range widens by what the log lacks."""
        sums = self._sums
        lacking = sum(each.missing for each in policies) + sums.skipped_share
        lacking *= not sums.metric.bounded
        return first_reasons(sums.size, self.why_no_ci(mean, rows, policies, lacking), self._tail)

    def _why_no_plain_ci(self, mean: Mean, carrier: str | None) -> Reasons:
        sums, weights = self._sums, self._weights
        if carrier is None:
            return ["The estimator has a bias of unknown size."] * sums.size
        if sums.settings.estimators:
            return [ESTIMATES_ONLY] * sums.size
        is_robust = carrier == "dr"
        rows = self._means.carrying_rows("snips" if is_robust else carrier)
        if carrier == "logger":
            return first_reasons(sums.size, self.why_no_ci(mean, rows, [], 0.0), self._tail)
        surplus = weights.mean_is_off * np.maximum(weights.mean.value - 1, 0.0)
        return first_reasons(
            sums.size,
            None if is_robust else sums.plain_is_biased,
            self.why_no_ci(mean, rows, [weights], weights.missing + surplus),
            self._tail,
            (
                self._heaviest_event(is_robust) > _DECISIVE_EVENT * mean.stderr,
                "One more reward, or one fewer, on the heaviest row would outweigh the rest.",
            ),
        )

    @cached_method
    def _heaviest_event(self, is_robust: bool) -> np.ndarray:
        rewards = Rewards.of(self._means, self._means.unexplained if is_robust else 1.0)
        return self._sums.by_slot.maxima["weight"] * rewards.events(self._sums).max(0)

    @cached_property
    def _reach(self) -> np.ndarray:
        """How far a unit of weight could move an estimate."""
        sums = self._sums
        typical = np.sqrt(self._means.squares_about("logger", 0.0) / sums.squared_n)
        return np.maximum(typical, abs(sums.metric.unit) * sums.metric.bounded)

    def why_no_ci(
        self, mean: Mean, rows: np.ndarray, policies: list[Weights], lacking: np.ndarray | float
    ) -> Reasons:
        """Whatever the tail. `policies` is empty for the logger, and `lacking` is weight that the
        interval ignores.
        """
        sums, means = self._sums, self._means

        def too_few(at: int) -> str:
            return (
                f"In effect only {math.floor(rows[at] + 1e-6)} rows carry the estimate, and a "
                f"normal interval needs {MIN_CARRYING_ROWS}."
            )

        return first_reasons(
            sums.size,
            *(each.means.sums.why_seen for each in policies),
            *((~each.means.sums.overlaps, NO_OVERLAP) for each in policies),
            self._failed if policies else None,
            (~(mean.known & (mean.stderr > 0.0)), NO_SPREAD),
            (rows < MIN_CARRYING_ROWS * (1 - 1e-9), too_few),
            (
                _few_clusters_carry(means, "ips" if policies else "logger"),
                "Too few of the clusters carry the estimate.",
            ),
            (
                3 * self._reach * lacking > mean.stderr,
                "The weights do not add up: rows were skipped, the propensities are off, or the "
                "target plays actions that the logger rarely or never does.",
            ),
        )


def _few_clusters_carry(means: Means, term: str) -> np.ndarray | bool:
    """Whether a mean rests on few clusters although there are many more."""
    if not (buckets := means.buckets):
        return False
    carrying = effective_count(buckets.sum(np.abs(buckets[term])), buckets.sum(buckets[term] ** 2))
    return carrying < np.minimum(_MIN_CARRYING_CLUSTERS, buckets.counts / 2)
