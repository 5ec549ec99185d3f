"""Single instructions. Numba's own `min`, `max` and `view` each compile a function, and so would
add half a second to a first run.
"""

from typing import Any

import numpy as np
from numba import types

from fastope.kernels.jit import intrinsic


def _chooser(comparison: str) -> Any:
    """The second of two numbers if it so compares with the first, and else the first."""

    def typed(typing: Any, first: Any, second: Any) -> Any:
        kind = types.unliteral(typing.unify_pairs(first, second))

        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            if isinstance(kind, types.Float):
                compare = builder.fcmp_ordered
            else:
                compare = builder.icmp_signed if kind.signed else builder.icmp_unsigned
            return builder.select(compare(comparison, args[1], args[0]), args[1], args[0])

        return kind(kind, kind), build

    return intrinsic(typed)


def _reinterpreter(given: Any, wanted: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(wanted))

    return intrinsic(lambda _, value: (wanted(given), build))


lesser, greater = _chooser("<"), _chooser(">")
# Bits sort as floats ≥ 0 do, and NaN falls outside. Unlike a float's, their maximum vectorises.
bits_of = _reinterpreter(types.float64, types.int64)
float_of = _reinterpreter(types.int64, types.float64)
ONE_BITS = int(np.float64(1.0).view(np.int64))
