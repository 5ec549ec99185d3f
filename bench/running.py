"""Engines that take a table a few rows at a time, and have running sums after each batch.

Each query is built once, outside the loop.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from bench.engines import DuckDB, Polars

Totals = list[list[dict[str, Any]]]


class _Feed:
    """An Arrow source that holds whichever batch is current."""

    def __init__(self, table: pa.Table, rows: int) -> None:
        self._batches = table.to_batches(rows)
        self.batch = self._batches[0]

    def __arrow_c_schema__(self) -> object:
        return self.batch.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.batch.__arrow_c_stream__(requested_schema)

    def totals(self, names: list[str], sums_of_batch: Callable[[], tuple[float, ...]]) -> Totals:
        largest = [place for place, name in enumerate(names) if name.endswith("/max")]
        running = np.zeros(len(names))
        for batch in self._batches:
            self.batch = batch
            sums = sums_of_batch()
            updated = running + sums
            for place in largest:
                updated[place] = max(running[place], sums[place])
            running = updated
        return [[dict(zip(names, running.tolist(), strict=True))]]


class RunningDuckDB(DuckDB):
    """A prepared statement, on one thread: a second only slows so small a query."""

    def __init__(self, batch_rows: int) -> None:
        super().__init__(1)
        self._batch_rows = batch_rows

    def scan(self, source: pa.Table) -> str:
        self._feed = _Feed(source, self._batch_rows)
        return super().scan(self._feed)

    def collect(self, *frames: str) -> Totals:
        (query,), connection = frames, self._connection
        connection.execute(f"PREPARE sums AS {query}")
        (statement,) = connection.extract_statements("EXECUTE sums")
        names = connection.sql(query).columns
        return self._feed.totals(names, lambda: connection.execute(statement).fetchone())


class _Steps:
    """Calls of a LazyFrame's methods, kept to be made on each batch."""

    def __init__(self, *calls: Any) -> None:
        self._calls = calls

    def __getattr__(self, name: str) -> Callable[..., "_Steps"]:
        return lambda *args, **named: _Steps(*self._calls, (name, args, named))

    def on(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        for name, args, named in self._calls:
            frame = getattr(frame, name)(*args, **named)
        return frame


class RunningPolars(Polars):
    """One plan over a deferred source or, quicker for a short query, expressions on each batch."""

    def __init__(self, batch_rows: int, threads: int, *, deferred: bool) -> None:
        super().__init__("in-memory", threads)
        self._batch_rows, self._deferred = batch_rows, deferred

    def scan(self, source: pa.Table) -> Any:
        self._feed = _Feed(source, self._batch_rows)
        return _Steps()

    def collect(self, *frames: Any) -> Totals:
        (steps,), feed, unoptimised = frames, self._feed, pl.QueryOptFlags.none()

        def current() -> pl.DataFrame:
            return pl.DataFrame(feed.batch)

        def sums() -> tuple[float, ...]:
            query = plan if self._deferred else steps.on(current().lazy())
            return query.collect(engine=self._engine, optimizations=unoptimised).row(0)

        plan = steps.on(pl.defer(current, schema=current().schema, validate_schema=False))
        return feed.totals(plan.collect_schema().names(), sums)
