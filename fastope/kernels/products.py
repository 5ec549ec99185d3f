"""Sums of four row terms, and of their products."""

import numpy as np

from fastope.kernels.jit import REORDER, kernel
from fastope.kernels.scalars import bits_of, float_of, greater
from fastope.kernels.weights import RowWeights, weigh_row


@kernel(fastmath=REORDER, _nrt=False)
def sum_products(
    starts: np.ndarray,
    terms: tuple[np.ndarray, ...],
    origin: float | None,
    first_weights: RowWeights,
    second_weights: RowWeights,
    totals: np.ndarray,
    products: np.ndarray,
) -> None:
    """`terms` alternate between the metrics. Products are in the order of np.triu_indices.

    The metrics' row weights differ only for trials, where their joint products mean nothing.
    With an `origin`, the terms of `ModelAgreement` are made from the columns t, p, q and m.
    """
    for run in range(starts.size - 1):
        sum_a = sum_b = sum_c = sum_d = aa = ab = ac = ad = bb = bc = bd = cc = cd = dd = 0.0
        for i in range(np.uint64(starts[run]), np.uint64(starts[run + 1])):
            a, b, c, d = terms[0][i], terms[1][i], terms[2][i], terms[3][i]
            if origin is not None:
                w, q, m = a / b, c - origin, d - origin
                a, b, c, d = w * q - m, w - 1.0, (w * q - m) * m, (w - 1.0) * m
            _, f, g = weigh_row(first_weights, i)
            sum_a, sum_c = sum_a + f * a, sum_c + f * c
            aa, ab, ac, ad = aa + g * a * a, ab + g * a * b, ac + g * a * c, ad + g * a * d
            bc, cc, cd = bc + g * b * c, cc + g * c * c, cd + g * c * d
            _, f, g = weigh_row(second_weights, i)
            sum_b, sum_d = sum_b + f * b, sum_d + f * d
            bb, bd, dd = bb + g * b * b, bd + g * b * d, dd + g * d * d
        for place, total in enumerate((sum_a, sum_b, sum_c, sum_d)):
            totals[run, place] = total
        for place, total in enumerate((aa, ab, ac, ad, bb, bc, bd, cc, cd, dd)):
            products[run, place] = total


@kernel(fastmath=REORDER, _nrt=False)
def multiply_differences(
    starts: np.ndarray,
    own: tuple[np.ndarray, ...],
    baseline: tuple[np.ndarray, ...],
    models: tuple[tuple[np.ndarray, np.ndarray], ...] | None,
    origin: float,
    row_weights: RowWeights,
    out: np.ndarray,
    maxima: np.ndarray,
) -> None:
    """The sums of `PairedProducts`, for each run. A policy is p, t and r; its model q and m."""
    for run in range(starts.size - 1):
        size_d = size_x = d1 = v1 = x1 = y1 = dd = dv = dx = dy = vv = vx = vy = xx = yy = 0.0
        above = below = 0  # as bits, whose maximum vectorises
        for i in range(np.uint64(starts[run]), np.uint64(starts[run + 1])):
            _, f, g = weigh_row(row_weights, i)
            w, other, y = own[1][i] / own[0][i], baseline[1][i] / baseline[0][i], 0.0
            d, v, r, other_r = w - other, other - 1.0, own[2][i], baseline[2][i]
            if models is not None:
                e, other_e = r - models[0][0][i], other_r - models[1][0][i]
                y = d * e + other * (e - other_e) + (models[0][1][i] - models[1][1][i])
            above = greater(above, bits_of(d))
            below = greater(below, bits_of(other - w))
            x = d * (r - origin) + other * (r - other_r)
            size_d, size_x = size_d + f * abs(d), size_x + f * abs(x)
            d1, v1, x1, y1 = d1 + g * d, v1 + g * v, x1 + g * x, y1 + g * y
            dd, dv, dx, dy = dd + g * d * d, dv + g * d * v, dx + g * d * x, dy + g * d * y
            vv, vx, vy = vv + g * v * v, vx + g * v * x, vy + g * v * y
            xx, yy = xx + g * x * x, yy + g * y * y
        maxima[run, 0] = float_of(above)
        maxima[run, 1] = float_of(below)
        sums = size_d, size_x, d1, v1, x1, y1, dd, dv, dx, dy, vv, vx, vy, xx, yy
        for field in range(len(sums)):
            out[run, field] = sums[field]
