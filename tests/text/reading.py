"""Reading text through the readers alone, whole or in tiny pieces."""

from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import pyarrow as pa
import pytest

from fastope.logs.batch import Kind, Request
from fastope.logs.text import blocks, text_format

NUMBER, ID, ANY = Kind.NUMBER, Kind.ID, Kind.ANY
SHARED = Path(__file__).parents[3] / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the sample logs are absent")


@dataclass
class InMemory:
    data: bytes
    name: str = "log"
    seekable = True

    @property
    def size(self):
        return len(self.data) if self.seekable else None

    def open(self):
        return pa.BufferReader(self.data)


def _file(text, name="log"):
    return InMemory(text if isinstance(text, bytes) else text.encode(), name)


def batches(text, format="csv", predictions=None, optional=(), **columns):
    """With no columns named, all of them."""
    reader = text_format(format, None if predictions is None else _file(predictions, "predictions"))
    file, request = _file(text), Request(columns, frozenset(optional), everything=not columns)
    return [batch for part in reader.parts(file) for batch in reader.read(file, part, request)]


def read(text, format="csv", predictions=None, **columns):
    values = {}
    for batch in batches(text, format, predictions, **columns):
        for name, array in batch.columns.items():
            array.validate(full=True)
            assert len(array) == batch.rows
            values.setdefault(name, []).extend(array.to_pylist())
    return values


def places(text, format="csv", **columns):
    """Where each row is said to be, which is the same for a file and for a stream."""
    with patch.object(InMemory, "seekable", False):
        streamed = batches(text, format, **columns)
    found, again = (
        [batch.locate(row) for batch in each for row in range(batch.rows)]
        for each in (batches(text, format, **columns), streamed)
    )
    assert found == again
    return found


def ignored(text, format):
    return sum((Counter(batch.ignored) for batch in batches(text, format)), Counter())


@contextmanager
def in_pieces(block=40, part=2**30):
    sizes = {"HEAD_BYTES": 16, "BLOCK_BYTES": block, "PART_BYTES": range(part, part)}
    with patch.multiple(blocks, **sizes):
        yield
