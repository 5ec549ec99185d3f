"""Loops over matrices of contexts: their check, their scaling and their hashes."""

import numpy as np

from fastope.kernels.jit import REORDER, kernel

_BASE = np.uint64(0x9E3779B97F4A7C15)


@kernel(fastmath=REORDER)
def magnitude(values: np.ndarray) -> float:
    """The sum of absolute values, which is NaN if any value is."""
    total = 0.0
    for i in range(values.size):
        total += abs(values[i])
    return total


@kernel(fastmath=REORDER)
def unit_rows(values: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """These rows at unit length. One of zeros stays so."""
    for i, row in enumerate(rows):
        square = 0.0
        for j in range(out.shape[1]):
            square += np.float64(values[row, j]) ** 2
        scale = 1 / max(np.sqrt(square), 1e-150)
        for j in range(out.shape[1]):
            out[i, j] = values[row, j] * scale


@kernel()
def hash_rows(bits: np.ndarray, salts: np.ndarray, out: np.ndarray) -> None:
    """`bits` are those of float32 values, in which −0 counts as 0."""
    for row in range(out.size):
        total = np.uint64(0)
        for j in range(salts.size):
            word = np.uint64(bits[row, j] if bits[row, j] != 1 << 31 else 0)
            total += word * salts[j]
        out[row] = np.int64(total)


@kernel()
def hash_runs(hashes: np.ndarray, length: int, least_changes: int, out: np.ndarray) -> int:
    """Hash each run of rows in which enough differ from the one before. Return their number."""
    oldest = np.uint64(1)
    for _ in range(length):
        oldest *= _BASE
    rolling, changes, found = np.uint64(0), 0, 0
    for row in range(hashes.size):
        rolling = rolling * _BASE + np.uint64(hashes[row])
        changes += row > 0 and hashes[row] != hashes[row - 1]
        if row >= length:
            rolling -= oldest * np.uint64(hashes[row - length])
            changes -= hashes[row - length + 1] != hashes[row - length]
        if row >= length - 1 and changes >= least_changes:
            out[found] = np.int64(rolling)
            found += 1
    return found
