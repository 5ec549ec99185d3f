"""Scores that are linear in a row's features, and the gradients of those scores."""

from typing import NamedTuple

import numpy as np

from fastope.kernels.jit import REORDER, helper, kernel


class Features(NamedTuple):
    """Rows of `width` features: first the one-hot ones, whose zeros are left out, then numbers."""

    # For each column of categories, the feature that is hot, or −1. Its value is the intercept's.
    categories: np.ndarray
    numbers: np.ndarray  # of which any intercept is the last
    width: int


class SparseRows(NamedTuple):
    """A matrix in compressed sparse row form."""

    offsets: np.ndarray
    places: np.ndarray
    values: np.ndarray
    width: int


class Offered(NamedTuple):
    """Row i offers the entries from `offsets[i]` up to `offsets[i + 1]`."""

    offsets: np.ndarray
    places: np.ndarray  # of the entries' ids among those that a policy knows, or −1


class OfferedItems(NamedTuple):
    """As `Offered`, and each entry has the features in its row of `items`."""

    offsets: np.ndarray
    places: np.ndarray
    item_rows: np.ndarray
    items: SparseRows


@helper(forceinline=True, fastmath=REORDER)
def product(features: Features, row: int, weights: np.ndarray, k: int) -> float:
    """Of one row's features and `weights[k]`."""
    categories, numbers, width = features
    first, total = np.uint64(width - numbers.shape[1]), weights.dtype.type(0)
    for j in range(np.uint64(numbers.shape[1])):
        total += weights[k, first + j] * numbers[row, j]
    for column in range(categories.shape[1]):
        if categories[row, column] >= 0:
            total += weights[k, categories[row, column]] * numbers[row, -1]
    return total


@helper(forceinline=True, fastmath=REORDER)
def add_row(features: Features, row: int, times: float, gradient: np.ndarray, k: int) -> None:
    """Add a multiple of one row's features to `gradient[k]`."""
    categories, numbers, width = features
    first = np.uint64(width - numbers.shape[1])
    for j in range(np.uint64(numbers.shape[1])):
        gradient[k, first + j] += times * numbers[row, j]
    for column in range(categories.shape[1]):
        if categories[row, column] >= 0:
            gradient[k, categories[row, column]] += times * numbers[row, -1]


@kernel(_nrt=False, fastmath=REORDER)
def score_categories(
    categories: np.ndarray, intercepts: np.ndarray, weights: np.ndarray, scores: np.ndarray
) -> None:
    """Add the one-hot features' part to `scores`, which is (actions, rows)."""
    for k in range(len(scores)):
        for column in range(categories.shape[1]):
            for row in range(len(categories)):
                feature = categories[row, column]
                if feature >= 0:
                    scores[k, row] += weights[k, np.uint32(feature)] * intercepts[row]


@helper(fastmath=REORDER)
def add_category_slopes(
    categories: np.ndarray, intercepts: np.ndarray, slopes: np.ndarray, gradient: np.ndarray
) -> None:
    """Add the gradient of Σ slopes · `score_categories`."""
    for k in range(len(slopes)):
        for column in range(categories.shape[1]):
            for row in range(len(categories)):
                feature = categories[row, column]
                if feature >= 0:
                    gradient[k, np.uint32(feature)] += slopes[k, row] * intercepts[row]


@kernel(_nrt=False, fastmath=REORDER)
def score_actions(
    features: Features, offered: Offered, weights: np.ndarray, out: np.ndarray
) -> None:
    """Each entry's score by its own row of `weights`: −∞ if it has none."""
    for row in range(len(features.numbers)):
        for entry in range(offered.offsets[row], offered.offsets[row + 1]):
            place = offered.places[entry]
            out[entry] = product(features, row, weights, place) if place >= 0 else -np.inf


@kernel(fastmath=REORDER)
def score_items(
    features: Features,
    offered: OfferedItems,
    weights: np.ndarray,
    effects: np.ndarray,
    out: np.ndarray,
) -> None:
    """Each entry's item · weights · context, plus the effect of its id.

    A row costs one product with its context for each item feature that its candidates have.
    """
    offsets, places, item_rows, items = offered
    tastes, last_row = np.empty(items.width), np.full(items.width, -1)
    for row in range(offsets.size - 1):
        for entry in range(offsets[row], offsets[row + 1]):
            score, item = effects[places[entry]] if places[entry] >= 0 else 0.0, item_rows[entry]
            for k in range(np.uint64(items.offsets[item]), np.uint64(items.offsets[item + 1])):
                feature = np.uint32(items.places[k])
                if last_row[feature] != row:
                    tastes[feature] = product(features, row, weights, feature)
                    last_row[feature] = row
                score += tastes[feature] * items.values[k]
            out[entry] = score


@kernel(fastmath=REORDER)
def add_item_slopes(
    features: Features,
    offered: OfferedItems,
    slopes: np.ndarray,
    weights: np.ndarray,
    effects: np.ndarray,
) -> None:
    """Add the gradient of Σ slopes · `score_items` to `weights` and `effects`."""
    offsets, places, item_rows, items = offered
    sums, last_row = np.empty(items.width), np.full(items.width, -1)
    present = np.empty(items.width, np.uint32)
    for row in range(offsets.size - 1):
        count = 0
        for entry in range(offsets[row], offsets[row + 1]):
            slope, item = slopes[entry], item_rows[entry]
            if places[entry] >= 0:
                effects[places[entry]] += slope
            for k in range(np.uint64(items.offsets[item]), np.uint64(items.offsets[item + 1])):
                feature = np.uint32(items.places[k])
                if last_row[feature] != row:
                    sums[feature], last_row[feature], present[count] = 0.0, row, feature
                    count += 1
                sums[feature] += slope * items.values[k]
        for k in range(count):
            add_row(features, row, sums[present[k]], weights, present[k])


@kernel(_nrt=False)
def compress(categories: np.ndarray, numbers: np.ndarray, out: SparseRows) -> None:
    """`Features` of the intercept 1, with `numbers` transposed, into arrays with room for all."""
    count, first = np.uint64(0), out.width - len(numbers)
    for row in range(len(categories)):
        for column in range(categories.shape[1]):
            out.places[count], out.values[count] = categories[row, column], 1
            count += np.uint64(categories[row, column] >= 0)
        for j in range(len(numbers)):
            out.places[count], out.values[count] = first + j, numbers[j, row]
            count += np.uint64(numbers[j, row] != 0)
        out.offsets[row + 1] = count
