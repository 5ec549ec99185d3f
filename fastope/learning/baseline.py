"""The baseline and the smoothing of the objective `advantage`, as the tuning rows suggest them."""

import math

import numpy as np

from fastope.learning.blocks import Block
from fastope.learning.objectives import Advantage
from fastope.learning.passes import Passes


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
