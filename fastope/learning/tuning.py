"""A linear policy for a hold-out: a path of penalties, a choice among them, and a last fit."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fastope.execution.progress import progress_bar
from fastope.learning.blocks import Passes, TrainingBlock
from fastope.learning.dataset import TRAINING, Role
from fastope.learning.fit import Training
from fastope.learning.linear import IMITATION_PASSES, LinearStart
from fastope.learning.objectives import BOUNDS, Advantage, Objective, Validation
from fastope.learning.optimiser import Point, Problem, maximise
from fastope.learning.setup import Setup
from fastope.policies.linear import LinearPolicy

_PATH_PASSES, _FINAL_PASSES = 20, 15
_TOLERANCE = 5e-3
_NEAR_LOGGER = 3  # under weaker penalties than the first few, the prior hardly matters
_MARGIN_ROWS = 500
_MARGIN = 20.0  # of the best score over the next in a typical row, in units of the noise


class Trial(NamedTuple):
    score: float
    problem: Problem
    point: Point


def tune(setup: Setup) -> Training:
    start, kind = LinearStart.of(setup), BOUNDS.get(setup.settings.objective, Advantage)
    groups = (Role.VALIDATION,), (Role.TUNING,)
    passes = setup.passes(start.prior, *groups, with_logger=kind.needs_logger)
    advantage = fit_advantage(setup, passes, len(start.prior.actions), start.prior.mean.size)
    objective = _objective(setup, advantage, Role.TUNING)
    problem = Problem(
        objective, start.prior, passes, setup.total_weight(Role.TUNING), [Role.TUNING]
    )
    judge = Validation(max(setup.events(Role.VALIDATION), 1), advantage.baseline)
    planned = len(objective.penalties) * _PATH_PASSES
    planned += 0 if setup.settings.prior else IMITATION_PASSES + _NEAR_LOGGER * _PATH_PASSES
    with progress_bar("Tuning", planned) as advance:
        best = max(_trials(start, problem, judge, advance), key=lambda each: each.score)
    point, count = _refit(start, best, _objective(setup, advantage, *TRAINING))
    policy = start.prior.with_mean(_sharpened(start, point).mean)
    details = {name: getattr(point.hyper, name) for name in kind.hyper}
    return Training(policy, count, {"penalty": best.problem.penalty, **details})


def _refit(start: LinearStart, best: Trial, objective: Objective) -> tuple[Point, int]:
    """On all the training rows. Also the number of passes made in all."""
    setup, passes, earlier = start.setup, best.problem.passes, 0
    if setup.events(Role.REST):
        passes.cache.clear()
        earlier = passes.count
        passes = setup.passes(start.prior, TRAINING, with_logger=objective.needs_logger)
    problem = replace(best.problem, objective=objective, passes=passes, roles=())
    problem = replace(problem, total_weight=setup.total_weight(*TRAINING))
    with progress_bar("Training", _FINAL_PASSES) as advance:
        point = maximise(problem, best.point, start.moments, _FINAL_PASSES, advance, _TOLERANCE)
    return point, earlier + passes.count


def _objective(setup: Setup, advantage: Advantage, *roles: Role) -> Objective:
    events = setup.events(*roles)
    if setup.settings.objective in BOUNDS:
        return setup.settings.bound(events)
    return advantage.for_events(events)


def _trials(
    start: LinearStart, problem: Problem, judge: Validation, advance: Callable[[float], None]
) -> Iterator[Trial]:
    """Without a prior, fits are drawn both towards zero and towards a copy of the logger."""
    penalties = problem.objective.penalties
    paths = [(start.prior, penalties)]
    if not start.setup.settings.prior:
        logger = start.imitate_logger(problem.passes, Role.TUNING, advance)
        paths.append((logger, penalties[:_NEAR_LOGGER]))
    for prior, path in paths:
        point = Point(prior.mean, prior.sigma, problem.objective.start())
        for penalty in path:
            problem = replace(problem, prior=prior, penalty=penalty)
            point = maximise(problem, point, start.moments, _PATH_PASSES, advance, _TOLERANCE)
            score = problem.measure(judge, _sharpened(start, point), [Role.VALIDATION])[0][0]
            yield Trial(score, problem, point)


def _sharpened(start: LinearStart, point: Point) -> Point:
    """Value is linear in the probabilities, so noise that helped training only costs in use."""
    if not start.setup.settings.sharpen or len(point.mean) < 2:
        return point
    sample = start.sample[:: 1 + len(start.sample) // _MARGIN_ROWS]
    scores = np.partition(sample @ point.mean.T, -2, axis=1)
    margins = scores[:, -1] - scores[:, -2]
    if not (margins > 0).any():
        return point
    factor = _MARGIN * _noise(start.prior) / np.median(margins[margins > 0])
    return point._replace(mean=point.mean * max(min(factor, 1e9 / np.abs(point.mean).max()), 1))


def _noise(policy: LinearPolicy) -> float:
    return {"gaussian": policy.sigma, "softmax": 1.0}.get(policy.family, 1 + policy.sigma)


def fit_advantage(setup: Setup, passes: Passes, actions: int, parameters: int) -> Advantage:
    """The baseline is about what an action chosen at random earns, among those that were tried."""
    events, roles = setup.events(Role.TUNING), [Role.TUNING]
    weights, gains = passes.total(partial(_reweighted, 0.1 / actions), roles)
    baseline = gains / weights
    size, square = passes.total(partial(_deviations, baseline), roles) / setup.total_weight(*roles)
    if size <= 1e-13 * abs(baseline):  # every reward is the same
        return Advantage(events, baseline, math.inf, 1.0)
    informative = events * size**2 / square
    return Advantage(events, baseline, size, 2 * math.sqrt(parameters / informative))


def _reweighted(floor: float, block: TrainingBlock) -> np.ndarray:
    weights = block.row_weights / np.maximum(block.propensity, floor)
    return np.array([weights.sum(), (weights * block.gain).sum()])


def _deviations(baseline: float, block: TrainingBlock) -> np.ndarray:
    sizes = np.abs(block.gain - baseline)
    return np.array([(block.row_weights * sizes).sum(), (block.row_weights * sizes * sizes).sum()])
