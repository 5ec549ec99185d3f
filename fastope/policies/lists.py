"""Lists of distinct candidates: a policy fills each slot from those that the slots above left."""

from collections.abc import Iterable, Iterator

import numpy as np

from fastope.features.inputs import Inputs
from fastope.folds.draws import Purpose, draw_from_lists, uniforms
from fastope.policies.base import Policy


def fill_slots(
    policy: Policy, inputs: Inputs, draws: Iterable[np.ndarray]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each slot's draws in [0, 1): every entry's probability given the slots above, and each
    row's drawn entry. Once a row's candidates run out that is −1, whose probability is 0.
    """
    scores, offsets = policy.batch_scores(inputs), policy.offsets(inputs)
    for draw, _ in zip(draws, range(max(np.diff(offsets).max(), 1)), strict=False):
        chances = policy.list_probabilities(scores, offsets)
        drawn = draw_from_lists(chances, offsets, draw)
        yield np.append(chances, 0.0), drawn
        scores[drawn[drawn >= 0]] = np.nan


def slot_draws(seed: int, slots: int, *keys: np.ndarray) -> Iterator[np.ndarray]:
    """For `fill_slots`, decided by each row's keys."""
    for slot in range(slots):
        yield uniforms(Purpose.ACTING, seed, *keys, np.full(len(keys[0]), slot))
