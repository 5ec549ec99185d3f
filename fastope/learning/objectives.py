"""What training maximises.

Each objective is a function of KL and of one mean over the rows. A row's term is linear in the
policy's probabilities or, for `advantage`, a function of the logged action's alone, so one kernel
gives every gradient. `value` takes complex numbers too, which is how it is differentiated.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from fastope.kernels.layout import MIN_PROPENSITY
from fastope.learning.blocks import Block
from fastope.stats.pac_bayes import ALPHAS, LAMBDAS, deviation

REWARD_MODEL = "reward-model"  # in a result, where scores were fitted to the reward itself


class Hyperparameters(NamedTuple):
    alpha: float = 1.0
    lam: Any = 1.0


class Terms(NamedTuple):
    """Σ logged · t + Σ every · π over a block, where t is the chance of the logged action."""

    logged: np.ndarray
    every: np.ndarray | None = None

    def total(self, block: Block, chances: np.ndarray, logged: np.ndarray) -> float:
        rows = self.logged * logged
        if self.every is not None:
            rows += np.einsum("ik,ik->i", self.every, chances)
        return float((rows * block.row_weights).sum())


class Form(NamedTuple):
    """A block's terms, and those of their derivatives in α and λ if they depend on them."""

    terms: Terms
    by_alpha: Terms | None = None
    by_log_lam: Terms | None = None
    bend: np.ndarray | None = None  # turns t into ln(1 + bend t)/bend


@dataclass(frozen=True)
class Objective:
    n: float

    name: ClassVar[str]
    hyper: ClassVar[tuple[str, ...]] = ()
    needs_logger: ClassVar[bool] = False
    rewarded_only: ClassVar[bool] = False  # whether a row without gain adds nothing
    # The weights on KL that validation chooses among, strongest first.
    penalties: ClassVar[tuple[float, ...]] = (100.0, 20.0, 4.0, 0.5, 0.05)

    def form(self, block: Block, hyper: Hyperparameters) -> Form:
        raise NotImplementedError

    def value(self, mean: Any, kl: Any, lam: Any) -> Any:
        return mean - kl / self.n

    def free_hyper(self) -> tuple[str, ...]:
        return ()

    def start(self) -> Hyperparameters:
        return Hyperparameters()


@dataclass(frozen=True)
class Advantage(Objective):
    """mean((r − b) w), with the weight smoothed as far as the rows are few.

    Above the baseline b, w becomes ln(1 + λ w)/λ, which is nearly concave in the scores. Below it,
    t/(p + λ): a logarithm there would go on pushing down actions that are already unlikely.
    """

    baseline: float
    scale: float
    smoothing: float

    name = "advantage"

    def judge(self, events: float) -> "Validation":
        return Validation(max(events, 1), self.baseline)

    def for_events(self, events: float) -> "Advantage":
        smoothing = self.smoothing * math.sqrt(self.n / events)
        return replace(self, n=events, smoothing=min(smoothing, 0.3))

    def form(self, block: Block, hyper: Hyperparameters) -> Form:
        advantage = (block.gain - self.baseline) * ((1 + self.smoothing) / self.scale)
        below = advantage < 0
        # The floor only spares the coarse grid chances that it cannot resolve.
        inverse = 1 / (np.maximum(block.propensity, 1e-7) + self.smoothing * below)
        return Form(Terms(advantage * inverse), bend=inverse * (self.smoothing * ~below + 1e-12))


@dataclass(frozen=True)
class Validation(Objective):
    """The advantage over a baseline, by implicit exploration."""

    baseline: float

    def form(self, block: Block, hyper: Hyperparameters) -> Form:
        return Form(Terms((block.gain - self.baseline) / (block.propensity + self.n**-0.5)))


@dataclass(frozen=True)
class Imitation(Objective):
    """The log-likelihood of the logged actions."""

    name = "imitation"

    def form(self, block: Block, hyper: Hyperparameters) -> Form:
        steep = np.full(len(block.gain), 1e6)
        return Form(Terms(steep), bend=steep)


@dataclass(frozen=True)
class Bound(Objective):
    """A PAC-Bayes lower bound on the value of gains in [0, 1], for all posteriors at once."""

    delta: float
    alpha: float | None = None  # if the user fixed it
    lam: float | None = None

    hyper: ClassVar[tuple[str, ...]] = ("lam",)
    rewarded_only: ClassVar[bool] = True
    penalties = (1.0, 0.1, 0.01, 0.001)

    def free_hyper(self) -> tuple[str, ...]:
        return tuple(name for name in self.hyper if getattr(self, name) is None)

    def start(self) -> Hyperparameters:
        alpha = 1 - self.tau if self.alpha is None else self.alpha
        return Hyperparameters(alpha, self.lam or min(0.5, 20 / math.sqrt(self.n)))

    def choices(self, near: Hyperparameters) -> list[Hyperparameters]:
        """The hyperparameters around `near` that the bound has paid for."""
        free = self.free_hyper()
        alphas = _nearest(ALPHAS, near.alpha) if "alpha" in free else [near.alpha]
        lams = _nearest(LAMBDAS, near.lam) if "lam" in free else [near.lam]
        return [Hyperparameters(alpha, lam) for alpha in alphas for lam in lams]

    def polished(self, hyper: Hyperparameters, mean: float, kl: float) -> Hyperparameters:
        """Better ones, where the mean does not depend on them and the choice costs nothing."""
        return hyper

    def bias(self, block: Block, hyper: Hyperparameters) -> Terms:
        """Terms that training subtracts from the bound, and the certificate need not."""
        return Terms(np.zeros(len(block.gain)))

    @property
    def tau(self) -> float:
        return float(self.n**-0.25)

    @property
    def lams(self) -> int:
        return len(LAMBDAS) if self.lam is None else 1

    def form(self, block: Block, hyper: Hyperparameters) -> Form:
        return Form(Terms(block.gain / np.maximum(block.propensity, self.tau)))

    def _complexity(self, kl: Any) -> Any:
        return (kl + math.log(2 * math.sqrt(self.n) / self.delta)) / self.n


class Smoothed(Bound):
    """V̂ − ρ − B for exponential smoothing (Aouali, Brunel, Rohde and Korba, 2023)."""

    name = "smoothed"
    hyper = ("alpha", "lam")
    needs_logger, rewarded_only = True, False

    def form(self, block: Block, hyper: Hyperparameters) -> Form:
        log_p = np.log(block.propensity)
        estimate = block.gain * np.exp(-hyper.alpha * log_p)
        square = estimate * estimate * (-hyper.lam / 2)
        logger, logs, kept = _smoothed_logger(block, hyper.alpha)
        spread = kept * kept / logger * (-hyper.lam / 2)
        terms = Terms(estimate + square, kept + spread)
        by_alpha = Terms(-log_p * (terms.logged + square), -logs * (kept + 2 * spread))
        return Form(terms, by_alpha, Terms(square, spread))

    def value(self, mean: Any, kl: Any, lam: Any) -> Any:
        pairs = self.lams * (len(ALPHAS) if self.alpha is None else 1)
        # The variance's share of the radius, and 1 − B, are in the mean.
        return mean - 1 - deviation(0.0, lam, kl, self.n, self.delta, pairs)

    def bias(self, block: Block, hyper: Hyperparameters) -> Terms:
        return Terms(np.zeros(len(block.gain)), 1 - _smoothed_logger(block, hyper.alpha)[2])


class LogSmoothed(Bound):
    """Logarithmic smoothing (Sakhi, Aouali, Alquier and Chopin, 2024)."""

    name = "ls"

    def form(self, block: Block, hyper: Hyperparameters) -> Form:
        ratio = block.gain / block.propensity
        smoothed = np.log1p(hyper.lam * ratio) / hyper.lam
        return Form(Terms(smoothed), None, Terms(ratio / (1 + hyper.lam * ratio) - smoothed))

    def value(self, mean: Any, kl: Any, lam: Any) -> Any:
        return np.expm1(lam * mean - (kl + math.log(self.lams / self.delta)) / self.n) / lam


class Catoni(Bound):
    """Catoni's bound on clipped weights (Sakhi, Chopin and Alquier, 2023). Its λ is free."""

    name = "catoni"

    def value(self, mean: Any, kl: Any, lam: Any) -> Any:
        return np.expm1(self.tau * lam * mean - self._complexity(kl)) / (self.tau * np.expm1(lam))

    def choices(self, near: Hyperparameters) -> list[Hyperparameters]:
        return [near]

    def polished(self, hyper: Hyperparameters, mean: float, kl: float) -> Hyperparameters:
        if self.lam is not None:
            return hyper
        best = minimize_scalar(lambda x: -self.value(mean, kl, math.exp(x)), bounds=(-25, 5))
        return Hyperparameters(lam=math.exp(best.x))


class Bernstein(Bound):
    """The Bernstein bound on clipped weights (Sakhi, Chopin and Alquier, 2023)."""

    name = "bernstein"
    needs_logger, rewarded_only = True, False

    def start(self) -> Hyperparameters:
        return Hyperparameters(lam=self.lam or min(super().start().lam, self.tau))

    def form(self, block: Block, hyper: Hyperparameters) -> Form:
        clipped = super().form(block, hyper).terms.logged
        variance = block.logger / np.maximum(block.logger, self.tau) ** 2
        u = min(hyper.lam / self.tau, 200.0)  # from there on, the bound is far below 0
        # λ g(u), by its series where the difference would lose its digits
        cost = self.tau * ((math.expm1(u) - u) / u if u > 1e-4 else u / 2 + u * u / 5)
        slope = self.tau * math.expm1(u) - cost
        return Form(Terms(clipped, -cost * variance), None, Terms(0 * clipped, -slope * variance))

    def value(self, mean: Any, kl: Any, lam: Any) -> Any:
        contexts = np.sqrt((kl + math.log(4 * math.sqrt(self.n) / self.delta)) / (2 * self.n))
        return mean - contexts - (kl + math.log(2 * self.lams / self.delta)) / (lam * self.n)


class London(Bound):
    """London and Sandler's bound on clipped weights (2019)."""

    name = "london"
    hyper = ()

    def value(self, mean: Any, kl: Any, lam: Any) -> Any:
        k = self._complexity(kl) / self.tau
        room = 1 / self.tau - mean  # which rounding could take below 0
        return mean - np.sqrt(2 * np.where(room.real > 1e-12, room, 1e-12) * k) - 2 * k


BOUNDS = {bound.name: bound for bound in (Smoothed, LogSmoothed, Catoni, Bernstein, London)}


def _smoothed_logger(block: Block, alpha: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """p, ln p and p^(1−α) for every action. The last is 0 for those that are never logged."""
    logger = np.maximum(block.logger, MIN_PROPENSITY)
    logs = np.log(logger)
    return logger, logs, np.exp((1 - alpha) * logs) * (block.logger >= MIN_PROPENSITY)


def _nearest(grid: Any, value: float) -> list[float]:
    """The grid's points on either side of a value."""
    points = np.sort(grid)
    above = int(np.searchsorted(points, value))
    return [float(point) for point in points[max(above - 1, 0) : above + 1]]
