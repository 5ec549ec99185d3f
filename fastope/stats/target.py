"""All results for one metric and target, for each segment of a batch."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from fastope.stats.columns import Absent, Column, results
from fastope.stats.curve import curve_and_bound
from fastope.stats.estimators import Estimates
from fastope.stats.guarantees import Guarantees
from fastope.stats.normal import NormalIntervals
from fastope.stats.reasons import CROSSED, ESTIMATES_ONLY
from fastope.stats.results import Estimate, Lift, LoggerResult, TargetResult
from fastope.stats.sums import Sums
from fastope.stats.unsmoothed import Means
from fastope.stats.verdicts import verdicts
from fastope.stats.warnings import warnings_for
from fastope.stats.weights import Weights

if TYPE_CHECKING:
    from fastope.options.reporting import ReportOptions


class TargetAnalysis:
    def __init__(self, sums: Sums, options: "ReportOptions") -> None:
        self.sums, self._options = sums, options
        self.means = Means(sums)
        self.weights = Weights(self.means)
        self._normal = NormalIntervals(self.means, self.weights, options.delta)
        self._estimates = Estimates(self.means, self._normal, options)
        self._is_whole = sums.settings.estimators is None

    @cached_property
    def guarantees(self) -> Guarantees:
        return Guarantees(self.sums, self.weights, self._options.delta)

    def logger(self) -> list[LoggerResult]:
        """The logger's own result, from a metric's first target."""
        absent = Absent(self.sums.size)
        columns = self._normal.with_ci(self.means.estimate("logger"), "logger", absent, "")
        if self._is_whole:
            interval = self.guarantees.logger(absent)
        else:
            interval = absent.everywhere("interval", ESTIMATES_ONLY)
        return results(LoggerResult, **columns, interval=interval, absent=absent.column)

    def target(self) -> list[TargetResult]:
        sums, absent = self.sums, Absent(self.sums.size)
        diagnostics = self.weights.diagnostics()
        warnings = warnings_for(sums, self.weights, diagnostics)
        columns = {"estimates": self._estimates.all(absent), "diagnostics": diagnostics}
        if self._is_whole:
            smoothing, guarantees = self._estimates.smoothing, self.guarantees
            columns |= self._comparison(absent)
            columns |= curve_and_bound(sums, smoothing, guarantees, self._options, absent)
            columns["weights"] = self.weights.histograms()
            for at in guarantees.crossed.nonzero()[0]:
                warnings[at].insert(0, CROSSED)
        else:
            for key in ("interval", "lift", "pac_bayes", "curve", "verdict", "rows_needed"):
                absent.everywhere(key, ESTIMATES_ONLY)
        return results(TargetResult, **columns, warnings=warnings, absent=absent.column)

    def _comparison(self, absent: Absent) -> dict[str, Column]:
        """The guaranteed interval, the lift and the verdict."""
        sums, means, guarantees = self.sums, self.means, self.guarantees
        columns = {"interval": guarantees.value(absent)}
        lift = self._normal.with_ci(means.estimate("lift"), "lift", absent, "lift.")
        columns["lift"] = lifts = results(Lift, **lift, interval=guarantees.lift(absent))
        if sums.has_model:
            robust = self._normal.with_ci(means.estimate("lift_dr"), "snips", absent, "lift_dr.")
            columns["lift_dr"] = results(Estimate, **robust)
        if not sums.metric.bounded:
            columns["cap"] = caps = guarantees.caps(absent)
            lifts = [
                replace(lift, interval=cap.lift.interval) if cap else lift
                for lift, cap in zip(lifts, caps, strict=True)
            ]
        columns["rows_needed"] = guarantees.rows_needed(lifts, absent)
        may_be_likely = ~guarantees.crossed & (not sums.notes.skipped_for_metric)
        found = verdicts(means, self.weights, lifts, may_be_likely, self._options.delta, absent)
        return columns | {"verdict": found}
