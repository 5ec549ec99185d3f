"""Scores of candidates from their sparse features, and the gradient of those scores.

`offered` is (offsets, places, item_rows, items). Row i offers the entries from `offsets[i]` up to
`offsets[i + 1]`. An entry has the features in its row of the compressed sparse matrix `items`, and
the effect at its place, or none for the place −1. `weights` is (item features, context features).
A row costs one product with its context for each item feature that its candidates have.
"""

from typing import Any

import numpy as np

from fastope.kernels.jit import REORDER, kernel


@kernel(fastmath=REORDER)
def score_entries(
    contexts: np.ndarray, weights: np.ndarray, effects: np.ndarray, offered: Any, out: np.ndarray
) -> None:
    offsets, places, item_rows, (starts, features, values) = offered
    tastes, last_row = np.empty(len(weights)), np.full(len(weights), -1)
    for row in range(offsets.size - 1):
        for entry in range(offsets[row], offsets[row + 1]):
            score, item = effects[places[entry]] if places[entry] >= 0 else 0.0, item_rows[entry]
            for k in range(np.uint64(starts[item]), np.uint64(starts[item + 1])):
                feature = np.uint32(features[k])
                if last_row[feature] != row:
                    taste = weights.dtype.type(0)
                    for j in range(weights.shape[1]):
                        taste += weights[feature, j] * contexts[row, j]
                    tastes[feature], last_row[feature] = taste, row
                score += tastes[feature] * values[k]
            out[entry] = score


@kernel(fastmath=REORDER)
def add_slopes(
    slopes: np.ndarray, contexts: np.ndarray, offered: Any, weights: np.ndarray, effects: np.ndarray
) -> None:
    """Add the gradient of Σ slopes · scores to `weights` and `effects`."""
    offsets, places, item_rows, (starts, features, values) = offered
    sums, last_row = np.empty(len(weights)), np.full(len(weights), -1)
    present = np.empty(len(weights), np.uint32)
    for row in range(offsets.size - 1):
        count = 0
        for entry in range(offsets[row], offsets[row + 1]):
            slope, item = slopes[entry], item_rows[entry]
            if places[entry] >= 0:
                effects[places[entry]] += slope
            for k in range(np.uint64(starts[item]), np.uint64(starts[item + 1])):
                feature = np.uint32(features[k])
                if last_row[feature] != row:
                    sums[feature], last_row[feature], present[count] = 0.0, row, feature
                    count += 1
                sums[feature] += slope * values[k]
        for k in range(count):
            feature, total = present[k], sums[present[k]]
            for j in range(weights.shape[1]):
                weights[feature, j] += total * contexts[row, j]
