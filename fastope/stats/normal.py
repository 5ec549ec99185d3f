"""Standard errors and normal intervals as results, and when such an interval can be believed."""

import math

import numpy as np

from fastope.stats.columns import Absent, Column, ends, numbers
from fastope.stats.mean import Mean, effective_count
from fastope.stats.reasons import ESTIMATES_ONLY, NO_OVERLAP, TRAINED, Reasons, first_reasons
from fastope.stats.unsmoothed import Means
from fastope.stats.weights import Weights

MIN_CARRYING_ROWS, _MIN_CARRYING_CLUSTERS = 30, 15


class NormalIntervals:
    """Gives columns by key. A `prefix` starts their paths in `absent`."""

    def __init__(self, means: Means, weights: Weights, delta: float) -> None:
        self._means, self._sums, self._weights, self._delta = means, means.sums, weights, delta

    def with_stderr(
        self, mean: Mean, absent: Absent, prefix: str, why: str = "It needs two clusters or more."
    ) -> dict[str, Column]:
        stderrs = numbers(mean.stderr, mean.known)
        if None in stderrs:
            too_few = (~self._means.has_stderr, "It needs two rows or more.")
            absent.note(f"{prefix}stderr", first_reasons(len(stderrs), too_few, (~mean.known, why)))
        return {"value": numbers(mean.value), "stderr": stderrs}

    def with_ci(
        self, mean: Mean, carrier: str | None, absent: Absent, prefix: str
    ) -> dict[str, Column]:
        """`carrier` is the statistic that must rest on enough rows, or None for a biased mean."""
        columns, reasons = self.with_stderr(mean, absent, prefix), self._why_no_ci(mean, carrier)
        half_width = 0.0 if all(reasons) else mean.half_width(self._delta)
        absent.note(f"{prefix}ci", reasons)
        return columns | {"ci": ends(mean.value - half_width, mean.value + half_width, reasons)}

    def _why_no_ci(self, mean: Mean, carrier: str | None) -> Reasons:
        sums, means = self._sums, self._means
        if carrier is None:
            return ["The estimator has a bias of unknown size."] * sums.size
        if sums.settings.estimators:
            return [ESTIMATES_ONLY] * sums.size
        rows, of_target = carrying_rows(means, carrier), carrier != "logger"
        typical = np.sqrt(means.squares_about("logger", 0.0) / sums.n)

        def too_few(at: int) -> str:
            return (
                f"In effect only {math.floor(rows[at] + 1e-6)} rows carry the estimate, and a "
                f"normal interval needs {MIN_CARRYING_ROWS}."
            )

        return first_reasons(
            sums.size,
            (of_target and sums.trained, TRAINED),
            (of_target and ~sums.overlaps, NO_OVERLAP),
            (
                ~(mean.known & (mean.stderr > 0)),
                "There is no spread to build a normal interval on.",
            ),
            (rows < MIN_CARRYING_ROWS * (1 - 1e-9), too_few),
            (
                _few_clusters_carry(means, "ips" if of_target else "logger"),
                "Too few of the clusters carry the estimate.",
            ),
            (
                of_target and 3 * typical * self._weights.unsupported_mass > mean.stderr,
                "The estimate leaves out actions that the logger never plays.",
            ),
        )


def carrying_rows(means: Means, statistic: str) -> np.ndarray:
    """In effect, how many rows a mean rests on: (Σ|x|)² / Σx², at the least over its parts."""
    sums = means.sums
    parts = {"logger": ["logger"], "lift": ["lift", "ips"]}.get(statistic, ["ips"])
    rows = [
        effective_count(sums.tallies[f"absolute {part}"], means.squares_about(part, 0.0))
        for part in parts
    ]
    # A mean of raw values is as uncertain with rare misses as with rare gains.
    if statistic in ("logger", "snips"):
        for end in filter(math.isfinite, (sums.metric.low, sums.metric.high)):
            total = means.record(statistic).total * (means.mean(statistic) - end)
            rows.append(effective_count(total, means.squares_about(statistic, end)))
    return np.min(rows, 0)


def _few_clusters_carry(means: Means, term: str) -> np.ndarray | bool:
    """Whether a mean rests on few clusters although there are many more."""
    if not (buckets := means.buckets):
        return False
    carrying = effective_count(buckets.sum(np.abs(buckets[term])), buckets.sum(buckets[term] ** 2))
    return carrying < np.minimum(_MIN_CARRYING_CLUSTERS, buckets.counts / 2)
