"""Loops that sum row terms by hash bucket of clusters."""

import numpy as np

from fastope.kernels.adders import add_each
from fastope.kernels.jit import kernel
from fastope.kernels.lanes import prefetch
from fastope.kernels.layout import LANES
from fastope.kernels.pointers import from_row
from fastope.kernels.scalars import lesser
from fastope.kernels.scratch import Scratch, harvest, has_room
from fastope.kernels.weights import RowWeights, weigh_row


@kernel(_nrt=False)
def add_to_buckets(
    hashes: np.ndarray,
    row_weights: RowWeights,
    logged: np.ndarray,
    w: np.ndarray,
    r: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Counts, the logger's reward, w and w r. The number of buckets is a power of two."""
    for i in range(hashes.size):
        prefetch((totals,), 4 * (hashes[lesser(i + 32, hashes.size - 1)] & len(totals) - 1))
        bucket, count = np.uint64(hashes[i] & len(totals) - 1), weigh_row(row_weights, i)[0]
        totals[bucket, 0] += count
        totals[bucket, 1] += count * logged[i]
        totals[bucket, 2] += count * w[i]
        totals[bucket, 3] += count * w[i] * r[i]


@kernel(_nrt=False)
def sketch_bucket_terms(
    scratch: Scratch,
    starts: np.ndarray,
    run: int,
    hashes: np.ndarray,
    row_weights: RowWeights,
    columns: tuple[np.ndarray, np.ndarray, np.ndarray],
    model: tuple[np.ndarray, np.ndarray] | None,
    bits: int,
) -> int:
    """`BUCKET_TERMS`, from the logger's reward, w and r, and the model's mean and error."""
    (logged, w, r), table = columns, from_row(scratch.table, 0)
    while has_room(scratch, starts, run):
        for i in range(np.uint64(starts[run]), np.uint64(starts[run + 1])):
            f, ips, dm, correction = weigh_row(row_weights, i)[1], w[i] * r[i], 0.0, 0.0
            if model is not None:
                dm, correction = model[0][i], w[i] * model[1][i]
            plain = f, f * logged[i], f * w[i], f * ips, f * (ips - logged[i])
            cell = (1 + (hashes[i] & (1 << bits) - 1)) * LANES
            add_each(table, 0, cell, (*plain, f * dm, f * correction, 0.0))
        scratch.ranges[0, 1] = 1 << bits
        run = harvest(scratch, run)
    return run


@kernel(_nrt=False)
def sketch_buckets(
    scratch: Scratch,
    starts: np.ndarray,
    run: int,
    hashes: np.ndarray,
    terms: np.ndarray,
    bits: int,
) -> int:
    """Sum eight `terms`, the rows of that array, by bucket of clusters."""
    while has_room(scratch, starts, run):
        for i in range(np.uint64(starts[run]), np.uint64(starts[run + 1])):
            bucket = 1 + (hashes[i] & (1 << bits) - 1)
            low = (terms[0, i], terms[1, i], terms[2, i], terms[3, i])
            high = (terms[4, i], terms[5, i], terms[6, i], terms[7, i])
            add_each(from_row(scratch.table, 0), 0, bucket * LANES, low + high)
        scratch.ranges[0, 1] = 1 << bits
        run = harvest(scratch, run)
    return run
