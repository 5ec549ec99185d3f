"""A ratio of two metrics: Σ w a / Σ w b, with the delta method's error.

Guaranteed intervals come from those of the two metrics, by interval arithmetic.
"""

from typing import Any

import numpy as np

from fastope.accumulators.ratios import TERMS, RatioMoments, ratio_place
from fastope.stats.columns import Absent, Column, as_arrays, ends, numbers
from fastope.stats.estimates.weights import MIN_EFFECTIVE_SIZE
from fastope.stats.mean import Mean, normal_quantile
from fastope.stats.outcomes import MetricOutcomes, sides
from fastope.stats.reasons import Reasons, first_reasons, unopposed
from fastope.stats.results import Estimate, Lift, LoggerResult, Relative, TargetResult, results
from fastope.stats.verdicts import MISSING_SHARE, OWN_SHARE, VERDICTS, missing_gaps, rare_mass

_UNDEFINED = "The ratio's denominator is 0."
_NOT_FOR_RATIOS = "It is given for the ratio's two metrics."
_NO_SPREAD = "There is no spread to build a normal interval on."
_OPEN_RANGE = "A ratio's lift needs metrics with two finite ends. Give --cap."
# Of the lift's δ: for the lift of each metric, and for each of the three values that scale them.
_LIFT_SHARE, _SCALE_SHARE = 0.35, 0.1


class RatioOutcomes:
    """One ratio's results in a batch of segments, in the form of `MetricOutcomes`."""

    def __init__(
        self, name: str, above: MetricOutcomes, below: MetricOutcomes, delta: float
    ) -> None:
        self._name, self._parts, self._delta = name, (above, below), delta
        self._sums, self.analyses = above.analyses[0].sums, above.analyses
        self._baseline, self.higher_is_better = self._sums.settings.baseline, above.higher_is_better
        self.logger, self.targets = (
            self._logger(),
            [self._target(at) for at in range(len(self.analyses))],
        )

    def of(self, policy: int | None) -> Column:
        return self.logger if policy is None else self.targets[policy]

    def value(self, policy: int | None, delta: float) -> np.ndarray:
        return _quotient(*(part.value(policy, delta / 2) for part in self._parts))

    def lift(self, target: int, delta: float) -> np.ndarray:
        """a/b − a₀/b₀ = (Δa − Δb a₀/b₀) / b, which is narrow where the lifts are."""
        if not all(part.metric.bounded for part in self._parts):
            return np.full((2, self._sums.size), np.nan)
        above, below = (part.lift(target, _LIFT_SHARE * delta) for part in self._parts)
        expected = _extremes(below[:, None] * self.value(self._baseline, 2 * _SCALE_SHARE * delta))
        return _quotient(above - expected[::-1], self._parts[1].value(target, _SCALE_SHARE * delta))

    def likely(self, target: int, threshold: float) -> np.ndarray:
        return self._likely(target, [each.lift for each in self.targets[target]], threshold)

    def _likely(self, at: int, lifts: Column, threshold: float) -> np.ndarray:
        """From the normal intervals, stretched from δ to its share."""
        analysis, cis = self.analyses[at], np.array(as_arrays([x and x.ci for x in lifts]))
        unit = analysis.comparison.lift._replace(stderr=np.ones(len(lifts)))
        shared = OWN_SHARE * self._delta / analysis.peers.comparisons
        stretch, middles = unit.half_width(shared) / unit.half_width(self._delta), cis.mean(0)
        ess = np.min([each.weights.ess for each in analysis.comparison.policies], 0)
        is_sound = (ess >= MIN_EFFECTIVE_SIZE) & ~analysis.guarantees.crossed
        found = sides(middles + stretch * (cis - middles), self.higher_is_better, threshold)
        is_sound &= found == sides(self._with_missing(at, cis), self.higher_is_better, threshold)
        return found * is_sound * (not self._sums.is_biased)

    def _with_missing(self, at: int, cis: np.ndarray) -> np.ndarray:
        """The ends, if weight that the log lacks earns what suits each least, as for a metric."""
        above, below = (part.analyses[at].comparison for part in self._parts)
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

    def _logger(self) -> list[LoggerResult]:
        absent = Absent(self._sums.size)
        columns = self._level(None, _Errors(self._name, self._parts[0], None), absent)
        return results(LoggerResult, **columns, absent=absent.column)

    def _target(self, at: int) -> list[TargetResult]:
        absent, errors = Absent(self._sums.size), _Errors(self._name, self._parts[0], at)
        level = self._level(at, errors, absent)
        estimates = results(Estimate, **{key: level[key] for key in ("value", "stderr", "ci")})
        lifts = self._lifts(at, errors, absent)
        for key in ("pac_bayes", "curve", "rows_needed"):
            absent.everywhere(key, _NOT_FOR_RATIOS)
        own = self._parts[0].targets[at]
        return results(
            TargetResult,
            **level,
            estimator=["ips"] * len(own),
            estimates=[{"ips": None if x.value is None else x} for x in estimates],
            lift=lifts,
            verdict=self._verdicts(at, lifts),
            diagnostics=[each.diagnostics for each in own],
            warnings=[list(each.warnings) for each in own],
            absent=absent.column,
        )

    def _level(self, policy: int | None, errors: "_Errors", absent: Absent) -> dict[str, Column]:
        mean = errors.level()
        undefined = first_reasons(self._sums.size, (~np.isfinite(mean.value), _UNDEFINED))
        absent.note("value", undefined)
        no_interval = self._withheld("interval", policy)
        interval = self.value(policy, self._delta)
        return self._columns(
            mean, interval, undefined, self._no_ci(policy), no_interval, absent, ""
        )

    def _lifts(self, at: int, errors: "_Errors", absent: Absent) -> Column:
        size, mean, share = self._sums.size, errors.lift(), errors.relative()
        undefined = first_reasons(size, (~np.isfinite(mean.value), _UNDEFINED))
        no_ci = first_reasons(
            size, *map(self._no_ci, (at, self._baseline)), self._withheld("lift.ci", at)
        )
        no_interval = first_reasons(
            size,
            *(self._withheld("interval", policy) for policy in (at, self._baseline)),
            (not all(part.metric.bounded for part in self._parts), _OPEN_RANGE),
            self._withheld("lift.interval", at),
        )
        interval = self.lift(at, self._delta)
        columns = self._columns(mean, interval, undefined, no_ci, no_interval, absent, "lift.")
        zero = first_reasons(size, (~np.isfinite(share.value), "The baseline's value is 0."))
        relative = self._columns(share, interval * np.nan, zero, no_ci, zero, Absent(size), "")
        relatives = results(Relative, value=relative["value"], ci=relative["ci"])
        columns["relative"] = absent.unless("lift.relative", zero, relatives)
        return absent.unless("lift", undefined, results(Lift, **columns))

    def _columns(
        self,
        mean: Mean,
        interval: np.ndarray,
        undefined: Reasons,
        no_ci: Reasons,
        no_interval: Reasons,
        absent: Absent,
        prefix: str,
    ) -> dict[str, Column]:
        size, defined = self._sums.size, unopposed(undefined)
        no_stderr = first_reasons(size, undefined, (~mean.known, _NO_SPREAD))
        no_ci = first_reasons(size, no_stderr, no_ci)
        unlimited = ~np.isfinite(interval).any(0), "The denominator could be 0."
        no_interval = first_reasons(size, undefined, no_interval, unlimited)
        for key, reasons in {"stderr": no_stderr, "ci": no_ci, "interval": no_interval}.items():
            absent.note(prefix + key, reasons)
        radius = 0.0 if all(no_ci) else mean.half_width(self._delta)
        return {
            "value": numbers(mean.value, defined),
            "stderr": numbers(mean.stderr, unopposed(no_stderr)),
            "ci": ends(mean.value - radius, mean.value + radius, no_ci),
            "interval": ends(interval[0], interval[1], no_interval),
        }

    def _no_ci(self, policy: int | None) -> Reasons:
        return self._withheld("ci" if policy is None else "ips.ci", policy)

    def _withheld(self, path: str, policy: int | None) -> Reasons:
        """What either metric lacks, the ratio lacks too."""
        rules = ([each.absent.get(path) for each in part.of(policy)] for part in self._parts)
        return first_reasons(self._sums.size, *rules)

    def _verdicts(self, at: int, lifts: Column) -> Column:
        among = self.analyses[at].peers.comparisons
        has_interval = [bool(lift and lift.interval) for lift in lifts]
        sure = sides(self.lift(at, self._delta / among), self.higher_is_better, 0.0) * has_interval
        likely = self._likely(at, lifts, 0.0)
        return [VERDICTS[2 + strength] for strength in np.where(sure, 2 * sure, likely)]


class _Errors:
    """Estimates that are smooth functions of the four totals in `TERMS`."""

    def __init__(self, ratio: str, numerator: MetricOutcomes, policy: int | None) -> None:
        self._means = means = numerator.analyses[0].means
        self._sums, self._place = means.sums, ratio_place(means.sums.settings, ratio, policy)
        above, below, base_above, base_below = self._at(RatioMoments.totals).values()
        self._own, self._base, zero = above / below, base_above / base_below, np.zeros_like(below)
        self._own_gradient = np.array([1 / below, -self._own / below, zero, zero])
        self._base_gradient = np.array([zero, zero, 1 / base_below, -self._base / base_below])

    def level(self) -> Mean:
        return self._mean(self._own, self._own_gradient)

    def lift(self) -> Mean:
        return self._mean(self._own - self._base, self._own_gradient - self._base_gradient)

    def relative(self) -> Mean:
        gradient = self._own_gradient - self._own / self._base * self._base_gradient
        return self._mean((self._own - self._base) / abs(self._base), gradient / abs(self._base))

    def _mean(self, value: np.ndarray, gradient: np.ndarray) -> Mean:
        """Scaling all totals changes no estimate, so the rows' influences sum to 0."""
        if buckets := self._means.buckets:
            totals = buckets.aligned(self._at(RatioMoments.buckets).channel("terms"))
            influence: Any = sum(
                buckets.spread(each) * totals[:, at] for at, each in enumerate(gradient)
            )
            mean = buckets.estimate(value, influence)
            return mean._replace(known=mean.known & (mean.stderr > 1e-12 * abs(self._own)))
        parts, upper = np.zeros((len(TERMS), len(TERMS), value.size)), np.triu_indices(len(TERMS))
        parts[upper] = parts[upper[::-1]] = list(self._at(RatioMoments.products).values())
        parts *= gradient * gradient[:, None]
        squares = parts.sum((0, 1))
        if self._sums.settings.events.trials:
            # Totals do not show which trials succeeded in both metrics, so take the worst case.
            squares = sum(np.sqrt(np.abs(parts[at::2, at::2].sum((0, 1)))) for at in (0, 1)) ** 2
        known = self._means.has_stderr & (squares > 1e-12 * np.abs(parts).sum((0, 1)))
        return Mean(value, self._means.stderr(squares) * self._sums.weighted_n, known)

    def _at(self, store: Any) -> Any:
        return self._sums.at(store, self._place)


def _quotient(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """A denominator is never negative, whatever its interval allows."""
    return _extremes(above[:, None] / np.abs(np.maximum(below, 0.0)))


def _extremes(corners: np.ndarray) -> np.ndarray:
    """Of what the four pairs of two intervals' ends give. 0/0, 0·∞ and ∞/∞ lie between the rest."""
    return np.array([np.fmin.reduce(corners, (0, 1)), np.fmax.reduce(corners, (0, 1))])
