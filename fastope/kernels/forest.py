"""Sums of trees."""

import numpy as np

from fastope.kernels.jit import kernel

_ROWS = 256


@kernel()
def add_trees(
    matrix: np.ndarray,
    columns: np.ndarray,
    intervals: np.ndarray,
    children: np.ndarray,
    values: np.ndarray,
    out: np.ndarray,
) -> None:
    """Adds tree t to `out[t % outputs]`. The arrays are those of `models.forest.Forest`.

    Each split in turn moves the rows that stand at it. That vectorises, which a walk down the tree
    would not, and it ends whatever the children are.
    """
    block = np.empty((matrix.shape[1], min(_ROWS, len(matrix))), np.float32)
    nodes = np.empty(_ROWS, np.int32)
    for start in range(0, len(matrix), _ROWS):
        rows = min(_ROWS, len(matrix) - start)
        for i in range(rows):
            for j in range(matrix.shape[1]):
                block[j, i] = matrix[start + i, j]
        for tree in range(len(values)):
            nodes[:rows] = 0
            for split in range(columns.shape[1]):
                here, column = np.int32(split), np.uint32(columns[tree, split])
                low, high = intervals[tree, split, 0], intervals[tree, split, 1]
                inside, outside = children[tree, split, 0], children[tree, split, 1]
                if split and inside == outside:  # the rest only pads a small tree
                    break
                for i in range(rows):
                    value, node = block[column, i], nodes[i]
                    child = inside if (low <= value) & (value <= high) else outside
                    nodes[i] = child if node == here else node
            totals = out[tree % len(out), start : start + rows]
            for i in range(rows):
                totals[i] += values[tree, np.uint32(nodes[i])]
