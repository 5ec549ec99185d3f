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
from fastope.stats.sums import Sums

ALPHAS = HUNDREDTHS
LAMBDAS = 2.0 ** (-np.arange(64) / 2)
# Above the relative error of a sketch for the powers in the estimate and bias, and in the variance.
_ERROR, _VARIANCE_ERROR = 1e-9, 1e-8


class Terms(NamedTuple):
    """By α and segment."""

    estimate: np.ndarray
    bias: np.ndarray
    variance: np.ndarray


class Bound(NamedTuple):
    alpha: np.ndarray
    lam: np.ndarray
    estimate: np.ndarray
    bias: np.ndarray
    variance: np.ndarray
    deviation: np.ndarray  # ρ

    @property
    def ends(self) -> tuple[np.ndarray, np.ndarray]:
        """Not yet cut to [0, 1]."""
        half_width = self.deviation * (1 + _VARIANCE_ERROR) + self.estimate * _ERROR
        return self.estimate - half_width, self.estimate + half_width + self.bias + _ERROR


def deviation(variance: Any, lam: Any, kl: Any, n: Any, delta: float, choices: int) -> Any:
    """ρ, where `choices` counts the pairs of α and λ that could have been chosen."""
    first = kl + np.log(4 * np.sqrt(n) / delta)
    second = kl + np.log(4 * choices / delta)
    return np.sqrt(first / (2 * n)) + second / (n * lam) + lam * variance / 2


def terms(sums: Sums, alphas: np.ndarray) -> Terms:
    """For full logs with a bounded range."""
    alphas = alphas[:, None, None]
    present, moments = sums.sketch.aligned("propensity", PAIRED + 1)
    gains, squares = node_weights(moments[[FIRST, PAIRED]])
    powers = np.exp(-alphas * np.log(nodes(present)))
    present, moments = sums[ActionSketch.cells].aligned("propensity")
    logs, chances = np.log(nodes(present)), node_weights(moments[0])
    lost = sums.unsupported - integrals(np.expm1((1 - alphas) * logs), chances)
    spread = integrals(np.exp((1 - 2 * alphas) * logs), chances) + integrals(powers**2, squares)
    return Terms(integrals(powers, gains) / sums.n, np.maximum(lost, 0.0) / sums.n, spread / sums.n)


def best_bound(
    at: Terms, alphas: np.ndarray, lam: float | None, kl: float, n: np.ndarray, delta: float
) -> Bound:
    """The α, and λ unless it is given, with the highest estimate − ρ − bias."""
    lams, segments = LAMBDAS if lam is None else np.array([lam]), np.arange(n.size)
    choices = alphas.size * lams.size
    deviations = deviation(at.variance.T[..., None], lams, kl, n[:, None, None], delta, choices)
    scores = (at.estimate - at.bias).T[..., None] - deviations
    scores = scores[:, ::-1].reshape(n.size, -1)  # ties go to the largest α
    best = scores.max(1, keepdims=True)
    row, column = np.divmod((scores >= best - 1e-12 * (1 + abs(best))).argmax(1), lams.size)
    row = alphas.size - 1 - row
    estimate, bias, variance = (term[row, segments] for term in at)
    chosen = deviations[segments, row, column]
    return Bound(alphas[row], lams[column], estimate, bias, variance, chosen)
