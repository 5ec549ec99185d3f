"""What an accumulator is."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar

from fastope.accumulators.stores import Store
from fastope.kinds.settings import Settings

if TYPE_CHECKING:
    from fastope.kinds.terms import BatchTerms

BatchSums = dict[Store[Any], Any]
# By name, in the order in which they are defined, which is the order in which they run.
ACCUMULATORS: dict[str, type["Accumulator"]] = {}
STORES: dict[str, Store[Any]] = {}


class Accumulator(ABC):
    """Sums row terms into the stores that it declares as class attributes.

    Summaries are saved under these names, so an accumulator's stores never change once it has been
    released. A summary that was made without it lacks it, and so does any merge with that one.
    """

    name: ClassVar[str]
    # It is given the invalid rows, which hold harmless values, in place of the valid ones.
    takes_skipped_rows: ClassVar[bool] = False
    # It is given a row for each slot of a ranked list, in place of one for the list.
    takes_slots: ClassVar[bool] = False
    # It fills that one's stores too, if `with_companion` says that they are needed.
    companion: ClassVar[type["Companion"] | None] = None
    with_companion = False

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            ACCUMULATORS[cls.name] = cls
        STORES.update({each.name: each for each in vars(cls).values() if isinstance(each, Store)})

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def applies(self) -> bool:
        """Whether a log that is read with these settings has any use for it."""
        return True

    @abstractmethod
    def add(self, batch: "BatchTerms") -> BatchSums:
        """The data of its stores for one batch. A store that is left out counts as zeros."""


class Companion(Accumulator):
    """Another accumulator fills its stores, so that the two share one pass over the rows."""

    def add(self, batch: "BatchTerms") -> BatchSums:
        return {}
