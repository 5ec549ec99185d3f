"""A log as its options rewrite it: `where`, `derive`, and a constant in the place of a column."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from fastope.formatting import DECIMAL_PATTERN
from fastope.logs.arrays import to_arrow
from fastope.logs.batch import Batch, Request, Split, SplitWrapper
from fastope.logs.log import Log
from fastope.options.reading import SqlOptions

if TYPE_CHECKING:
    from fastope.logs.sql.derivation import Derivation

T = TypeVar("T")
_NUMBER = re.compile(DECIMAL_PATTERN)


class Rewrite:
    """Checks its SQL when it is made. Each of `constants` that is a number may stand for itself."""

    def __init__(
        self,
        options: SqlOptions,
        constants: Sequence[str] = (),
        outcomes: Sequence[str] = (),
        draws: Sequence[str] = (),
    ) -> None:
        self._constants = frozenset(filter(_NUMBER.fullmatch, constants))
        self._sql: Derivation | None = None
        if options.where or options.derive:
            from fastope.logs.sql import derivation

            self._sql = derivation.Derivation(
                options.where, dict(options.derive or ()), outcomes, draws
            )

    def of_log(self, log: Log) -> Log:
        return _RewrittenLog(log, self) if self._applies_to(log) else log

    def of_work(self, work: Callable[[Split], T], log: Log) -> Callable[[Split], T]:
        """For a fold whose splits are made elsewhere, by a checkpoint or by Spark."""
        return partial(_on_rewritten, work, self) if self._applies_to(log) else work

    def batches(self, split: Split, request: Request) -> Iterator[Batch]:
        constants = self._constants.intersection(request.columns)
        request = replace(request, optional=request.optional | constants)
        for batch in self._sql.batches(split, request) if self._sql else split.batches(request):
            absent = constants.difference(batch.columns)
            filled = {name: to_arrow(np.full(batch.rows, float(name))) for name in absent}
            yield replace(batch, columns={**batch.columns, **filled})

    def _applies_to(self, log: Log) -> bool:
        return bool(self._sql or self._constants) and not log.is_rewritten


@dataclass(frozen=True)
class _RewrittenSplit(SplitWrapper):
    rewrite: Rewrite

    def batches(self, request: Request) -> Iterator[Batch]:
        return self.rewrite.batches(self.inner, request)


class _RewrittenLog(Log):
    is_rewritten = True

    def __init__(self, log: Log, rewrite: Rewrite) -> None:
        self._log, self._rewrite = log, rewrite
        self.name, self.defaults, self.weight = log.name, log.defaults, log.weight
        self.repeatable, self.portable = log.repeatable, log.portable

    def splits(self) -> Iterator[Split]:
        return (_RewrittenSplit(split, self._rewrite) for split in self._log.splits())


def _on_rewritten(work: Callable[[Split], T], rewrite: Rewrite, split: Split) -> T:
    return work(_RewrittenSplit(split, rewrite))
