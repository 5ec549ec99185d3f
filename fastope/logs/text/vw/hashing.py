"""Named features as vectors of fixed width, for learning."""

import math
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from fastope.logs.arrays import places_within, to_arrow, to_lists

CONTEXT_WIDTH = 256
HASHED = ("context", "candidates")  # the columns that are made only when they are named

Features = Iterable[tuple[str, float]]


def hashed_contexts(rows: Iterable[Features], count: int, dtype: type = np.float64) -> pa.Array:
    sums: np.ndarray = np.zeros((count, CONTEXT_WIDTH), dtype)
    with np.errstate(over="ignore", invalid="ignore"):  # refused where they are used
        for row, features in zip(sums, rows, strict=True):
            for name, value in features:
                place, sign = _hashed(name)
                row[place] += sign * value
    return pa.FixedSizeListArray.from_arrays(to_arrow(sums.ravel()), CONTEXT_WIDTH)


def hashed_candidates(counts: np.ndarray, actions: Iterable[Features]) -> pa.Array:
    """Each row's actions as items. An id is a place, as in the column `action`."""
    features = hashed_contexts(actions, int(counts.sum()), np.float32)
    ids = to_arrow(places_within(counts))
    return to_lists(counts, pa.StructArray.from_arrays([ids, features], ["id", "features"]))


def vw_features(text: str | None) -> Iterator[tuple[str, float]]:
    """Of `|space:scale name:value name | name`."""
    for section in (text or "").split("|")[1:]:
        words = section.split()
        space, scale = _valued(words.pop(0)) if section[:1].strip() else ("", 1.0)
        for word in words:
            name, value = _valued(word)
            yield f"{space}^{name}", scale * value


def json_features(shared: Any) -> Iterator[tuple[str, float]]:
    """Of a nested object, but for keys that start with "_", such as the candidates in _multi."""
    pending = [("", shared)]
    while pending:
        name, value = pending.pop()
        if isinstance(value, dict):
            pending += [(f"{name}^{key}", item) for key, item in value.items() if key[:1] != "_"]
        elif isinstance(value, list):
            pending += [
                (name if isinstance(item, dict | str) else f"{name}^{place}", item)
                for place, item in enumerate(value)
            ]
        elif isinstance(value, str):
            yield f"{name}={value}", 1.0
        elif value is not None:
            yield name, float(value)


def _valued(word: str) -> tuple[str, float]:
    name, colon, value = word.rpartition(":")
    if colon:
        with suppress(ValueError):
            if not math.isinf(number := float(value)):
                return name, number
    return word, 1.0


@lru_cache(maxsize=2**16)
def _hashed(name: str) -> tuple[int, float]:
    code = zlib.crc32(name.encode(errors="replace")) * 0x9E3779B1 >> 16
    return code % CONTEXT_WIDTH, 1.0 if code & 2**15 else -1.0
