"""What evaluation needs from a target."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np

from fastope.events.options import Names
from fastope.logs.batch import FileId, Kind

if TYPE_CHECKING:
    from fastope.events.probabilities import Distribution
    from fastope.events.reading import Events


class TargetArguments(TypedDict, total=False):
    target: Any
    target_uniform: int | str | None
    target_action: Names | None
    epsilon: float | None
    actions: int | str | None
    target_scores: Names | None
    temperature: float | None
    target_table: Any
    target_policy: Any
    target_version: str | None
    context: Names | None


class Target(ABC):
    name: str
    needs_action = True
    may_need_action = False  # although the log has no list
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
    def read(self, events: "Events") -> "np.ndarray | Distribution":
        """The logged action's probability or, where it is known, the whole distribution."""

    def trained_on_all(self, digest: int) -> bool:
        return False

    def trained_on_any(self, files: Sequence[FileId]) -> bool:
        return False
