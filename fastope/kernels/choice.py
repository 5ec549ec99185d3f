"""The chance that each action has the highest noisy score, and its gradient.

With noise density f, distribution function F, hazard h = f/F and P(u) = Π_j F(u − s_j):

    π_k = ∫ h(u − s_k) P(u) du
    ∂/∂s_j Σ_k C_k π_k = ∫ h(u − s_j) P(u) (C_j Σ_k h(u − s_k) − Σ_k C_k h(u − s_k)) du

The trapezoid rule takes these on a grid that starts from the row's highest score. All the points of
one action lie equally far into their cells of the table (see learning/noise.py), so eight at a time
are a polynomial in contiguous memory. An empty table stands for Gumbel noise, which has a formula.
"""

import math
import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from fastope.kernels.jit import REORDER, kernel

LANES = 8
CDF, HAZARD, SLOPE = range(3)
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_intrinsic: Any = intrinsic  # whose callers do not pass the first argument


class _Lanes(types.Type):
    """Eight doubles in a register. LLVM leaves loops as short as a grid unvectorised."""


_lanes = _Lanes("lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _define(operation: Any, instruction: str) -> None:
    type_callable(operation)(lambda _: lambda a, b: _lanes if a == b == _lanes else None)
    lower_builtin(operation, _Lanes, _Lanes)(
        lambda _, builder, __, args: getattr(builder, instruction)(*args, flags=("contract",))
    )


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, args[0])
    return builder.bitcast(builder.gep(array.data, [args[1]]), _VECTOR.as_pointer())


@_intrinsic
def _load(_: Any, array: Any, at: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=8, typ=_VECTOR)

    return _lanes(array, types.intp), build


@_intrinsic
def _store(_: Any, array: Any, at: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _address(context, builder, signature, args), align=8)

    return types.void(array, types.intp, _lanes), build


@_intrinsic
def _spread(_: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(_VECTOR(ir.Undefined), args[0], cgutils.int32_t(0))
        return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, LANES)(None))

    return _lanes(types.float64), build


@_intrinsic
def _total(_: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = args[0]
        for width in (4, 2, 1):
            swap = ir.VectorType(cgutils.int32_t, LANES)([lane ^ width for lane in range(LANES)])
            vector = builder.fadd(vector, builder.shuffle_vector(vector, vector, swap))
        return builder.extract_element(vector, cgutils.int32_t(0))

    return types.float64(_lanes), build


@kernel(inline="always")
def _polynomial(table: np.ndarray, at: int, offset: Any) -> Any:
    value = _load(table, at)
    for power in range(1, table.shape[2]):
        value = value * offset + _load(table, at + power * table.shape[3])
    return value


@kernel(inline="always")
def _scratch(actions: int, grid: Any) -> Any:
    width = grid.points + grid.lead
    return np.empty((2, actions, width)), np.empty((3, width)), np.empty(actions, np.bool_)


@kernel(_nrt=False)
def _softmax(scores: np.ndarray, chances: np.ndarray) -> None:
    top, total = -np.inf, 0.0
    for k in range(len(scores)):
        top = max(top, scores[k])
    for k in range(len(scores)):
        chances[k] = math.exp(max(scores[k] - top, -600.0))
        total += chances[k]
    for k in range(len(scores)):
        chances[k] /= total


@kernel(_nrt=False)
def _integrate(scores: np.ndarray, grid: Any, scratch: Any, chances: np.ndarray) -> None:
    """Fill `chances`, and leave each contender's hazards and P in `scratch`."""
    table, (values, sums, contends) = grid.table, scratch
    cells, functions, terms, length = table.shape
    actions, width = values.shape[1:]
    top, widest = -np.inf, 0.0
    for k in range(actions):
        top = max(top, scores[k])
    for k in range(actions):
        contends[k] = top - scores[k] < grid.reach
        widest = max(widest, top - scores[k] if contends[k] else 0.0)
    # An outsider wins where the leaders are unlucky: start half its gap lower.
    first = max(0, grid.lead - LANES * math.ceil(widest / (2 * LANES * grid.step)))
    for g in range(first, width, LANES):
        _store(sums, g, _spread(grid.step))
    for k in range(actions):
        if contends[k]:
            place = (top - scores[k]) * (cells / grid.step)
            cell = int(place)
            offset = _spread(place - cell - 0.5)
            at = (cell & (cells - 1)) * functions * terms * length + int(place * (1 / cells))
            for g in range(first, width, LANES):
                _store(sums, g, _load(sums, g) * _polynomial(table, at + g, offset))
                for function in range(HAZARD, functions):
                    value = _polynomial(table, at + function * terms * length + g, offset)
                    _store(values, ((function - HAZARD) * actions + k) * width + g, value)
    for k in range(actions):
        chance = _spread(0.0)
        if contends[k]:
            for g in range(first, width, LANES):
                chance = chance + _load(values, k * width + g) * _load(sums, g)
        chances[k] = max(_total(chance), 0.0)


@kernel(_nrt=False)
def _differentiate(payoffs: np.ndarray, grid: Any, scratch: Any, slopes: np.ndarray) -> float:
    """Fill `slopes` with the gradient of Σ payoffs·π. Return its Laplacian if the table allows."""
    values, sums, contends = scratch
    actions, width = values.shape[1:]
    for g in range(0, width, LANES):
        hazards = paid = _spread(0.0)
        for k in range(actions):
            if contends[k]:
                hazard = _load(values, k * width + g)
                hazards, paid = hazards + hazard, paid + hazard * _spread(payoffs[k])
        _store(sums, width + g, hazards * _load(sums, g))
        _store(sums, 2 * width + g, paid * _load(sums, g))
    laplacian = _spread(0.0)
    for k in range(actions):
        slope = _spread(0.0)
        if contends[k]:
            for g in range(0, width, LANES):
                gain = _spread(payoffs[k]) * _load(sums, width + g) - _load(sums, 2 * width + g)
                slope = slope + gain * _load(values, k * width + g)
                if grid.table.shape[1] > SLOPE:
                    laplacian = laplacian - gain * _load(values, (actions + k) * width + g)
        slopes[k] = _total(slope)
    return _total(laplacian)


@kernel(fastmath=REORDER, _nrt=False)
def _softmax_slopes(payoffs: np.ndarray, chances: np.ndarray, slopes: np.ndarray) -> None:
    expected = 0.0
    for k in range(len(chances)):
        expected += payoffs[k] * chances[k]
    for k in range(len(chances)):
        slopes[k] = chances[k] * (payoffs[k] - expected)


@kernel()
def fill_probabilities(scores: np.ndarray, grid: Any, out: np.ndarray) -> None:
    scratch = _scratch(scores.shape[1], grid)
    for row in range(len(scores)):
        if grid.table.size:
            _integrate(scores[row], grid, scratch, out[row])
        else:
            _softmax(scores[row], out[row])


@kernel()
def sweep(
    features: np.ndarray,
    weights: np.ndarray,
    grid: Any,
    action: np.ndarray,
    payoff: np.ndarray,
    bend: np.ndarray,
    payoffs: np.ndarray,
    chances: np.ndarray,
    gradient: np.ndarray,
) -> float:
    """Fill `chances`, add the gradient in `weights` to `gradient`, and return the Laplacian.

    A row with t = π(action) is worth payoff · ln(1 + bend t)/bend, plus Σ payoffs·π if `payoffs`
    has rows. An action of −1 is never played. The grid must have no lead.
    """
    rows, actions = chances.shape
    # A block stays in cache from one product to the next, and BLAS need not repack a small one.
    block = min(max(10**6 // weights.size, 96), 256)
    scratch = _scratch(actions, grid)
    products = np.empty((block, actions), np.float32)
    part = np.empty(weights.shape, np.float32)
    scores, worth, slopes = np.empty(actions), np.empty(actions), np.empty(actions)
    laplacian = 0.0
    for start in range(0, rows, block):
        inputs = features[start : start + block]
        outputs = products[: len(inputs)]
        np.dot(inputs, weights.T, outputs)
        for i in range(len(inputs)):
            row = start + i
            for k in range(actions):
                scores[k] = outputs[i, k]
                worth[k] = payoffs[row, k] if len(payoffs) else 0.0
            if grid.table.size:
                _integrate(scores, grid, scratch, chances[row])
            else:
                _softmax(scores, chances[row])
            if action[row] >= 0:
                worth[action[row]] += payoff[row] / (1 + bend[row] * chances[row, action[row]])
            if grid.table.size:
                laplacian += _differentiate(worth, grid, scratch, slopes)
            else:
                _softmax_slopes(worth, chances[row], slopes)
            for k in range(actions):
                # Float32 has neither the range nor, for denormals, the speed.
                outputs[i, k] = min(max(slopes[k], -1e25), 1e25) if abs(slopes[k]) > 1e-20 else 0.0
        np.dot(outputs.T, inputs, part)
        for k in range(actions):
            for j in range(weights.shape[1]):
                gradient[k, j] += part[k, j]
    return laplacian
