"""Choosing the reader for each file, and adding the columns that its folders name."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from fastope.errors import InputError
from fastope.logs import ipc, parquet
from fastope.logs.arrays import strings, to_arrow
from fastope.logs.batch import Batch, Request
from fastope.logs.defaults import declared, declared_by
from fastope.logs.detection import format_by_content, format_by_suffix
from fastope.logs.file import File, Partitions, Pipe
from fastope.logs.formats import Format
from fastope.logs.names import Selection, plain_name
from fastope.logs.projection import select_in
from fastope.logs.stores import reading
from fastope.logs.text import TEXT_FORMATS, text_format


@dataclass(frozen=True)
class ReadOptions:
    """The options that say how to read every file of a log."""

    format: str | None = None
    predictions: File | Pipe | None = None
    defaults: Mapping[str, str] = field(default_factory=dict)

    def format_of(self, file: File | Pipe) -> str:
        return self.format or format_by_suffix(file.name) or format_by_content(file)

    def text(self, name: str) -> Format:
        return text_format(name, self.predictions, self.defaults)

    def with_defaults(self, files: Sequence[File | Pipe]) -> "ReadOptions":
        """Those of each text format among the files, and those that the first file declares."""
        filled = [file for file in files if isinstance(file, Pipe) or file.stored_bytes]
        firsts = {self.format or format_by_suffix(file.name): file for file in reversed(filled)}
        defaults: dict[str, str] = {}
        for name in filter(firsts.__contains__, TEXT_FORMATS):
            file = firsts[name]
            with reading(file.name, file.store.secrets if isinstance(file, File) else ()):
                defaults |= self.text(name).defaults(file)
        for file in islice((f for f in files if isinstance(f, File) and f.stored_bytes), 1):
            name = self.format_of(file)
            defaults |= {} if name in TEXT_FORMATS else declared_by(file, name)
        return replace(self, defaults=defaults)

    def select(self, request: Request, schema: pa.Schema, where: str) -> Selection:
        weight = declared(schema).get("weight")
        if weight and "weight" not in self.defaults and weight not in request.columns:
            raise InputError(
                f"{where} holds sampling weights in {weight!r}, which would go unused. "
                "Name that file first, or pass --weight."
            )
        return select_in(request, schema, where)


class FileReader:
    def __init__(self, options: ReadOptions, request: Request) -> None:
        self._options, self._request = options, request
        self._parquet = parquet.ParquetReader(options.select)
        self._names = {plain_name(name): name for name in request.columns}
        self._relaxed: dict[frozenset[str], Request] = {}

    def read(self, file: File, part: Any) -> Iterator[Batch]:
        values = self._wanted(file.partitions)
        if not values:
            return self._read(file, part, self._request)
        names = frozenset(values)
        if names not in self._relaxed:
            self._relaxed[names] = replace(self._request, optional=self._request.optional | names)
        batches = self._read(file, part, self._relaxed[names])
        return (_with_partitions(batch, values) for batch in batches)

    def _wanted(self, partitions: Partitions) -> dict[str, str | None]:
        return {
            self._names.get(plain_name(key), key): value
            for key, value in partitions
            if self._request.everything or plain_name(key) in self._names
        }

    def _read(self, file: File, part: Any, request: Request) -> Iterator[Batch]:
        name = self._options.format_of(file)
        if name not in ("parquet", "arrow"):
            return self._options.text(name).read(file, part, request)
        if self._options.predictions is not None:
            raise InputError(f"A predictions file goes with --format vw or dsjson, not {name}.")
        if name == "arrow":
            return ipc.read(file, part, request, self._options.select)
        return self._parquet.read(file, part, request)


def _with_partitions(batch: Batch, values: dict[str, str | None]) -> Batch:
    """A column in the file itself comes before a folder's."""
    added = {n: _constant(v, batch.rows) for n, v in values.items() if n not in batch.columns}
    return replace(batch, columns={**batch.columns, **added}, untyped=batch.untyped | set(added))


def _constant(value: str | None, rows: int) -> pa.Array:
    if value is None:
        return pa.nulls(rows, pa.dictionary(pa.int32(), pa.string()))
    zeros = to_arrow(np.zeros(rows, np.int32))
    return pa.DictionaryArray.from_arrays(zeros, strings([value]), safe=False)
