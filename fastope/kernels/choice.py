"""The chance that each action has the highest noisy score, and its gradient.

With noise density f, distribution function F, hazard h = f/F and P(u) = Π_j F(u − s_j):

    π_k = ∫ h(u − s_k) P(u) du
    ∂/∂s_j Σ_k C_k π_k = ∫ h(u − s_j) P(u) (C_j Σ_k h(u − s_k) − Σ_k C_k h(u − s_k)) du

The trapezoid rule takes these on a grid that starts from the row's highest score. All the points of
one action lie equally far into their cells of the table (see policies/noise.py), so eight at a time
are a polynomial in contiguous memory.
"""

from typing import Any, NamedTuple

import numpy as np

from fastope.kernels import lanes
from fastope.kernels.jit import helper, kernel
from fastope.kernels.layout import LANES

CDF, HAZARD, SLOPE = range(3)
CELLS = 8  # in a step of the grid
COARSE_TERMS, FINE_TERMS = 3, 9
NEVER = -1e30  # the score of an action that cannot be played

_inlined = helper(forceinline=True)


class Grid(NamedTuple):
    # [cell within a step, function, coefficient from the highest power down, step]
    table: np.ndarray
    step: float
    points: int
    lead: int  # further points below the others, used as far as a row needs them
    max_gap: float  # an action further than this behind the best has no chance


class Payoffs(NamedTuple):
    """With t = π(action), a row is worth payoff · ln(1 + bend t)/bend + Σ payoffs · π."""

    action: np.ndarray  # its place among the row's scores, or −1 if it is never played
    payoff: np.ndarray
    bend: np.ndarray
    payoffs: np.ndarray  # (rows, scores in a row), or without rows where they are all 0
    logged: np.ndarray  # gets t
    chances: np.ndarray  # gets π, in the shape of `payoffs`


@helper(_nrt=True)
def _scratch(actions: int, grid: Grid) -> Any:
    width = grid.points + grid.lead
    memory = np.empty((actions + 3) * width + LANES)
    aligned = memory[-(np.int64(memory.ctypes.data) // 8) % LANES :]
    # Sums over the actions; the contenders' hazards; their numbers, places and offsets.
    return aligned, aligned[3 * width :], np.empty((2, actions), np.int64), np.empty(actions)


@_inlined
def _polynomial(table: np.ndarray, at: int, offset: Any, terms: int) -> Any:
    value = lanes.load(table, at)
    for power in range(1, terms):
        value = value * offset + lanes.load(table, at + power * table.shape[3])
    return value


@_inlined
def _dot(left: np.ndarray, at: int, right: np.ndarray, first: int, width: int) -> float:
    total = lanes.spread(0.0)
    for g in range(first, width, LANES):
        total = total + lanes.load(left, at + g) * lanes.load(right, g)
    return lanes.total(total)


@_inlined
def _top(scores: np.ndarray) -> float:
    top = np.float64(scores[0])
    for k in range(1, len(scores)):
        top = max(top, scores[k])
    return top


@_inlined
def _tabulate(scores: np.ndarray, grid: Grid, scratch: Any, terms: int) -> tuple[int, int]:
    """Leave P and the hazards in `scratch`. Return the number of contenders and the first point."""
    table, (sums, values, places, offsets) = grid.table, scratch
    functions, length, width = table.shape[1], table.shape[3], grid.points + grid.lead
    top, widest, count, per_gap = _top(scores), 0.0, 0, CELLS / grid.step
    for k in range(len(scores)):
        gap = top - scores[k]
        contends = gap < grid.max_gap
        gap = gap if contends else 0.0
        cell = int(gap * per_gap)
        places[0, count] = k
        places[1, count] = cell % CELLS * functions * terms * length + cell // CELLS
        offsets[count] = gap * per_gap - cell - 0.5
        widest, count = max(widest, gap), count + contends
    # An outsider wins where the leaders are unlucky: start half its gap lower.
    first = max(0, grid.lead - LANES * int(widest * per_gap / (2 * LANES * CELLS) + 0.999))
    for g in range(first, width, LANES):
        lanes.store(sums, g, lanes.spread(grid.step))
    for c in range(count):
        at, offset = places[1, c], lanes.spread(offsets[c])
        for g in range(first, width, LANES):
            lanes.store(sums, g, lanes.load(sums, g) * _polynomial(table, at + g, offset, terms))
            hazard = _polynomial(table, at + HAZARD * terms * length + g, offset, terms)
            lanes.store(values, c * width + g, hazard)
    return count, first


@_inlined
def _integrate(
    scores: np.ndarray, grid: Grid, scratch: Any, terms: int, chances: np.ndarray
) -> int:
    count, first = _tabulate(scores, grid, scratch, terms)
    sums, values, places, _ = scratch
    width = grid.points + grid.lead
    for k in range(len(chances)):
        chances[k] = 0.0
    for c in range(count):
        chances[places[0, c]] = max(_dot(values, c * width, sums, first, width), 0.0)
    return count


@_inlined
def to_single(value: float) -> float:
    """For float32, which has neither the range nor, with denormals, the speed."""
    return min(max(value, -1e25), 1e25) if abs(value) > 1e-20 else 0.0


@_inlined
def _differentiate(worth: np.ndarray, count: int, grid: Grid, scratch: Any, slopes: Any) -> float:
    """Fill `slopes` with the gradient of Σ worth·π. Return its Laplacian if the table allows."""
    sums, values, places, offsets = scratch
    table, width = grid.table, grid.points
    for g in range(0, width, LANES):
        hazards = paid = lanes.spread(0.0)
        for c in range(count):
            hazard = lanes.load(values, c * width + g)
            hazards, paid = hazards + hazard, paid + hazard * lanes.spread(worth[places[0, c]])
        lanes.store(sums, width + g, hazards * lanes.load(sums, g))
        lanes.store(sums, 2 * width + g, paid * lanes.load(sums, g))
    for k in range(len(slopes)):
        slopes[k] = 0.0
    laplacian = lanes.spread(0.0)
    for c in range(count):
        slope, own = lanes.spread(0.0), lanes.spread(worth[places[0, c]])
        for g in range(0, width, LANES):
            gain = own * lanes.load(sums, width + g) - lanes.load(sums, 2 * width + g)
            slope = slope + gain * lanes.load(values, c * width + g)
            if table.shape[1] > SLOPE:
                at = places[1, c] + SLOPE * COARSE_TERMS * table.shape[3] + g
                bend = _polynomial(table, at, lanes.spread(offsets[c]), COARSE_TERMS)
                laplacian = laplacian - gain * bend
        slopes[places[0, c]] = to_single(lanes.total(slope))
    return lanes.total(laplacian)


@_inlined
def _differentiate_one(
    action: int, payoff: float, bend: float, grid: Grid, scratch: Any, scores: np.ndarray
) -> float:
    """Turn `scores` into the gradient, where one action alone is worth anything. Return its π."""
    count, _ = _tabulate(scores, grid, scratch, COARSE_TERMS)
    sums, values, places, _ = scratch
    width, own, total = grid.points, -1, lanes.spread(0.0)
    for c in range(count):
        own = c if places[0, c] == action else own
    for k in range(len(scores)):
        scores[k] = 0.0
    if own < 0:
        return 0.0
    for g in range(0, width, LANES):
        density = lanes.load(sums, g) * lanes.load(values, own * width + g)
        lanes.store(sums, g, density)
        lanes.store(values, own * width + g, lanes.spread(0.0))
        total = total + density
    chance, lost = max(lanes.total(total), 0.0), 0.0
    worth = payoff / (1 + bend * chance)
    for c in range(count):
        slope = worth * _dot(values, c * width, sums, 0, width)
        scores[places[0, c]], lost = to_single(-slope), lost + slope
    scores[action] = to_single(lost)
    return chance


@helper()
def _slopes(
    scores: np.ndarray, start: int, grid: Grid, scratch: Any, rows: Payoffs, spare: np.ndarray
) -> float:
    action, payoff, bend, payoffs, logged, chances = rows
    laplacian, worth = 0.0, spare[0]
    for i in range(len(scores)):
        row, own = start + i, scores[i]
        if not len(payoffs) and grid.table.shape[1] == SLOPE:
            logged[row] = _differentiate_one(
                action[row], payoff[row], bend[row], grid, scratch, own
            )
            continue
        out = chances[row] if len(payoffs) else spare[1]
        count = _integrate(own, grid, scratch, COARSE_TERMS, out)
        for k in range(len(worth)):
            worth[k] = payoffs[row, k] if len(payoffs) else 0.0
        logged[row] = 0.0
        if action[row] >= 0:
            logged[row] = out[action[row]]
            worth[action[row]] += payoff[row] / (1 + bend[row] * logged[row])
        laplacian += _differentiate(worth, count, grid, scratch, own)
    return laplacian


@helper(_nrt=True)
def integrate_slopes(scores: np.ndarray, start: int, grid: Grid, rows: Payoffs) -> float:
    """On a coarse grid, turn the scores of the rows from `start` on into their gradients. Return
    the Laplacian.
    """
    actions = scores.shape[1]
    return _slopes(scores, start, grid, _scratch(actions, grid), rows, np.empty((2, actions)))


@helper()
def _fill(scores: np.ndarray, grid: Grid, scratch: Any, out: np.ndarray) -> None:
    for row in range(len(scores)):
        _integrate(scores[row], grid, scratch, FINE_TERMS, out[row])


@kernel()
def fill_probabilities(scores: np.ndarray, grid: Grid, out: np.ndarray) -> None:
    """On a fine grid."""
    _fill(scores, grid, _scratch(scores.shape[1], grid), out)
