"""One sweep over a block of training rows: a linear policy's probabilities, and their gradient."""

import math

import numpy as np

from fastope.kernels.choice import NEVER, Grid, Payoffs, integrate_slopes, to_single
from fastope.kernels.jit import REORDER, helper, kernel
from fastope.kernels.scores import (
    Features,
    Offered,
    add_category_slopes,
    add_row,
    product,
    score_categories,
)

_EXP_TERMS = tuple(np.float32(1 / math.factorial(power)) for power in range(6, -1, -1))
_ROWS = 256  # at a time, so that they stay in cache from the scores to the gradient


@helper(forceinline=True, fastmath={"contract"})
def _exp32(x: np.float32) -> np.float32:
    """For x ≤ 0, and 0 where a product could be denormal. Unlike math.exp, it vectorises."""
    single = np.float32
    twos = max(x, single(-40)) * single(1 / math.log(2))
    whole = np.floor(twos + single(0.5))
    rest, value = (twos - whole) * single(math.log(2)), single(0)
    for term in _EXP_TERMS:
        value = value * rest + term
    scale = np.int32(np.int32(whole) + np.int32(127) << np.int32(23)).view(np.float32)
    return value * scale if x > single(-40) else single(0)


@helper(fastmath={"contract"})
def _softmax_slopes(scores: np.ndarray, start: int, rows: Payoffs, spare: np.ndarray) -> None:
    """`spare` has four rows."""
    action, payoff, bend, payoffs, logged, chances = rows
    actions, count = scores.shape
    tops, totals, factors, earned = spare[0], spare[1], spare[2], spare[3]
    for i in range(count):
        tops[i], totals[i] = -np.inf, 0.0
    for k in range(actions):
        for i in range(count):
            tops[i] = max(tops[i], scores[k, i])
    for k in range(actions):
        for i in range(count):
            scores[k, i] = _exp32(scores[k, i] - tops[i])
            totals[i] += scores[k, i]
    for i in range(count):
        row, share = start + i, 1 / np.float64(totals[i])
        t = logged[row] = scores[action[row], i] * share if action[row] >= 0 else 0.0
        expected = own = t * payoff[row] / (1 + bend[row] * t)
        earned[i], factors[i] = to_single(own), to_single(-share * own)
        if len(payoffs):
            for k in range(actions):
                chances[row, k] = scores[k, i] * share
                expected += chances[row, k] * payoffs[row, k]
            for k in range(actions):
                scores[k, i] = to_single(chances[row, k] * (payoffs[row, k] - expected))
            factors[i] = 1.0
    for k in range(actions):
        for i in range(count):
            scores[k, i] *= factors[i]
    for i in range(count):
        scores[max(action[start + i], 0), i] += earned[i]


@helper(_nrt=True)
def _to_slopes(scores: np.ndarray, start: int, grid: Grid | None, rows: Payoffs) -> float:
    """Turn the scores of the rows from `start` on into their gradient, and return its Laplacian.

    They are (actions, rows), so that loops vectorise.
    """
    if grid is not None:  # for None, Numba does not even compile the quadrature
        return integrate_slopes(scores.T, start, grid, rows)
    _softmax_slopes(scores, start, rows, np.empty((4, _ROWS), np.float32))
    return 0.0


@kernel()
def sweep_actions(
    features: Features, weights: np.ndarray, grid: Grid | None, rows: Payoffs, gradient: np.ndarray
) -> float:
    """Where every row offers all actions: add to `gradient`, and return the Laplacian.

    `weights` and `gradient` are (actions, features). `grid` is a coarse one, or None for a softmax.
    """
    first, laplacian = features.width - features.numbers.shape[1], 0.0
    of_numbers = weights[:, first:].T.copy().T  # in this order, BLAS is up to twice as fast
    part = np.empty(of_numbers.shape, np.float32)
    step = min(max(10**6 // of_numbers.size, 96), _ROWS)  # BLAS need not repack so small a product
    for start in range(0, len(features.numbers), step):
        numbers = features.numbers[start : start + step]
        categories, intercepts = features.categories[start : start + step], numbers[:, -1]
        scores = np.empty((len(weights), len(numbers)), np.float32)
        np.dot(of_numbers, numbers.T, scores)
        score_categories(categories, intercepts, weights, scores)
        laplacian += _to_slopes(scores, start, grid, rows)
        add_category_slopes(categories, intercepts, scores, gradient)
        np.dot(scores, numbers, part)
        for k in range(len(part)):
            for j in range(np.uint64(numbers.shape[1])):
                gradient[k, np.uint64(first) + j] += part[k, j]
    return laplacian


@kernel(fastmath=REORDER)
def sweep_candidates(
    features: Features,
    offered: Offered,
    weights: np.ndarray,
    grid: Grid | None,
    rows: Payoffs,
    gradient: np.ndarray,
) -> float:
    """As `sweep_actions`, at the cost of each row's candidates alone."""
    (offsets, places), laplacian = offered, 0.0
    for start in range(0, len(features.numbers), _ROWS):
        count = min(_ROWS, len(features.numbers) - start)
        scores = np.full((rows.payoffs.shape[1], count), NEVER, np.float32)
        for i in range(count):
            for k, place in enumerate(places[offsets[start + i] : offsets[start + i + 1]]):
                if place >= 0:
                    scores[k, i] = product(features, start + i, weights, place)
        laplacian += _to_slopes(scores, start, grid, rows)
        for i in range(count):
            for k, place in enumerate(places[offsets[start + i] : offsets[start + i + 1]]):
                if place >= 0:
                    add_row(features, start + i, scores[k, i], gradient, place)
    return laplacian
