"""The chance that each action has the highest noisy score, and its gradient.

With noise density f, distribution function F, hazard h = f/F and P(u) = Π_j F(u − s_j):

    π_k = ∫ h(u − s_k) P(u) du
    ∂/∂s_j Σ_k C_k π_k = ∫ h(u − s_j) P(u) (C_j Σ_k h(u − s_k) − Σ_k C_k h(u − s_k)) du

The trapezoid rule takes these on a grid that starts from the row's highest score. All the points of
one action lie equally far into their cells of the table (see policies/noise.py), so eight at a time
are a polynomial in contiguous memory. An empty table stands for Gumbel noise, which has a formula.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastope.kernels import lanes
from fastope.kernels.jit import kernel
from fastope.kernels.lanes import LANES

CDF, HAZARD, SLOPE = range(3)
CELLS = 8  # in a step of the grid
COARSE_TERMS, FINE_TERMS = 3, 9
NEVER = -1e30  # the score of an action that cannot be played
_EXP_TERMS = tuple(np.float32(1 / math.factorial(power)) for power in range(6, -1, -1))

_inlined = kernel(forceinline=True, _nrt=False)


class Grid(NamedTuple):
    # [cell within a step, function, coefficient from the highest power down, step]
    table: np.ndarray
    step: float
    points: int
    lead: int  # further points below the others, used as far as a row needs them
    max_gap: float  # an action further than this behind the best has no chance


@kernel()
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
def _single(value: float) -> float:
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
        slopes[places[0, c]] = _single(lanes.total(slope))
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
        scores[places[0, c]], lost = _single(-slope), lost + slope
    scores[action] = _single(lost)
    return chance


@kernel(_nrt=False)
def _slopes(
    scores: np.ndarray, start: int, grid: Grid, scratch: Any, rows: Any, spare: Any
) -> float:
    """Turn a block's scores into their gradients, and return the Laplacian."""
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


@kernel(forceinline=True, _nrt=False, fastmath={"contract"})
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


@kernel(_nrt=False, fastmath={"contract"})
def _softmax_slopes(scores: np.ndarray, start: int, rows: Any, spare: Any) -> None:
    """As `_slopes`, but `scores` is (actions, rows), so that loops over rows vectorise."""
    action, payoff, bend, payoffs, logged, chances = rows
    (actions, count), (tops, totals, factors, earned) = scores.shape, spare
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
        earned[i], factors[i] = _single(own), _single(-share * own)
        if len(payoffs):
            for k in range(actions):
                chances[row, k] = scores[k, i] * share
                expected += chances[row, k] * payoffs[row, k]
            for k in range(actions):
                scores[k, i] = _single(chances[row, k] * (payoffs[row, k] - expected))
            factors[i] = 1.0
    for k in range(actions):
        for i in range(count):
            scores[k, i] *= factors[i]
    for i in range(count):
        scores[max(action[start + i], 0), i] += earned[i]


@kernel(_nrt=False)
def _fill(scores: np.ndarray, grid: Grid, scratch: Any, out: np.ndarray) -> None:
    for row in range(len(scores)):
        _integrate(scores[row], grid, scratch, FINE_TERMS, out[row])


@kernel()
def fill_probabilities(scores: np.ndarray, grid: Grid, out: np.ndarray) -> None:
    """On a fine grid."""
    _fill(scores, grid, _scratch(scores.shape[1], grid), out)


@kernel(_nrt=False)
def _keep_offered(scores: np.ndarray, start: int, offered: Any, spare: np.ndarray) -> None:
    offsets, places = offered
    for i in range(len(scores) if offsets.size else 0):
        for k in range(scores.shape[1]):
            spare[k], scores[i, k] = scores[i, k], NEVER
        for entry in range(offsets[start + i], offsets[start + i + 1]):
            if places[entry] >= 0:
                scores[i, places[entry]] = spare[places[entry]]


@kernel()
def sweep(
    features: np.ndarray,
    weights: np.ndarray,
    grid: Grid,
    rows: Any,
    offered: Any,
    gradient: np.ndarray,
) -> float:
    """On a coarse grid, add the gradient in `weights` to `gradient`, and return the Laplacian.

    `rows` is (action, payoff, bend, payoffs, logged, chances). With t = π(action), which goes to
    `logged`, a row is worth payoff · ln(1 + bend t)/bend. If `payoffs` has rows, it is also worth
    Σ payoffs·π, and π goes to `chances`. An action of −1 is never played.

    `offered` is (offsets, places) of each row's candidates, or two empty arrays for all actions.
    """
    actions, width = weights.shape
    # A block stays in cache from one product to the next, and BLAS need not repack a small one.
    block = min(max(10**6 // weights.size, 96), 256)
    scratch, spare = _scratch(actions, grid), np.empty((2, actions))
    products, part = np.empty((block, actions), np.float32), np.empty_like(weights)
    turned, by_row = np.empty(products.size, np.float32), np.empty(block, np.float32)
    by_rows = by_row, by_row.copy(), by_row.copy(), by_row.copy()
    laplacian, transposed = 0.0, weights.T.copy()
    for start in range(0, len(features), block):
        inputs = features[start : start + block]
        scores = products[: len(inputs)]
        np.dot(inputs, transposed, scores)
        _keep_offered(scores, start, offered, spare[0])
        if grid.table.size:
            laplacian += _slopes(scores, start, grid, scratch, rows, spare)
            np.dot(scores.T, inputs, part)
        else:
            by_action = turned[: scores.size].reshape(actions, len(inputs))
            for k in range(actions):
                for i in range(len(inputs)):
                    by_action[k, i] = scores[i, k]
            _softmax_slopes(by_action, start, rows, by_rows)
            np.dot(by_action, inputs, part)
        for k in range(actions):
            for j in range(width):
                gradient[k, j] += part[k, j]
    return laplacian
