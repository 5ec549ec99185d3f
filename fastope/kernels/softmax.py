"""From a block of scores to probabilities, and from those to a drawn action."""

import math

import numpy as np

from fastope.kernels.jit import helper, kernel

_LOWEST = -600.0  # below the top score: any lower, and a probability could be denormal
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10  # the first has 21 spare bits
_ROUNDER = 1.5 * 2**52  # adding it leaves the nearest whole number in the lowest bits
_TERMS = np.array([1 / math.factorial(power) for power in range(14)])


@helper(forceinline=True, fastmath={"contract"})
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
def exponentiate(scores: np.ndarray, totals: np.ndarray) -> None:
    """Turn `scores`, (actions, rows), into odds, and sum those for each row."""
    (actions, rows), tops = scores.shape, totals
    for i in range(rows):
        tops[i] = -np.inf
    for k in range(actions):
        for i in range(rows):
            tops[i] = max(tops[i], scores[k, i])
    for k in range(actions):
        for i in range(rows):
            scores[k, i] = _exp(max(scores[k, i] - tops[i], _LOWEST))
    for i in range(rows):
        totals[i] = 0.0
    for k in range(actions):
        for i in range(rows):
            totals[i] += scores[k, i]


@kernel(_nrt=False)
def spread_odds(odds: np.ndarray, totals: np.ndarray, explore: float, out: np.ndarray) -> None:
    """The probabilities, (rows, actions), with a share of uniform play."""
    floor = explore / len(odds)
    for i in range(len(out)):
        share = (1 - explore) / totals[i]
        for k in range(len(odds)):
            out[i, k] = odds[k, i] * share + floor


@kernel(_nrt=False)
def pick_odds(
    odds: np.ndarray, totals: np.ndarray, explore: float, places: np.ndarray, out: np.ndarray
) -> None:
    """As `spread_odds`, for one action in each row: 0 if its place is outside them."""
    floor = explore / len(odds)
    for i in range(out.size):
        place, share = np.uint64(places[i]), (1 - explore) / totals[i]
        out[i] = odds[place, i] * share + floor if place < np.uint64(len(odds)) else 0.0


@kernel(_nrt=False, fastmath={"contract"})
def softmax_lists(scores: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
    """Row i is `scores[offsets[i]:offsets[i + 1]]`. A score of −∞ or NaN gets no probability."""
    for row in range(offsets.size - 1):
        start, stop, top = np.uint64(offsets[row]), np.uint64(offsets[row + 1]), -np.inf
        for k in range(start, stop):
            top = scores[k] if scores[k] > top else top
        for k in range(start, stop):
            out[k] = max(scores[k] - top, _LOWEST) if scores[k] > -np.inf else _LOWEST
    for k in range(out.size):
        out[k] = _exp(out[k]) * (scores[k] > -np.inf)
    for row in range(offsets.size - 1):
        start, stop, total = np.uint64(offsets[row]), np.uint64(offsets[row + 1]), 0.0
        for k in range(start, stop):
            total += out[k]
        share = 1 / total if total > 0 else 0.0
        for k in range(start, stop):
            out[k] *= share


@kernel(_nrt=False)
def mix_in_uniform(
    scores: np.ndarray, offsets: np.ndarray, share: float, probabilities: np.ndarray
) -> None:
    """Spread `share` over the entries whose score is not NaN; or all, if none is above −∞."""
    for row in range(offsets.size - 1):
        start, stop = np.uint64(offsets[row]), np.uint64(offsets[row + 1])
        offered, playable = 0, False
        for k in range(start, stop):
            offered += not np.isnan(scores[k])
            playable |= scores[k] > -np.inf
        uniform = share if playable else 1.0
        each = uniform / max(offered, 1)
        for k in range(start, stop):
            mixed = (1 - uniform) * probabilities[k] + each
            probabilities[k] = 0.0 if np.isnan(scores[k]) else mixed


@kernel(forceinline=True, _nrt=False)
def draw_entry(probabilities: np.ndarray, draw: float) -> int:
    """For a draw in [0, 1), the place of an entry that has a probability; −1 if none has."""
    total = 0.0
    for k in range(probabilities.size):
        total += probabilities[k]
    mark, total, passed = draw * total, 0.0, 0
    for k in range(probabilities.size):
        total += probabilities[k]
        passed += total <= mark
    return passed if total > 0 else -1


@kernel(_nrt=False)
def draw_entries(
    probabilities: np.ndarray, offsets: np.ndarray, draws: np.ndarray, out: np.ndarray
) -> None:
    """`draw_entry` in each row, as an index into `probabilities`."""
    for row in range(out.size):
        place = draw_entry(probabilities[offsets[row] : offsets[row + 1]], draws[row])
        out[row] = offsets[row] + place if place >= 0 else -1
