"""A policy whose scores are sums of trees."""

from functools import cached_property
from typing import Any, Self

import numpy as np

from fastope.features.inputs import Inputs
from fastope.models.forest import ARRAYS, Forest
from fastope.models.matrix import TreeColumns
from fastope.options.checks import number
from fastope.policies.archive import Arrays, Saved, require
from fastope.policies.items import ItemPolicy, item_parts


class TreePolicy(ItemPolicy):
    """A candidate's score is `sharpness` times the sum of the trees and of its id's effect.

    A forest with one output splits the context, the item's features and, if it has a column more,
    the id. A forest with an output for each action splits the context alone.
    """

    family = "trees"

    def __init__(self, forest: Forest, sharpness: float, **common: Any) -> None:
        super().__init__(**common)
        self.forest = forest
        self.sharpness = number("sharpness", sharpness, 0, 1e12, "(]")

    def __repr__(self) -> str:
        return f"<TreePolicy of {len(self.forest.values):,} trees>"

    @property
    def by_action(self) -> bool:
        return self.forest.outputs > 1

    @cached_property
    def context_columns(self) -> TreeColumns:
        return TreeColumns(self.encoding)

    @cached_property
    def item_columns(self) -> TreeColumns:
        return TreeColumns(self.item_encoding)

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

    def matrix(self, inputs: Inputs) -> np.ndarray:
        """What the trees split: a row for each candidate or, `by_action`, for each context."""
        contexts = self.context_columns.matrix(inputs.contexts, inputs.rows)
        if self.by_action:
            return contexts
        offered = inputs.candidates
        assert offered is not None
        parts = [
            contexts.repeat(offered.lengths, axis=0),
            self.item_columns.matrix(offered.features, len(offered.codes)),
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
        (items, arrays), forest = super().model(), self.forest
        header = {"width": forest.width, "outputs": forest.outputs, "sharpness": self.sharpness}
        return header | items, {**{name: getattr(forest, name) for name in ARRAYS}, **arrays}

    @classmethod
    def from_model(cls, header: dict[str, Any], arrays: Arrays, **common: Any) -> Self:
        forest = Forest(header["width"], header["outputs"], *(arrays[name] for name in ARRAYS))
        policy = cls(forest, header["sharpness"], **item_parts(header, arrays, common))
        require(policy.encoding.tables is not None)
        if policy.fixed_actions:
            require(np.array_equal(policy.known_ids, policy.action_codes))
        spare = forest.width - policy.context_columns.width - policy.item_columns.width
        if policy.by_action:
            require(forest.outputs == len(policy.fixed_actions or ()))
        require(0 <= spare <= (not policy.by_action))
        return policy

    def _row_values(self, candidates: float) -> float:
        for_each = 4 + self.forest.width * (not self.by_action)
        return self.context_columns.width + self.forest.outputs + candidates * for_each
