"""The PAC-Bayes bound for exponential smoothing (Aouali, Brunel, Rohde and Korba, 2023).

On gains in [0, 1], with probability 1 − δ and for all posteriors at once, the value lies in
[estimate − ρ, estimate + ρ + bias].
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastope.kernels import layout
from fastope.stats import panels
from fastope.stats.sums import Sums
from fastope.summary.terms import HUNDREDTHS

ALPHAS = HUNDREDTHS
LAMBDAS = 2.0 ** (-np.arange(64) / 2)
# Above the relative error of a sketch for the powers in the estimate and bias, and in the variance.
_ERROR, _VARIANCE_ERROR = 1e-9, 1e-8


class Terms(NamedTuple):
    """One value for each α."""

    estimate: np.ndarray
    bias: np.ndarray
    variance: np.ndarray


class Bound(NamedTuple):
    alpha: float
    lam: float
    estimate: float
    bias: float
    variance: float
    deviation: float  # ρ

    @property
    def ends(self) -> tuple[float, float]:
        """Not yet cut to [0, 1]."""
        reach = self.deviation * (1 + _VARIANCE_ERROR) + self.estimate * _ERROR
        return self.estimate - reach, self.estimate + reach + self.bias + _ERROR


def deviation(variance: Any, lam: Any, kl: Any, n: float, delta: float, choices: int) -> Any:
    """ρ, where `choices` counts the pairs of α and λ that could have been chosen."""
    first = kl + math.log(4 * math.sqrt(n) / delta)
    second = kl + math.log(4 * choices / delta)
    return np.sqrt(first / (2 * n)) + second / (n * lam) + lam * variance / 2


def terms(sums: Sums, alphas: np.ndarray) -> Terms:
    """For a full log with a bounded range."""
    present, lanes = sums.aligned(layout.PROPENSITY, layout.PROPENSITY + layout.PAIRED)
    gains, squares = panels.node_weights(lanes).reshape(2, -1)
    powers = np.exp(-alphas[:, None] * np.log(panels.nodes(present)))
    actions = sums.channel(layout.ACTIONS)
    logs, chances = np.log(panels.nodes(actions.panels)), panels.node_weights(actions.lanes)
    lost = _dot(-np.expm1((1 - alphas[:, None]) * logs), chances) + sums.tallies[layout.UNSUPPORTED]
    spread = _dot(np.exp((1 - 2 * alphas[:, None]) * logs), chances) + _dot(powers**2, squares)
    return Terms(_dot(powers, gains) / sums.n, np.maximum(lost, 0.0) / sums.n, spread / sums.n)


def best_bound(
    at: Terms, alphas: np.ndarray, lam: float | None, kl: float, n: float, delta: float
) -> Bound:
    """The α, and λ unless it is given, with the highest estimate − ρ − bias."""
    lams = LAMBDAS if lam is None else np.array([lam])
    deviations = deviation(at.variance[:, None], lams, kl, n, delta, alphas.size * lams.size)
    scores = ((at.estimate - at.bias)[:, None] - deviations)[::-1]  # ties go to the largest α
    row, column = np.argwhere(scores >= scores.max() - 1e-12 * (1 + abs(scores.max())))[0]
    row = alphas.size - 1 - row
    chosen = (alphas[row], lams[column], *(term[row] for term in at), deviations[row, column])
    return Bound(*map(float, chosen))


def _dot(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return np.einsum("ij,j->i", matrix, vector)
