"""The unsmoothed estimates and their standard errors, from exact centred sums."""

import math
from functools import cached_property

import numpy as np

from fastope.accumulators.moments import ModelMoments, RewardMoments, WeightedSkippedRows
from fastope.accumulators.stores import Record
from fastope.stats.caching import cached_method
from fastope.stats.estimates.clusters import Buckets
from fastope.stats.mean import Mean, effective_count
from fastope.stats.sums import Sums


class Means:
    """A statistic is the name of a record, such as "ips"."""

    def __init__(self, sums: Sums) -> None:
        self.sums, self.has_stderr = sums, sums.n > 1.0
        self._records = sums[RewardMoments.records]
        if sums.has_model:
            self._records = self._records | sums[ModelMoments.records]
        self._bessel = sums.inflation * sums.n / (sums.n - 1.0)

    @cached_property
    def buckets(self) -> Buckets | None:
        return Buckets(self.sums) if self.sums.clustered else None

    @cached_property
    def of_baseline(self) -> "Means":
        return Means(self.sums.of_baseline)

    def record(self, name: str) -> Record:
        return self._records[name]

    @cached_method
    def mean(self, statistic: str) -> np.ndarray:
        record = self._records[statistic]
        return record.x_pivot + record.x_sum / record.total

    @cached_method
    def squares(self, statistic: str) -> np.ndarray:
        """Σ (x − mean)², weighted as for a variance."""
        record = self._records[f"{statistic} variance"]
        squares = self.covariation(f"{statistic} variance", statistic, statistic)
        # What is left of a constant is rounding, not spread.
        squares[squares <= record.total * np.square(4e-16 * record.x_pivot)] = 0.0
        return squares

    def squares_about(self, statistic: str, centre: np.ndarray | float) -> np.ndarray:
        """Σ (x − centre)², weighted as for a variance."""
        record = self._records[f"{statistic} variance"]
        offset = centre - record.x_pivot
        return np.maximum(record.product_about(offset, offset), 0.0)

    @cached_method
    def carrying_rows(self, statistic: str) -> np.ndarray:
        """In effect, how many rows a mean rests on: (Σ|x|)² / Σx², at the least over its parts."""
        sums = self.sums
        if statistic == "snips":
            rows = self.carrying_rows("ips")
        else:
            total = sums.tallies[f"absolute {statistic}"]
            rows = effective_count(total, self.squares_about(statistic, 0.0))
        # A mean of raw values is as uncertain with rare misses as with rare gains.
        if statistic in ("logger", "snips"):
            for end in filter(math.isfinite, (sums.metric.low, sums.metric.high)):
                total = self.record(statistic).total * (self.mean(statistic) - end)
                rows = np.minimum(rows, effective_count(total, self.squares_about(statistic, end)))
        return rows

    def covariation(self, name: str, x: str, y: str) -> np.ndarray:
        """A record's Σ f (x − mean of statistic x)(y − mean of statistic y)."""
        record, of_x, of_y = self._records[name], self._records[x], self._records[y]
        # Each mean less the record's pivot, without rounding the mean first.
        x_offset = (of_x.x_pivot - record.x_pivot) + of_x.x_sum / of_x.total
        y_offset = (of_y.x_pivot - record.y_pivot) + of_y.x_sum / of_y.total
        return record.product_about(x_offset, y_offset)

    def stderr(self, squares: np.ndarray) -> np.ndarray:
        """For independent rows."""
        return np.sqrt(np.maximum(squares, 0.0) * self._bessel) / self.sums.weighted_n

    def estimate(self, statistic: str) -> Mean:
        value = self.mean(statistic)
        if not (buckets := self.buckets):
            spread = np.sqrt(self.squares(statistic) * self._bessel)
            return Mean(value, spread / self._records[statistic].total, self.has_stderr)
        per = "weight" if statistic == "snips" else "size"
        return buckets.estimate(value, buckets.influence(self.bucket_totals(statistic), per))

    def bucket_totals(self, statistic: str) -> np.ndarray:
        buckets = self.buckets
        assert buckets
        if statistic not in ("dr", "lift_dr"):
            return buckets["ips" if statistic == "snips" else statistic]
        totals = buckets["dm"] + buckets["correction"]
        return totals - buckets["logger"] if statistic == "lift_dr" else totals

    @cached_method
    def with_weight(self, statistic: str) -> np.ndarray:
        """Σ (x − its mean)(w − its mean), weighted as for a variance, for an estimate or a lift."""
        if statistic == "lift":
            return self.covariation("lift with weight", "lift", "weight")
        if statistic == "lift_dr":
            return self.with_weight("dr") - self.with_weight("ips") + self.with_weight("lift")
        weighed = "error variance" if statistic == "dr" else "snips variance"
        products = self._total(weighed) + (self._total("dm with error") if statistic == "dr" else 0)
        mean, weight = self.mean(statistic), self.mean("weight")
        drift = self._total(f"{statistic} variance") - mean * self.sums.squared_n
        return products - mean * self._total("weight variance") - weight * drift

    @cached_property
    def unexplained(self) -> np.ndarray | float:
        """The share of the rewards' variance that a reward model leaves in its errors."""
        if not self.sums.has_model:
            return 1.0
        return np.fmin(self.squares("error") / self.squares("snips"), 1.0)

    @cached_method
    def logger(self) -> Mean:
        """Over skipped rows too, whose rewards are known, as its guaranteed interval is."""
        sums, valid = self.sums, self.estimate("logger")
        is_known = sums.has(WeightedSkippedRows) | ~sums.downsampled
        share = sums.skipped_share * is_known * (not sums.notes.skipped_for_metric)
        if not share.any():
            return valid
        metric, skipped = sums.metric, sums.weighted_skipped
        gain = np.nan_to_num(skipped["gain"] / skipped["events"])
        gap = metric.origin + metric.unit * gain - valid.value
        # The skipped rows' own spread is not kept, but a bounded range limits it.
        spread = metric.unit**2 * gain * (1 - gain) if metric.bounded else valid.stderr**2 * sums.n
        added = share * (np.maximum(spread, 0) + (1 - share) * gap**2) / (sums.n + sums.skipped)
        stderr = np.sqrt(np.square((1 - share) * valid.stderr) + added)
        return valid._replace(value=valid.value + share * gap, stderr=stderr)

    def _total(self, name: str) -> np.ndarray:
        record = self._records[name]
        return record.total * record.x_pivot + record.x_sum

    def sndr(self) -> Mean:
        """Where the target overlaps the log."""
        value = self.mean("dm") + self.mean("error")
        if buckets := self.buckets:
            influence = buckets.influence(buckets["dm"])
            influence += buckets.influence(buckets["correction"], "weight")
            return buckets.estimate(value, influence)
        weight = self._records["error"].total / self.sums.weighted_n
        together = self.covariation("dm with error", "dm", "error")
        squares = (self.squares("error") / weight + 2 * together) / weight
        return Mean(value, self.stderr(self.squares("dm") + squares), self.has_stderr)
