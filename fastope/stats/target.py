"""All results of one metric in a batch of segments: the logger's, and those of like targets."""

from functools import cached_property

import numpy as np

from fastope.accumulators.centred import CapProducts
from fastope.options.reporting import ReportOptions
from fastope.stats.bounds.guarantees import Bettor, TargetGuarantees, logger_guarantee
from fastope.stats.columns import Absent, Column, Interval, numbers
from fastope.stats.diagnostics import diagnostics, histograms, positions, warnings_for
from fastope.stats.estimates.comparisons import Comparison, OnCappedMetric, OverLogger, OverTarget
from fastope.stats.estimates.headline import Headline
from fastope.stats.estimates.normal import NormalIntervals, Widening
from fastope.stats.estimates.weights import Weights
from fastope.stats.estimators import Estimates
from fastope.stats.mean import Mean
from fastope.stats.pac_bayes import curve_and_bound
from fastope.stats.reasons import (
    ESTIMATES_ONLY,
    OPEN_RANGE,
    ZERO_BASELINE,
    Reasons,
    first_reasons,
)
from fastope.stats.results import (
    Cap,
    Difference,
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

    def __init__(
        self, weights: Weights, bettor: Bettor, long_tail: np.ndarray, delta: float
    ) -> None:
        self.means, self.sums = weights.means, weights.means.sums
        self._guarantee, absent = logger_guarantee(self.sums, bettor, delta), Absent(self.sums.size)
        normal = NormalIntervals(weights, delta, [], long_tail)
        self.results = results(
            LoggerResult,
            **normal.with_ci(self.means.logger(), "logger", absent, ""),
            interval=self._guarantee.value_column(self.sums.metric, absent),
            absent=absent.column,
        )

    def value_interval(self, delta: float) -> np.ndarray:
        return self._guarantee.at(delta).ends


class TargetAnalysis:
    """`baseline` is None for the baseline target itself. `failed` is from the checks."""

    def __init__(
        self,
        weights: Weights,
        bettor: Bettor,
        baseline: "LoggerAnalysis | TargetAnalysis | None",
        failed: Reasons,
        long_tail: np.ndarray,
        options: ReportOptions,
    ) -> None:
        self.means, self.sums, sums = weights.means, weights.means.sums, weights.means.sums
        self.baseline, self._failed, self._options = baseline, failed, options
        self._normal = NormalIntervals(weights, options.delta, failed, long_tail)
        self._absent = Absent(sums.size)
        self.comparison = _comparison(weights)
        is_capped = not sums.metric.bounded and sums.has(CapProducts)
        self._on_cap = OnCappedMetric(self.comparison) if is_capped else None
        capped = self._on_cap.capped if self._on_cap else None
        self.guarantees = TargetGuarantees(self.comparison, capped, bettor, failed, options.delta)
        self.results = self._results(weights)

    def value_interval(self, delta: float) -> np.ndarray:
        return self.guarantees.value.at(delta).ends

    def lift_interval(self, delta: float) -> np.ndarray:
        """With an open range, that of the capped metric."""
        return self.guarantees.lift.at(delta).ends

    def shared_bounds(self) -> list[SharedBound]:
        side, delta = (
            not self.sums.metric.higher_is_better,
            self._options.delta / self.sums.comparisons,
        )
        ends = (each(delta)[int(side)] for each in (self.value_interval, self.lift_interval))
        return list(map(SharedBound, *(numbers(each, np.isfinite(each)) for each in ends)))

    def likely(
        self, threshold: float, wanted: np.ndarray | bool = True, absent: Absent | None = None
    ) -> np.ndarray:
        """1 where the lift is likely better than `threshold`, −1 where likely worse, or 0."""
        wanted = wanted & ~self.guarantees.crossed & (not self.sums.is_biased)
        rule = self._options.delta, absent or Absent(self.sums.size), threshold
        if not self._on_cap:
            return likely_sides(self.comparison, self._lift_ci.ends, wanted, *rule)
        likely = likely_sides(self._on_cap, self._capped_ci.ends, wanted, *rule)
        # The whole metric has a `ci` only if its tail is light, and then may know more.
        knows_more = self.comparison.headline.uses_model | np.isnan(self._capped_ci.ends[0])
        wanted &= (likely == 0) & knows_more
        return likely + likely_sides(self.comparison, self._lift_ci.ends, wanted, *rule)

    def _results(self, weights: Weights) -> list[TargetResult]:
        sums, absent, shown = self.sums, self._absent, diagnostics(weights)
        estimates = Estimates(self.means, self._normal, self._options)
        columns = {"estimates": estimates.all(absent), "diagnostics": shown}
        if sums.settings.estimators:
            for key in _NOT_ESTIMATES:
                absent.everywhere(key, ESTIMATES_ONLY)
        else:
            columns |= self._value_columns()
            columns["lift"] = self._lifts()
            if sums.has_model and sums.settings.baseline is None:
                robust = self.means.estimate("lift_dr")
                columns["lift_dr"] = estimates.with_ci("lift_dr", robust, "dr", absent)
            if not sums.metric.bounded:
                columns["cap"] = self._caps()
            columns |= self._verdict_columns() | self._curve_columns(estimates)
            columns["weights"] = histograms(sums.by_slot)
            if sums.settings.slate:
                columns["positions"] = positions(sums)
        both = zip(self.guarantees.doubts, warnings_for(weights, shown), strict=True)
        warnings = [[doubt, *rest] if doubt else list(rest) for doubt, rest in both]
        return results(TargetResult, **columns, warnings=warnings, absent=absent.column)

    @cached_property
    def value(self) -> Mean:
        """The headline, inside the range and the guaranteed intervals."""
        metric, mean = self.sums.metric, self.comparison.headline.value
        value = (
            self._lift_guarantee.cut(mean.value, self._base.value) if self.baseline else mean.value
        )
        return mean._replace(
            value=self.guarantees.value.reported.cut(value.clip(metric.low, metric.high))
        )

    @cached_property
    def _base(self) -> Mean:
        """The baseline's value as it is reported."""
        if isinstance(self.baseline, LoggerAnalysis):
            return self.means.logger()
        return (self.baseline or self).value.tiled(len(self.sums.targets))

    def _value_columns(self) -> dict[str, Column]:
        sums, headline, normal = self.sums, self.comparison.headline, self._normal
        rows = self.means.carrying_rows("snips")
        reasons = normal.why_no_widened_ci(self.value, rows, [headline.weights])
        event = self.comparison.events * sums.by_slot.maxima["weight"]
        slack = headline.slack + OverLogger([headline]).leak_slack(self._options.delta)
        ci = normal.ci(self.value, reasons, Widening(event, slack))
        ci = ci._replace(ends=ci.ends.clip(sums.metric.low, sums.metric.high))
        return {
            **normal.with_stderr(self.value, self._absent, ""),
            "estimator": [_METHODS[robust] for robust in headline.uses_model.tolist()],
            "ci": ci.column(self._absent, "ci"),
            "interval": self.guarantees.value.value_column(sums.metric, self._absent),
        }

    @cached_property
    def _lift_guarantee(self) -> Interval:
        """Of the metric itself, whatever its range."""
        if self.sums.metric.bounded:
            return self.guarantees.lift.reported
        return Interval.withheld(self.guarantees.lift_reasons(OPEN_RANGE))

    @cached_property
    def _lift(self) -> Mean:
        """Between the values as they are reported."""
        (own, *baseline), lift = self.comparison.policies, self.comparison.lift
        uncut = baseline[0].value.value if baseline else self.means.mean("logger")
        # Adding what has moved keeps the digits of a lift between two large values.
        value = lift.value + (self.value.value - own.value.value) - (self._base.value - uncut)
        return lift._replace(value=self._lift_guarantee.cut(value))

    @cached_property
    def _lift_ci(self) -> Interval:
        comparison, normal = self.comparison, self._normal
        reasons = normal.why_no_widened_ci(self._lift, comparison.carrying_rows, comparison.weights)
        return normal.ci(self._lift, reasons, comparison.widening(self._options.delta))

    def _lifts(self) -> list[Lift]:
        return results(
            Lift,
            **self._normal.with_stderr(self._lift, self._absent, "lift."),
            ci=self._lift_ci.column(self._absent, "lift.ci"),
            interval=self._lift_guarantee.column(self._absent, "lift.interval"),
            relative=self._relative_lifts(),
        )

    def _relative_lifts(self) -> Column:
        """By the delta method. The three variances give the covariance of the lift and its base."""
        lift, base, absent = self._lift, self._base, self._absent
        size, ratio, is_zero = np.abs(base.value), lift.value / base.value, base.value == 0
        together = self.value.stderr**2 - lift.stderr**2 - base.stderr**2
        variance = lift.stderr**2 - ratio * together + np.square(ratio * base.stderr)
        share = lift._replace(
            value=lift.value / size, stderr=np.sqrt(np.maximum(variance, 0)) / size
        )
        unclear = ~(size > _CLEAR_OF_ZERO * base.stderr), "The baseline's value is too near 0."
        reasons = first_reasons(size.size, self._lift_ci.reasons, unclear)
        widening = Widening(
            *(each / size for each in self.comparison.widening(self._options.delta))
        )
        ci = self._normal.ci(share, reasons, widening).column(absent, "lift.relative.ci")
        found = results(Relative, value=numbers(share.value, ~is_zero), ci=ci)
        undefined = first_reasons(size.size, (is_zero, ZERO_BASELINE))
        return absent.unless("lift.relative", undefined, found, "ci")

    @cached_property
    def _capped_lift(self) -> Mean:
        assert self._on_cap
        lift = self._on_cap.lift
        return lift._replace(value=self.guarantees.lift.reported.cut(lift.value))

    @cached_property
    def _capped_ci(self) -> Interval:
        on_cap, lift, normal = self._on_cap, self._capped_lift, self._normal
        assert on_cap
        reasons = normal.why_no_ci(lift, on_cap.carrying_rows, on_cap.weights, 0.0)
        reasons = first_reasons(self.sums.size, self.sums.plain_is_biased, reasons)
        return normal.ci(lift, reasons, on_cap.widening(self._options.delta))

    def _caps(self) -> Column:
        absent, why = self._absent, "There is no spread to measure."
        if not self._on_cap:
            return absent.everywhere("cap", str(self.guarantees.why_no_lift))
        lifts = results(
            Difference,
            **self._normal.with_stderr(self._capped_lift, absent, "cap.lift.", why),
            ci=self._capped_ci.column(absent, "cap.lift.ci"),
            interval=self.guarantees.lift.reported.column(absent, "cap.lift.interval"),
        )
        capped = self._on_cap.capped
        return results(Cap, value=numbers(capped.cap), share=numbers(capped.share), lift=lifts)

    def _verdict_columns(self) -> dict[str, Column]:
        sums, absent, interval = self.sums, self._absent, self.guarantees.lift.reported.ends
        lift, ci = (
            (self._capped_lift, self._capped_ci) if self._on_cap else (self._lift, self._lift_ci)
        )
        sure = sides(interval, sums.metric.higher_is_better)
        if sure.any():  # else the wider interval at the shared δ cannot exclude 0 either
            shared = self.lift_interval(self._options.delta / sums.comparisons)
            sure = sides(shared, sums.metric.higher_is_better)
        undecided = sure == 0
        likely = self.likely(0.0, undecided, absent)
        too_wide = why_not_guaranteed(sums, lift.value, interval, ci.ends, undecided)
        absent.note("guaranteed verdict", too_wide)
        absent.note("verdict", self._failed)
        return {
            "verdict": verdicts(sure, likely),
            "rows_needed": self.guarantees.rows_needed(lift.value, undecided, absent),
        }

    def _curve_columns(self, estimates: Estimates) -> dict[str, Column]:
        if why := self.sums.settings.traits.why_no_propensities:
            return {name: self._absent.everywhere(name, why) for name in ("pac_bayes", "curve")}
        grid, reasons = (
            estimates.smoothing.grid("smoothed"),
            (self.guarantees.broken, self.guarantees.doubts),
        )
        return curve_and_bound(self.sums, grid, *reasons, self._options, self._absent)


def _comparison(weights: Weights) -> Comparison:
    if weights.means.sums.settings.baseline is None:
        return OverLogger([Headline(weights)])
    if weights.means.sums.is_baseline:
        return OverTarget([Headline(weights)] * 2)
    baseline = Headline(Weights(weights.means.of_baseline))
    return OverTarget([Headline(weights, baseline), baseline])
