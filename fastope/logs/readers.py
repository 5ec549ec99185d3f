"""Choosing the reader for each file, and adding the columns that its folders name."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from fastope.errors import InputError
from fastope.logs.arrays import strings, to_arrow
from fastope.logs.batch import Batch, Request
from fastope.logs.columnar.ipc import ArrowIpc
from fastope.logs.columnar.parquet import Parquet
from fastope.logs.detection import TEXT_FORMATS, format_by_content, format_by_suffix
from fastope.logs.files.failures import reading
from fastope.logs.files.file import File, LogFile, Partitions, Pipe
from fastope.logs.formats import Format
from fastope.logs.names import plain_name


@dataclass(frozen=True)
class ReadOptions:
    """The options that say how to read every file of a log."""

    format: str | None = None
    predictions: LogFile | None = None
    defaults: Mapping[str, str] = field(default_factory=dict)

    def format_of(self, file: LogFile) -> str:
        return self.format or format_by_suffix(file.name) or format_by_content(file)

    def reader(self, format: str) -> Format:
        """Text formats are imported on first use, since they need Arrow's text functions."""
        if format in ("vw", "dsjson"):
            from fastope.logs.text.vw import VowpalWabbit

            return VowpalWabbit(format == "dsjson", self.predictions, self.defaults)
        if self.predictions is not None:
            raise InputError(f"A predictions file goes with --format vw or dsjson, not {format}.")
        if format == "jsonl":
            from fastope.logs.text.jsonl import JsonLines

            return JsonLines()
        if format in ("csv", "tsv"):
            from fastope.logs.text.delimited import Delimited

            return Delimited("\t" if format == "tsv" else ",")
        return ArrowIpc(self.defaults) if format == "arrow" else Parquet(self.defaults)

    def with_defaults(self, files: Sequence[LogFile]) -> "ReadOptions":
        """Those of each text format among the files, and those that the first file declares."""
        filled = [file for file in files if isinstance(file, Pipe) or file.stored_bytes]
        firsts = {self.format or format_by_suffix(file.name): file for file in reversed(filled)}
        asked = {format: firsts[format] for format in TEXT_FORMATS if format in firsts}
        first = next((file for file in filled if isinstance(file, File)), None)
        if first and (format := self.format_of(first)) not in TEXT_FORMATS:
            asked[format] = first
        defaults: dict[str, str] = {}
        for format, file in asked.items():
            with reading(file.name, file.secrets):
                defaults |= self.reader(format).defaults(file)
        return replace(self, defaults=defaults)


def with_partitions(
    read: Callable[[Request], Iterator[Batch]], request: Request, partitions: Partitions
) -> Iterator[Batch]:
    """With the columns that a file's folders name. One in the file itself comes before those."""
    if not partitions:
        return read(request)
    names = {plain_name(name): name for name in request.columns}
    values = {
        names.get(plain_name(key), key): value
        for key, value in partitions
        if request.everything or plain_name(key) in names
    }
    batches = read(replace(request, optional=request.optional.union(values)) if values else request)
    return (_with_constants(batch, values) for batch in batches)


def _with_constants(batch: Batch, values: Mapping[str, str | None]) -> Batch:
    added = {n: _constant(v, batch.rows) for n, v in values.items() if n not in batch.columns}
    return replace(batch, columns={**batch.columns, **added}, untyped=batch.untyped | set(added))


def _constant(value: str | None, rows: int) -> pa.Array:
    if value is None:
        return pa.nulls(rows, pa.dictionary(pa.int32(), pa.string()))
    zeros = to_arrow(np.zeros(rows, np.int32))
    return pa.DictionaryArray.from_arrays(zeros, strings([value]), safe=False)
