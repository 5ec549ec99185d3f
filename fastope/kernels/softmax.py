"""From a block of scores to probabilities, and from those to a drawn action."""

import math

import numpy as np

from fastope.kernels.jit import kernel

_LOWEST = -600.0  # below the top score: any lower, and a probability could be denormal
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10  # the first has 21 spare bits
_ROUNDER = 1.5 * 2**52  # adding it leaves the nearest whole number in the lowest bits
_TERMS = np.array([1 / math.factorial(power) for power in range(14)])


@kernel(forceinline=True, _nrt=False, fastmath={"contract"})
def _exp(x: float) -> float:
    """To the last bit or two, for x from −700 to 0. Unlike math.exp, it vectorises."""
    shifted = np.float64(x * (1 / math.log(2)) + _ROUNDER)
    twos = shifted - _ROUNDER
    rest = x - twos * _LN2_HIGH - twos * _LN2_LOW
    square, even, odd = rest * rest, 0.0, 0.0  # two chains, which run side by side
    for power in range(12, -1, -2):
        even, odd = even * square + _TERMS[power], odd * square + _TERMS[power + 1]
    value = even + odd * rest
    return value * np.int64(shifted.view(np.int64) + 1023 << 52).view(np.float64)


@kernel(_nrt=False, fastmath={"contract"})
def exponentiate(scores: np.ndarray, shares: np.ndarray) -> None:
    """Turn `scores`, (actions, rows), into odds, which `shares` would scale to probabilities."""
    actions, rows = scores.shape
    for i in range(rows):
        shares[i] = -np.inf
    for k in range(actions):
        for i in range(rows):
            shares[i] = max(shares[i], scores[k, i])
    for k in range(actions):
        for i in range(rows):
            scores[k, i] = _exp(max(scores[k, i] - shares[i], _LOWEST))
    for i in range(rows):
        shares[i] = 0.0
    for k in range(actions):
        for i in range(rows):
            shares[i] += scores[k, i]
    for i in range(rows):
        shares[i] = 1 / shares[i]


@kernel(_nrt=False)
def spread_odds(odds: np.ndarray, shares: np.ndarray, out: np.ndarray) -> None:
    """`out` is (rows, actions)."""
    for i in range(len(out)):
        share = shares[i]
        for k in range(len(odds)):
            out[i, k] = odds[k, i] * share


@kernel(_nrt=False)
def pick_odds(odds: np.ndarray, shares: np.ndarray, places: np.ndarray, out: np.ndarray) -> None:
    """The probability of one action in each row: 0 if its place is outside them."""
    for i in range(out.size):
        place = np.uint64(places[i])
        out[i] = odds[place, i] * shares[i] if place < np.uint64(len(odds)) else 0.0


@kernel(_nrt=False)
def draw_places(probabilities: np.ndarray, draws: np.ndarray, out: np.ndarray) -> None:
    for row in range(out.size):
        total = 0.0
        for k in range(probabilities.shape[1]):
            total += probabilities[row, k]
        mark, total, passed = draws[row] * total, 0.0, 0
        for k in range(probabilities.shape[1]):
            total += probabilities[row, k]
            passed += total <= mark
        out[row] = passed
