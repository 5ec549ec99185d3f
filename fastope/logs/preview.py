"""A look at a log's first rows, before the pass over it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from fastope.logs.batch import Batch, Request, Split, SplitWrapper
from fastope.logs.log import Log


class PreviewedLog(Log):
    """For a log that can be read only once. It keeps what it has read, and serves that request."""

    repeatable, is_rewritten = False, True

    def __init__(self, log: Log, request: Request) -> None:
        self.name, self.weight = log.name, log.weight
        self.first: Batch | None = None
        self._begun: list[Split] = []
        self._rest = iter(log.splits())
        while self.first is None and (split := next(self._rest, None)):
            seen, batches = [], split.batches(request)
            for batch in batches:
                seen.append(batch)
                if batch.rows:
                    self.first = batch
                    break
            self._begun.append(_BegunSplit(split, chain(seen, batches)))

    def splits(self) -> Iterable[Split]:
        return chain(self._begun, self._rest)


@dataclass(frozen=True)
class _BegunSplit(SplitWrapper):
    remaining: Iterator[Batch]

    def batches(self, request: Request) -> Iterator[Batch]:
        return self.remaining
