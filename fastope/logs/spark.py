"""A Spark DataFrame as a log. The fold runs on its partitions, where they are."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from fastope.logs.batch import Request, Split
from fastope.logs.log import Log
from fastope.logs.memory import StreamSplit
from fastope.logs.names import select_typed


class SparkLog(Log):
    name = "the Spark frame"
    repeatable = False

    def __init__(self, frame: Any) -> None:
        self.frame = frame

    def project(self, request: Request) -> Any:
        types = dict(self.frame.dtypes)
        columns = self.frame.columns
        selection = select_typed(request, columns, self.name, lambda n: "array" in types[n])
        return self.frame.select(["`" + name.replace("`", "``") + "`" for name in selection.names])

    def splits(self) -> Iterable[Split]:
        """For work that must see the rows here: they come over one partition at a time."""
        return [StreamSplit(0, self.name, self._fetch)]

    def _fetch(self, request: Request) -> Iterator[pa.Table]:
        for row in self.project(request).mapInArrow(_serialised, "rows binary").toLocalIterator():
            yield pa.ipc.open_stream(bytes(row.rows)).read_all()


def _serialised(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)
        yield pa.record_batch({"rows": [sink.getvalue().to_pybytes()]})
