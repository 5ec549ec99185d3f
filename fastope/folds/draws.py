"""Seeded random numbers that a row's keys decide, so that batches and threads do not."""

from enum import IntEnum
from typing import Any

import numpy as np

from fastope.errors import whole_number
from fastope.events.arrays import frozen
from fastope.events.ids import hashed
from fastope.kernels.softmax import draw_entries
from fastope.logs.arrays import pooled


class Purpose(IntEnum):
    """Keeps the random numbers of one seed apart."""

    FOLDS = 1
    SAMPLING = 2
    ACTING = 3
    LOGGING = 4
    REPEATS = 5


def uniforms(purpose: Purpose, seed: int, *keys: np.ndarray) -> np.ndarray:
    """A number in [0, 1) for each row, which its keys decide."""
    start = int(hashed([np.array([purpose]), np.array([seed])], 1)[0])
    bits = hashed(keys, len(keys[0]), start).view(np.uint64)
    top = np.right_shift(bits, 11, pooled(bits.size, np.uint64)).view(np.int64)
    return np.multiply(top, 2.0**-53, pooled(bits.size))


def draw_from_lists(values: np.ndarray, offsets: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """For draws in [0, 1), an entry of each list that has a chance; −1 for a list of zeros."""
    entries = pooled(len(draws), np.int64)
    draw_entries(frozen(values), frozen(offsets, np.int64), frozen(draws), entries)
    return entries


def checked_seed(seed: Any) -> int:
    return whole_number("seed", seed, 0, 2**63 - 1)
