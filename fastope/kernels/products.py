"""Sums of four row terms, and of their products."""

import numpy as np

from fastope.kernels.jit import REORDER, kernel
from fastope.kernels.moments import RowWeights, weigh_row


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
