"""A policy that scores a context and an item together, with weights that all items share."""

from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from fastope.events.arrays import frozen
from fastope.events.ids import Index
from fastope.features.encoding import Encoding, SparseRows
from fastope.features.inputs import Candidates, Inputs
from fastope.kernels.scores import score_entries
from fastope.policies.archive import (
    Arrays,
    Saved,
    is_codes,
    read_encoding,
    require,
    saved_encoding,
    under,
    within,
)
from fastope.policies.base import Policy
from fastope.policies.linear import checked_weights


class EncodedCandidates(NamedTuple):
    """As `Candidates`, in the form that kernels take."""

    offsets: np.ndarray
    places: np.ndarray  # of the ids among those that a policy knows, or −1
    item_rows: np.ndarray
    items: SparseRows


class BilinearPolicy(Policy):
    """An item's score is `context @ weights @ item`, plus its effect if its id is known."""

    family = "bilinear"

    def __init__(
        self,
        weights: np.ndarray,
        known_ids: np.ndarray,
        effects: np.ndarray,
        item_encoding: Encoding,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.weights, self.item_encoding = checked_weights(weights), item_encoding
        self.known_ids, self.effects = known_ids, frozen(effects)

    def __repr__(self) -> str:
        contexts, items = self.weights.shape
        return f"<BilinearPolicy of {contexts:,} context features and {items:,} item features>"

    def scores(self, inputs: Inputs) -> np.ndarray:
        assert inputs.candidates is not None
        contexts = self.encoding.features(inputs.contexts, np.arange(inputs.rows), unit=False)
        offered = self.encoded(inputs.candidates)
        return bilinear_scores(contexts, self._by_item_feature, self.effects, offered)

    def encoded(self, offered: Candidates) -> EncodedCandidates:
        count = len(offered.items[0]) if offered.items else 1  # one row of just an intercept
        return EncodedCandidates(
            offered.offsets,
            self._index.find(offered.codes).astype(np.int32),
            (offered.item_rows * bool(offered.items)).astype(np.int32),
            self.item_encoding.sparse(offered.items, count),
        )

    def model(self) -> Saved:
        header, tables = saved_encoding(self.item_encoding)
        arrays = {"weights": self.weights, "known_ids": self.known_ids, "effects": self.effects}
        return {"items": header}, arrays | under("items", tables)

    @classmethod
    def from_model(cls, header: dict[str, Any], arrays: Arrays, **common: Any) -> Self:
        items = read_encoding(header["items"], within("items", arrays))
        weights, known_ids, effects = arrays["weights"], arrays["known_ids"], arrays["effects"]
        require(weights.shape == (common["encoding"].width, items.width))
        require(common["actions"] is None and items.tables is not None)
        require(items.columns == common["source"].item_columns)
        require(is_codes(known_ids) and effects.shape == known_ids.shape)
        require((np.abs(effects) <= 1e12).all())
        return cls(weights, known_ids, effects, items, **common)

    @cached_property
    def _by_item_feature(self) -> np.ndarray:
        return frozen(self.weights.T)

    @cached_property
    def _index(self) -> Index:
        return Index(self.known_ids)


def bilinear_scores(
    contexts: np.ndarray, weights: np.ndarray, effects: np.ndarray, offered: EncodedCandidates
) -> np.ndarray:
    """`weights` is (item features, context features), of the type of `contexts`."""
    scores = np.empty(len(offered.places))
    score_entries(contexts, weights, frozen(effects), for_kernels(offered), scores)
    return scores


def for_kernels(offered: EncodedCandidates) -> tuple[Any, ...]:
    return *offered[:3], tuple(offered.items)
