"""Training on a PAC-Bayes bound, and the bound itself for the policy that comes out."""

from dataclasses import replace

import numpy as np

from fastope.events.arrays import matrix_lists
from fastope.execution.progress import progress_bar
from fastope.learning import optimiser
from fastope.learning.blocks import Examples, padded
from fastope.learning.dataset import Role
from fastope.learning.fit import Certificate, Training
from fastope.learning.holdout import judge_in_sample
from fastope.learning.objectives import Bound, Hyperparameters, Terms
from fastope.learning.optimiser import Problem, divergence, maximise
from fastope.learning.passes import Passes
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
    prior, sample = optimiser.linear_start(setup)
    bound, imitates = setup.settings.bound(setup.events(Role.REST)), not setup.settings.prior
    select = _rewarded if bound.rewarded_only else None
    passes = Passes(setup, prior, Role.REST, select=select, with_logger=bound.needs_logger)
    problem = Problem(bound, prior, passes, optimiser.second_moments(sample))
    with progress_bar("Training", _PASSES + imitates * optimiser.IMITATION_PASSES) as advance:
        if imitates:
            left_out = Passes(setup, prior, Role.HOLDOUT)
            prior = optimiser.imitate_logger(replace(problem, passes=left_out), advance)
            left_out.cache.clear()
        problem = replace(problem, prior=prior)
        point = maximise(problem, problem.start(), _PASSES, advance, _TOLERANCE, fit_sigma=True)
    passes.cache.clear()
    policy = setup.as_served(prior.with_mean(point.mean, point.sigma))
    kl = divergence(point.mean, point.sigma, prior)
    hyper, objective, certified = _best(passes, bound, policy, kl, point.hyper)
    details = {name: getattr(hyper, name) for name in bound.hyper} | {"kl": kl, "bound": objective}
    lift, broken = judge_in_sample(setup, policy, setup.as_served(prior))
    certificate = replace(_certificate(setup, certified, broken), estimated_lift=lift)
    return Training(policy, bound.name, details, prior), certificate


def _rewarded(examples: Examples) -> Examples:
    return examples.take(np.flatnonzero(examples.gain))


def _best(
    passes: Passes, bound: Bound, policy: Policy, kl: float, near: Hyperparameters
) -> tuple[Hyperparameters, float, float]:
    """The hyperparameters with the highest objective, that objective, and the certificate.

    The log is read afresh, for the policy's exact probabilities in place of those of training.
    They include its exploring: mixing the same uniform play into posterior and prior adds no KL.
    """
    choices = bound.choices(near)
    sums = sum(passes.each(_sums, policy, bound, choices), np.zeros((len(choices), 3)))
    results = []
    for hyper, (mean, bias, gross) in zip(choices, sums / bound.n, strict=True):
        safe = mean - 2 * RELATIVE_ERROR * gross
        hyper = bound.polished(hyper, safe, kl)
        objective = float(bound.value(safe, kl, hyper.lam)) - 2 * RELATIVE_ERROR
        results.append((hyper, objective, objective + float(bias)))
    return max(results, key=lambda result: result[1])


def _sums(
    policy: Policy, bound: Bound, choices: list[Hyperparameters], examples: Examples
) -> np.ndarray:
    """For each choice: the mean, the bias, and the size of the terms, on which errors bear."""
    block, lengths = examples.block(None), np.diff(policy.offsets(examples.inputs))
    width = block.logger.shape[1] or lengths.max()
    chances = padded(policy.batch_probabilities(examples.inputs), lengths, width)
    logged = matrix_lists(chances).at(block.action)
    sums = []
    for hyper in choices:
        terms = bound.form(block, hyper).terms
        gross = Terms(*(None if part is None else np.abs(part) for part in terms))  # type: ignore[arg-type]
        each = terms, bound.bias(block, hyper), gross
        sums.append([part.total(block, chances, logged) for part in each])
    return np.array(sums)


def _certificate(setup: Setup, gain: float, broken: str | None) -> Certificate:
    metric, logging = setup.metric, {"value": setup.stats.total / setup.events(*Role)}
    found = Certificate(metric, setup.rows(Role.REST), logging=logging)
    if why := setup.why_uncertifiable or (gain > 1 and _IMPOSSIBLE) or broken:
        return replace(found, absent={"certified_lift": _NO_LIFT, "certified": why})
    certified = metric.origin + metric.unit * max(gain, 0.0)
    return replace(found, certified=certified, absent={"certified_lift": _NO_LIFT})
