"""Scores of candidates from their sparse features, and the gradient of those scores.

`offered` is (offsets, places, item_rows, items). Row i offers the entries from `offsets[i]` up to
`offsets[i + 1]`. An entry has the features in its row of the compressed sparse matrix `items`, and
the effect at its place, or none for the place −1.
"""

from typing import Any

import numpy as np

from fastope.kernels.jit import REORDER, kernel


@kernel(_nrt=False, fastmath=REORDER)
def score_entries(tastes: np.ndarray, effects: np.ndarray, offered: Any, out: np.ndarray) -> None:
    """`tastes` is each row's weight on each item feature."""
    offsets, places, item_rows, (starts, features, values) = offered
    for row in range(offsets.size - 1):
        for entry in range(offsets[row], offsets[row + 1]):
            score, item = effects[places[entry]] if places[entry] >= 0 else 0.0, item_rows[entry]
            for k in range(np.uint64(starts[item]), np.uint64(starts[item + 1])):
                score += tastes[row, np.uint32(features[k])] * values[k]
            out[entry] = score


@kernel(_nrt=False)
def add_slopes(slopes: np.ndarray, offered: Any, tastes: np.ndarray, effects: np.ndarray) -> None:
    """Add the gradient of Σ slopes · scores to `tastes` and `effects`."""
    offsets, places, item_rows, (starts, features, values) = offered
    for row in range(offsets.size - 1):
        for entry in range(offsets[row], offsets[row + 1]):
            slope, item = slopes[entry], item_rows[entry]
            if places[entry] >= 0:
                effects[places[entry]] += slope
            for k in range(np.uint64(starts[item]), np.uint64(starts[item + 1])):
                tastes[row, np.uint32(features[k])] += slope * values[k]
