"""Passes over the training events."""

from collections.abc import Callable
from copy import copy
from functools import partial
from operator import iadd
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from fastope.folds.splits import NumberedSplit
from fastope.learning.blocks import Block, BlockReader, Examples, Selection
from fastope.learning.cache import Cache
from fastope.learning.dataset import Role
from fastope.learning.setup import Setup
from fastope.parallel.pool import map_in_order
from fastope.policies.base import Policy
from fastope.policies.blas import serial_blas

T = TypeVar("T")


class Passes:
    """Sums over the events of some roles, in the same order with or without the cache."""

    def __init__(
        self,
        setup: Setup,
        policy: Policy,
        *roles: Role,
        select: Selection | None = None,
        with_logger: bool = False,
    ) -> None:
        self.setup, self.roles = setup, roles
        longest = max(setup.stats.widths, default=1)
        self._reader = BlockReader(setup.assigner, policy, roles, select, with_logger, longest)
        # Rows that are few whatever the log's size are not worth reading all of it again for.
        self.cache = Cache(setup.settings.budget, spills=Role.REST not in roles)

    @property
    def events(self) -> float:
        return self.setup.events(*self.roles)

    def only(self, role: Role) -> "Passes":
        """They share these passes' cache."""
        other = copy(self)
        other.roles = (role,)
        return other

    def mean(self, work: Callable[..., np.ndarray], *arguments: Any) -> Any:
        """The sum of `work(*arguments, block)` over the total weight; 0 if there is no block."""
        task = partial(
            _split_total, partial(work, *arguments), self.roles, self._reader, self.cache
        )
        total = self.setup.log.fold(task, np.add)
        if self.cache.overflows:  # Arrow would hold on to what each pass's threads have freed
            pa.default_memory_pool().release_unused()
        return total / (self.setup.total_weight(*self.roles) or 1)

    def each(self, work: Callable[..., T], *arguments: Any) -> list[T]:
        """`work(*arguments, examples)` for all of them, read afresh."""
        task = partial(_split_results, partial(work, *arguments), self._reader)
        return self.setup.log.fold(task, iadd)


def _split_total(
    work: Callable[[Block], np.ndarray],
    roles: tuple[Role, ...],
    reader: BlockReader,
    cache: Cache,
    split: NumberedSplit,
) -> Any:
    blocks = cache.blocks(split.index, partial(reader.blocks, split))
    wanted = (block for block in blocks if block.role in roles)
    with serial_blas():
        return sum(total for _, total in map_in_order(work, wanted, split.threads))


def _split_results(
    work: Callable[[Examples], T], reader: BlockReader, split: NumberedSplit
) -> list[T]:
    return [result for _, result in map_in_order(work, reader.examples(split), split.threads)]
