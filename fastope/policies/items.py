"""What the policies share that score the features of items."""

from functools import cached_property
from typing import Any

import numpy as np

from fastope.events.ids import Index
from fastope.features.encoding import Encoding
from fastope.features.inputs import Inputs
from fastope.policies import archive
from fastope.policies.archive import Arrays, Saved, is_codes, require
from fastope.policies.base import Policy


class ItemPolicy(Policy):
    """Adds an effect to the score of each id that it knows."""

    def __init__(
        self, *, item_encoding: Encoding, known_ids: np.ndarray, effects: np.ndarray, **common: Any
    ) -> None:
        super().__init__(**common)
        self.item_encoding, self.known_ids, self.effects = item_encoding, known_ids, effects

    def places(self, inputs: Inputs) -> np.ndarray:
        """Of the candidates among the known ids, or −1."""
        assert inputs.candidates is not None
        return self._index.find(inputs.candidates.codes)

    def model(self) -> Saved:
        items, tables = archive.saved_encoding(self.item_encoding)
        ids = {"known_ids": self.known_ids, "effects": self.effects}
        return {"items": items}, ids | archive.under("items", tables)

    @cached_property
    def _index(self) -> Index:
        return Index(self.known_ids)


def item_parts(header: dict[str, Any], arrays: Arrays, common: dict[str, Any]) -> dict[str, Any]:
    """Undoes `ItemPolicy.model`, and gives all the arguments of that class."""
    items = archive.read_encoding(header["items"], archive.within("items", arrays))
    known_ids, effects = arrays["known_ids"], arrays["effects"]
    require(items.tables is not None and items.columns == common["source"].item_columns)
    require(is_codes(known_ids) and effects.shape == known_ids.shape)
    require(effects.dtype == np.float64 and (np.abs(effects) <= 1e12).all())
    return common | {"item_encoding": items, "known_ids": known_ids, "effects": effects}
