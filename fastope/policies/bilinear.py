"""A policy that scores a context and an item together, with weights that all items share."""

from functools import cached_property
from typing import Any, Self

import numpy as np

from fastope.events.arrays import frozen
from fastope.features.inputs import Inputs
from fastope.kernels.scores import Features, OfferedItems, score_items
from fastope.policies.archive import Arrays, Saved, require
from fastope.policies.items import ItemPolicy, item_parts
from fastope.policies.linear import checked_weights

# Entries for each item, from which they share its features. Else each has a copy, read in order.
_SHARED_FROM = 4


class BilinearPolicy(ItemPolicy):
    """An item's score is `context @ weights @ item`, plus its effect if its id is known."""

    family = "bilinear"

    def __init__(self, weights: np.ndarray, **common: Any) -> None:
        super().__init__(**common)
        self.weights = checked_weights(weights)

    def __repr__(self) -> str:
        contexts, items = self.weights.shape
        return f"<BilinearPolicy of {contexts:,} context features and {items:,} item features>"

    def scores(self, inputs: Inputs) -> np.ndarray:
        features, offered = self.encoded(inputs)
        scores = np.empty(len(offered.places))
        score_items(features, offered, self._by_item_feature, frozen(self.effects), scores)
        return scores

    def encoded(self, inputs: Inputs, dtype: Any = np.float64) -> tuple[Features, OfferedItems]:
        """The inputs as kernels take them."""
        inputs = self.with_candidates(inputs)
        offered, catalogue = inputs.candidates, self.source.catalogue
        assert offered is not None
        entries = len(offered.codes)
        if catalogue and not offered.fields and entries > _SHARED_FROM * len(catalogue):
            item_rows = offered.item_rows
            items = self.item_encoding.sparse(catalogue.values, len(catalogue))
        else:
            item_rows = np.arange(entries)
            items = self.item_encoding.sparse(offered.features, entries)
        places, item_rows = self.places(inputs).astype(np.int32), item_rows.astype(np.int32)
        features = self.encoding.compact(inputs.contexts, inputs.rows, dtype, unit=False)
        return features, OfferedItems(offered.offsets, places, item_rows, items)

    def with_parameters(self, by_item_feature: np.ndarray, effects: np.ndarray) -> Self:
        """From weights as kernels take them."""
        weights = np.empty_like(self.weights)
        weights.T[np.ix_(self.item_encoding.order, self.encoding.order)] = by_item_feature
        return self.changed(weights=checked_weights(weights), effects=effects)

    @cached_property
    def _by_item_feature(self) -> np.ndarray:
        return frozen(self.weights.T[np.ix_(self.item_encoding.order, self.encoding.order)])

    def model(self) -> Saved:
        header, arrays = super().model()
        return header, {"weights": self.weights, **arrays}

    @classmethod
    def from_model(cls, header: dict[str, Any], arrays: Arrays, **common: Any) -> Self:
        policy = cls(arrays["weights"], **item_parts(header, arrays, common))
        require(policy.weights.shape == (policy.encoding.width, policy.item_encoding.width))
        require(policy.fixed_actions is None)
        return policy
