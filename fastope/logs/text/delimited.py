"""CSV and TSV."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from pyarrow import csv

from fastope.logs.batch import Batch, Kind, Request
from fastope.logs.formats import LogFile
from fastope.logs.names import select_columns


@dataclass(frozen=True)
class Delimited:
    delimiter: str
    defaults: Mapping[str, str] = field(default_factory=dict)

    def parts(self, file: LogFile) -> Sequence[Any]:
        return [None]

    def read(self, file: LogFile, part: Any, request: Request) -> Iterator[Batch]:
        with file.open() as stream:
            data = pa.py_buffer(stream.read())
        parse = csv.ParseOptions(delimiter=self.delimiter)
        names = csv.open_csv(pa.BufferReader(data), parse_options=parse).schema.names
        selection = select_columns(request, names, file.name)
        types = {Kind.NUMBER: pa.float64(), Kind.ID: pa.string()}
        convert = csv.ConvertOptions(
            include_columns=selection.names,
            column_types={n: types[k] for n, k in selection.kinds.items() if k in types},
        )
        table = csv.read_csv(pa.BufferReader(data), parse_options=parse, convert_options=convert)
        untyped = frozenset(n for n, kind in request.columns.items() if kind is Kind.ID)
        for batch in table.combine_chunks().to_batches():
            columns = selection.assemble(batch.column)
            yield Batch(columns, len(batch), lambda row: f"{file.name}, row {row + 1}", untyped)
