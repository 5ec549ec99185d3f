"""The PAC-Bayes bound for exponential smoothing (Aouali, Brunel, Rohde and Korba, 2023).

On gains in [0, 1], with probability 1 − δ and for all posteriors at once, the value lies in
[estimate − ρ, estimate + ρ + bias].
"""

from typing import Any, NamedTuple

import numpy as np

from fastope.accumulators.sketches import ActionSketch
from fastope.accumulators.smoothing_terms import HUNDREDTHS
from fastope.kernels.layout import FIRST, PAIRED
from fastope.stats.bins import integrals, node_weights, nodes
from fastope.stats.columns import Absent, Column, Interval, finite, numbers
from fastope.stats.estimates.smoothing import Smoothing
from fastope.stats.reasons import OPEN_RANGE, Reasons, first_reasons, unopposed
from fastope.stats.results import CurvePoint, PacBayes, Rows, results
from fastope.stats.sums import Sums

ALPHAS = HUNDREDTHS
LAMBDAS = 2.0 ** (-np.arange(64) / 2)
# Above the relative error of a sketch for the powers in the estimate and bias, and in the variance.
_ERROR, _VARIANCE_ERROR = 1e-9, 1e-8

_SKIPPED = "The bound needs every row, and some were skipped."
_NOT_INDEPENDENT = "It needs independent rows, without clusters or sampling weights."
_NOT_FULL = (
    "It needs a full log, with the logger's and the target's probabilities for every action."
)


class _Terms(NamedTuple):
    """By α and entry."""

    estimate: np.ndarray
    bias: np.ndarray
    variance: np.ndarray


def deviation(variance: Any, lam: Any, kl: Any, n: Any, delta: float, choices: int) -> Any:
    """ρ, where `choices` counts the pairs of α and λ that could have been chosen."""
    first = kl + np.log(4 * np.sqrt(n) / delta)
    second = kl + np.log(4 * choices / delta)
    return np.sqrt(first / (2 * n)) + second / (n * lam) + lam * variance / 2


def curve_and_bound(
    sums: Sums, smoothing: Smoothing, broken: Reasons, doubts: Reasons, absent: Absent
) -> dict[str, Column]:
    """`broken` rules out the bound, and `doubts` its interval."""
    if why := sums.settings.traits.why_no_propensities:
        return {name: absent.everywhere(name, why) for name in ("pac_bayes", "curve")}
    reasons = first_reasons(
        sums.size,
        None if sums.batch.options.kl else sums.why_seen,
        (not sums.metric.bounded, OPEN_RANGE),
        (~sums.full, _NOT_FULL),
        (sums.clustered or sums.any_downsampled, _NOT_INDEPENDENT),
        broken,
        sums.plain_is_biased,
    )
    alphas, values, stderrs, known = (part[::-1] for part in smoothing.curve("smoothed"))
    columns = [alphas, finite(values), finite(stderrs, known)]
    bounds: Column = [None] * sums.size
    if not all(reasons):
        terms, given = _terms(sums, ALPHAS), unopposed(reasons)
        columns += [finite(terms.bias, given), finite(terms.variance, given)]
        bounds = _best_bounds(sums, terms, doubts, absent)
    return {
        "pac_bayes": absent.unless("pac_bayes", reasons, bounds, "interval"),
        "curve": [Rows(CurvePoint, table) for table in np.array(columns).T],
    }


def _terms(sums: Sums, alphas: np.ndarray) -> _Terms:
    """For full logs with a bounded range."""
    alphas = alphas[:, None, None]
    present, moments = sums.sketch.aligned("propensity", PAIRED + 1)
    gains, squares = node_weights(moments[[FIRST, PAIRED]])
    powers = np.exp(-alphas * np.log(nodes(present)))
    present, moments = sums[ActionSketch.cells].aligned("propensity")
    logs, chances = np.log(nodes(present)), node_weights(moments[0])
    lost = sums.unsupported - integrals(np.expm1((1 - alphas) * logs), chances)
    spread = integrals(np.exp((1 - 2 * alphas) * logs), chances) + integrals(powers**2, squares)
    return _Terms(
        integrals(powers, gains) / sums.n, np.maximum(lost, 0.0) / sums.n, spread / sums.n
    )


def _best_bounds(sums: Sums, terms: _Terms, doubts: Reasons, absent: Absent) -> list[PacBayes]:
    """At the α and λ, unless they are given, with the highest estimate − ρ − bias."""
    metric, options = sums.metric, sums.batch.options
    alphas, kl, delta = ALPHAS, options.kl, options.delta
    if "smoothed" in options.parameters:
        alphas = np.array([options.parameters["smoothed"]])
        terms = _terms(sums, alphas)
    choices = alphas.size * (1 if options.lam else LAMBDAS.size)
    # ρ is a / λ + b λ and a constant, so the best λ is the nearest to √(a / b) in octaves.
    ranks = np.log2(terms.variance * sums.n / (2 * (kl + np.log(4 * choices / delta))))
    ranks = np.fmin(np.fmax(ranks.round(), 0), LAMBDAS.size - 1).astype(np.intp)
    lams = np.full(ranks.shape, options.lam) if options.lam else LAMBDAS[ranks]
    deviations = deviation(terms.variance, lams, kl, sums.n, delta, choices)
    scores = (terms.estimate - terms.bias - deviations)[::-1]  # ties go to the largest α
    best = scores.max(0)
    chosen = alphas.size - 1 - (scores >= best - 1e-12 * (1 + abs(best))).argmax(0)
    at = chosen, np.arange(sums.size)
    estimate, bias, variance, lam, rho = (each[at] for each in (*terms, lams, deviations))
    radius = rho * (1 + _VARIANCE_ERROR) + estimate * _ERROR
    gains = np.array([estimate - radius, estimate + radius + bias + _ERROR])
    ends = np.sort(metric.origin + metric.unit * gains, 0).clip(metric.low, metric.high) + 0.0
    reasons = first_reasons(sums.size, doubts, (sums.skipped > 0, _SKIPPED))
    return results(
        PacBayes,
        alpha=numbers(alphas[chosen]),
        lam=numbers(lam),
        kl=[kl] * sums.size,
        estimate=numbers(metric.origin + metric.unit * estimate),
        bias=numbers(bias),
        variance=numbers(variance),
        radius=numbers(abs(metric.unit) * (rho + bias)),
        interval=Interval.unless(reasons, ends).column(absent, "pac_bayes.interval"),
    )
