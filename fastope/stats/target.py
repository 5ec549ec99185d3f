"""All results for one metric and target, for each segment of a batch."""

from functools import cached_property

import numpy as np

from fastope.options.reporting import ReportOptions
from fastope.stats.bounds.guarantees import Guarantees
from fastope.stats.columns import Absent, Column
from fastope.stats.curve import curve_and_bound
from fastope.stats.estimates.comparisons import OnCappedMetric
from fastope.stats.estimates.normal import NormalIntervals
from fastope.stats.estimates.weights import histograms
from fastope.stats.estimators import Estimates
from fastope.stats.lift import caps, guarded_value, value_and_lift
from fastope.stats.mean import Mean
from fastope.stats.peers import Peers
from fastope.stats.reasons import CROSSED, ESTIMATES_ONLY
from fastope.stats.results import Estimate, LoggerResult, TargetResult, results
from fastope.stats.slots import positions
from fastope.stats.sums import Sums
from fastope.stats.verdicts import VERDICTS, likely_directions, why_not_guaranteed
from fastope.stats.warnings import warnings_for

_NOT_ESTIMATES = (
    *("value", "estimator", "stderr", "ci", "interval"),
    *("lift", "pac_bayes", "curve", "verdict", "rows_needed"),
)


class TargetAnalysis:
    def __init__(self, sums: Sums, options: ReportOptions, peers: Peers) -> None:
        self.sums, self._options, self.peers = sums, options, peers
        self.comparison = self.peers.comparison(sums.target_index)
        self.means, self.weights = self.comparison.means, self.comparison.headline.weights
        self._failed = peers.failures(sums.target_index)
        self._is_whole = sums.settings.estimators is None
        long_tail = self._is_whole and self.peers.long_tail
        self._normal = NormalIntervals(self.weights, options.delta, self._failed, long_tail)
        self._estimates = Estimates(self.means, self._normal, options)

    @cached_property
    def guarantees(self) -> Guarantees:
        return Guarantees(self.comparison, self._failed, self._options.delta)

    def headline(self) -> Mean:
        """As it is reported if this target is the baseline."""
        headline, intervals = (
            self.comparison.headline,
            self.guarantees.value(Absent(self.sums.size)),
        )
        return headline.value._replace(value=guarded_value(headline, intervals))

    def logger(self) -> list[LoggerResult]:
        """The logger's own result, from a metric's first target."""
        absent = Absent(self.sums.size)
        columns = self._normal.with_ci(self.means.logger(), "logger", absent, "")
        if self._is_whole:
            interval = self.guarantees.logger(absent)
        else:
            interval = absent.everywhere("interval", ESTIMATES_ONLY)
        return results(LoggerResult, **columns, interval=interval, absent=absent.column)

    def target(self, baseline: Mean | None = None) -> list[TargetResult]:
        """`baseline` is that target's headline, or None for the logger."""
        sums, absent = self.sums, Absent(self.sums.size)
        diagnostics = self.weights.diagnostics()
        warnings = warnings_for(sums, self.weights, diagnostics)
        columns = {"estimates": self._estimates.all(absent), "diagnostics": diagnostics}
        if self._is_whole:
            smoothing, guarantees = self._estimates.smoothing, self.guarantees
            columns |= self._comparison(baseline or self.means.logger(), absent)
            columns |= curve_and_bound(sums, smoothing, guarantees, self._options, absent)
            columns["weights"] = histograms(sums.by_slot)
            if sums.settings.slate:
                columns["positions"] = positions(sums)
            for at in guarantees.crossed.nonzero()[0]:
                warnings[at].insert(0, CROSSED)
        else:
            for key in _NOT_ESTIMATES:
                absent.everywhere(key, ESTIMATES_ONLY)
        for texts, failure in zip(warnings, self._failed, strict=True):
            texts[:0] = [failure] if failure else []
        return results(TargetResult, **columns, warnings=warnings, absent=absent.column)

    def _comparison(self, base: Mean, absent: Absent) -> dict[str, Column]:
        """The headline, its lift and the verdict."""
        sums, means, guarantees = self.sums, self.means, self.guarantees
        intervals = guarantees.value(absent), guarantees.lift(absent)
        columns = value_and_lift(self.comparison, base, self._normal, intervals, absent)
        columns["interval"] = intervals[0]
        if sums.has_model and sums.settings.baseline is None:
            robust = self._normal.with_ci(means.estimate("lift_dr"), "dr", absent, "lift_dr.")
            columns["lift_dr"] = results(Estimate, **robust)
        if on_cap := self._on_cap:
            ends = guarantees.capped_lift(on_cap.capped.unit, absent)
            largest = self.comparison.largest_differences
            columns["cap"] = caps(on_cap, largest, self._normal, ends, absent)
        elif not sums.metric.bounded:
            absent.everywhere("cap", str(guarantees.bounds.why_no_lift))
        return columns | self._verdicts(columns["lift"], columns.get("cap", []), absent)

    @cached_property
    def _on_cap(self) -> OnCappedMetric | None:
        capped = self.guarantees.bounds.capped
        return OnCappedMetric(self.comparison.policies, capped) if capped else None

    def likely(
        self, lifts: Column, caps: Column, wanted: np.ndarray, absent: Absent, threshold: float
    ) -> np.ndarray:
        """1 where the lift is likely better than `threshold`, −1 where likely worse, or 0."""
        wanted = wanted & ~self.guarantees.crossed & (not self.sums.is_biased)
        rule = self._options.delta, self.peers.comparisons, absent, threshold
        likely = np.zeros(self.sums.size, int)
        if self._on_cap:
            likely = likely_directions(self._on_cap, [cap.lift for cap in caps], wanted, *rule)
            # The whole metric has a `ci` only if its tail is light, and then may know more.
            has_no_ci = np.array([cap.lift.ci is None for cap in caps])
            wanted &= (likely == 0) & (self.comparison.headline.uses_model | has_no_ci)
        return likely + likely_directions(self.comparison, lifts, wanted, *rule)

    def _verdicts(self, lifts: Column, caps: Column, absent: Absent) -> dict[str, Column]:
        sums, guarantees, among = self.sums, self.guarantees, self.peers.comparisons
        decisive = [cap.lift for cap in caps] or lifts
        sure = guarantees.directions(decisive, among)
        undecided = sure == 0
        likely = self.likely(lifts, caps, undecided, absent, 0.0)
        absent.note("guaranteed verdict", why_not_guaranteed(sums, decisive, undecided))
        absent.note("verdict", self._failed)
        return {
            "verdict": [VERDICTS[2 + strength] for strength in 2 * sure + likely],
            "rows_needed": guarantees.rows_needed(decisive, undecided, among, absent),
        }
