"""Training events in blocks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastope.events.entries import entries_from
from fastope.features.encoding import runs
from fastope.features.inputs import Inputs, Rows
from fastope.folds.assignment import AssignedBatch, FoldAssigner
from fastope.folds.splits import NumberedSplit
from fastope.learning.dataset import Role, logged_places
from fastope.policies.base import Policy

_BLOCK_VALUES = 2**21
_LEAST_ROWS, _MOST_ROWS = 96, 2**15


class Examples(NamedTuple):
    """Events of one role, with their inputs as the log has them."""

    role: Role
    inputs: Inputs
    row_numbers: np.ndarray  # in the log
    action: np.ndarray  # its place among the row's candidates, or else the policy's actions; or −1
    propensity: np.ndarray
    gain: np.ndarray  # the metric, scaled to its range so that more is better
    events: np.ndarray  # that the example stands for
    weight: np.ndarray  # for sampling
    logger: np.ndarray  # (rows, places as for `action`), or without columns where it is not needed

    def take(self, rows: Rows) -> "Examples":
        return Examples(self.role, self.inputs.take(rows), *(each[rows] for each in self[2:]))

    @classmethod
    def join(cls, pieces: list["Examples"]) -> "Examples":
        if len(pieces) == 1:
            return pieces[0]
        roles, inputs, *arrays = zip(*pieces, strict=True)
        return cls(roles[0], Inputs.join(inputs), *map(np.concatenate, arrays))

    def logged_only(self, policy: Policy) -> "Examples":
        """With the logged action as each row's only candidate."""
        offered = self.inputs.candidates or policy.source.every(policy.action_codes, 1)
        logged = offered.take_entries(offered.offsets[:-1] + self.action)
        return self._replace(inputs=self.inputs._replace(candidates=logged), action=0 * self.action)

    def block(self, encoded: Any) -> "Block":
        weights, arrays = self.events * self.weight, (self.action, self.propensity, self.gain)
        return Block(self.role, encoded, *arrays, weights, self.logger)


class Block(NamedTuple):
    """What an objective needs of `Examples`, and is kept between passes."""

    role: Role
    encoded: Any  # the inputs, as the policy's kernels take them
    action: np.ndarray
    propensity: np.ndarray
    gain: np.ndarray
    row_weights: np.ndarray  # events times sampling weight
    logger: np.ndarray


# Picks or changes the examples of a batch.
Selection = Callable[[Examples], Examples]


@dataclass(frozen=True)
class BlockReader:
    assigner: FoldAssigner
    policy: Any  # for its ids, and for its method `encoded`
    roles: tuple[Role, ...]
    select: Selection | None
    with_logger: bool
    longest: int  # of the log's lists over actions, to which a block's rows are padded

    def blocks(self, split: NumberedSplit) -> Iterator[Block]:
        for examples in self.examples(split):
            yield examples.block(self.policy.encoded(examples.inputs, np.float32))

    def examples(self, split: NumberedSplit) -> Iterator[Examples]:
        """Joined across batches, which may have few of a role: a block has a cost in every pass."""
        waiting: dict[Role, list[Examples]] = {role: [] for role in self.roles}
        for assigned in self.assigner.assign(split):
            for role, pieces in waiting.items():
                examples = self._read(assigned, role)
                size = self._block_rows(examples.inputs)
                for rows in runs(examples.inputs.rows, size):
                    pieces.append(examples.take(rows))
                    if sum(each.inputs.rows for each in pieces) >= size / 2:
                        yield self._joined(pieces)
                        pieces.clear()
        yield from map(self._joined, filter(None, waiting.values()))

    def _block_rows(self, inputs: Inputs) -> int:
        rows = min(self.policy.rows_for(inputs, _BLOCK_VALUES), _BLOCK_VALUES // self.longest)
        return min(max(rows, _LEAST_ROWS), _MOST_ROWS)

    def _read(self, assigned: AssignedBatch, role: Role) -> Examples:
        (rows, values, counts), events = assigned.subset(role), assigned.events
        metric, ones = events.options.metrics[0], np.ones(len(rows))
        logger = np.empty((len(rows), 0))
        if self.with_logger and events.logger:
            chances, starts, stops, totals = events.logger.take(rows)
            chances = chances[entries_from(starts, stops - starts)]
            logger = padded(chances, stops - starts, self.longest) / totals[:, None]
        examples = Examples(
            role,
            assigned.inputs.take(rows),
            assigned.first + assigned.owners(rows),
            logged_places(assigned, rows, self.policy),
            events.propensity[rows],
            (values - metric.origin) / metric.unit,
            ones if counts is None else counts,
            ones if events.weight is None else events.weight[rows],
            logger,
        )
        return self.select(examples) if self.select else examples

    def _joined(self, pieces: list[Examples]) -> Examples:
        examples = Examples.join(pieces)
        if not self.with_logger or examples.inputs.candidates:
            return examples
        # A log's lists run over the ids 0, 1, …, and the policy may have others.
        ids = np.arange(self.longest) + self.assigner.options.one_based
        places = self.policy.action_index.find(ids)
        logger = np.zeros((examples.inputs.rows, len(self.policy.actions)))
        logger[:, places[places >= 0]] = examples.logger[:, places >= 0]
        return examples._replace(logger=logger)


def padded(values: np.ndarray, lengths: np.ndarray, width: int) -> np.ndarray:
    """Lists laid end to end, as the rows of a matrix."""
    out = np.zeros((len(lengths), width))
    out[np.arange(width) < lengths[:, None]] = values
    return out
