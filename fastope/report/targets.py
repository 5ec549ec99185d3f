"""One target's part of the report, as JSON."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from fastope.kernels import layout
from fastope.report.options import ReportOptions
from fastope.report.warnings import CROSSED, TRAINED, warnings_for
from fastope.stats import pac_bayes
from fastope.stats.diagnostics import (
    MIN_CARRYING_ROWS,
    carrying_rows,
    diagnose,
    few_clusters_carry,
    is_full,
    weight_histogram,
)
from fastope.stats.estimate import Estimate
from fastope.stats.intervals import Interval, TargetBounds, logger_interval, why_no_guarantee
from fastope.stats.means import Means
from fastope.stats.smoothing import Smoothing
from fastope.stats.sums import Sums
from fastope.stats.verdicts import guaranteed_verdict, likely_verdict, why_not_likely
from fastope.summary.terms import ESTIMATORS, PLAIN_ESTIMATORS, TERMS

Json = dict[str, Any]
_OPEN_RANGE = "It needs a range with two finite ends."
_NO_RANGE = "It needs a range with at least one finite end."
_NO_OVERLAP = "The target plays none of the logged actions."
_SKIPPED = "The bound needs every row, and some were skipped."
_ESTIMATES_ONLY = "Only the named estimators were computed."
# Each unsmoothed statistic, and the one whose carrying rows decide if it gets a normal interval.
_UNSMOOTHED = {
    "ips": (layout.IPS, layout.IPS),
    "snips": (layout.SNIPS, layout.SNIPS),
    "dm": (layout.DM, None),
    "dr": (layout.DR, layout.SNIPS),
    "sndr": (None, layout.SNIPS),
    "lift": (layout.LIFT, layout.LIFT),
    "lift_dr": (layout.LIFT_DR, layout.SNIPS),
    "logging": (layout.LOGGER, layout.LOGGER),
}


class TargetReport:
    """Whatever is left out gets its reason in `absent`, under its path in the JSON."""

    def __init__(self, sums: Sums, options: ReportOptions) -> None:
        self._sums, self._options, self._metric = sums, options, sums.metric
        self._means = Means(sums)
        self._smoothing = Smoothing(self._means)
        self._diagnostics = diagnose(self._means)
        self._whole = sums.settings.estimators is None
        self._trained = sums.trained
        self._crossed = False
        self._absent: dict[str, str] = {}
        self.bounds = TargetBounds(sums, self._diagnostics.surplus_weight)

    def logging(self) -> Json:
        """The logger's own result, from a metric's first target."""
        result = self._unsmoothed("logging")
        why = why_no_guarantee(self._sums) if self._whole else _ESTIMATES_ONLY
        ends = None if why else logger_interval(self._sums, self._options.delta)
        if ends and ends.crosses(self._metric):
            ends, why = None, "Its ends cross, by chance or because rows are not independent."
        result["interval"] = self._listed(ends, "logging.interval", why)
        absent = {path.removeprefix("logging."): why for path, why in self._absent.items()}
        self._absent = {}
        return result | {"absent": absent}

    def target(self) -> Json:
        names = self._sums.settings.estimators or (
            ESTIMATORS if self._sums.has_model else PLAIN_ESTIMATORS
        )
        result: Json = {"estimates": {name: self._estimate(name) for name in names}}
        if self._whole:
            result |= self._comparison() | self._smoothing_bound()
            result["weights"] = weight_histogram(self._sums)
        else:
            left_out = ("interval", "lift", "pac_bayes", "curve", "verdict")
            result |= {key: self._none(key, _ESTIMATES_ONLY) for key in left_out}
        warnings = [CROSSED] * self._crossed + list(warnings_for(self._sums, self._diagnostics))
        result |= {"diagnostics": self._diagnostics._asdict(), "warnings": warnings}
        return result | {"absent": self._absent}

    def _none(self, path: str, why: str) -> Any:
        self._absent[path] = why

    def _estimate(self, name: str) -> Json | None:
        if name in ("snips", "sndr") and not self._sums.overlaps:
            return self._none(name, _NO_OVERLAP)
        if name == "ls" and not self._metric.bounded:
            return self._none(name, _OPEN_RANGE)
        if name not in TERMS:
            return self._unsmoothed(name)
        options = self._options
        given = options.parameters.get(name)
        parameter, estimate = self._smoothing.estimate(
            name, given, options.selection, options.delta
        )
        why = "Its terms vary too little for the summary to measure."
        if self._sums.clustered and name not in self._sums.settings.fixed:
            why = "Under clusters, its parameter must be given before the log is read."
        return self._with_stderr(name, estimate, why) | {TERMS[name].parameter: parameter}

    def _unsmoothed(self, name: str) -> Json:
        statistic, carrier = _UNSMOOTHED[name]
        estimate = self._means.sndr() if statistic is None else self._means.estimate(statistic)
        result = self._with_stderr(name, estimate, "It needs two clusters or more.")
        if carrier is None:
            return result
        if why := self._why_no_ci(estimate, carrier):
            return result | {"ci": self._none(f"{name}.ci", why)}
        reach = estimate.reach(self._options.delta)
        return result | {"ci": [estimate.value - reach, estimate.value + reach]}

    def _with_stderr(self, name: str, estimate: Estimate, why: str) -> Json:
        if estimate.stderr is None:
            self._none(f"{name}.stderr", "It needs two rows or more." if self._sums.n < 2 else why)
        return {"value": estimate.value, "stderr": estimate.stderr}

    def _why_no_ci(self, estimate: Estimate, carrier: int) -> str | None:
        if not self._whole:
            return _ESTIMATES_ONLY
        if carrier != layout.LOGGER and (self._trained or not self._sums.overlaps):
            return TRAINED if self._trained else _NO_OVERLAP
        if not estimate.stderr:
            return "There is no spread to build a normal interval on."
        rows = carrying_rows(self._means, carrier)
        if rows < MIN_CARRYING_ROWS * (1 - 1e-9):
            return (
                f"In effect only {math.floor(rows + 1e-6)} rows carry the estimate, and a normal "
                f"interval needs {MIN_CARRYING_ROWS}."
            )
        of_logger = carrier == layout.LOGGER
        if few_clusters_carry(
            self._means, layout.BUCKET_LOGGER if of_logger else layout.BUCKET_IPS
        ):
            return "Too few of the clusters carry the estimate."
        typical = math.sqrt(self._means.squares(layout.LOGGER, 0.0) / self._sums.n)
        if (
            not of_logger
            and 3 * typical * (self._diagnostics.unsupported_mass or 0) > estimate.stderr
        ):
            return "The estimate leaves out actions that the logger never plays."
        return None

    def _comparison(self) -> Json:
        """The guaranteed interval, the lift and the verdict."""
        metric, delta = self._metric, self._options.delta
        why = TRAINED if self._trained else why_no_guarantee(self._sums)
        value = None if why else self.bounds.value(delta)
        lift = None if why or not metric.bounded else self.bounds.lift(delta)
        if any(ends and ends.crosses(metric) for ends in (value, lift)):
            value, lift, why, self._crossed = None, None, CROSSED, True
        result: Json = {"interval": self._listed(value, "interval", why)}
        result["lift"] = self._unsmoothed("lift")
        result["lift"]["interval"] = (
            _cut(lift, -abs(metric.unit), abs(metric.unit))
            if lift
            else self._none("lift.interval", why or _OPEN_RANGE)
        )
        if self._sums.has_model:
            result["lift_dr"] = self._unsmoothed("lift_dr")
        verdict = lift and guaranteed_verdict(lift, metric.unit)
        return result | {"verdict": verdict or self._likely(result["lift"]["ci"]) or "undecided"}

    def _likely(self, ci: list[float] | None) -> str | None:
        if not ci or ci[0] <= 0 <= ci[1] or self._crossed or self._sums.notes.skipped_for_metric:
            return None
        why = why_not_likely(self._means, self._diagnostics, self._options.delta)
        return self._none("likely verdict", why) if why else likely_verdict(self._means)

    def _listed(self, ends: Interval | None, path: str, why: str | None) -> Any:
        if ends is None or not any(map(math.isfinite, ends)):
            return self._none(path, why or _NO_RANGE)
        if not self._metric.bounded:
            self._none(f"{path} end", "The range is open on that side.")
        return _cut(ends, self._metric.low, self._metric.high)

    def _smoothing_bound(self) -> Json:
        """The α curve and the PAC-Bayes bound."""
        alphas, values, stderrs = (part[::-1].tolist() for part in self._smoothing.grid("smoothed"))
        known = not self._sums.clustered
        curve = [
            {"alpha": alpha, "value": value, "stderr": stderr if known and stderr >= 0 else None}
            for alpha, value, stderr in zip(alphas, values, stderrs, strict=True)
        ]
        if why := self._why_no_bound():
            return {"pac_bayes": self._none("pac_bayes", why), "curve": curve}
        terms = pac_bayes.terms(self._sums, pac_bayes.ALPHAS)
        for point, bias, variance in zip(
            curve, terms.bias.tolist(), terms.variance.tolist(), strict=True
        ):
            point.update(bias=bias, variance=variance)
        return {"pac_bayes": self._bound(terms), "curve": curve}

    def _why_no_bound(self) -> str | None:
        if self._trained and not self._options.kl:
            return TRAINED
        if not self._metric.bounded:
            return _OPEN_RANGE
        if not is_full(self._sums):
            return (
                "It needs a full log, with the logger's and the target's probabilities for "
                "every action."
            )
        return why_no_guarantee(self._sums)

    def _bound(self, terms: pac_bayes.Terms) -> Json:
        options, metric, alphas = self._options, self._metric, pac_bayes.ALPHAS
        if "smoothed" in options.parameters:
            alphas = np.array([options.parameters["smoothed"]])
            terms = pac_bayes.terms(self._sums, alphas)
        n = self._sums.n
        bound = pac_bayes.best_bound(terms, alphas, options.lam, options.kl, n, options.delta)
        ends = _cut(
            (metric.origin + metric.unit * end for end in bound.ends), metric.low, metric.high
        )
        why = CROSSED if self._crossed else _SKIPPED if self._sums.skipped else None
        return {
            "alpha": bound.alpha,
            "lam": bound.lam,
            "kl": options.kl,
            "estimate": metric.origin + metric.unit * bound.estimate,
            "bias": bound.bias,
            "variance": bound.variance,
            "radius": abs(metric.unit) * (bound.deviation + bound.bias),
            "interval": self._none("pac_bayes.interval", why) if why else ends,
        }


def _cut(ends: Iterable[float], low: float, high: float) -> list[float | None]:
    inside = sorted(min(max(end, low), high) + 0.0 for end in ends)
    return [end if math.isfinite(end) else None for end in inside]
