"""A look at a log's first rows, before the pass over it."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import pyarrow as pa

from fastope.errors import InputError
from fastope.formatting import DECIMAL_PATTERN
from fastope.logs.batch import Batch, Kind, Request, Split, SplitWrapper
from fastope.logs.log import Log

_FIELD_BATCH_ROWS = 2**14


def require_fields(log: Log, request: Request, derived: Iterable[str]) -> None:
    """Refuse a key that no map or JSON cell has, which would pass for a column of nulls.

    It reads on until each is seen, which is mostly in the first batch.
    """
    required = request.columns.keys() - request.optional - set(derived)
    unseen = {name for name in required if "." in name and not re.fullmatch(DECIMAL_PATTERN, name)}
    if not unseen or not log.repeatable:
        return
    look = Request(dict.fromkeys(unseen, Kind.ID), marks_absent=True, batch_rows=_FIELD_BATCH_ROWS)
    rows = 0
    try:
        for batch in filter(lambda batch: batch.rows, log.batches(look)):
            unseen = {name for name in unseen if batch.columns[name].type == pa.null()}
            rows += batch.rows
            if not unseen:
                return
    except InputError:  # the pass itself will name it, in its turn
        return
    if rows:
        raise InputError(
            f"No row of {log.name} has the field {min(unseen)!r}. Check its spelling and its "
            "letter case. If it may be absent from a whole log, make it a column with --derive."
        )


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
