"""A ratio of two metrics: Σ w a / Σ w b, with the delta method's error.

Guaranteed intervals come from those of the two metrics, by interval arithmetic.
"""

from functools import partial
from typing import Generic, TypeVar

import numpy as np

from fastope.accumulators.ratios import RatioMoments, ratio_place
from fastope.accumulators.stores import Place
from fastope.stats.columns import Absent, Column, Interval, numbers
from fastope.stats.estimates.normal import normal_interval
from fastope.stats.estimates.unsmoothed import Means
from fastope.stats.estimates.weights import MIN_EFFECTIVE_SIZE
from fastope.stats.mean import Mean, normal_quantile
from fastope.stats.reasons import NO_SPREAD, ZERO_BASELINE, Reasons, first_reasons, unopposed
from fastope.stats.results import Estimate, Lift, LoggerResult, Relative, TargetResult, results
from fastope.stats.sums import symmetric
from fastope.stats.target import LoggerAnalysis, TargetAnalysis
from fastope.stats.verdicts import (
    MISSING_SHARE,
    OWN_SHARE,
    missing_gaps,
    rare_mass,
    sides,
    verdicts,
)

_UNDEFINED = "The ratio's denominator is 0."
_NOT_FOR_RATIOS = "It is given for the ratio's two metrics."
_OPEN_RANGE = "A ratio's lift needs metrics with two finite ends. Give --cap."
# Of the lift's δ: for the lift of each metric, and for each of the three values that scale them.
_LIFT_SHARE, _SCALE_SHARE = 0.35, 0.1
Part = TypeVar("Part", LoggerAnalysis, TargetAnalysis)


class _Ratio(Generic[Part]):
    """What the logger's ratio and the targets' have in common."""

    ci_path: str  # of the interval that each metric must have

    def __init__(self, name: str, above: Part, below: Part) -> None:
        self._parts: tuple[Part, Part] = above, below
        self.sums, self._delta, self._absent = above.sums, above.sums.delta, Absent(above.sums.size)
        policy: Place = None if isinstance(above, LoggerAnalysis) else self.sums.target_of_entry
        place = ratio_place(self.sums.settings, name, policy)
        self._value, self._lift, self._relative = _estimates(above.means, place)

    def value_interval(self, delta: float) -> np.ndarray:
        return _quotient(*(part.value_interval(delta / 2) for part in self._parts))

    def withheld(self, path: str) -> Reasons:
        """What either metric lacks, the ratio lacks too."""
        rules = ([each.absent.get(path) for each in part.results] for part in self._parts)
        return first_reasons(self.sums.size, *rules)

    def _value_columns(self) -> dict[str, Column]:
        mean, interval = self._value, self.value_interval(self._delta)
        self._absent.note("value", _undefined(mean))
        ci = self._ci(mean, self.withheld(self.ci_path))
        return self._columns(mean, ci, interval, self.withheld("interval"), "")

    def _ci(self, mean: Mean, reasons: Reasons) -> Interval:
        reasons = first_reasons(self.sums.size, _undefined(mean), (~mean.known, NO_SPREAD), reasons)
        return normal_interval(mean, self._delta, reasons)

    def _columns(
        self, mean: Mean, ci: Interval, interval: np.ndarray, no_interval: Reasons, prefix: str
    ) -> dict[str, Column]:
        size, absent, undefined = self.sums.size, self._absent, _undefined(mean)
        no_stderr = first_reasons(size, undefined, (~mean.known, NO_SPREAD))
        absent.note(f"{prefix}stderr", no_stderr)
        unlimited = ~np.isfinite(interval).any(0), "The denominator could be 0."
        no_interval = first_reasons(size, undefined, no_interval, unlimited)
        return {
            "value": numbers(mean.value, unopposed(undefined)),
            "stderr": numbers(mean.stderr, unopposed(no_stderr)),
            "ci": ci.column(absent, f"{prefix}ci"),
            "interval": Interval.unless(no_interval, interval).column(absent, f"{prefix}interval"),
        }


class LoggerRatio(_Ratio[LoggerAnalysis]):
    ci_path = "ci"

    def __init__(self, name: str, above: LoggerAnalysis, below: LoggerAnalysis) -> None:
        super().__init__(name, above, below)
        self.results = results(LoggerResult, **self._value_columns(), absent=self._absent.column)


class TargetRatio(_Ratio[TargetAnalysis]):
    """In the form of a `TargetAnalysis`."""

    ci_path = "ips.ci"

    def __init__(
        self,
        name: str,
        above: TargetAnalysis,
        below: TargetAnalysis,
        baseline: "LoggerRatio | TargetRatio | None",
    ) -> None:
        super().__init__(name, above, below)
        self.baseline, absent, size = baseline, self._absent, self.sums.size
        self._is_bounded = above.sums.metric.bounded and below.sums.metric.bounded
        base, times = baseline or self, len(self.sums.targets)
        no_ci = self.withheld(self.ci_path), base.withheld(base.ci_path) * times
        self._no_ci = first_reasons(size, *no_ci, self.withheld("lift.ci"))
        self._lift_ci = self._ci(self._lift, self._no_ci)
        columns = self._value_columns()
        estimates, lifts = results(Estimate, **columns), self._lifts()
        for key in ("pac_bayes", "curve", "rows_needed"):
            absent.everywhere(key, _NOT_FOR_RATIOS)
        sure = sides(self.lift_interval(self.sums.shared_delta), self.sums.metric.higher_is_better)
        sure *= [bool(lift and lift.interval) for lift in lifts]
        self.results = results(
            TargetResult,
            **columns,
            estimator=["ips"] * size,
            estimates=[{"ips": None if each.value is None else each} for each in estimates],
            lift=lifts,
            verdict=verdicts(sure, self.likely(0.0)),
            diagnostics=[each.diagnostics for each in above.results],
            warnings=[list(each.warnings) for each in above.results],
            absent=absent.column,
        )

    def lift_interval(self, delta: float) -> np.ndarray:
        """a/b − a₀/b₀ = (Δa − Δb a₀/b₀) / b, which is narrow where the lifts are."""
        if not self._is_bounded:
            return np.full((2, self.sums.size), np.nan)
        above, below = (part.lift_interval(_LIFT_SHARE * delta) for part in self._parts)
        base = (self.baseline or self).value_interval(2 * _SCALE_SHARE * delta)
        expected = _extremes(below[:, None] * self.sums.for_each_target(base))
        scale = self._parts[1].value_interval(_SCALE_SHARE * delta)
        return _quotient(above - expected[::-1], scale)

    def likely(self, threshold: float) -> np.ndarray:
        """From the normal interval, stretched from δ to its share."""
        above, ci, sums = self._parts[0], self._lift_ci.ends, self.sums
        unit = above.comparison.lift._replace(stderr=np.ones(sums.size))
        shared = OWN_SHARE * sums.shared_delta
        stretch, middle = unit.half_width(shared) / unit.half_width(self._delta), ci.mean(0)
        found, with_missing = (
            sides(ends, sums.metric.higher_is_better, threshold)
            for ends in (middle + stretch * (ci - middle), self._with_missing(ci))
        )
        is_sound = (above.comparison.ess >= MIN_EFFECTIVE_SIZE) & ~above.guarantees.crossed
        return found * (is_sound & (found == with_missing) & (not sums.is_biased))

    def _with_missing(self, cis: np.ndarray) -> np.ndarray:
        """The ends, if weight that the log lacks earns what suits each least, as for a metric."""
        above, below = (part.comparison for part in self._parts)
        ratio, policies = above.rewards.mean / below.rewards.mean, above.policies
        gaps = np.array(missing_gaps(above))[:, None] - ratio * np.array(missing_gaps(below))
        gaps, middles = _extremes(gaps) / below.rewards.mean, cis.mean(0)
        lacking = policies[0].lacking - sum(each.lacking for each in policies[1:])
        noise = gaps * above.means.stderr(above.squared_differences)
        stderr = np.hypot((cis - middles) / normal_quantile(self._delta), noise)
        radius = np.sign(gaps) * normal_quantile(MISSING_SHARE * self._delta) * stderr
        estimated = middles + gaps * lacking + radius
        limited = cis + gaps * sum(rare_mass(each.sums) for each in policies)
        return np.array([np.fmax(estimated[0], limited[0]), np.fmin(estimated[1], limited[1])])

    def _lifts(self) -> Column:
        size, absent, share = self.sums.size, self._absent, self._relative
        no_interval = first_reasons(
            size,
            self.withheld("interval"),
            (self.baseline or self).withheld("interval") * len(self.sums.targets),
            (not self._is_bounded, _OPEN_RANGE),
            self.withheld("lift.interval"),
        )
        interval = self.lift_interval(self._delta)
        columns = self._columns(self._lift, self._lift_ci, interval, no_interval, "lift.")
        zero = first_reasons(size, (~np.isfinite(share.value), ZERO_BASELINE))
        ci = self._ci(share, self._no_ci).column(absent, "lift.relative.ci")
        relatives = results(Relative, value=numbers(share.value, unopposed(zero)), ci=ci)
        columns["relative"] = absent.unless("lift.relative", zero, relatives, "ci")
        return absent.unless("lift", _undefined(self._lift), results(Lift, **columns))


def _estimates(means: Means, place: Place) -> tuple[Mean, Mean, Mean]:
    """The value, the lift and the relative lift, from the totals of the four `TERMS`."""
    above, below, base_above, base_below = means.sums.at(RatioMoments.totals, place).values()
    own, base, zero = above / below, base_above / base_below, np.zeros_like(below)
    of_own = np.array([1 / below, -own / below, zero, zero])
    of_base = np.array([zero, zero, 1 / base_below, -base / base_below])
    estimate = partial(_by_delta_method, means, place, own)
    relative = estimate((own - base) / abs(base), (of_own - own / base * of_base) / abs(base))
    return estimate(own, of_own), estimate(own - base, of_own - of_base), relative


def _by_delta_method(
    means: Means, place: Place, ratio: np.ndarray, value: np.ndarray, gradient: np.ndarray
) -> Mean:
    """Scaling all totals changes no estimate, so the rows' influences sum to 0."""
    sums = means.sums
    if buckets := means.buckets:
        totals = buckets.aligned(sums.at(RatioMoments.buckets, place).channel("terms"))
        parts = [buckets.spread(each) * totals[:, at] for at, each in enumerate(gradient)]
        mean = buckets.estimate(value, np.sum(parts, 0))
        return mean._replace(known=mean.known & (mean.stderr > 1e-12 * abs(ratio)))
    products = symmetric(sums.at(RatioMoments.products, place)) * (gradient * gradient[:, None])
    squares = products.sum((0, 1))
    if sums.settings.events.trials:
        # Totals do not show which trials succeeded in both metrics, so take the worst case.
        squares = sum(np.sqrt(np.abs(products[at::2, at::2].sum((0, 1)))) for at in (0, 1)) ** 2
    known = means.has_stderr & (squares > 1e-12 * np.abs(products).sum((0, 1)))
    return Mean(value, means.stderr(squares) * sums.weighted_n, known)


def _quotient(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """A denominator is never negative, whatever its interval allows."""
    return _extremes(above[:, None] / np.abs(np.maximum(below, 0.0)))


def _extremes(corners: np.ndarray) -> np.ndarray:
    """Of what the four pairs of two intervals' ends give. 0/0, 0·∞ and ∞/∞ lie between the rest."""
    return np.array([np.fmin.reduce(corners, (0, 1)), np.fmax.reduce(corners, (0, 1))])


def _undefined(mean: Mean) -> Reasons:
    return first_reasons(mean.value.size, (~np.isfinite(mean.value), _UNDEFINED))
