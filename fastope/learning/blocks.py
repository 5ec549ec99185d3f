"""Training rows as dense blocks, and passes over them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastope.events.ids import Index, value_codes
from fastope.events.reading import Events
from fastope.execution.threads import map_in_order
from fastope.folds.assignment import AssignedBatch, FoldAssigner, Role, Subset
from fastope.folds.splits import NumberedLog, NumberedSplit
from fastope.learning.cache import Cache
from fastope.policies.blas import serial_blas
from fastope.policies.linear import Policy

_BLOCK_VALUES = 2**20
_BLOCK_ROWS = 2**14


class TrainingBlock(NamedTuple):
    role: Role
    # Features, as float32 (rows, features); or exact probabilities, as (rows, actions).
    matrix: np.ndarray
    action: np.ndarray  # its place among the policy's actions, or −1
    propensity: np.ndarray
    gain: np.ndarray
    row_weights: np.ndarray  # count times sampling weight
    logger: np.ndarray | None  # (rows, actions)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self if isinstance(array, np.ndarray))


def chance_of(action: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """Each row's chance of one action: 0 for the place −1."""
    places = np.arange(0, chances.size, chances.shape[1]) + action
    return np.where(action >= 0, chances.take(places), 0.0)


@dataclass(frozen=True)
class BlockReader:
    """Cuts the events of each group of roles into blocks, which carry the group's first role."""

    assigner: FoldAssigner
    policy: Policy  # for its encoding and actions
    groups: tuple[tuple[Role, ...], ...]
    with_logger: bool = False
    rewarded_only: bool = False
    exact: bool = False  # give the policy's probabilities in place of features

    def blocks(self, part: NumberedSplit) -> Iterator[TrainingBlock]:
        """A role may have few rows in a batch, and a block has its cost in every pass."""
        actions, features = self.policy.mean.shape
        size = max(96, min(_BLOCK_ROWS, _BLOCK_VALUES // (features + 4 * actions)))
        waiting: dict[Role, list[TrainingBlock]] = {}
        for piece in self._pieces(part, size):
            waiting.setdefault(piece.role, []).append(piece)
            if 2 * sum(len(each.gain) for each in waiting[piece.role]) >= size:
                yield _joined(waiting.pop(piece.role))
        yield from map(_joined, waiting.values())

    def _pieces(self, part: NumberedSplit, size: int) -> Iterator[TrainingBlock]:
        index = Index(value_codes(self.policy.actions))
        for assigned in self.assigner.assign(part):
            for roles in self.groups:
                subset = assigned.subset(*roles)
                wanted = np.arange(len(subset.values))
                if self.rewarded_only:
                    wanted = np.flatnonzero(
                        subset.values != self.assigner.options.metrics[0].origin
                    )
                for some in np.array_split(wanted, -(-len(wanted) // size)) if len(wanted) else ():
                    yield self._block(roles[0], assigned, subset, some, index)

    def _block(
        self, role: Role, assigned: AssignedBatch, subset: Subset, some: Any, index: Index
    ) -> TrainingBlock:
        rows, events, metric = subset.rows[some], assigned.events, self.assigner.options.metrics[0]
        if self.exact:
            matrix = self.policy.row_probabilities(assigned.contexts, rows)
        else:
            matrix = self.policy.encoding_for(None).features(assigned.contexts, rows, np.float32)
        row_weights = np.ones(len(rows)) if subset.counts is None else subset.counts[some]
        return TrainingBlock(
            role,
            matrix,
            index.find(events.action[rows]),
            events.propensity[rows],
            (subset.values[some] - metric.origin) / metric.unit,
            row_weights if events.weight is None else row_weights * events.weight[rows],
            _logger(events, rows, index, len(self.policy.actions)) if self.with_logger else None,
        )


class Passes:
    """Sums over a cutter's blocks. The order of the sums is the same with or without the cache."""

    def __init__(self, parts: NumberedLog, reader: BlockReader, cache: Cache) -> None:
        self.parts, self.reader, self.cache = parts, reader, cache
        self.count = 0

    def total(self, work: Callable[[TrainingBlock], np.ndarray], roles: Sequence[Role] = ()) -> Any:
        """The sum of `work` over the blocks of these roles, or of all; 0 if there are none."""
        self.count += 1
        each = partial(_split_total, work, roles, self.reader, self.cache)
        total = self.parts.fold(each, np.add)
        if self.cache.overflows:  # Arrow would hold on to what each pass's threads have freed
            pa.default_memory_pool().release_unused()
        return total


def _split_total(
    work: Callable[[Any], np.ndarray],
    roles: Sequence[Role],
    reader: BlockReader,
    cache: Cache,
    part: NumberedSplit,
) -> Any:
    blocks = cache.blocks(part.index, partial(reader.blocks, part))
    wanted: Any = (block for block in blocks if not roles or block.role in roles)
    with serial_blas():
        return sum(total for _, total in map_in_order(work, wanted, part.threads))


def _joined(pieces: list[TrainingBlock]) -> TrainingBlock:
    if len(pieces) == 1:
        return pieces[0]
    roles, *columns = zip(*pieces, strict=True)
    arrays: Any = (None if each[0] is None else np.concatenate(each) for each in columns)
    return TrainingBlock(roles[0], *arrays)


def _logger(events: Events, rows: np.ndarray, index: Index, actions: int) -> np.ndarray:
    """The logger's chance of each of the policy's actions: 0 for those that a row lacks."""
    assert events.logger is not None
    values, starts, stops, totals = events.logger.take(rows)
    lengths = stops - starts
    row = np.arange(len(rows)).repeat(lengths)
    place = np.arange(len(row)) - (lengths.cumsum() - lengths).repeat(lengths)
    if events.candidates:
        codes = events.candidates.values[events.candidates.starts[rows][row] + place]
    else:
        codes = place + events.options.one_based
    columns = index.find(codes)
    known = columns >= 0
    chances = values[starts[row] + place] / totals[row]
    cells = (row * actions + columns)[known]
    return np.bincount(cells, chances[known], len(rows) * actions).reshape(-1, actions)
