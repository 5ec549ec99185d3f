"""What a kind of log is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fastope.events.reading import Events
from fastope.features.catalogue import Catalogue
from fastope.kinds.settings import Settings
from fastope.kinds.terms import RowTerms
from fastope.logs.batch import Batch, Request
from fastope.targets.base import Target

Layer = list[list[RowTerms]]  # by metric, then by target
_COMPUTED_PROBABILITIES = 2**21  # in a batch, at most


class Decisions(NamedTuple):
    """A checked batch. Its terms cover all its rows, and a bad row holds harmless values."""

    events: Events
    layers: list[Layer]  # one, or for trials the successes and then the failures

    def of_target(self, index: int) -> list[RowTerms]:
        return [targets[index] for layer in self.layers for targets in layer]


@dataclass(eq=False)
class LogKind(ABC):
    """Turns a batch and the targets into row terms."""

    settings: Settings
    targets: Sequence[Target]
    items: Catalogue | None  # with their groups

    # Whether `read` may leave the ranges of probabilities and rewards to the first kernel.
    may_trust = False

    def __post_init__(self) -> None:  # noqa: B027
        """A kind may refuse targets here, and work out what all batches share."""

    @abstractmethod
    def request(self) -> Request:
        """The columns that it reads."""

    def most_rows(self) -> int:
        """In a batch, to bound the memory of what it computes. Readers bound what they read."""
        computed = sum(target.width for target in self.targets if target.width > 1)
        return _COMPUTED_PROBABILITIES // (computed or 1)

    @abstractmethod
    def read(self, batch: Batch, *, trusting: bool) -> Decisions: ...
