"""A labelled data set as a bandit log, for experiments in which the truth is known."""

from typing import Any

import numpy as np

from fastope.errors import InputError
from fastope.folds.draws import Purpose, checked_seed, draw_from_lists, uniforms
from fastope.policies.base import Policy, action_ids
from fastope.policies.linear import SoftmaxPolicy
from fastope.policies.loading import as_policy


def bandit_log(
    contexts: Any, labels: Any, logger: Policy | None = None, *, seed: int = 0
) -> dict[str, np.ndarray]:
    """Let `logger` choose a label once for each row, and reward it with 1 if that is the right one.

    `contexts` is (rows, features), and the logger is uniform over the labels unless given. The
    columns are `context`, `action`, `reward` and `propensity`, which holds whole distributions.
    For labels other than 0, 1, …, `candidates` names the actions in that order.
    """
    contexts, labels = np.asarray(contexts), np.asarray(labels)
    if contexts.ndim != 2 or not contexts.size or labels.shape != contexts.shape[:1]:
        raise InputError(
            f"contexts must be (rows, features) and labels (rows,), not {contexts.shape} and "
            f"{labels.shape}."
        )
    if logger is None:
        classes = action_ids(dict.fromkeys(labels.tolist()))
        logger = SoftmaxPolicy(np.zeros((len(classes), contexts.shape[1])), actions=sorted(classes))
    logger = as_policy(logger, "logger")
    if strangers := set(labels.tolist()) - set(logger.actions):
        raise InputError(f"The label {strangers.pop()!r} is none of the logger's actions.")
    chances, actions = logger.probabilities(contexts), np.array(logger.actions)
    draws = uniforms(Purpose.LOGGING, checked_seed(seed), np.arange(len(labels)))
    offsets = np.arange(len(labels) + 1) * len(actions)
    action = actions[draw_from_lists(chances.ravel(), offsets, draws) % len(actions)]
    log = {"context": contexts, "action": action, "reward": (action == labels).astype(float)}
    log["propensity"] = chances
    if logger.actions != tuple(range(len(actions))):
        log["candidates"] = np.broadcast_to(actions, chances.shape)
    return log
