"""All results of one metric in a batch of segments: the logger's, and those of like targets."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastope.accumulators.centred import CapProducts
from fastope.stats.bounds.guarantees import Bettor, TargetGuarantees, logger_guarantee
from fastope.stats.columns import Absent, Column, Interval, numbers
from fastope.stats.diagnostics import diagnostics, histograms, positions, warnings_for
from fastope.stats.estimates.caps import Capped
from fastope.stats.estimates.comparisons import Comparison, OverLogger, OverTarget
from fastope.stats.estimates.headline import Headline
from fastope.stats.estimates.normal import NormalIntervals, Widening, normal_interval
from fastope.stats.estimates.smoothing import Smoothing
from fastope.stats.estimates.weights import Weights
from fastope.stats.estimators import estimates
from fastope.stats.mean import Mean
from fastope.stats.pac_bayes import curve_and_bound
from fastope.stats.reasons import ESTIMATES_ONLY, OPEN_RANGE, ZERO_BASELINE, Reasons, first_reasons
from fastope.stats.results import (
    Cap,
    Difference,
    Estimate,
    Lift,
    LoggerResult,
    Relative,
    SharedBound,
    TargetResult,
    results,
)
from fastope.stats.verdicts import likely_sides, sides, verdicts, why_not_guaranteed

_NOT_ESTIMATES = (
    *("value", "estimator", "stderr", "ci", "interval"),
    *("lift", "pac_bayes", "curve", "verdict", "rows_needed"),
)
_METHODS = "control_variate", "control_variate_dr"
# A share of the baseline's value has a normal interval if that is so many standard errors from 0.
_CLEAR_OF_ZERO = 5


class LoggerAnalysis:
    """From the sums of the metric's first target."""

    def __init__(self, weights: Weights, bettor: Bettor, long_tail: np.ndarray) -> None:
        self.means, self.sums = weights.means, weights.means.sums
        self._guarantee = logger_guarantee(self.sums, bettor)
        normal = NormalIntervals(weights, [], long_tail)
        columns = normal.with_ci(self.means.logger(), "logger", "")
        columns["interval"] = self._guarantee.value_column(self.sums.metric, normal.absent)
        self.results = results(LoggerResult, **columns, absent=normal.absent.column)

    def value_interval(self, delta: float) -> np.ndarray:
        return self._guarantee.at(delta).ends


class _Lift(NamedTuple):
    """As it is reported, for the metric itself or for the capped one."""

    comparison: Comparison
    mean: Mean
    ci: Interval
    interval: Interval


class TargetAnalysis:
    """`baseline` is None for the baseline target itself. `failed` is from the checks."""

    def __init__(
        self,
        weights: Weights,
        bettor: Bettor,
        baseline: "LoggerAnalysis | TargetAnalysis | None",
        failed: Reasons,
        long_tail: np.ndarray,
    ) -> None:
        self.means, self.sums, sums = weights.means, weights.means.sums, weights.means.sums
        self.baseline, self._failed = baseline, failed
        self._normal = NormalIntervals(weights, failed, long_tail)
        self._absent, self.comparison = self._normal.absent, _comparison(weights)
        is_capped = not sums.metric.bounded and sums.has(CapProducts)
        self._judged = Capped(self.comparison) if is_capped else self.comparison  # by the verdict
        self.guarantees = TargetGuarantees(self._judged, bettor, failed)
        self.results = self._results(weights)

    def value_interval(self, delta: float) -> np.ndarray:
        return self.guarantees.value.at(delta).ends

    def lift_interval(self, delta: float) -> np.ndarray:
        """With an open range, that of the capped metric."""
        return self.guarantees.lift.at(delta).ends

    def shared_bounds(self) -> list[SharedBound]:
        delta, worst = self.sums.shared_delta, 0 if self.sums.metric.higher_is_better else 1
        ends = self.value_interval(delta)[worst], self.lift_interval(delta)[worst]
        return list(map(SharedBound, *(numbers(each, np.isfinite(each)) for each in ends)))

    def likely(
        self, threshold: float, wanted: np.ndarray | bool = True, absent: Absent | None = None
    ) -> np.ndarray:
        """1 where the lift is likely better than `threshold`, −1 where likely worse, or 0."""
        wanted = wanted & ~self.guarantees.crossed & (not self.sums.is_biased)
        rule, judged = (absent or Absent(self.sums.size), threshold), self._judged_lift
        likely = likely_sides(judged.comparison, judged.ci.ends, wanted, *rule)
        if judged is self._lift:
            return likely
        # The uncapped metric has a `ci` only if its tail is light, and then may know more.
        knows_more = self.comparison.headline.uses_model | np.isnan(judged.ci.ends[0])
        wanted &= (likely == 0) & knows_more
        return likely + likely_sides(self.comparison, self._lift.ci.ends, wanted, *rule)

    @cached_property
    def value(self) -> Mean:
        """The headline, inside the range and the guaranteed intervals."""
        metric, mean = self.sums.metric, self.comparison.headline.value
        value = mean.value
        if self.baseline and metric.bounded:
            value = self.guarantees.lift.reported.cut(value, self._base.value)
        value = self.guarantees.value.reported.cut(value.clip(metric.low, metric.high))
        return mean._replace(value=value)

    @cached_property
    def _base(self) -> Mean:
        """The baseline's value as it is reported."""
        if isinstance(self.baseline, LoggerAnalysis):
            return self.means.logger()
        return (self.baseline or self).value.tiled(len(self.sums.targets))

    @cached_property
    def _lift(self) -> _Lift:
        """Between the values as they are reported."""
        comparison, interval = self.comparison, self.guarantees.lift.reported
        if not self.sums.metric.bounded:
            interval = Interval.withheld(self.guarantees.lift_reasons(OPEN_RANGE))
        (own, *baseline), mean = comparison.policies, comparison.lift
        uncut = baseline[0].value.value if baseline else self.means.mean("logger")
        # Adding what has moved keeps the digits of a lift between two large values.
        value = mean.value + (self.value.value - own.value.value) - (self._base.value - uncut)
        mean = mean._replace(value=interval.cut(value))
        reasons = self._normal.why_no_widened_ci(mean, comparison.carrying_rows, comparison.weights)
        ci = normal_interval(mean, self.sums.delta, reasons, comparison.widening)
        return _Lift(comparison, mean, ci, interval)

    @cached_property
    def _judged_lift(self) -> _Lift:
        comparison, interval = self._judged, self.guarantees.lift.reported
        if comparison is self.comparison:
            return self._lift
        mean = comparison.lift._replace(value=interval.cut(comparison.lift.value))
        reasons = self._normal.why_no_ci(mean, comparison.carrying_rows, comparison.weights, 0.0)
        reasons = first_reasons(self.sums.size, self.sums.plain_is_biased, reasons)
        ci = normal_interval(mean, self.sums.delta, reasons, comparison.widening)
        return _Lift(comparison, mean, ci, interval)

    def _results(self, weights: Weights) -> list[TargetResult]:
        sums, absent, shown = self.sums, self._absent, diagnostics(weights)
        smoothing, guarantees = Smoothing(self.means), self.guarantees
        columns = {
            "estimates": estimates(self.means, smoothing, self._normal),
            "diagnostics": shown,
        }
        if sums.settings.estimators:
            for key in _NOT_ESTIMATES:
                absent.everywhere(key, ESTIMATES_ONLY)
        else:
            columns |= self._value_columns() | self._lift_columns() | self._verdict_columns()
            columns |= curve_and_bound(
                sums, smoothing, guarantees.broken, guarantees.doubts, absent
            )
            columns["weights"] = histograms(sums.by_slot)
            if sums.settings.slate:
                columns["positions"] = positions(sums)
        both = zip(self.guarantees.doubts, warnings_for(weights, shown), strict=True)
        warnings = [[doubt, *rest] if doubt else list(rest) for doubt, rest in both]
        return results(TargetResult, **columns, warnings=warnings, absent=absent.column)

    def _value_columns(self) -> dict[str, Column]:
        sums, headline, normal = self.sums, self.comparison.headline, self._normal
        rows = self.means.carrying_rows("snips")
        reasons = normal.why_no_widened_ci(self.value, rows, [headline.weights])
        event = self.comparison.events * sums.by_slot.maxima["weight"]
        over_logger = self.comparison if sums.settings.baseline is None else OverLogger(headline)
        slack = headline.slack + over_logger.leak_slack()
        ci = normal_interval(self.value, sums.delta, reasons, Widening(event, slack))
        ci = ci._replace(ends=ci.ends.clip(sums.metric.low, sums.metric.high))
        return {
            **normal.with_stderr(self.value, ""),
            "estimator": [_METHODS[robust] for robust in headline.uses_model.tolist()],
            "ci": ci.column(self._absent, "ci"),
            "interval": self.guarantees.value.value_column(sums.metric, self._absent),
        }

    def _lift_columns(self) -> dict[str, Column]:
        sums, absent = self.sums, self._absent
        difference = self._difference(self._lift, "lift.")
        columns: dict[str, Column] = {}
        columns["lift"] = results(Lift, **difference, relative=self._relative_lifts())
        if sums.has_model and sums.settings.baseline is None:
            robust = self._normal.with_ci(self.means.estimate("lift_dr"), "dr", "lift_dr.")
            columns["lift_dr"] = results(Estimate, **robust)
        if isinstance(capped := self._judged, Capped):
            why = "There is no spread to measure."
            lifts = results(Difference, **self._difference(self._judged_lift, "cap.lift.", why))
            value, share = numbers(capped.cap), numbers(capped.share)
            columns["cap"] = results(Cap, value=value, share=share, lift=lifts)
        elif not sums.metric.bounded:
            absent.everywhere("cap", str(self.guarantees.why_no_lift))
        return columns

    def _difference(self, lift: _Lift, prefix: str, *why_no_stderr: str) -> dict[str, Column]:
        return {
            **self._normal.with_stderr(lift.mean, prefix, *why_no_stderr),
            "ci": lift.ci.column(self._absent, f"{prefix}ci"),
            "interval": lift.interval.column(self._absent, f"{prefix}interval"),
        }

    def _relative_lifts(self) -> Column:
        """By the delta method. The three variances give the covariance of the lift and its base."""
        lift, base, absent = self._lift.mean, self._base, self._absent
        size, ratio, is_zero = np.abs(base.value), lift.value / base.value, base.value == 0
        together = self.value.stderr**2 - lift.stderr**2 - base.stderr**2
        variance = lift.stderr**2 - ratio * together + np.square(ratio * base.stderr)
        stderr = np.sqrt(np.maximum(variance, 0.0))
        share = lift._replace(value=lift.value / size, stderr=stderr / size)
        unclear = ~(size > _CLEAR_OF_ZERO * base.stderr), "The baseline's value is too near 0."
        reasons = first_reasons(size.size, self._lift.ci.reasons, unclear)
        event, slack = self.comparison.widening
        ci = normal_interval(share, self.sums.delta, reasons, Widening(event / size, slack / size))
        cis = ci.column(absent, "lift.relative.ci")
        found = results(Relative, value=numbers(share.value, ~is_zero), ci=cis)
        undefined = first_reasons(size.size, (is_zero, ZERO_BASELINE))
        return absent.unless("lift.relative", undefined, found, "ci")

    def _verdict_columns(self) -> dict[str, Column]:
        sums, absent, (_, lift, ci, interval) = self.sums, self._absent, self._judged_lift
        sure = sides(interval.ends, sums.metric.higher_is_better)
        if sure.any():  # else the wider interval at the shared δ cannot exclude 0 either
            sure = sides(self.lift_interval(sums.shared_delta), sums.metric.higher_is_better)
        undecided = sure == 0
        likely = self.likely(0.0, undecided, absent)
        too_wide = why_not_guaranteed(sums, lift.value, interval.ends, ci.ends, undecided)
        absent.note("guaranteed verdict", too_wide)
        absent.note("verdict", self._failed)
        return {
            "verdict": verdicts(sure, likely),
            "rows_needed": self.guarantees.rows_needed(lift.value, undecided, absent),
        }


def _comparison(weights: Weights) -> Comparison:
    if weights.means.sums.settings.baseline is None:
        return OverLogger(Headline(weights))
    if weights.means.sums.is_baseline:
        return OverTarget(*[Headline(weights)] * 2)
    baseline = Headline(Weights(weights.means.of_baseline))
    return OverTarget(Headline(weights, baseline), baseline)
