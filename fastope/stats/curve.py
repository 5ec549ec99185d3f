"""The α curve and the PAC-Bayes bound, as results."""

import numpy as np

from fastope.options.reporting import ReportOptions
from fastope.stats import pac_bayes
from fastope.stats.bounds.guarantees import Guarantees, listed
from fastope.stats.bounds.intervals import Interval
from fastope.stats.columns import Absent, Column, finite, numbers
from fastope.stats.estimates.smoothing import Smoothing
from fastope.stats.reasons import CROSSED, OPEN_RANGE, first_reasons, unopposed
from fastope.stats.results import CurvePoint, PacBayes, Rows, results
from fastope.stats.slots import SlotSmoothing
from fastope.stats.sums import Sums

_SKIPPED = "The bound needs every row, and some were skipped."
_NOT_INDEPENDENT = "It needs independent rows, without clusters or sampling weights."
_NOT_FULL = (
    "It needs a full log, with the logger's and the target's probabilities for every action."
)


def curve_and_bound(
    sums: Sums,
    smoothing: Smoothing | SlotSmoothing,
    guarantees: Guarantees,
    options: ReportOptions,
    absent: Absent,
) -> dict[str, Column]:
    reasons = first_reasons(
        sums.size,
        (sums.trained and not options.kl, sums.seen[1]),
        (not sums.metric.bounded, OPEN_RANGE),
        (~sums.full, _NOT_FULL),
        (sums.clustered or sums.any_downsampled, _NOT_INDEPENDENT),
        guarantees.broken_assumption,
        sums.plain_is_biased,
    )
    if why := sums.settings.traits.why_no_propensities:
        return {name: absent.everywhere(name, why) for name in ("pac_bayes", "curve")}
    alphas, values, stderrs, known = (part[::-1] for part in smoothing.grid("smoothed"))
    columns = [alphas, finite(values), finite(stderrs, known & (not sums.clustered))]
    bounds: Column = [None] * sums.size
    if not all(reasons):
        terms, given = pac_bayes.terms(sums, pac_bayes.ALPHAS), unopposed(reasons)
        columns += [finite(terms.bias, given), finite(terms.variance, given)]
        bounds = _bounds(sums, terms, guarantees, given, options, absent)
    curves = [Rows(CurvePoint, table) for table in np.array(columns).T]
    return {"pac_bayes": absent.unless("pac_bayes", reasons, bounds), "curve": curves}


def _bounds(
    sums: Sums,
    terms: pac_bayes.Terms,
    guarantees: Guarantees,
    given: np.ndarray,
    options: ReportOptions,
    absent: Absent,
) -> Column:
    metric, alphas = sums.metric, pac_bayes.ALPHAS
    if "smoothed" in options.parameters:
        alphas = np.array([options.parameters["smoothed"]])
        terms = pac_bayes.terms(sums, alphas)
    bound = pac_bayes.best_bound(terms, alphas, options.lam, options.kl, sums.n, options.delta)
    reasons = first_reasons(
        sums.size, guarantees.failed, (guarantees.crossed, CROSSED), (sums.skipped > 0, _SKIPPED)
    )
    reasons = [why if has_bound else None for why, has_bound in zip(reasons, given, strict=True)]
    absent.note("pac_bayes.interval", reasons)
    interval = Interval(*(metric.origin + metric.unit * end for end in bound.ends))
    return results(
        PacBayes,
        alpha=numbers(bound.alpha),
        lam=numbers(bound.lam),
        kl=[options.kl] * sums.size,
        estimate=numbers(metric.origin + metric.unit * bound.estimate),
        bias=numbers(bound.bias),
        variance=numbers(bound.variance),
        radius=numbers(abs(metric.unit) * (bound.deviation + bound.bias)),
        interval=listed(interval, metric.low, metric.high, reasons),
    )
