"""What every source becomes."""

from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing

from fastope.logs.batch import Batch, Request, Split
from fastope.logs.files.copies import CountedFiles
from fastope.parallel.pool import chain_in_order

_BATCHES_AHEAD = 2


class Log:
    name: str  # for messages
    defaults: Mapping[str, str] = {}  # the format's own columns, by option
    repeatable = True  # whether a second pass gives the same rows in the same order
    portable = False  # whether other processes can read its splits
    is_rewritten = False  # whether `where` and `derive` have been applied to it
    weight: float = 0  # the sum of its splits' weights, or 0 where that is unknown

    def splits(self) -> Iterable[Split]:
        raise NotImplementedError

    def share(self, split: Split, threads: int) -> int:
        """The cores that a split may use, of the `threads` that read the log."""
        if not self.weight:  # then a split without weight is a stream, and mostly the only one
            return 1 if split.weight else threads
        return max(round(threads * split.weight / self.weight), 1)

    def batches(self, request: Request, threads: int = 1) -> Generator[Batch, None, None]:
        """All of them in order. The first of each split are read beside those of other splits."""

        def read(split: Split) -> Iterator[Batch | Split]:
            yield from split.batches(request.on_threads(self.share(split, threads), threads))
            yield split

        counted = CountedFiles()
        readers = threads if self.portable else 1  # a database's cursor must stay on its own thread
        with closing(chain_in_order(read, self.splits(), readers, _BATCHES_AHEAD)) as outcomes:
            for outcome in outcomes:
                if isinstance(outcome, Batch):
                    yield outcome
                else:
                    counted.add_each(outcome.files())

    def first_batch(self, request: Request) -> Batch | None:
        """The first that has rows."""
        return next((batch for batch in self.batches(request) if batch.rows), None)
