"""Training on a PAC-Bayes bound, and the bound itself for the policy that comes out."""

from dataclasses import replace
from functools import partial

import numpy as np

from fastope.execution.progress import progress_bar
from fastope.learning.blocks import BlockReader, Passes, TrainingBlock, chance_of
from fastope.learning.cache import Cache
from fastope.learning.dataset import Role
from fastope.learning.fit import Certificate, Training
from fastope.learning.holdout import judge_in_sample
from fastope.learning.linear import IMITATION_PASSES, LinearStart
from fastope.learning.objectives import Bound, Hyperparameters, Terms
from fastope.learning.optimiser import Point, Problem, divergence, maximise
from fastope.learning.setup import Setup
from fastope.policies.base import Policy
from fastope.policies.noise import RELATIVE_ERROR

_PASSES, _TOLERANCE = 100, 1e-4
_NO_LIFT = "A PAC-Bayes bound certifies no lift. For one, use --certificate holdout."
_IMPOSSIBLE = (
    "The bound lies beyond the best end of the range, so an assumption is broken. Check that the "
    "propensities are the ones that the logger really used."
)


def train_and_certify(setup: Setup) -> tuple[Training, Certificate]:
    linear = LinearStart.of(setup)
    bound, prior, count = setup.settings.bound(setup.events(Role.REST)), linear.prior, 0
    with progress_bar(
        "Training", _PASSES + IMITATION_PASSES * (not setup.settings.prior)
    ) as advance:
        if not setup.settings.prior:
            passes = setup.passes(prior, (Role.HOLDOUT,))
            prior, count = linear.imitate_logger(passes, Role.HOLDOUT, advance), passes.count
        passes = setup.passes(
            prior, (Role.REST,), with_logger=bound.needs_logger, rewarded_only=bound.rewarded_only
        )
        start = Point(prior.mean, prior.sigma, bound.start())
        problem = Problem(bound, prior, passes, bound.n)
        point = maximise(
            problem, start, linear.moments, _PASSES, advance, _TOLERANCE, fit_sigma=True
        )
    passes.cache.clear()
    policy = setup.as_served(prior.with_mean(point.mean, point.sigma))
    kl = divergence(point.mean, point.sigma, prior)
    hyper, objective, certified = _best(setup, passes.reader, bound, policy, kl, point.hyper)
    details = {name: getattr(hyper, name) for name in bound.hyper} | {"kl": kl, "bound": objective}
    training = Training(policy, count + passes.count, details, prior)
    lift, broken = judge_in_sample(setup, policy, setup.as_served(prior))
    return training, replace(_certificate(setup, certified, bound.n, broken), estimated_lift=lift)


def _best(
    setup: Setup,
    reader: BlockReader,
    bound: Bound,
    policy: Policy,
    kl: float,
    near: Hyperparameters,
) -> tuple[Hyperparameters, float, float]:
    """The hyperparameters with the highest objective, that objective, and the certificate.

    The log is read afresh, for the policy's exact probabilities in place of those of training.
    They include its exploring: mixing the same uniform play into posterior and prior adds no KL.
    """
    choices = bound.choices(near)
    exact = Passes(setup.log, replace(reader, policy=policy, exact=True), Cache(budget=0))
    sums = exact.total(partial(_sums, bound, choices)) + np.zeros((len(choices), 3))
    results = []
    for hyper, (mean, bias, gross) in zip(choices, sums / bound.n, strict=True):
        safe = mean - 2 * RELATIVE_ERROR * gross
        hyper = bound.polished(hyper, safe, kl)
        objective = float(bound.value(safe, kl, hyper.lam)) - 2 * RELATIVE_ERROR
        results.append((hyper, objective, objective + bias))
    return max(results, key=lambda result: result[1])


def _sums(bound: Bound, choices: list[Hyperparameters], block: TrainingBlock) -> np.ndarray:
    """For each choice: the mean, the bias, and the size of the terms, on which errors bear."""
    logged = chance_of(block.action, block.matrix)
    sums = []
    for hyper in choices:
        terms = bound.form(block, hyper).terms
        gross = Terms(*(None if part is None else np.abs(part) for part in terms))  # type: ignore[arg-type]
        each = terms, bound.bias(block, hyper), gross
        sums.append([part.total(block, block.matrix, logged) for part in each])
    return np.array(sums)


def _certificate(setup: Setup, gain: float, events: float, broken: str | None) -> Certificate:
    metric, absent = setup.settings.events.metrics[0], {"certified_lift": _NO_LIFT}
    logging = {"value": setup.stats.total / setup.events(*Role)}
    if why := setup.why_uncertifiable or (gain > 1 and _IMPOSSIBLE) or broken:
        return Certificate(events, logging=logging, absent=absent | {"certified": why})
    certified = metric.origin + metric.unit * max(gain, 0.0)
    return Certificate(events, certified, logging=logging, absent=absent)
