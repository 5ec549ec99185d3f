"""Samples of the training rows, as the matrices that trees are fitted to."""

from collections.abc import Callable, Iterator
from functools import partial
from operator import iadd
from typing import NamedTuple

import numpy as np

from fastope.features.inputs import Inputs
from fastope.folds.assignment import AssignedBatch, FoldAssigner
from fastope.folds.draws import Purpose, uniforms
from fastope.folds.splits import NumberedSplit
from fastope.learning.dataset import Role, offered_inputs
from fastope.learning.setup import Setup
from fastope.policies.trees import TreePolicy

_VALIDATION_SHARE = 0.18  # of a sample that leaves rows out
_VALUES_AT_ONCE = 2**21
_BYTES_FOR_A_VALUE = 12  # float32, in the sample and in the copies that fitting makes
_LEAST_ROWS = 1000


class LoggedRows(NamedTuple):
    validation: np.ndarray  # whether the row is held for validation
    gain: np.ndarray
    propensity: np.ndarray
    events: np.ndarray  # that the row stands for
    weight: np.ndarray  # for sampling, by the logger or here
    offered: np.ndarray  # how many actions


class TreeSample(NamedTuple):
    outcomes: LoggedRows
    lengths: np.ndarray  # of the rows' lists of candidates
    logged: np.ndarray  # the action's place in its list
    places: np.ndarray  # of the candidates among the known ids
    matrix: np.ndarray


# How much likelier than the typical row each row is to be sampled.
Importance = Callable[[LoggedRows], np.ndarray]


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
    shares = np.array(setup.assigner.shares) * setup.log.rows
    groups = {
        (Role.VALIDATION,): _VALIDATION_SHARE * rows / shares[Role.VALIDATION],
        (Role.TUNING, Role.REST): (1 - _VALIDATION_SHARE) * rows / shares[Role.TUNING :].sum(),
    }
    reader = _Reader(setup.assigner, policy, groups, logged_only, importance)
    pieces = setup.log.fold(partial(_listed, reader), iadd)
    if all(piece.outcomes.validation.all() for piece in pieces):
        return None
    return _joined(pieces)


def validation_chances(setup: Setup, policy: TreePolicy) -> tuple[LoggedRows, np.ndarray]:
    """The validation rows, and the policy's probability of each one's logged action."""
    reader = _Reader(setup.assigner, policy, {(Role.VALIDATION,): np.inf})
    pieces = setup.log.fold(partial(_chances, reader), iadd)
    *outcomes, chances = map(np.concatenate, zip(*pieces, strict=True))
    return LoggedRows(*outcomes), chances


class _Reader(NamedTuple):
    assigner: FoldAssigner
    policy: TreePolicy
    rates: dict[tuple[Role, ...], float]
    logged_only: bool = False
    importance: Importance | None = None

    def pieces(self, split: NumberedSplit) -> Iterator[tuple[LoggedRows, Inputs, np.ndarray]]:
        """Also the place of each logged action in its list."""
        policy = self.policy
        for assigned in self.assigner.assign(split):
            batch = assigned.inputs
            entries = 1 if self.logged_only else policy.offsets(batch)[-1] / max(batch.rows, 1)
            step = max(1, int(_VALUES_AT_ONCE / (policy.row_width + entries * policy.entry_width)))
            for roles, rate in self.rates.items():
                rows, outcomes = self._sampled(assigned, roles, rate)
                for start in range(0, len(rows), step):
                    some = slice(start, start + step)
                    own = LoggedRows(*(each[some] for each in outcomes))
                    yield own, *offered_inputs(assigned, rows[some], policy, self.logged_only)

    def _sampled(
        self, assigned: AssignedBatch, roles: tuple[Role, ...], rate: float
    ) -> tuple[np.ndarray, LoggedRows]:
        (rows, values, counts), events = assigned.subset(*roles), assigned.events
        metric, ones = events.options.metrics[0], np.ones(len(rows))
        outcomes = LoggedRows(
            np.full(len(rows), Role.VALIDATION in roles),
            (values - metric.origin) / metric.unit,
            events.propensity[rows],
            ones if counts is None else counts,
            ones if events.weight is None else events.weight[rows],
            np.diff(self.policy.offsets(assigned.inputs))[rows],
        )
        importance = self.importance(outcomes) if self.importance else ones
        chances = np.minimum(1, rate * importance) * (outcomes.weight > 0)
        kept = uniforms(Purpose.SAMPLING, self.assigner.seed, assigned.first + rows) < chances
        outcomes = LoggedRows(*(each[kept] for each in outcomes))
        # The rate that all rows share changes nothing, and so is left out.
        weight = outcomes.weight * min(rate, 1) / chances[kept]
        return rows[kept], outcomes._replace(weight=weight)


def _listed(reader: _Reader, split: NumberedSplit) -> list[TreeSample]:
    policy = reader.policy
    return [
        TreeSample(
            outcomes,
            np.diff(policy.offsets(inputs)),
            logged,
            policy.places(inputs),
            policy.matrix(inputs),
        )
        for outcomes, inputs, logged in reader.pieces(split)
    ]


def _chances(reader: _Reader, split: NumberedSplit) -> list[tuple[np.ndarray, ...]]:
    policy = reader.policy
    return [
        (*outcomes, policy.batch_probabilities(inputs)[policy.offsets(inputs)[:-1] + logged])
        for outcomes, inputs, logged in reader.pieces(split)
    ]


def _joined(pieces: list[TreeSample]) -> TreeSample:
    outcomes, *arrays = zip(*pieces, strict=True)
    joined = LoggedRows(*map(np.concatenate, zip(*outcomes, strict=True)))
    return TreeSample(joined, *map(np.concatenate, arrays))
