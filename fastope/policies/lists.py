"""Lists of distinct candidates: a policy fills each slot from those that the slots above left."""

from collections.abc import Iterable

import numpy as np

from fastope.features.inputs import Inputs
from fastope.folds.draws import draw_from_lists
from fastope.policies.base import Policy


def draw_lists(
    policy: Policy, inputs: Inputs, draws: Iterable[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """From each slot's draws in [0, 1): the entries drawn and their conditional propensities, as
    (rows, slots). Once a row's candidates run out, its entries are −1.
    """
    scores, offsets = policy.batch_scores(inputs), policy.offsets(inputs)
    entries, propensities = [], []
    for draw, _ in zip(draws, range(max(np.diff(offsets).max(), 1)), strict=False):
        chances = policy.list_probabilities(scores, offsets)
        entries.append(drawn := draw_from_lists(chances, offsets, draw))
        propensities.append(np.append(chances, 0.0)[drawn])
        scores[drawn[drawn >= 0]] = np.nan
    return np.column_stack(entries), np.column_stack(propensities)
