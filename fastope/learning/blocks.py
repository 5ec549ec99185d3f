"""Training rows as dense blocks, and passes over them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastope.events.entries import entries_from
from fastope.events.reading import Events
from fastope.features.encoding import SparseRows
from fastope.features.inputs import Inputs
from fastope.folds.assignment import AssignedBatch, FoldAssigner, Subset
from fastope.folds.splits import NumberedLog, NumberedSplit
from fastope.learning.cache import Cache
from fastope.learning.dataset import Role, offered_inputs
from fastope.parallel.pool import map_in_order
from fastope.policies.base import Policy
from fastope.policies.bilinear import BilinearPolicy, EncodedCandidates
from fastope.policies.blas import serial_blas
from fastope.targets.support import listed_codes

_BLOCK_VALUES = 2**21
_BLOCK_ROWS = 2**15
_NO_PLACES = np.empty(0, np.int32)
_NO_ITEMS = SparseRows(np.zeros(1, np.int64), _NO_PLACES, np.empty(0, np.float32))
_ALL_OFFERED = EncodedCandidates(np.empty(0, np.int64), _NO_PLACES, _NO_PLACES, _NO_ITEMS)


class TrainingBlock(NamedTuple):
    role: Role
    # Features, as float32 (rows, features); or exact probabilities, as (rows, actions).
    matrix: np.ndarray
    action: np.ndarray  # its place among the policy's actions, or −1; for items, in its row
    propensity: np.ndarray
    gain: np.ndarray
    row_weights: np.ndarray  # count times sampling weight
    logger: np.ndarray | None  # (rows, actions)
    offered: EncodedCandidates

    @property
    def nbytes(self) -> int:
        arrays = (*self, *self.offered, *self.offered.items)
        return sum(array.nbytes for array in arrays if isinstance(array, np.ndarray))


def chance_of(action: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """Each row's chance of one action: 0 for the place −1."""
    places = np.arange(0, chances.size, chances.shape[1]) + action
    return np.where(action >= 0, chances.take(places), 0.0)


@dataclass(frozen=True)
class BlockReader:
    """Cuts the events of each group of roles into blocks, which carry the group's first role."""

    assigner: FoldAssigner
    policy: Policy  # for its encodings and ids
    groups: tuple[tuple[Role, ...], ...]
    with_logger: bool = False
    rewarded_only: bool = False
    exact: bool = False  # give the policy's probabilities in place of features
    logged_only: bool = False  # give the logged item as a row's only candidate

    def blocks(self, split: NumberedSplit) -> Iterator[TrainingBlock]:
        """A role may have few rows in a batch, and a block has its cost in every pass."""
        waiting: dict[Role, list[TrainingBlock]] = {}
        for assigned in self.assigner.assign(split):
            size = self._block_rows(assigned.inputs)
            for piece in self._pieces(assigned, size):
                waiting.setdefault(piece.role, []).append(piece)
                if sum(len(each.gain) for each in waiting[piece.role]) >= 0.6 * size:
                    yield _joined(waiting.pop(piece.role))
        yield from map(_joined, waiting.values())

    def _block_rows(self, inputs: Inputs) -> int:
        policy = self.policy
        if not isinstance(policy, BilinearPolicy):
            values = policy.encoding.width + 4 * len(policy.actions)
            return max(96, min(_BLOCK_ROWS, _BLOCK_VALUES // values))
        entries = 1 if self.logged_only else policy.offsets(inputs)[-1] // inputs.rows
        values = policy.row_width + entries * policy.entry_width
        return max(16, min(_BLOCK_ROWS, _BLOCK_VALUES // int(values)))

    def _pieces(self, assigned: AssignedBatch, size: int) -> Iterator[TrainingBlock]:
        for roles in self.groups:
            subset = assigned.subset(*roles)
            wanted = np.arange(len(subset.values))
            if self.rewarded_only:
                wanted = np.flatnonzero(subset.values != self.assigner.options.metrics[0].origin)
            for some in np.array_split(wanted, -(-len(wanted) // size)) if len(wanted) else ():
                yield self._block(roles[0], assigned, subset, some)

    def _block(
        self, role: Role, assigned: AssignedBatch, subset: Subset, some: np.ndarray
    ) -> TrainingBlock:
        rows, events, metric = subset.rows[some], assigned.events, self.assigner.options.metrics[0]
        weights = np.ones(len(rows)) if subset.counts is None else subset.counts[some]
        encode = self._items if isinstance(self.policy, BilinearPolicy) else self._actions
        matrix, action, offered = encode(assigned, rows)
        return TrainingBlock(
            role,
            matrix,
            action,
            events.propensity[rows],
            (subset.values[some] - metric.origin) / metric.unit,
            weights if events.weight is None else weights * events.weight[rows],
            _logger(events, rows, self.policy) if self.with_logger else None,
            offered,
        )

    def _actions(
        self, assigned: AssignedBatch, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, EncodedCandidates]:
        policy, offered, listed = self.policy, _ALL_OFFERED, assigned.inputs.candidates
        if listed is not None:
            listed = listed.take(rows)
            places = policy.action_index.find(listed.codes).astype(np.int32)
            offered = offered._replace(offsets=listed.offsets, places=places)
        if not self.exact:
            matrix = policy.encoding.features(assigned.inputs.contexts, rows, np.float32)
        else:
            matrix = policy.batch_probabilities(assigned.inputs.take(rows))
            if listed is not None:
                matrix = _by_action(matrix, listed.lengths, offered.places, len(policy.actions))
            matrix = matrix.reshape(len(rows), -1)
        return matrix, policy.action_index.find(assigned.events.action[rows]), offered

    def _items(
        self, assigned: AssignedBatch, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, EncodedCandidates]:
        policy = self.policy
        assert isinstance(policy, BilinearPolicy)
        inputs, action = offered_inputs(assigned, rows, policy, self.logged_only)
        assert inputs.candidates is not None
        matrix = policy.encoding.features(assigned.inputs.contexts, rows, np.float32, unit=False)
        return matrix, action, policy.encoded(inputs.candidates)


class Passes:
    """Sums over a reader's blocks. The order of the sums is the same with or without the cache."""

    def __init__(self, log: NumberedLog, reader: BlockReader, cache: Cache) -> None:
        self.log, self.reader, self.cache = log, reader, cache
        self.count = 0

    def total(self, work: Callable[[TrainingBlock], np.ndarray], roles: Sequence[Role] = ()) -> Any:
        """The sum of `work` over the blocks of these roles, or of all; 0 if there are none."""
        self.count += 1
        total = self.log.fold(partial(_split_total, work, roles, self.reader, self.cache), np.add)
        if self.cache.overflows:  # Arrow would hold on to what each pass's threads have freed
            pa.default_memory_pool().release_unused()
        return total


def _split_total(
    work: Callable[[Any], np.ndarray],
    roles: Sequence[Role],
    reader: BlockReader,
    cache: Cache,
    split: NumberedSplit,
) -> Any:
    blocks = cache.blocks(split.index, partial(reader.blocks, split))
    wanted: Any = (block for block in blocks if not roles or block.role in roles)
    with serial_blas():
        return sum(total for _, total in map_in_order(work, wanted, split.threads))


def _joined(pieces: list[TrainingBlock]) -> TrainingBlock:
    if len(pieces) == 1:
        return pieces[0]
    roles, *columns, offered = zip(*pieces, strict=True)
    arrays: Any = [None if each[0] is None else np.concatenate(each) for each in columns]
    return TrainingBlock._make([roles[0], *arrays, _joined_candidates(offered)])


def _joined_candidates(pieces: Sequence[EncodedCandidates]) -> EncodedCandidates:
    if not pieces[0].offsets.size:
        return pieces[0]
    offsets, places, item_rows, items = zip(*pieces, strict=True)
    starts, features, values = zip(*items, strict=True)
    before = np.cumsum([0, *(len(each) - 1 for each in starts)]).tolist()
    return EncodedCandidates(
        _joined_offsets(offsets),
        np.concatenate(places),
        np.concatenate([rows + first for rows, first in zip(item_rows, before, strict=False)]),
        SparseRows(_joined_offsets(starts), np.concatenate(features), np.concatenate(values)),
    )


def _joined_offsets(pieces: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([[0], *map(np.diff, pieces)]).cumsum()


def _logger(events: Events, rows: np.ndarray, policy: Policy) -> np.ndarray:
    """The logger's chance of each of the policy's actions: 0 for those that a row lacks."""
    assert events.logger is not None
    values, starts, stops, totals = events.logger.take(rows)
    lengths = stops - starts
    codes = listed_codes(events, lengths, rows)
    chances = values[entries_from(starts, lengths)] / totals.repeat(lengths)
    return _by_action(chances, lengths, policy.action_index.find(codes), len(policy.actions))


def _by_action(
    values: np.ndarray, lengths: np.ndarray, places: np.ndarray, actions: int
) -> np.ndarray:
    """Lists laid end to end as (rows, actions), without the entries whose place is −1."""
    cells = (np.arange(len(lengths)) * actions).repeat(lengths) + places
    known = places >= 0
    return np.bincount(cells[known], values[known], len(lengths) * actions).reshape(-1, actions)
