"""Training a bilinear policy: first as a model of the reward, then on smoothed weights.

The model uses the rows best when it is nearly right. Where it is wrong, or the logger knew more
than the context, the weights repair it, and validation says whether they did.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from fastope.events.probabilities import softmax
from fastope.execution.progress import progress_bar
from fastope.kernels.scores import add_slopes
from fastope.learning.blocks import Passes, TrainingBlock
from fastope.learning.dataset import TRAINING, Role
from fastope.learning.fit import Training
from fastope.learning.objectives import Advantage, Hyperparameters, Objective, Validation
from fastope.learning.setup import Setup
from fastope.learning.tuning import fit_advantage
from fastope.policies.bilinear import BilinearPolicy, bilinear_scores, for_kernels
from fastope.policies.linear import require_size

_ROUNDS, _STEPS = 4, 12
_PENALTIES = (100.0, 10.0, 1.0)  # on the distance from the model
# The spread of a row's scores in a policy that is trained on weights, and in a sharpened one.
_SOFT, _SHARP = 1.5, 60.0

# From a block and its scores to a loss, and its slope in each score.
Loss = Callable[[TrainingBlock, np.ndarray], tuple[float, np.ndarray]]


def fit_items(setup: Setup) -> Training:
    assert setup.item_encoding is not None
    shape, ids = (setup.item_encoding.width, setup.encoding.width), setup.stats.logged_items()
    require_size(*shape[::-1])
    common = {"encoding": setup.encoding, "source": setup.source}
    blank = BilinearPolicy(
        np.zeros(shape).T, ids, np.zeros(len(ids)), setup.item_encoding, **common
    )
    with progress_bar("Training", _ROUNDS + len(_PENALTIES) + 2) as advance:
        logged = setup.passes(blank, (Role.TUNING,), logged_only=True)
        model = _RewardModel.fit(_Problem.of(setup, blank, logged, Role.TUNING), setup, advance)
        logged.cache.clear()
        listed = setup.passes(blank, (Role.VALIDATION,), (Role.TUNING,))
        tuning = _Problem.of(setup, blank, listed, Role.TUNING)
        advantage = fit_advantage(setup, listed, 100, math.prod(shape)).for_events(tuning.events)
        scale = _SOFT / tuning.spread(model.parameters)
        penalty, parameters = _best_penalty(setup, tuning, model, scale, advantage, advance)
        count = logged.count
        if penalty is None:
            whole = setup.passes(blank, TRAINING, logged_only=True)
            parameters = model.refitted(_Problem.of(setup, blank, whole, *TRAINING)).parameters
        else:
            whole = setup.passes(blank, TRAINING)
            problem = _Problem.of(setup, blank, whole, *TRAINING)
            objective = advantage.for_events(setup.events(*TRAINING))
            parameters = _refined(problem, model, scale, objective, penalty, parameters)
        advance(2)
    parameters *= (_SHARP if setup.settings.sharpen else _SOFT) / tuning.spread(parameters)
    weights, effects = _unpacked(parameters.clip(-1e12, 1e12), shape)
    policy = BilinearPolicy(weights.T, ids, effects, setup.item_encoding, **common)
    count += listed.count + whole.count
    if penalty is None:
        return Training(policy, count, {}, objective="reward-model")
    return Training(policy, count, {"penalty": penalty})


@dataclass(frozen=True)
class _Problem:
    """Sums over some rows. The parameters are the transposed weights, and then the effects."""

    passes: Passes
    roles: tuple[Role, ...]
    shape: tuple[int, int]
    size: int
    events: float
    unit: float  # turns row weights into numbers of events

    @classmethod
    def of(cls, setup: Setup, policy: BilinearPolicy, passes: Passes, *roles: Role) -> "_Problem":
        size, events = policy.weights.size + policy.effects.size, setup.events(*roles)
        shape: Any = policy.weights.T.shape
        return cls(passes, roles, shape, size, events, events / setup.total_weight(*roles))

    def total(self, work: Callable[..., np.ndarray], *arguments: Any) -> Any:
        return self.unit * self.passes.total(partial(work, self.shape, *arguments), self.roles)

    def spread(self, parameters: np.ndarray) -> float:
        """The typical standard deviation of the scores within a row."""
        return max(math.sqrt(self.total(_variance, parameters)[0] / self.events), 1e-9)

    def minimise(
        self,
        loss: Loss,
        start: np.ndarray,
        centre: np.ndarray | float,
        precisions: np.ndarray,
        curvatures: np.ndarray,
    ) -> np.ndarray:
        """The loss plus a normal prior, in coordinates whose curvature is about 1."""
        scales = (curvatures + precisions) ** -0.5

        def penalised(x: np.ndarray) -> tuple[float, np.ndarray]:
            parameters = start + scales * x
            sums = self.total(_loss_sums, loss, parameters)
            pull = precisions * (parameters - centre)
            return sums[0] + pull @ (parameters - centre) / 2, scales * (sums[1:] + pull)

        limits = {"maxiter": _STEPS, "maxfun": 2 * _STEPS, "maxcor": 6, "ftol": 0, "gtol": 0.02}
        found = minimize(penalised, 0 * start, jac=True, method="L-BFGS-B", options=limits)
        return start + scales * found.x


@dataclass(frozen=True)
class _RewardModel:
    """Logistic regression for a bounded metric, or else linear, shrunk by empirical Bayes."""

    loss: Loss
    parameters: np.ndarray
    precisions: np.ndarray
    moments: np.ndarray  # the mean square of each parameter's feature
    curvature: float  # of a typical row's loss

    @classmethod
    def fit(
        cls, problem: _Problem, setup: Setup, advance: Callable[[float], None]
    ) -> "_RewardModel":
        sums = problem.total(_squares, problem.size) / problem.events
        mean, moments = sums[0], sums[1:]
        if setup.settings.events.metrics[0].bounded:
            mean = (mean * problem.events + 0.5) / (problem.events + 1)
            variance = problem.total(_deviation, mean)[0] / problem.events
            # Rewards between the ends are less noisy than clicks, so each row tells more.
            dispersion = max(variance / (mean * (1 - mean)), 1e-6)
            loss = partial(_logistic_loss, logit(mean), dispersion)
            curvature = mean * (1 - mean) / dispersion
        else:
            deviation = math.sqrt(problem.total(_deviation, mean)[0] / problem.events)
            loss, curvature = partial(_squared_loss, mean, deviation or 1.0), 1.0
        groups = _groups(problem.shape, problem.size)
        model = cls(loss, np.zeros(problem.size), np.full(problem.size, 10.0), moments, curvature)
        evidence = problem.events * curvature * moments
        for _ in range(_ROUNDS):
            model = model.refitted(problem)
            # MacKay's update: a group's precision is its well-measured parameters over their size.
            measured = np.bincount(groups, evidence / (evidence + model.precisions))
            sizes = np.bincount(groups, model.parameters**2)
            model = replace(model, precisions=((measured + 1) / (sizes + 1e-3))[groups])
            advance(1)
        return model.refitted(problem)

    def refitted(self, problem: _Problem) -> "_RewardModel":
        curvatures = problem.events * self.curvature * self.moments
        found = problem.minimise(self.loss, self.parameters, 0.0, self.precisions, curvatures)
        return replace(self, parameters=found)


def _best_penalty(
    setup: Setup,
    tuning: _Problem,
    model: _RewardModel,
    scale: float,
    advantage: Advantage,
    advance: Callable[[float], None],
) -> tuple[float | None, np.ndarray]:
    """None, unless a fit on weights beats the model on validation by a standard error or more."""
    judge = Validation(max(setup.events(Role.VALIDATION), 1), advantage.baseline)
    validation, parameters = replace(tuning, roles=(Role.VALIDATION,)), scale * model.parameters
    best: tuple[float, float | None, np.ndarray] = (0.0, None, parameters)
    sharp = parameters * (_SHARP / _SOFT)
    for penalty in _PENALTIES:
        parameters = _refined(tuning, model, scale, advantage, penalty, parameters)
        rival = parameters * (_SHARP / tuning.spread(parameters))
        lift, square = validation.total(_lift, judge, rival, sharp) + np.zeros(2)
        if (least := lift - math.sqrt(square * validation.unit)) > best[0]:
            best = least, penalty, parameters
        advance(1)
    return best[1:]


def _refined(
    problem: _Problem,
    model: _RewardModel,
    scale: float,
    objective: Advantage,
    penalty: float,
    start: np.ndarray,
) -> np.ndarray:
    precisions = np.full(problem.size, 10.0 * penalty)
    precisions[: math.prod(problem.shape)] /= 10  # an id has fewer rows to go by than a feature
    loss, centre = partial(_advantage_loss, objective), scale * model.parameters
    return problem.minimise(loss, start, centre, precisions, 0.1 * problem.events * model.moments)


def _groups(shape: tuple[int, int], size: int) -> np.ndarray:
    """Parameters that are shrunk alike: interactions, each side's own effects, and the ids'."""
    weights = np.zeros(shape, np.int64)
    weights[-1, :] += 1
    weights[:, -1] += 2
    return np.append(weights, np.full(size - weights.size, 4))


def _unpacked(parameters: np.ndarray, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    return parameters[: shape[0] * shape[1]].reshape(shape), parameters[shape[0] * shape[1] :]


def _scores(shape: tuple[int, int], parameters: np.ndarray, block: TrainingBlock) -> np.ndarray:
    weights, effects = _unpacked(parameters, shape)
    return bilinear_scores(block.matrix, weights.astype(np.float32), effects, block.offered)


def _gradient(
    shape: tuple[int, int], size: int, first: float, slopes: np.ndarray, block: TrainingBlock
) -> np.ndarray:
    """`first`, followed by the gradient of Σ slopes · scores."""
    sums = np.zeros(1 + size)
    sums[0] = first
    add_slopes(slopes, block.matrix, for_kernels(block.offered), *_unpacked(sums[1:], shape))
    return sums


def _loss_sums(
    shape: tuple[int, int], loss: Loss, parameters: np.ndarray, block: TrainingBlock
) -> np.ndarray:
    return _gradient(shape, parameters.size, *loss(block, _scores(shape, parameters, block)), block)


def _squares(shape: tuple[int, int], size: int, block: TrainingBlock) -> np.ndarray:
    """The sum of gains, and of each parameter's squared feature."""
    items = block.offered.items._replace(values=block.offered.items.values**2)
    squared = block._replace(matrix=block.matrix**2, offered=block.offered._replace(items=items))
    return _gradient(shape, size, block.row_weights @ block.gain, block.row_weights, squared)


def _deviation(_: tuple[int, int], mean: float, block: TrainingBlock) -> np.ndarray:
    return np.array([block.row_weights @ (block.gain - mean) ** 2])


def _variance(shape: tuple[int, int], parameters: np.ndarray, block: TrainingBlock) -> np.ndarray:
    scores, offsets = _scores(shape, parameters, block), block.offered.offsets
    starts, lengths = offsets[:-1], np.diff(offsets)
    scores -= (np.add.reduceat(scores, starts) / lengths).repeat(lengths)
    return np.array([block.row_weights @ (np.add.reduceat(scores**2, starts) / lengths)])


def _lift(
    shape: tuple[int, int],
    judge: Objective,
    rival: np.ndarray,
    incumbent: np.ndarray,
    block: TrainingBlock,
) -> np.ndarray:
    """The sum of the rows' differences in value, and its variance."""
    offsets = block.offered.offsets
    logged = offsets[:-1] + block.action
    one, other = (softmax(_scores(shape, each, block), offsets) for each in (rival, incumbent))
    rows = judge.form(block, Hyperparameters()).terms.logged * (one[logged] - other[logged])
    return np.array([block.row_weights @ rows, block.row_weights @ rows**2])


def _logistic_loss(
    offset: float, dispersion: float, block: TrainingBlock, scores: np.ndarray
) -> tuple[float, np.ndarray]:
    weights, scores = block.row_weights / dispersion, scores + offset
    losses = np.maximum(scores, 0) + np.log1p(np.exp(-np.abs(scores))) - block.gain * scores
    return weights @ losses, weights * (expit(scores) - block.gain)


def _squared_loss(
    mean: float, deviation: float, block: TrainingBlock, scores: np.ndarray
) -> tuple[float, np.ndarray]:
    errors = scores - (block.gain - mean) / deviation
    return block.row_weights @ errors**2 / 2, block.row_weights * errors


def _advantage_loss(
    objective: Advantage, block: TrainingBlock, scores: np.ndarray
) -> tuple[float, np.ndarray]:
    form, offsets = objective.form(block, Hyperparameters()), block.offered.offsets
    assert form.bend is not None
    chances, logged = softmax(scores, offsets), offsets[:-1] + block.action
    payoffs, t = form.terms.logged * block.row_weights, chances[logged]
    earned = payoffs * t / (1 + form.bend * t)
    chances *= earned.repeat(np.diff(offsets))
    chances[logged] -= earned
    return -payoffs @ (np.log1p(form.bend * t) / form.bend), chances
