"""The loop that counts how often each action was logged, and how often it should have been."""

import numpy as np

from fastope.kernels.jit import helper, kernel
from fastope.kernels.lanes import load, load_until, spread, store
from fastope.kernels.layout import ACTION_BITS, LANES
from fastope.kernels.lists import Distribution
from fastope.kernels.pointers import from_row
from fastope.kernels.scalars import greater
from fastope.kernels.scratch import COPIES
from fastope.kernels.weights import RowWeights, weigh_row

_NULL, _BUCKETS = -(2**63), 2**ACTION_BITS
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_INVERSE, _ROWS, _INVERSE_VARIANCE, _OBSERVED, _EXPECTED, _VARIANCE, _LAST, _FIRST = range(LANES)
# The chances of places in lists are added up in turns, in copies that do not share cache sets.
_PLACES = _BUCKETS + 9 * LANES
TABLE_ROWS = _BUCKETS + COPIES * _PLACES // LANES


@helper(forceinline=True)
def _bucket(code: int) -> int:
    """Small ids keep their place. Each later block of ids is rotated, so that round ones spread."""
    turn = np.uint64(code >> ACTION_BITS) * _GOLDEN_RATIO >> np.uint64(64 - ACTION_BITS)
    return (code + np.int64(turn)) & (_BUCKETS - 1)


@kernel(_nrt=False)
def count_actions(
    action: np.ndarray,
    propensity: np.ndarray,
    row_weights: RowWeights,
    logger: Distribution | None,
    candidates: tuple[np.ndarray, np.ndarray] | None,
    first_id: int,
    rounding: float,
    codes: int,
    table: np.ndarray,
) -> int:
    """Fills `TABLE_ROWS` for `ActionCounts`, and returns how many buckets are in use."""
    (ids, p, cells), used = from_row((action, propensity, table), 0), 0
    places = from_row(cells, _BUCKETS * LANES)
    for at in range(table.size):
        cells[at] = 0.0
    weights, lists, offered = from_row((row_weights, logger, candidates), 0)
    for row in range(action.size):
        if ids[row] == _NULL:
            continue
        (_, first, second), bucket = weigh_row(weights, row), _bucket(ids[row])
        cell, own = from_row(cells, bucket * LANES), ids[row] & (codes - 1)
        used = greater(used, bucket + 1)
        if own > cell[_LAST] or codes - own > cell[_FIRST]:
            cell[_LAST] = greater(cell[_LAST], own)
            cell[_FIRST] = greater(cell[_FIRST], codes - own)
        if logger is None:
            inverse = 1.0 / (p[row] + rounding)
            cell[_INVERSE] += first * inverse
            cell[_ROWS] += first
            cell[_INVERSE_VARIANCE] += second * inverse * greater(inverse - 1.0, 0.0)
        else:
            cell[_OBSERVED] += first
            cell[_VARIANCE] += second * (1.0 - p[row])
            chances, size = from_row(lists[0], lists[1][row]), lists[2][row] - lists[1][row]
            scale, copy = first / lists[3][row], from_row(places, (row & (COPIES - 1)) * _PLACES)
            if candidates is None and first_id + size <= _BUCKETS:  # places are buckets
                for k in range(0, size, LANES):
                    some = load_until(chances, k, size, spread(0.0))
                    store(copy, k, load(copy, k) + some * spread(scale))
                used = greater(used, first_id + size)
                continue
            for k in range(size):
                code = first_id + k if candidates is None else offered[0][offered[1][row] + k]
                other = _bucket(code)
                cells[other * LANES + _EXPECTED] += scale * chances[k]
                used = greater(used, other + 1)
    for start in range(0, COPIES * _PLACES, _PLACES):
        for bucket in range(first_id, used):
            cells[bucket * LANES + _EXPECTED] += places[start + bucket - first_id]
    return used
