"""Eight doubles in a register, with +, −, × and /, for loops that LLVM cannot vectorise.

`load` and `store` count from the start of a contiguous array or a pointer, and check no bounds.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from fastope.kernels.jit import intrinsic
from fastope.kernels.layout import LANES
from fastope.kernels.pointers import data_of

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_AHEAD = cgutils.int32_t(128)  # vectors; processors do not fetch ahead of masked loads


class _Lanes(types.Type):
    """A value that only lives inside a kernel."""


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
_define(operator.truediv, "fdiv")


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    start = data_of(context, builder, signature.args[0], args[0])
    return builder.bitcast(builder.gep(start, [args[1]]), _VECTOR.as_pointer())


def _spread(builder: Any, value: Any) -> Any:
    first = builder.insert_element(
        ir.VectorType(value.type, LANES)(None), value, cgutils.int32_t(0)
    )
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, LANES)(None))


def _prefetch(builder: Any, address: Any) -> None:
    byte, flag = builder.bitcast(address, cgutils.voidptr_t), cgutils.int32_t
    kind = ir.FunctionType(ir.VoidType(), [byte.type, flag, flag, flag])
    function = builder.module.declare_intrinsic("llvm.prefetch", [byte.type], kind)
    builder.call(function, [byte, flag(0), flag(3), flag(1)])  # to read; keep; data


@intrinsic
def prefetch(_: Any, arrays: Any, at: Any) -> Any:
    """A hint to fetch that place in each of a tuple of arrays. It is harmless past their ends."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        for kind, array in zip(arrays, cgutils.unpack_tuple(builder, args[0]), strict=True):
            _prefetch(builder, builder.gep(data_of(context, builder, kind, array), [args[1]]))

    return types.void(arrays, types.intp), build


@intrinsic
def load(_: Any, array: Any, at: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=8, typ=_VECTOR)

    return _lanes(array, types.intp), build


@intrinsic
def load_until(_: Any, array: Any, at: Any, stop: Any, others: Any) -> Any:
    """Memory from `stop` on is not touched, and those lanes come from `others`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _prefetch(builder, builder.gep(_address(context, builder, signature, args), [_AHEAD]))
        left = _spread(builder, builder.sub(args[2], args[1]))
        inside = builder.icmp_signed("<", left.type(list(range(LANES))), left)
        given = _address(context, builder, signature, args), cgutils.int32_t(8), inside, args[3]
        kind = ir.FunctionType(_VECTOR, [each.type for each in given])
        name = f"llvm.masked.load.v{LANES}f64.p0"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), given)

    return _lanes(array, types.intp, types.intp, _lanes), build


@intrinsic
def nan_if_negative(_: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        negative = builder.fcmp_ordered("<", args[0], _VECTOR(None))
        return builder.select(negative, _VECTOR([float("nan")] * LANES), args[0])

    return _lanes(_lanes), build


@intrinsic
def where_zero(_: Any, test: Any, value: Any, otherwise: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("==", args[0], _VECTOR(None)), *args[1:])

    return _lanes(_lanes, _lanes, _lanes), build


def _test(comparison: str) -> Any:
    """A function whose bit k is set if lane k so compares with 0, or is NaN."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.fcmp_unordered(comparison, args[0], _VECTOR(None))
        return builder.zext(builder.bitcast(bits, ir.IntType(LANES)), cgutils.intp_t)

    return intrinsic(lambda _, value: (types.intp(_lanes), build))


nonzero_bits, positive_bits = _test("!="), _test(">")


@intrinsic
def store(_: Any, array: Any, at: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _address(context, builder, signature, args), align=8)

    return types.void(array, types.intp, _lanes), build


@intrinsic
def spread(_: Any, value: Any) -> Any:
    return _lanes(types.float64), lambda _, builder, __, args: _spread(builder, args[0])


def _add(builder: Any, first: Any, second: Any) -> Any:
    return builder.fadd(first, second)


def _larger(builder: Any, first: Any, second: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", second, first), second, first)


def _smaller(builder: Any, first: Any, second: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", second, first), second, first)


def _by_lane(join: Any) -> Any:
    return intrinsic(
        lambda _, a, b: (_lanes(_lanes, _lanes), lambda _, builder, __, args: join(builder, *args))
    )


def _over_lanes(join: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = args[0]
        for width in (4, 2, 1):
            swap = ir.VectorType(cgutils.int32_t, LANES)([lane ^ width for lane in range(LANES)])
            vector = join(builder, vector, builder.shuffle_vector(vector, vector, swap))
        return builder.extract_element(vector, cgutils.int32_t(0))

    return intrinsic(lambda _, value: (types.float64(_lanes), build))


maximum, minimum = map(_by_lane, (_larger, _smaller))  # both pass over NaN in their second
total, largest, least = map(_over_lanes, (_add, _larger, _smaller))
