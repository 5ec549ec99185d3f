"""The categories of a column: which get a feature, what they are called, and how they are found."""

import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from fastope.events.ids import NULL_CODE, Index, value_codes
from fastope.events.instants import nanoseconds

MAX_CATEGORIES = 1000  # in a column: the commonest get a feature each
_LEAST_COUNT = 3
_NANOSECONDS = {"D": 86_400 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_ZONED = re.compile(r"(.*:\d\d(?:\.\d+)?)([+-]\d\d):?(\d\d)")


class Categories:
    """Numbers some codes from `first` on.

    A code is a hash of Arrow's text for a value. Python prints floats otherwise, and a time's text
    depends on its unit, so the other spellings of each label are found too.
    """

    def __init__(self, codes: np.ndarray, labels: Mapping[int, str], first: int) -> None:
        own = {code: place for place, code in enumerate(codes.tolist(), first)}
        texts = {text: place for code, place in own.items() for text in _spellings(labels[code])}
        self.places = dict(zip(value_codes(texts).tolist(), texts.values(), strict=True)) | own
        self._index = Index(np.fromiter(self.places, np.int64))
        self._by_index = np.array([*self.places.values(), -1], np.int32)

    def find(self, codes: np.ndarray) -> np.ndarray:
        """Each code's number, or −1."""
        return self._by_index.take(self._index.find(codes))


def commonest(
    codes: np.ndarray, limit: int = MAX_CATEGORIES, least: int = _LEAST_COUNT
) -> np.ndarray:
    distinct, counts = np.unique(codes[codes != NULL_CODE], return_counts=True)
    order = np.argsort(-counts, kind="stable")[:limit]
    return distinct[order[counts[order] >= least]]


def add_labels(
    labels: dict[int, str], array: pa.Array, codes: np.ndarray, rows: np.ndarray
) -> None:
    """Add the text of the ids in these rows, by code."""
    rows = rows[Index(np.array([NULL_CODE, *labels])).find(codes[rows]) < 0]
    distinct, places = np.unique(codes[rows], return_index=True)
    for code, row in zip(distinct.tolist(), rows[places].tolist(), strict=True):
        labels[code] = id_text(array[row].as_py())


def id_text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(int(value) if isinstance(value, bool | np.bool_) else value)


def _spellings(label: str) -> list[str]:
    texts = [label, *_in_any_unit(label, ["", "Z", "+00:00", "+0000"])]
    if zoned := _ZONED.fullmatch(label):
        local, hours, minutes = zoned.groups()
        texts += _in_any_unit(local, [hours + minutes, f"{hours}:{minutes}"])
    return texts


def _in_any_unit(text: str, zones: list[str]) -> list[str]:
    """Nothing unless the text is a date or a time."""
    if (instant := nanoseconds(text)) is None:
        return []
    times = [
        str(np.array(instant // size, f"datetime64[{unit}]"))
        for unit, size in _NANOSECONDS.items()
        if instant % size == 0 and abs(instant // size) < 2**63
    ]
    return [time.replace("T", gap) + zone for time in times for gap in " T" for zone in zones]
