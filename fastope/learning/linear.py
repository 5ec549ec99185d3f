"""What the training of a linear policy starts from."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fastope.learning.objectives import Hyperparameters, Imitation
from fastope.learning.optimiser import Point, Problem, maximise, second_moments
from fastope.learning.passes import Passes
from fastope.learning.setup import Setup
from fastope.policies.linear import FAMILIES, LinearPolicy, require_size

IMITATION_PASSES = 20


@dataclass(frozen=True)
class LinearStart:
    setup: Setup
    # The given prior, or one of zeros, in the family, encoding and actions of the policy to be.
    prior: LinearPolicy
    sample: np.ndarray  # of features
    moments: np.ndarray

    @classmethod
    def of(cls, setup: Setup) -> "LinearStart":
        assert setup.actions is not None
        given, encoding, rows = setup.settings.prior, setup.encoding, setup.sample.rows
        require_size(len(setup.actions), encoding.width)
        mean = given.mean if given else np.zeros((len(setup.actions), encoding.width))
        family, sigma = FAMILIES[setup.settings.family], given.sigma if given else 1.0
        prior = family(mean, sigma, actions=setup.actions, encoding=encoding)
        kept = np.arange(0, rows, max(1, rows * encoding.width // 2**21))
        sample = encoding.features(setup.sample.contexts, kept, np.float32)
        return cls(setup, prior, sample, second_moments(sample))

    def imitate_logger(self, passes: Passes, advance: Callable[[float], None]) -> LinearPolicy:
        problem = Problem(Imitation(passes.events), self.prior, passes, self.moments, penalty=0.1)
        start = Point(self.prior.mean, self.prior.sigma, Hyperparameters())
        return self.prior.with_mean(maximise(problem, start, IMITATION_PASSES, advance, 5e-3).mean)
