"""A linear policy for a hold-out: a path of penalties, a choice among them, and a last fit."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fastope.execution.progress import progress_bar
from fastope.learning.baseline import fit_advantage
from fastope.learning.dataset import TRAINING, Role
from fastope.learning.fit import Training
from fastope.learning.linear import IMITATION_PASSES, LinearStart
from fastope.learning.objectives import BOUNDS, Advantage, Objective
from fastope.learning.optimiser import Point, Problem, maximise
from fastope.learning.passes import Passes
from fastope.learning.setup import Setup
from fastope.policies.linear import LinearPolicy

_PATH_PASSES, _FINAL_PASSES = 20, 15
_TOLERANCE = 5e-3
_NEAR_LOGGER = 3  # under weaker penalties than the first few, the prior hardly matters
_MARGIN_ROWS = 500
_MARGIN = 20.0  # of the best score over the next in a typical row, in units of the noise


def tune(setup: Setup) -> Training:
    start, kind = LinearStart.of(setup), BOUNDS.get(setup.settings.objective, Advantage)
    passes = Passes(setup, start.prior, Role.VALIDATION, Role.TUNING, with_logger=kind.needs_logger)
    tuning, validation = passes.only(Role.TUNING), passes.only(Role.VALIDATION)
    advantage = fit_advantage(tuning, 0.1 / len(start.prior.actions), start.prior.mean.size)
    problem = Problem(_objective(tuning, advantage), start.prior, tuning, start.moments)
    judge = replace(problem, objective=advantage.judge(validation.events), passes=validation)
    problem, point = max(
        _trials(start, problem), key=lambda trial: judge.measure(_sharpened(start, trial[1]))[0][0]
    )
    if setup.events(Role.REST):
        passes.cache.clear()
        passes = Passes(setup, start.prior, *TRAINING, with_logger=kind.needs_logger)
    problem = replace(problem, objective=_objective(passes, advantage), passes=passes)
    with progress_bar("Training", _FINAL_PASSES) as advance:
        point = maximise(problem, point, _FINAL_PASSES, advance, _TOLERANCE)
    policy = start.prior.with_mean(_sharpened(start, point).mean)
    details = {name: getattr(point.hyper, name) for name in kind.hyper}
    return Training(policy, kind.name, {"penalty": problem.penalty, **details})


def _objective(passes: Passes, advantage: Advantage) -> Objective:
    if passes.setup.settings.objective in BOUNDS:
        return passes.setup.settings.bound(passes.events)
    return advantage.for_events(passes.events)


def _trials(start: LinearStart, problem: Problem) -> Iterator[tuple[Problem, Point]]:
    """Without a prior, fits are drawn both towards zero and towards a copy of the logger."""
    penalties, imitates = problem.objective.penalties, not start.setup.settings.prior
    planned = len(penalties) * _PATH_PASSES
    planned += imitates * (IMITATION_PASSES + _NEAR_LOGGER * _PATH_PASSES)
    with progress_bar("Tuning", planned) as advance:
        paths = [(start.prior, penalties)]
        if imitates:
            paths.append((start.imitate_logger(problem.passes, advance), penalties[:_NEAR_LOGGER]))
        for prior, path in paths:
            point = Point(prior.mean, prior.sigma, problem.objective.start())
            for penalty in path:
                problem = replace(problem, prior=prior, penalty=penalty)
                point = maximise(problem, point, _PATH_PASSES, advance, _TOLERANCE)
                yield problem, point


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
