"""What evaluation needs from a target."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastope.events.probabilities import Distribution
from fastope.events.reading import Events
from fastope.logs.batch import FileId, Kind
from fastope.targets.support import Support


class Target(ABC):
    name: str
    needs_action = True  # the logged action's column, even where no list needs it
    may_need_action = False  # for lists that it computes, although the log has none
    needs_every_column = False
    is_costly = False  # to compute twice
    # How many probabilities it computes for a row, which bounds the rows in a batch.
    width = 1

    @abstractmethod
    def columns(self) -> dict[str, Kind]: ...

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """JSON that is equal for equal targets, with at least a `kind` and the `name`."""

    @abstractmethod
    def read(self, events: Events) -> np.ndarray | Distribution:
        """The logged action's probability or, where it is known, the whole distribution."""

    def support(self, events: Events, actions: np.ndarray) -> list[Support]:
        """What it would play, where `read` gave no distribution: parts whose chances add up, or
        none if it does not say.

        `actions` holds the codes of all the ids that the log is known to have.
        """
        return []

    def support_size(self, actions: int) -> int:
        """How many entries its `support` has in a row, of a log with so many actions."""
        return self.width

    def trained_on_all(self, digest: int) -> bool:
        return False

    def trained_on_any(self, files: Sequence[FileId]) -> bool:
        return False
