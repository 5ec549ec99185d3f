"""What readers are asked for, and what they hand back."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from operator import attrgetter
from typing import Any, NamedTuple

import pyarrow as pa

MAX_ACTIONS = 100_000
# Reasons in Batch.ignored. The second biases every estimate, by an amount that nothing bounds.
EXCLUDED = "rows that `where` excludes"
EXCLUDED_BY_OUTCOME = "rows that `where` excludes by their action or reward"


class Kind(Enum):
    """How a format without types of its own must read a column."""

    NUMBER = "number"  # a number, or a list of numbers
    ID = "id"  # text as it stands, or a list of such
    ANY = "any"  # whatever type the values suggest


@dataclass(frozen=True)
class Request:
    columns: Mapping[str, Kind]
    # Columns of `columns` that a log may lack; a batch then leaves them out.
    optional: frozenset[str] = frozenset()
    # Optional columns that only index lists. Readers spare them where no other column is a list.
    indexes: frozenset[str] = frozenset()
    # Also give every other column, as Kind.ANY.
    everything: bool = False
    # A damaged line of text becomes an invalid row, instead of an error.
    skip_invalid: bool = False
    # A nested field whose key no row of a batch has comes with the null type.
    marks_absent: bool = False
    # Rows wanted in a batch. Readers give fewer where lists are long, and join small pieces.
    batch_rows: int = 2**18
    # Cores that a reader may use for a split: more than one where a log has few splits.
    threads: int = field(default=1, repr=False, compare=False)
    # Cores for a look at a whole file that was cut, for which all of its splits wait.
    scanning_threads: int = field(default=1, repr=False, compare=False)
    # The last table's column names with what they gave, since a log's tables mostly repeat them.
    matched: dict[tuple[str, ...], Any] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    def on_threads(self, share: int, threads: int) -> "Request":
        return replace(self, threads=share, scanning_threads=threads) if threads > 1 else self


@dataclass(slots=True)
class Batch:
    # By the names of the request. Arrays are never chunked, and keep the log's own types.
    columns: Mapping[str, pa.Array]
    rows: int
    # Where a row of this batch came from, for a message: "logs/a.parquet, row 17" (from 1).
    locate: Callable[[int], str]
    # Columns that are text only because their source has no types: CSV ids, partition values.
    untyped: frozenset[str] = frozenset()
    # Lines that were not events, counted by reason. A batch may have these and no rows.
    ignored: Mapping[str, int] = field(default_factory=dict)


class FileId(NamedTuple):
    path: str  # resolved, and free of credentials
    size: int
    digest: str  # of the footer or the ends


class Split:
    """A share of a log, whatever the number of threads. Splits of files can be pickled."""

    index: int  # its place in the log, from 0: the same in every pass
    weight: float = 0  # its share of the work, or 0 where that is unknown
    threads: int = 1  # its share of the cores in a running fold: more than one where splits are few

    def batches(self, request: Request) -> Iterator[Batch]:
        raise NotImplementedError

    def files(self) -> tuple[FileId, ...]:
        """The files that begin in this split. Cheap once `batches` has run."""
        return ()


@dataclass(frozen=True)
class SplitWrapper(Split):
    """The base of a split that takes another's place, and gives its batches in some other way."""

    inner: Split
    index = property(attrgetter("inner.index"))
    weight = property(attrgetter("inner.weight"))
    threads = property(attrgetter("inner.threads"))

    def files(self) -> tuple[FileId, ...]:
        return self.inner.files()
