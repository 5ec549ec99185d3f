"""A hash of each row's values that is the same in every format."""

from functools import lru_cache

import numpy as np

from fastope.events.arrays import frozen
from fastope.events.ids import hashed
from fastope.kernels.contexts import hash_rows
from fastope.logs.arrays import pooled

LARGEST_HASH = 2**63 - 1


def row_hashes(parts: list[np.ndarray], rows: int) -> np.ndarray:
    """Of matrices of numbers and vectors of codes. Numbers count as float32, as stores round."""
    hashes = hashed((part if part.ndim == 1 else _matrix_codes(part) for part in parts), rows)
    return frozen(np.bitwise_and(hashes, LARGEST_HASH, pooled(rows, np.int64)), np.int64)


def _matrix_codes(values: np.ndarray) -> np.ndarray:
    codes = pooled(len(values), np.int64)
    hash_rows(frozen(values.ravel(), values.dtype), _salts(values.shape[1]), codes)
    return codes


@lru_cache(64)
def _salts(width: int) -> np.ndarray:
    return (hashed([np.arange(width)], width) | 1).view(np.uint64)
