"""One target's part of the report, as JSON, for each segment of a batch."""

import math
from functools import cached_property

import numpy as np

from fastope.kernels import layout
from fastope.options.reporting import ReportOptions
from fastope.report.columns import Absent, Column, Json, counts, cut, numbers, objects, pairs
from fastope.report.estimates import ESTIMATES_ONLY, OPEN_RANGE, Estimates
from fastope.report.warnings import CROSSED, TRAINED, warnings_for
from fastope.stats import pac_bayes
from fastope.stats.diagnostics import Diagnostics, weight_histogram
from fastope.stats.intervals import Bounds, Interval, why_no_guarantee
from fastope.stats.means import Means
from fastope.stats.reasons import Reasons, Rule, first_reasons, unopposed
from fastope.stats.sums import Sums
from fastope.stats.verdicts import why_not_likely
from fastope.summary.terms import ESTIMATORS, PLAIN_ESTIMATORS

_NO_RANGE = "It needs a range with at least one finite end."
_SKIPPED = "The bound needs every row, and some were skipped."
_NOT_FULL = (
    "It needs a full log, with the logger's and the target's probabilities for every action."
)
_LOGGER_CROSSED = "Its ends cross, by chance or because rows are not independent."


class TargetReport:
    def __init__(self, sums: Sums, options: ReportOptions) -> None:
        self._sums, self._options, self._metric = sums, options, sums.metric
        self._means = Means(sums)
        self.diagnostics = Diagnostics(self._means)
        self._estimates = Estimates(self._means, self.diagnostics, options)
        self._whole = sums.settings.estimators is None

    @cached_property
    def bounds(self) -> Bounds:
        return Bounds(self._means, self.diagnostics.surplus_weight)

    def logging(self) -> list[Json]:
        """The logger's own result, from a metric's first target."""
        absent = Absent(self._sums.size)
        result = self._estimates.unsmoothed("logging", absent, "")
        if self._whole:
            rules = self._unguaranteed, (self._crosses("logger"), _LOGGER_CROSSED)
            result["interval"] = self._interval("logger", rules, absent)
        else:
            result["interval"] = absent.everywhere("interval", ESTIMATES_ONLY)
        result["absent"] = absent.column
        return objects(result)

    def target(self) -> list[Json]:
        sums, absent = self._sums, Absent(self._sums.size)
        names = sums.settings.estimators or (ESTIMATORS if sums.has_model else PLAIN_ESTIMATORS)
        estimates = {name: self._estimates.named(name, absent) for name in names}
        result: dict[str, Column] = {"estimates": objects(estimates)}
        shown = self._diagnostics()
        warnings = warnings_for(sums, self.diagnostics, shown)
        if self._whole:
            result |= self._comparison(absent) | self._smoothing_bound(absent)
            result["weights"] = self._weights()
            for at in self._crossed.nonzero()[0]:
                warnings[at].insert(0, CROSSED)
        else:
            for key in ("interval", "lift", "pac_bayes", "curve", "verdict"):
                result[key] = absent.everywhere(key, ESTIMATES_ONLY)
        result |= {"diagnostics": shown, "warnings": warnings, "absent": absent.column}
        return objects(result)

    def _diagnostics(self) -> list[Json]:
        sums, found = self._sums, self.diagnostics
        return objects(
            {
                "ess": numbers(found.ess),
                "mean_weight": numbers(found.mean_weight.value),
                "mean_weight_stderr": numbers(found.mean_weight.stderr, found.mean_weight.known),
                "max_weight": numbers(sums.tallies[layout.MAX_WEIGHT]),
                "max_weight_share": numbers(found.max_weight_share, sums.overlaps),
                "overlapping_rows": counts(sums.tallies[layout.OVERLAPPING]),
                "rewarded_rows": counts(sums.tallies[layout.REWARDED]),
                "unsupported_mass": numbers(found.unsupported_mass, sums.full),
            }
        )

    def _weights(self) -> Column:
        sizes, low, high, rows, weight = weight_histogram(self._sums)
        columns = numbers(low), numbers(high), counts(rows), numbers(weight)
        bins = [  # these are many, and a literal is twice as fast as `objects`
            {"low": low, "high": high, "rows": rows, "weight": weight}
            for low, high, rows, weight in zip(*columns, strict=True)
        ]
        return cut(bins, sizes)

    @cached_property
    def _unguaranteed(self) -> Reasons:
        return why_no_guarantee(self._sums)

    @cached_property
    def _intervals(self) -> dict[str, Interval]:
        return {} if all(self._unguaranteed) else self.bounds.intervals(self._options.delta)

    @cached_property
    def _crossed(self) -> np.ndarray:
        return (self._crosses("value") | self._crosses("lift")) & (not self._sums.trained)

    def _crosses(self, name: str) -> np.ndarray:
        if name not in self._intervals:
            return np.zeros(self._sums.size, bool)
        return self._intervals[name].crosses(self._metric) & unopposed(self._unguaranteed)

    def _comparison(self, absent: Absent) -> dict[str, Column]:
        """The guaranteed interval, the lift and the verdict."""
        sums, width = self._sums, abs(self._metric.unit)
        rules = (sums.trained, TRAINED), self._unguaranteed, (self._crossed, CROSSED)
        result = {"interval": self._interval("value", rules, absent)}
        lift = self._estimates.unsmoothed("lift", absent, "lift.")
        reasons = first_reasons(sums.size, *rules, (not self._metric.bounded, OPEN_RANGE))
        ends = _listed(self._intervals.get("lift"), -width, width, reasons)
        lift["interval"] = absent.unless("lift.interval", reasons, ends)
        result["lift"] = objects(lift)
        if sums.has_model:
            result["lift_dr"] = objects(self._estimates.unsmoothed("lift_dr", absent, "lift_dr."))
        return result | {"verdict": self._verdicts(lift, absent)}

    def _verdicts(self, lift: dict[str, Column], absent: Absent) -> Column:
        sums, unit = self._sums, self._metric.unit
        verdicts = [_verdict(ends, unit) for ends in lift["interval"]]
        may_be_likely = ~self._crossed & (not sums.notes.skipped_for_metric)
        likely = {
            at: verdict
            for at in may_be_likely.nonzero()[0].tolist()
            if not verdicts[at] and (verdict := _verdict(lift["ci"][at], unit))
        }
        if likely:
            rows = self._estimates.carrying_rows[layout.LOGGER]
            reasons = why_not_likely(self._means, self.diagnostics, rows, self._options.delta)
            for at, verdict in likely.items():
                if why := reasons[at]:
                    absent.column[at]["likely verdict"] = why
                else:
                    verdicts[at] = f"likely {verdict}"
        return [verdict or "undecided" for verdict in verdicts]

    def _interval(self, name: str, rules: tuple[Rule, ...], absent: Absent) -> Column:
        size, low, high = self._sums.size, self._metric.low, self._metric.high
        reasons = first_reasons(size, *rules, (math.isinf(low) and math.isinf(high), _NO_RANGE))
        if not self._metric.bounded:
            rule = unopposed(reasons), "The range is open on that side."
            absent.note("interval end", first_reasons(size, rule))
        ends = _listed(self._intervals.get(name), low, high, reasons)
        return absent.unless("interval", reasons, ends)

    def _smoothing_bound(self, absent: Absent) -> dict[str, Column]:
        """The α curve and the PAC-Bayes bound."""
        sums, curves, reasons = self._sums, self._curves(), self._why_no_bound()
        bounds: Column = [None] * sums.size
        if not all(reasons):
            terms, given = pac_bayes.terms(sums, pac_bayes.ALPHAS), unopposed(reasons)
            for at in given.nonzero()[0]:
                more = numbers(terms.bias[:, at]), numbers(terms.variance[:, at])
                for point, bias, variance in zip(curves[at], *more, strict=True):
                    point["bias"], point["variance"] = bias, variance
            bounds = self._bound(terms, given, absent)
        return {"pac_bayes": absent.unless("pac_bayes", reasons, bounds), "curve": curves}

    def _curves(self) -> list[Column]:
        sums, alphas = self._sums, pac_bayes.ALPHAS.tolist()
        grid = self._estimates.smoothing.grid("smoothed")
        values, stderrs, known = (part[::-1].T.ravel() for part in grid[1:])
        columns = numbers(values), numbers(stderrs, known & (not sums.clustered))
        points = [
            {"alpha": alpha, "value": value, "stderr": stderr}
            for alpha, value, stderr in zip(alphas * sums.size, *columns, strict=True)
        ]
        return cut(points, np.full(sums.size, len(alphas)))

    def _why_no_bound(self) -> Reasons:
        return first_reasons(
            self._sums.size,
            (self._sums.trained and not self._options.kl, TRAINED),
            (not self._metric.bounded, OPEN_RANGE),
            (~self._sums.full, _NOT_FULL),
            self._unguaranteed,
        )

    def _bound(self, terms: pac_bayes.Terms, given: np.ndarray, absent: Absent) -> Column:
        sums, options, metric, alphas = self._sums, self._options, self._metric, pac_bayes.ALPHAS
        if "smoothed" in options.parameters:
            alphas = np.array([options.parameters["smoothed"]])
            terms = pac_bayes.terms(sums, alphas)
        bound = pac_bayes.best_bound(terms, alphas, options.lam, options.kl, sums.n, options.delta)
        reasons = first_reasons(
            sums.size, (given & self._crossed, CROSSED), (given & (sums.skipped > 0), _SKIPPED)
        )
        ends = Interval(*(metric.origin + metric.unit * end for end in bound.ends))
        interval = _listed(ends, metric.low, metric.high, reasons)
        return objects(
            {
                "alpha": numbers(bound.alpha),
                "lam": numbers(bound.lam),
                "kl": [options.kl] * sums.size,
                "estimate": numbers(metric.origin + metric.unit * bound.estimate),
                "bias": numbers(bound.bias),
                "variance": numbers(bound.variance),
                "radius": numbers(abs(metric.unit) * (bound.deviation + bound.bias)),
                "interval": absent.unless("pac_bayes.interval", reasons, interval),
            }
        )


def _listed(ends: Interval | None, low: float, high: float, reasons: Reasons) -> Column:
    """In order and cut to [low, high], with None for an open end."""
    if ends is None:
        return [None] * len(reasons)
    given = unopposed(reasons)
    lows, highs = np.array([np.minimum(*ends), np.maximum(*ends)]).clip(low, high) + 0.0
    return pairs(numbers(lows, given & (low > -np.inf)), numbers(highs, given & (high < np.inf)))


def _verdict(ends: list[float] | None, unit: float) -> str | None:
    """What an interval for the lift says, if it excludes 0."""
    if not ends or ends[0] <= 0 <= ends[1]:
        return None
    return "better" if (ends[0] > 0) == (unit > 0) else "worse"
