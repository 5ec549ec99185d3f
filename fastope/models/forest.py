"""Fitted trees as plain arrays.

LightGBM trusts a model's text, and a damaged one can end the process. These arrays can be checked,
and need no LightGBM to predict.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastope.events.arrays import frozen
from fastope.kernels.forest import add_trees

ARRAYS = {"columns": np.int32, "intervals": np.float32, "children": np.int32, "values": np.float64}
_LARGEST = 1e100


@dataclass(frozen=True, eq=False)
class Forest:
    """A tree's nodes are its splits, parents first, and then its leaves. Tree t adds to output
    t % `outputs`. Arrays that do not fit together raise ValueError.
    """

    width: int  # of the matrix
    outputs: int
    columns: np.ndarray  # (trees, splits)
    intervals: np.ndarray  # (trees, splits, 2), both ends included
    children: np.ndarray  # (trees, splits, 2): the nodes for a value inside, and outside
    values: np.ndarray  # (trees, nodes)

    def __post_init__(self) -> None:
        trees, splits = self.columns.shape
        if not (
            all(getattr(self, name).dtype == dtype for name, dtype in ARRAYS.items())
            and type(self.width) is type(self.outputs) is int
            and self.outputs >= 1
            and self.intervals.shape == self.children.shape == (trees, splits, 2)
            and self.values.shape == (trees, 2 * splits + 1)
            and ((self.columns >= 0) & (self.columns < self.width)).all()
            and ((self.children > np.arange(splits)[:, None]) & (self.children <= 2 * splits)).all()
            and not np.isnan(self.intervals).any()
            and (np.abs(self.values) <= _LARGEST).all()
        ):
            raise ValueError("its trees do not fit together")
        for name, dtype in ARRAYS.items():
            object.__setattr__(self, name, frozen(getattr(self, name), dtype))

    @property
    def rounds(self) -> int:
        return len(self.values) // self.outputs

    def predict(self, matrix: np.ndarray) -> np.ndarray:
        """Raw scores, such as log odds: (rows,) or, with several outputs, (rows, outputs)."""
        if matrix.shape[1:] != (self.width,):
            raise ValueError(f"The trees take {self.width} columns, not {matrix.shape}.")
        out = np.zeros((self.outputs, len(matrix)))
        arrays = self.columns, self.intervals, self.children, self.values
        add_trees(frozen(matrix, np.float32), *arrays, out)
        return out[0] if self.outputs == 1 else out.T


def flat_forest(width: int, outputs: int = 1) -> Forest:
    """It predicts 0."""
    shapes = (outputs, 0), (outputs, 0, 2), (outputs, 0, 2), (outputs, 1)
    return Forest(width, outputs, *map(np.zeros, shapes, ARRAYS.values()))


def mean_forest(forests: Sequence[Forest]) -> Forest:
    splits = max(forest.columns.shape[1] for forest in forests)
    padded = [_padded(forest, splits) for forest in forests]
    columns, intervals, children, values = map(np.concatenate, zip(*padded, strict=True))
    first = forests[0]
    return Forest(first.width, first.outputs, columns, intervals, children, values / len(forests))


def _padded(forest: Forest, splits: int) -> tuple[np.ndarray, ...]:
    """With more splits, which no row reaches. Without splits, all rows go to the first leaf."""
    own = forest.columns.shape[1]
    more = splits - own
    widths = (0, 0), (0, more), (0, 0)
    children = forest.children + more * (forest.children >= own).astype(np.int32)
    return (
        np.pad(forest.columns, widths[:2]),
        np.pad(forest.intervals, widths),
        np.pad(children, widths, constant_values=splits),
        np.pad(forest.values, ((0, 0), (more, more))),
    )


def from_lightgbm(model: Mapping[str, Any]) -> Forest:
    """From `Booster.dump_model()`, if no value is missing and a split names one category."""
    trees = model["tree_info"]
    splits = max(tree["num_leaves"] for tree in trees) - 1
    columns = np.zeros((len(trees), splits), np.int32)
    intervals = np.zeros((len(trees), splits, 2))
    children = np.full((len(trees), splits, 2), splits, np.int32)
    values = np.zeros((len(trees), 2 * splits + 1))
    nodes = [(number, tree["tree_structure"]) for number, tree in enumerate(trees)]
    for tree, node in nodes:  # which grow by each split's children
        place = _place(node, splits)
        if "leaf_value" in node:
            values[tree, place] = node["leaf_value"]
            continue
        high, below = float(node["threshold"]), (node["left_child"], node["right_child"])
        columns[tree, place] = node["split_feature"]
        intervals[tree, place] = high if node["decision_type"] == "==" else -np.inf, high
        children[tree, place] = [_place(child, splits) for child in below]
        nodes += [(tree, child) for child in below]
    # Rounded down, a threshold parts the float32 values as it did.
    near = intervals.astype(np.float32)
    near = np.where(near > intervals, np.nextafter(near, np.float32(-np.inf)), near)
    width, outputs = model["max_feature_idx"] + 1, model["num_tree_per_iteration"]
    return Forest(width, outputs, columns, near, children, values)


def _place(node: Mapping[str, Any], splits: int) -> int:
    return int(splits + node.get("leaf_index", 0) if "leaf_value" in node else node["split_index"])
