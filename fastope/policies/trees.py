"""A policy whose scores are sums of trees."""

from functools import cached_property
from typing import Any, Self

import numpy as np

from fastope.events.ids import Index
from fastope.features.encoding import Encoding
from fastope.features.inputs import Inputs
from fastope.models.forest import ARRAYS, Forest
from fastope.models.matrix import TreeColumns
from fastope.options.checks import number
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


class TreePolicy(Policy):
    """A candidate's score is `sharpness` times the sum of the trees and of its id's effect.

    A forest with one output splits the context, the item's features and, if it has a column more,
    the id. A forest with an output for each action splits the context alone.
    """

    family = "trees"

    def __init__(
        self,
        forest: Forest,
        known_ids: np.ndarray,
        effects: np.ndarray,
        item_encoding: Encoding,
        sharpness: float = 1.0,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.forest, self.known_ids, self.effects = forest, known_ids, effects
        self.item_encoding = item_encoding
        self.sharpness = number("sharpness", sharpness, 0, 1e12, "(]")

    def __repr__(self) -> str:
        return f"<TreePolicy of {len(self.forest.values):,} trees>"

    @property
    def by_action(self) -> bool:
        return self.forest.outputs > 1

    @cached_property
    def context_columns(self) -> TreeColumns:
        return TreeColumns(self.encoding.tables or ())

    @cached_property
    def item_columns(self) -> TreeColumns:
        return TreeColumns(self.item_encoding.tables or ())

    @property
    def categorical(self) -> list[int]:
        """The columns of `matrix` that hold categories."""
        context, items = self.context_columns, self.item_columns
        ids = range(context.width + items.width, self.forest.width)
        return [*context.categorical, *(context.width + i for i in items.categorical), *ids]

    @cached_property
    def effect_by_place(self) -> np.ndarray:
        """The last is for an unknown id, of which there is nothing to go on without features."""
        return np.append(self.effects, -np.inf if self.fixed_actions else 0.0)

    def places(self, inputs: Inputs) -> np.ndarray:
        """Of the candidates among the known ids, or −1."""
        assert inputs.candidates is not None
        return self._index.find(inputs.candidates.codes)

    def matrix(self, inputs: Inputs) -> np.ndarray:
        """What the trees split: a row for each candidate or, `by_action`, for each context."""
        contexts = self.context_columns.matrix(inputs.contexts, np.arange(inputs.rows))
        if self.by_action:
            return contexts
        offered = inputs.candidates
        assert offered is not None
        parts = [
            contexts.repeat(offered.lengths, axis=0),
            self.item_columns.matrix(offered.items, offered.item_rows),
        ]
        if self.forest.width > self.context_columns.width + self.item_columns.width:
            parts.append(self.places(inputs)[:, None] + 1)
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def scores(self, inputs: Inputs) -> np.ndarray:
        assert inputs.candidates is not None
        scores, places = self.forest.predict(self.matrix(inputs)), self.places(inputs)
        if self.by_action:
            scores = scores[inputs.candidates.rows, places]
        return self.sharpness * (scores + self.effect_by_place[places])

    def model(self) -> Saved:
        items, tables = saved_encoding(self.item_encoding)
        header = {"width": self.forest.width, "outputs": self.forest.outputs}
        arrays = {name: getattr(self.forest, name) for name in ARRAYS}
        arrays |= {"known_ids": self.known_ids, "effects": self.effects} | under("items", tables)
        return header | {"sharpness": self.sharpness, "items": items}, arrays

    @classmethod
    def from_model(cls, header: dict[str, Any], arrays: Arrays, **common: Any) -> Self:
        forest = Forest(header["width"], header["outputs"], *(arrays[name] for name in ARRAYS))
        items = read_encoding(header["items"], within("items", arrays))
        known_ids, effects = arrays["known_ids"], arrays["effects"]
        require(items.tables is not None and common["encoding"].tables is not None)
        require(items.columns == common["source"].item_columns)
        require(is_codes(known_ids) and effects.shape == known_ids.shape)
        require(effects.dtype == np.float64 and (np.abs(effects) <= 1e12).all())
        policy = cls(forest, known_ids, effects, items, header["sharpness"], **common)
        if policy.fixed_actions:
            require(np.array_equal(known_ids, policy.action_codes))
        spare = forest.width - policy.context_columns.width - policy.item_columns.width
        if policy.by_action:
            require(forest.outputs == len(policy.fixed_actions or ()))
        require(0 <= spare <= (not policy.by_action))
        return policy

    @property
    def row_width(self) -> int:
        return self.context_columns.width + self.forest.outputs

    @property
    def entry_width(self) -> int:
        return 4 + self.forest.width * (not self.by_action)

    @cached_property
    def _index(self) -> Index:
        return Index(self.known_ids)
