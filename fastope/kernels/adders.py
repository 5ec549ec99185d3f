"""Adding one row's products to a cell of the scratch table, as a vector."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fastope.kernels.jit import intrinsic
from fastope.kernels.layout import LANES, SKETCH_BINS

# Between channels. An odd number of cells keeps one bin's from sharing a cache set.
STRIDE = (SKETCH_BINS + 37) * LANES


def _adder(*exponents: tuple[int, ...]) -> Any:
    """`add(table, channel, offset, factors)`: lane k gets Π_j factors[j] ** exponents[j][k].

    LLVM shares work among calls that start with the same factors.
    """
    vector = ir.VectorType(ir.DoubleType(), len(exponents[0]))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        table, channel, offset, factors = args
        product = vector([1.0] * vector.count)
        for factor, powers in zip(cgutils.unpack_tuple(builder, factors), exponents, strict=True):
            product = _times_powers(builder, product, factor, powers)
        cell = builder.gep(table, [offset])
        cell = builder.gep(cell, [builder.mul(channel, offset.type(STRIDE))])
        lanes = builder.bitcast(cell, vector.as_pointer())
        total = builder.fadd(builder.load(lanes, align=8), product, flags=["contract"])
        builder.store(total, lanes, align=8)

    def add(typing: Any, table: Any, channel: Any, offset: Any, factors: Any) -> Any:
        floats = types.UniTuple(types.float64, len(exponents))
        return types.void(types.CPointer(types.float64), types.int64, types.int64, floats), generate

    return intrinsic(add)


def _times_powers(builder: Any, lanes: Any, value: Any, exponents: tuple[int, ...]) -> Any:
    vector, width = lanes.type, len(exponents)
    factor = builder.insert_element(vector(None), value, cgutils.int32_t(0))
    factor = builder.shuffle_vector(factor, factor, ir.VectorType(cgutils.int32_t, width)(None))
    if max(exponents) > 1:  # or LLVM would square it as a scalar, and spread each power
        kind, name = ir.FunctionType(vector, [vector]), f"llvm.arithmetic.fence.v{width}f64"
        factor = builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [factor])
    for bit in range(max(exponents).bit_length()):
        chosen = ir.VectorType(cgutils.bool_t, width)([k >> bit & 1 for k in exponents])
        lanes = builder.select(chosen, builder.fmul(lanes, factor, flags=["contract"]), lanes)
        factor = builder.fmul(factor, factor)
    return lanes


_ALL = (1,) * LANES
add_smooth = _adder(tuple(range(LANES)), _ALL)  # x, weight
add_square = _adder(tuple(range(LANES)), _ALL, _ALL)  # x, and two factors of the weight
add_octave = _adder((0, 1, 2, 3), (1, 1, 1, 1))  # x, weight
add_step = _adder(  # u, w, c, c s, c s²
    (0, 1, 2, 1) * 2, (0, 0, 0, 0, 1, 1, 2, 1), (1, 0, 0, 0) * 2, (0, 1, 0, 0) * 2, (0, 0, 1, 1) * 2
)
add_model_step = _adder(  # e, w, m, c s, c s²
    (1, 2, 1, 1) * 2, (0, 0, 0, 0, 1, 2, 1, 1), (0, 0, 0, 1) * 2, (1, 0, 0, 0) * 2, (0, 1, 1, 1) * 2
)
add_products = _adder((0, 0, 0, 1, 1, 2, 2, 2), (0, 1, 2, 0, 1, 0, 1, 2), _ALL)  # ρ, u, weight
add_model_products = _adder(  # y, e, d, weight
    (0, 1, 2, 0, 0, 0, 0, 0), (0, 0, 0, 1, 2, 0, 0, 1), (0, 0, 0, 0, 0, 1, 2, 1), _ALL
)
add_each = _adder(*(tuple(int(k == lane) for k in range(LANES)) for lane in range(LANES)))
