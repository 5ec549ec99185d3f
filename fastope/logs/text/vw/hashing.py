"""Named features as a `context` of fixed width, for learning."""

import math
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from fastope.logs.arrays import to_arrow

CONTEXT_WIDTH = 256

Features = Iterable[tuple[str, float]]


def hashed_contexts(rows: Iterable[Features], count: int) -> pa.Array:
    contexts = np.zeros((count, CONTEXT_WIDTH))
    for row, features in enumerate(rows):
        sums = [0.0] * CONTEXT_WIDTH
        for name, value in features:
            place, sign = _hashed(name)
            sums[place] += sign * value
        contexts[row] = sums
    return pa.FixedSizeListArray.from_arrays(to_arrow(contexts.ravel()), CONTEXT_WIDTH)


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
