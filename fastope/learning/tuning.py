"""A linear policy for a hold-out: a path of penalties, a choice among them, and a last fit."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from fastope.execution.progress import progress_bar
from fastope.learning import optimiser
from fastope.learning.blocks import Block
from fastope.learning.dataset import TRAINING, Role
from fastope.learning.fit import Training
from fastope.learning.objectives import BOUNDS, Advantage, Objective
from fastope.learning.optimiser import Point, Problem, maximise
from fastope.learning.passes import Passes
from fastope.learning.setup import Setup

_PATH_PASSES, _FINAL_PASSES = 20, 15
_TOLERANCE = 5e-3
_NEAR_LOGGER = 3  # under weaker penalties than the first few, the prior hardly matters
_MARGIN_ROWS = 500
_MARGIN = 20.0  # of the best score over the next in a typical row, in units of the noise


def tune(setup: Setup) -> Training:
    prior, sample = optimiser.linear_start(setup)
    kind = BOUNDS.get(setup.settings.objective, Advantage)
    passes = Passes(setup, prior, Role.VALIDATION, Role.TUNING, with_logger=kind.needs_logger)
    tuning, validation = passes.only(Role.TUNING), passes.only(Role.VALIDATION)
    advantage = fit_advantage(tuning, 0.1 / len(prior.actions), prior.mean.size)
    moments = optimiser.second_moments(sample)
    problem = Problem(_objective(tuning, advantage), prior, tuning, moments)
    judge = replace(problem, objective=advantage.judge(validation.events), passes=validation)
    problem, point = max(_trials(problem), key=partial(_score, judge, sample))
    if setup.events(Role.REST):
        passes.cache.clear()
        passes = Passes(setup, prior, *TRAINING, with_logger=kind.needs_logger)
    problem = replace(problem, objective=_objective(passes, advantage), passes=passes)
    with progress_bar("Training", _FINAL_PASSES) as advance:
        point = maximise(problem, point, _FINAL_PASSES, advance, _TOLERANCE)
    policy = prior.with_mean(_sharpened(problem, point, sample).mean)
    details = {name: getattr(point.hyper, name) for name in kind.hyper}
    return Training(policy, kind.name, {"penalty": problem.penalty, **details})


def _objective(passes: Passes, advantage: Advantage) -> Objective:
    if passes.setup.settings.objective in BOUNDS:
        return passes.setup.settings.bound(passes.events)
    return advantage.for_events(passes.events)


def _trials(problem: Problem) -> Iterator[tuple[Problem, Point]]:
    """Without a prior, fits are drawn both towards zero and towards a copy of the logger."""
    penalties, imitates = problem.objective.penalties, not problem.passes.setup.settings.prior
    planned = len(penalties) * _PATH_PASSES
    planned += imitates * (optimiser.IMITATION_PASSES + _NEAR_LOGGER * _PATH_PASSES)
    with progress_bar("Tuning", planned) as advance:
        paths = [(problem.prior, penalties)]
        if imitates:
            paths.append((optimiser.imitate_logger(problem, advance), penalties[:_NEAR_LOGGER]))
        for prior, path in paths:
            point = replace(problem, prior=prior).start()
            for penalty in path:
                problem = replace(problem, prior=prior, penalty=penalty)
                point = maximise(problem, point, _PATH_PASSES, advance, _TOLERANCE)
                yield problem, point


def _score(judge: Problem, sample: np.ndarray, trial: tuple[Problem, Point]) -> float:
    return float(judge.measure(_sharpened(judge, trial[1], sample))[0][0])


def _sharpened(problem: Problem, point: Point, sample: np.ndarray) -> Point:
    """Value is linear in the probabilities, so noise that helped training only costs in use."""
    if not problem.passes.setup.settings.sharpen or len(point.mean) < 2:
        return point
    sample = sample[:: 1 + len(sample) // _MARGIN_ROWS]
    scores = np.partition(sample @ point.mean.T, -2, axis=1)
    margins = scores[:, -1] - scores[:, -2]
    if not (margins > 0).any():
        return point
    prior = problem.prior
    noise = {"gaussian": prior.sigma, "softmax": 1.0}.get(prior.family, 1 + prior.sigma)
    factor = _MARGIN * noise / np.median(margins[margins > 0])
    return point._replace(mean=point.mean * max(min(factor, 1e9 / np.abs(point.mean).max()), 1))


def fit_advantage(passes: Passes, floor: float, parameters: int) -> Advantage:
    """The baseline is about what an action at random earns. Propensities are raised to `floor`."""
    weights, gains = passes.mean(_reweighted, floor)
    baseline = gains / weights
    size, square = passes.mean(deviations, baseline)
    if size <= 1e-13 * abs(baseline):  # every reward is the same
        return Advantage(passes.events, baseline, math.inf, 1.0)
    informative = passes.events * size**2 / square
    return Advantage(passes.events, baseline, size, 2 * math.sqrt(parameters / informative))


def deviations(centre: float, block: Block) -> np.ndarray:
    """The sums of the gains' absolute and squared distances from it."""
    sizes = np.abs(block.gain - centre)
    return np.array([(block.row_weights * sizes).sum(), (block.row_weights * sizes * sizes).sum()])


def _reweighted(floor: float, block: Block) -> np.ndarray:
    weights = block.row_weights / np.maximum(block.propensity, floor)
    return np.array([weights.sum(), (weights * block.gain).sum()])
