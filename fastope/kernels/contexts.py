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


@kernel(_nrt=False)
def standardise(values: np.ndarray, table: np.ndarray, widest: float, out: np.ndarray) -> None:
    """`values` is (rows, width) laid flat, `table` centres over scales, `out` (width, rows)."""
    width, rows = out.shape
    if width > 1:
        for start in range(0, rows, 16):
            for j in range(width):
                for i in range(np.uint64(start), np.uint64(min(start + 16, rows))):
                    out[j, i] = values[i * np.uint64(width) + np.uint64(j)]
    for j in range(width):
        centre, scale = table[0, j], table[1, j]
        for i in range(rows):
            value = out[j, i] if width > 1 else values[i]
            out[j, i] = min(max((value - centre) / scale, -widest), widest)


@kernel(_nrt=False)
def unit_columns(features: np.ndarray, spare: np.ndarray) -> None:
    """Scale each column to unit length, in place. One of zeros stays so.

    `spare` starts as the squared length of any features that are held elsewhere.
    """
    width, rows = features.shape
    for j in range(width):
        for i in range(rows):
            spare[i] += features[j, i] * features[j, i]
    for i in range(rows):
        spare[i] = 1 / max(np.sqrt(spare[i]), 1e-150)
    for j in range(width):
        for i in range(rows):
            features[j, i] *= spare[i]


@kernel(_nrt=False)
def encode_row(
    values: np.ndarray, table: np.ndarray, widest: float, first: int, out: np.ndarray
) -> None:
    """Standardise one row's numbers into `out[first:]`, and scale all of `out` to unit length."""
    for j in range(values.size):
        out[first + j] = min(max((values[j] - table[0, j]) / table[1, j], -widest), widest)
    square = 0.0
    for j in range(out.size):
        square += out[j] * out[j]
    scale = 1 / max(np.sqrt(square), 1e-150)
    for j in range(out.size):
        out[j] *= scale


@kernel(forceinline=True, _nrt=False)
def _word(value: float) -> np.uint64:
    """The bits of a float32, in which −0 counts as 0."""
    return np.uint64(np.float32(np.float32(value) + np.float32(0)).view(np.uint32))


@kernel(_nrt=False)
def hash_rows(values: np.ndarray, salts: np.ndarray, out: np.ndarray) -> None:
    """`values` is a matrix laid flat, with a salt for each column."""
    width = salts.size
    if width == 1:  # the loop below would not vectorise
        for row in range(out.size):
            out[row] = np.int64(_word(values[row]) * salts[0])
        return
    for row in range(out.size):
        total = np.uint64(0)
        for j in range(width):
            total += _word(values[np.uint64(row * width + j)]) * salts[j]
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


@kernel(_nrt=False)
def up_to(hashes: np.ndarray, ceiling: int, out: np.ndarray) -> int:
    """Keep the hashes that do not pass the ceiling, with no branch. Return their number."""
    kept = np.uint64(0)
    for row in range(hashes.size):
        out[kept] = hashes[row]
        kept += np.uint64(hashes[row] <= ceiling)
    return np.int64(kept)
