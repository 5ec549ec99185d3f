"""Samples of the training rows, as the matrices that trees are fitted to."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fastope.folds.draws import Purpose, uniforms
from fastope.learning.blocks import Examples
from fastope.learning.dataset import TRAINING, Role
from fastope.learning.passes import Passes
from fastope.learning.setup import VALIDATION_SHARE, Setup
from fastope.policies.trees import TreePolicy

_BYTES_FOR_A_VALUE = 12  # float32, in the sample and in the copies that fitting makes
_LEAST_ROWS = 1000

# How much likelier than the typical row each row is to be sampled.
Importance = Callable[[Examples], np.ndarray]


class TreeSample(NamedTuple):
    validation: np.ndarray  # whether the row is held for validation
    action: np.ndarray  # its place in the row's list
    propensity: np.ndarray
    gain: np.ndarray
    events: np.ndarray  # that the row stands for
    weight: np.ndarray  # for sampling, by the logger or here
    offered: np.ndarray  # how many actions the logger had
    lengths: np.ndarray  # of the rows' lists, which may hold the logged action alone
    places: np.ndarray  # of the lists' entries among the known ids
    matrix: np.ndarray


def most_rows(setup: Setup, width: int) -> int:
    """That a matrix may have, by `model_rows` and `memory_mb`."""
    fit_in_memory = setup.settings.budget / (_BYTES_FOR_A_VALUE * (width + 8))
    return int(min(setup.settings.model_rows, max(fit_in_memory, _LEAST_ROWS)))


def read_sample(
    setup: Setup,
    policy: TreePolicy,
    rows: float,
    *,
    logged_only: bool = False,
    importance: Importance | None = None,
) -> TreeSample | None:
    """About `rows` rows at most. It is None unless some are for training."""
    found = setup.stats.examples
    rates = dict.fromkeys(TRAINING, (1 - VALIDATION_SHARE) * rows / found[Role.TUNING :].sum())
    rates[Role.VALIDATION] = VALIDATION_SHARE * rows / max(found[Role.VALIDATION], 1)
    select = partial(_sampled, setup.settings.seed, rates, importance)
    pieces = Passes(setup, policy, *TRAINING, select=select).each(_piece, policy, logged_only)
    if all(piece.validation.all() for piece in pieces):
        return None
    return TreeSample(*map(np.concatenate, zip(*pieces, strict=True)))


def _sampled(
    seed: int, rates: dict[Role, float], importance: Importance | None, examples: Examples
) -> Examples:
    rate = rates[examples.role]
    chances = np.minimum(
        1, rate * (importance(examples) if importance else np.ones(examples.inputs.rows))
    )
    rows = np.flatnonzero(uniforms(Purpose.SAMPLING, seed, examples.row_numbers) < chances)
    kept = examples.take(rows)
    # The rate that all rows share changes nothing, and so is left out.
    return kept._replace(weight=kept.weight * min(rate, 1) / chances[rows])


def _piece(policy: TreePolicy, logged_only: bool, examples: Examples) -> TreeSample:
    offered = np.diff(policy.offsets(examples.inputs))
    examples = examples.logged_only(policy) if logged_only else examples
    inputs = policy.with_candidates(examples.inputs)
    return TreeSample(
        np.full(inputs.rows, examples.role == Role.VALIDATION),
        examples.action,
        examples.propensity,
        examples.gain,
        examples.events,
        examples.weight,
        offered,
        np.diff(policy.offsets(inputs)),
        policy.places(inputs),
        policy.matrix(inputs),
    )
