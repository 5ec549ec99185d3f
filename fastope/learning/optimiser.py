"""Maximises an objective over a linear policy's mean and σ, and over α and λ, by L-BFGS."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import minimize

from fastope.kernels.choice import Grid, Payoffs
from fastope.kernels.sweeps import sweep_actions, sweep_candidates
from fastope.learning.blocks import Block
from fastope.learning.objectives import Hyperparameters, Imitation, Objective
from fastope.learning.passes import Passes
from fastope.learning.setup import Setup
from fastope.policies.linear import FAMILIES, LinearPolicy, require_size
from fastope.stats.pac_bayes import LAMBDAS

IMITATION_PASSES = 20
_WHITENED_FEATURES = 2048  # beyond which features are only scaled
_TINY = 1e-30


class Point(NamedTuple):
    mean: np.ndarray
    sigma: float
    hyper: Hyperparameters


class Slopes(NamedTuple):
    mean: np.ndarray
    log_sigma: float
    alpha: float
    log_lam: float


def divergence(mean: np.ndarray, sigma: float, prior: LinearPolicy) -> float:
    """KL(N(mean, σ² I) ‖ N(prior.mean, prior.sigma² I))."""
    log_ratio = 2 * math.log(sigma / prior.sigma)
    distance = np.square((mean - prior.mean) / prior.sigma).sum()
    return float(distance + mean.size * (math.expm1(log_ratio) - log_ratio)) / 2


def second_moments(features: np.ndarray) -> np.ndarray:
    """Of a sample: the whole matrix, or its diagonal if that would be large."""
    rows = max(len(features), 1)
    if features.shape[1] > _WHITENED_FEATURES:
        return np.einsum("ij,ij->j", features, features, dtype=float) / rows + 1 / rows**2
    moments = (features.T @ features).astype(float) / rows
    # A direction that the sample happens to lack is not flat.
    return moments + np.eye(len(moments)) * (0.3 / rows / len(moments) ** 0.5 + 1e-7)


@dataclass(frozen=True)
class Problem:
    objective: Objective
    prior: LinearPolicy  # of the family to be learned
    passes: Passes
    moments: np.ndarray  # the features' `second_moments`
    penalty: float = 1.0  # the weight on KL

    def start(self) -> Point:
        return Point(self.prior.mean, self.prior.sigma, self.objective.start())

    def measure(self, point: Point) -> tuple[np.ndarray, np.ndarray]:
        """One pass: the means of the objective's `Form` and of the Laplacian, and the gradient."""
        grid, unit = self.prior.integration(len(point.mean), point.sigma, fine=False)
        order, gradient = self.prior.encoding.order, np.empty_like(point.mean)
        weights = (point.mean[:, order] / unit).astype(np.float32, "C")
        means = self.passes.mean(_block_sums, self.objective, point.hyper, weights, grid)
        means = means + np.zeros(4 + weights.size)
        gradient[:, order] = means[4:].reshape(weights.shape) / unit
        return means[:4], gradient

    def evaluate(self, point: Point) -> tuple[float, Slopes]:
        (mean, by_alpha, by_log_lam, laplacian), gradient = self.measure(point)
        if self.prior.family == "gaussian":  # the policy depends on mean/σ alone
            by_log_sigma = -float((gradient * point.mean).sum())
        else:  # by the heat equation
            by_log_sigma = point.sigma**2 * laplacian
        kl = divergence(point.mean, point.sigma, self.prior)
        value, per_mean, per_kl, per_log_lam = self.partials(mean, kl, point.hyper.lam)
        return value, Slopes(
            per_mean * gradient + per_kl / self.prior.sigma**2 * (point.mean - self.prior.mean),
            per_mean * by_log_sigma
            + per_kl * gradient.size * ((point.sigma / self.prior.sigma) ** 2 - 1),
            per_mean * by_alpha,
            per_mean * by_log_lam + per_log_lam,
        )

    def partials(self, mean: float, kl: float, lam: float) -> tuple[float, ...]:
        """The value and its derivatives in the mean, KL and ln λ, by the complex step."""
        steps = 1j * _TINY * np.eye(3)
        values = self.objective.value(
            mean + steps[0], self.penalty * (kl + steps[1]), lam * (1 + steps[2])
        )
        return (float(values[0].real), *(values.imag / _TINY))


def linear_start(setup: Setup) -> tuple[LinearPolicy, np.ndarray]:
    """The given prior or one of zeros, in the form of the policy to be; and sampled features."""
    assert setup.actions is not None
    given, encoding, rows = setup.settings.prior, setup.encoding, setup.sample.rows
    require_size(len(setup.actions), encoding.width)
    mean = given.mean if given else np.zeros((len(setup.actions), encoding.width))
    family, sigma = FAMILIES[setup.settings.family], given.sigma if given else 1.0
    kept = np.arange(0, rows, max(1, rows * encoding.width // 2**21))
    sample = encoding.features(setup.sample.contexts, kept, np.float32)
    return family(mean, sigma, actions=setup.actions, encoding=encoding), sample


def imitate_logger(problem: Problem, advance: Callable[[float], None]) -> LinearPolicy:
    problem = replace(problem, objective=Imitation(problem.passes.events), penalty=0.1)
    point = maximise(problem, problem.start(), IMITATION_PASSES, advance, 5e-3)
    return problem.prior.with_mean(point.mean)


def maximise(
    problem: Problem,
    start: Point,
    max_passes: int,
    advance: Callable[[float], None],
    tolerance: float,
    *,
    fit_sigma: bool = False,
) -> Point:
    """The best point seen, once the last few passes add under `tolerance` of the whole gain."""
    space = _Space(problem, start, fit_sigma)
    best, values = start, list[float]()  # the best value after each pass

    def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best
        point = space.point(x)
        value, slopes = problem.evaluate(point)
        improves = not values or value > values[-1]
        best = point if improves else best
        values.append(value if improves else values[-1])
        advance(1)
        if len(values) >= max_passes or _stalled(values, tolerance):
            raise _Done
        return _tamed(-value, -space.gradient(x, slopes))

    with suppress(_Done):
        minimize(loss, space.origin, jac=True, method="L-BFGS-B", options={"ftol": 0, "gtol": 0})
    advance(max_passes - len(values))
    return best


def _stalled(values: list[float], tolerance: float) -> bool:
    if len(values) <= 8:
        return False
    # A hopeless start must not make every later gain look small.
    gain = values[-1] - max(values[0], values[-1] - 1)
    # A line search can spend a few passes without any gain, and then go on well.
    recent = 4 if len(set(values[-4:])) == 4 else 7
    return values[-1] - values[-recent] <= tolerance * gain


class _Done(Exception):
    """SciPy checks its own limit on evaluations only between iterations."""


def _tamed(loss: float, gradient: np.ndarray) -> tuple[float, np.ndarray]:
    """A tiny propensity can make the loss 1e50. Its logarithm has the same minimum."""
    if loss <= 2:
        return loss, gradient
    return 2 + math.log(loss - 1), gradient / (loss - 1)


class _Space:
    """Coordinates around a start in which the objective's curvature is roughly 1 everywhere.

    Those of ln σ, α and ln λ that are free come first, each kept in range as low + span · sin²(θ).
    L-BFGS-B's own bounds would cost time in Python for each of the weights, which have none.
    """

    def __init__(self, problem: Problem, start: Point, fit_sigma: bool) -> None:
        self.start, prior, moments = start, problem.prior, problem.moments
        # The pull of the prior, at a typical mean and KL.
        pull = abs(problem.partials(0.5, 100.0, start.hyper.lam)[2])
        unit = start.sigma if prior.family == "gaussian" else 1.0
        curvature = moments * (0.2 / len(start.mean) / unit**2)
        if moments.ndim == 1:
            self.root = np.sqrt(curvature + pull / prior.sigma**2)
        else:
            curvature[np.diag_indices_from(curvature)] += pull / prior.sigma**2
            self.root = cholesky(curvature, lower=True, check_finite=False)
        widest = min(3 * prior.sigma, prior.max_sigma)
        sigmas = math.log(prior.sigma) - 5, math.log(widest), math.log(start.sigma)
        ranges = [  # each with its start and its curvature
            (*sigmas, 2 * pull * start.mean.size + 0.1),
            (0.0, 1.0, start.hyper.alpha, 1.0),
            (math.log(min(LAMBDAS)), 0.0, math.log(start.hyper.lam), 0.05),
        ]
        free_hyper = problem.objective.free_hyper()
        self.free = np.array([fit_sigma, "alpha" in free_hyper, "lam" in free_hyper])
        self.low, high, first, stiffness = np.array(ranges)[self.free].T
        self.span = high - self.low
        self.angle = np.arcsin(np.sqrt(np.clip((first - self.low) / self.span, 0.01, 0.99)))
        self.scale = np.sqrt(stiffness) * self.span * np.sin(2 * self.angle)
        self.origin = np.zeros(self.low.size + start.mean.size)

    def point(self, x: np.ndarray) -> Point:
        start, (turns, step), scalars = self.start, np.split(x, [self.low.size]), np.zeros(3)
        scalars[self.free] = self.low + self.span * np.sin(self.angle + turns / self.scale) ** 2
        found = math.exp(scalars[0]), scalars[1], math.exp(scalars[2])
        sigma, alpha, lam = np.where(self.free, found, (start.sigma, *start.hyper)).tolist()
        mean = start.mean + self._solve(step.reshape(start.mean.shape), "T")
        return Point(mean, sigma, Hyperparameters(alpha, lam))

    def gradient(self, x: np.ndarray, slopes: Slopes) -> np.ndarray:
        angles = self.angle + x[: self.low.size] / self.scale
        turns = np.array(slopes[1:])[self.free] * self.span * np.sin(2 * angles) / self.scale
        return np.append(turns, self._solve(slopes.mean, "N"))

    def _solve(self, rows: np.ndarray, transpose: str) -> Any:
        if self.root.ndim == 1:
            return rows / self.root
        return solve_triangular(self.root, rows.T, transpose, lower=True, check_finite=False).T


def _block_sums(
    objective: Objective,
    hyper: Hyperparameters,
    weights: np.ndarray,
    grid: Grid | None,
    block: Block,
) -> np.ndarray:
    form, (features, offered) = objective.form(block, hyper), block.encoded
    if form.terms.every is not None:
        payoffs = form.terms.every * block.row_weights[:, None]
    else:
        payoffs = np.empty((0, np.diff(offered.offsets).max() if offered else len(weights)))
    payoff, sums = form.terms.logged * block.row_weights, np.zeros(4 + weights.size)
    bend = np.zeros_like(payoff) if form.bend is None else form.bend
    logged, chances = np.empty_like(payoff), np.empty_like(payoffs)
    rows = Payoffs(block.action, payoff, bend, payoffs, logged, chances)
    gradient = sums[4:].reshape(weights.shape)
    if offered:
        sums[3] = sweep_candidates(features, offered, weights, grid, rows, gradient)
    else:
        sums[3] = sweep_actions(features, weights, grid, rows, gradient)
    if form.bend is not None:
        logged = np.log1p(bend * logged) / bend
    for i, each in enumerate(form[:3]):
        if each is not None:
            sums[i] = each.total(block, chances, logged)
    return sums
