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

from fastope.events.arrays import frozen
from fastope.events.entries import repeated
from fastope.events.probabilities import softmax
from fastope.execution.progress import progress_bar
from fastope.kernels.scores import add_item_slopes, score_items
from fastope.learning.blocks import Block, Examples
from fastope.learning.dataset import TRAINING, Role
from fastope.learning.fit import Training
from fastope.learning.objectives import REWARD_MODEL, Advantage, Hyperparameters, Validation
from fastope.learning.passes import Passes
from fastope.learning.setup import Setup
from fastope.learning.tuning import deviations, fit_advantage
from fastope.policies.bilinear import BilinearPolicy
from fastope.policies.linear import require_size

_ROUNDS, _STEPS = 4, 12
_PENALTIES = (100.0, 10.0, 1.0)  # on the distance from the model
# The spread of a row's scores in a policy that is trained on weights, and in a sharpened one.
_SOFT, _SHARP = 1.5, 60.0
_LEAST_PROPENSITY = 0.001  # for the baseline

# From a block and its scores to a loss, and its slope in each score.
Loss = Callable[[Block, np.ndarray], tuple[float, np.ndarray]]


def fit_items(setup: Setup) -> Training:
    """Parameters are the weights, as (item features, context features), and then the effects."""
    shape, ids = (setup.item_encoding.width, setup.encoding.width), setup.stats.logged_items()
    require_size(*shape[::-1])
    blank = BilinearPolicy(np.zeros(shape).T, **setup.item_policy_parts(ids))
    logged_only = partial(Examples.logged_only, policy=blank)
    with progress_bar("Training", _ROUNDS + len(_PENALTIES) + 2) as advance:
        logged = Passes(setup, blank, Role.TUNING, select=logged_only)
        model = _RewardModel.fit(logged, _groups(shape, len(ids)), advance)
        logged.cache.clear()
        listed = Passes(setup, blank, Role.VALIDATION, Role.TUNING)
        tuning = listed.only(Role.TUNING)
        advantage = fit_advantage(tuning, _LEAST_PROPENSITY, math.prod(shape))
        centre = model.parameters * (_SOFT / _spread(tuning, model.parameters))
        refinement = _Refinement(advantage, centre, model.moments, math.prod(shape))
        penalty, parameters = refinement.best(tuning, listed.only(Role.VALIDATION), advance)
        listed.cache.clear()  # the budget is for one set of rows at a time
        whole = Passes(setup, blank, *TRAINING, select=logged_only if penalty is None else None)
        if penalty is None:
            parameters = model.refitted(whole).parameters
        else:
            parameters = refinement.fit(whole, penalty, parameters)
        whole.cache.clear()
        advance(2)
    parameters *= (_SHARP if setup.settings.sharpen else _SOFT) / _spread(tuning, parameters)
    policy = blank.with_parameters(*_unpacked(parameters.clip(-1e12, 1e12), shape))
    if penalty is None:
        return Training(policy, REWARD_MODEL, {})
    return Training(policy, Advantage.name, {"penalty": penalty})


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
        cls, passes: Passes, groups: np.ndarray, advance: Callable[[float], None]
    ) -> "_RewardModel":
        means, events = passes.mean(_squares, groups.size), passes.events
        mean, moments = means[0], means[1:]
        if passes.setup.metric.bounded:
            mean = (mean * events + 0.5) / (events + 1)
            # Rewards between the ends are less noisy than clicks, so each row tells more.
            dispersion = max(passes.mean(deviations, mean)[1] / (mean * (1 - mean)), 1e-6)
            loss = partial(_logistic_loss, logit(mean), dispersion)
            curvature = mean * (1 - mean) / dispersion
        else:
            deviation = math.sqrt(passes.mean(deviations, mean)[1])
            loss, curvature = partial(_squared_loss, mean, deviation or 1.0), 1.0
        model = cls(loss, np.zeros(groups.size), np.full(groups.size, 10.0), moments, curvature)
        evidence = events * curvature * moments
        for _ in range(_ROUNDS):
            model = model.refitted(passes)
            # MacKay's update: a group's precision is its well-measured parameters over their size.
            measured = np.bincount(groups, evidence / (evidence + model.precisions))
            sizes = np.bincount(groups, model.parameters**2)
            model = replace(model, precisions=((measured + 1) / (sizes + 1e-3))[groups])
            advance(1)
        return model.refitted(passes)

    def refitted(self, passes: Passes) -> "_RewardModel":
        curvatures = self.curvature * self.moments
        found = _minimise(passes, self.loss, self.parameters, 0.0, self.precisions, curvatures)
        return replace(self, parameters=found)


@dataclass(frozen=True)
class _Refinement:
    """Fits to the advantage, under a penalty on the distance from the model of the reward."""

    advantage: Advantage
    centre: np.ndarray  # the model's parameters
    moments: np.ndarray
    weights: int  # how many of the parameters are

    def best(
        self, tuning: Passes, validation: Passes, advance: Callable[[float], None]
    ) -> tuple[float | None, np.ndarray]:
        """The penalty is None unless a fit beats the model by a standard error or more."""
        judge, parameters = self.advantage.judge(validation.events), self.centre
        best: tuple[float, float | None, np.ndarray] = (0.0, None, parameters)
        incumbent = parameters * (_SHARP / _SOFT)
        for penalty in _PENALTIES:
            parameters = self.fit(tuning, penalty, parameters)
            rival = parameters * (_SHARP / _spread(tuning, parameters))
            lift, square = validation.mean(_lift, judge, rival, incumbent) + np.zeros(2)
            if (least := lift - math.sqrt(square / judge.n)) > best[0]:
                best = least, penalty, parameters
            advance(1)
        return best[1:]

    def fit(self, passes: Passes, penalty: float, start: np.ndarray) -> np.ndarray:
        precisions = np.full(start.size, 10.0 * penalty)
        precisions[: self.weights] /= 10  # an id has fewer rows to go by than a feature
        loss = partial(_advantage_loss, self.advantage.for_events(passes.events))
        return _minimise(passes, loss, start, self.centre, precisions, 0.1 * self.moments)


def _minimise(
    passes: Passes,
    loss: Loss,
    start: np.ndarray,
    centre: np.ndarray | float,
    precisions: np.ndarray,
    curvatures: np.ndarray,
) -> np.ndarray:
    """The events' loss plus a normal prior. `curvatures` are those of one event's loss."""
    scales = (passes.events * curvatures + precisions) ** -0.5

    def penalised(x: np.ndarray) -> tuple[float, np.ndarray]:
        parameters = start + scales * x
        sums = passes.events * passes.mean(_loss_sums, loss, parameters)
        pull = precisions * (parameters - centre)
        return sums[0] + pull @ (parameters - centre) / 2, scales * (sums[1:] + pull)

    limits = {"maxiter": _STEPS, "maxfun": 2 * _STEPS, "maxcor": 6, "ftol": 0, "gtol": 0.02}
    found = minimize(penalised, 0 * start, jac=True, method="L-BFGS-B", options=limits)
    return start + scales * found.x


def _spread(passes: Passes, parameters: np.ndarray) -> float:
    """The typical standard deviation of the scores within a row."""
    return max(math.sqrt(passes.mean(_variance, parameters)[0]), 1e-9)


def _groups(shape: tuple[int, int], ids: int) -> np.ndarray:
    """Parameters that are shrunk alike: interactions, each side's own effects, and the ids'."""
    weights = np.zeros(shape, np.int64)
    weights[-1, :] += 1
    weights[:, -1] += 2
    return np.append(weights, np.full(ids, 4))


def _unpacked(parameters: np.ndarray, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    return parameters[: shape[0] * shape[1]].reshape(shape), parameters[shape[0] * shape[1] :]


def _scores(parameters: np.ndarray, block: Block) -> np.ndarray:
    features, offered = block.encoded
    weights, effects = _unpacked(parameters, (offered.items.width, features.width))
    scores = np.empty(len(offered.places))
    score_items(features, offered, weights.astype(np.float32), frozen(effects), scores)
    return scores


def _gradient(size: int, first: float, slopes: np.ndarray, encoded: Any) -> np.ndarray:
    """`first`, followed by the gradient of Σ slopes · scores."""
    (features, offered), sums = encoded, np.zeros(1 + size)
    sums[0] = first
    weights, effects = _unpacked(sums[1:], (offered.items.width, features.width))
    add_item_slopes(features, offered, slopes, weights, effects)
    return sums


def _loss_sums(loss: Loss, parameters: np.ndarray, block: Block) -> np.ndarray:
    return _gradient(parameters.size, *loss(block, _scores(parameters, block)), block.encoded)


def _squares(size: int, block: Block) -> np.ndarray:
    """The sum of gains, and of each parameter's squared feature."""
    features, offered = block.encoded
    items = offered.items._replace(values=offered.items.values**2)
    squared = features._replace(numbers=features.numbers**2), offered._replace(items=items)
    return _gradient(size, block.row_weights @ block.gain, block.row_weights, squared)


def _variance(parameters: np.ndarray, block: Block) -> np.ndarray:
    scores, offsets = _scores(parameters, block), block.encoded[1].offsets
    starts, lengths = offsets[:-1], np.diff(offsets)
    scores -= repeated(np.add.reduceat(scores, starts) / lengths, lengths)
    return np.array([block.row_weights @ (np.add.reduceat(scores**2, starts) / lengths)])


def _lift(judge: Validation, rival: np.ndarray, incumbent: np.ndarray, block: Block) -> np.ndarray:
    """The sums of the rows' differences in value, and of their squares."""
    offsets = block.encoded[1].offsets
    logged = offsets[:-1] + block.action
    one, other = (softmax(_scores(each, block), offsets) for each in (rival, incumbent))
    rows = judge.form(block, Hyperparameters()).terms.logged * (one[logged] - other[logged])
    return np.array([block.row_weights @ rows, block.row_weights @ rows**2])


def _logistic_loss(
    offset: float, dispersion: float, block: Block, scores: np.ndarray
) -> tuple[float, np.ndarray]:
    weights, scores = block.row_weights / dispersion, scores + offset
    losses = np.maximum(scores, 0) + np.log1p(np.exp(-np.abs(scores))) - block.gain * scores
    return weights @ losses, weights * (expit(scores) - block.gain)


def _squared_loss(
    mean: float, deviation: float, block: Block, scores: np.ndarray
) -> tuple[float, np.ndarray]:
    errors = scores - (block.gain - mean) / deviation
    return block.row_weights @ errors**2 / 2, block.row_weights * errors


def _advantage_loss(
    objective: Advantage, block: Block, scores: np.ndarray
) -> tuple[float, np.ndarray]:
    form, offsets = objective.form(block, Hyperparameters()), block.encoded[1].offsets
    assert form.bend is not None
    chances, logged = softmax(scores, offsets), offsets[:-1] + block.action
    payoffs, t = form.terms.logged * block.row_weights, chances[logged]
    earned = payoffs * t / (1 + form.bend * t)
    chances *= repeated(earned, np.diff(offsets))
    chances[logged] -= earned
    return -payoffs @ (np.log1p(form.bend * t) / form.bend), chances
