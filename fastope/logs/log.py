"""What every source becomes."""

from collections.abc import Iterable, Iterator, Mapping

from fastope.logs.batch import Batch, Request, Split
from fastope.logs.files.copies import CountedFiles


class Log:
    name: str  # for messages
    defaults: Mapping[str, str] = {}  # the format's own columns, by option
    repeatable = True  # whether a second pass gives the same rows in the same order
    portable = False  # whether other processes can read its splits
    is_rewritten = False  # whether `where` and `derive` have been applied to it
    weight: float = 0  # the sum of its splits' weights, or 0 where that is unknown

    def splits(self) -> Iterable[Split]:
        raise NotImplementedError

    def batches(self, request: Request) -> Iterator[Batch]:
        """All of them in order, on this thread."""
        counted = CountedFiles()
        for split in self.splits():
            yield from split.batches(request)
            counted.add_each(split.files())

    def first_batch(self, request: Request) -> Batch | None:
        """The first that has rows."""
        return next((batch for batch in self.batches(request) if batch.rows), None)
