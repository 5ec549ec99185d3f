"""DuckDB and Polars behind one small interface, so that each peer's query is written once."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import duckdb
import polars as pl

Expression = Any
Columns = Mapping[str, Expression]


def _operator(template: str) -> Callable[..., "Sql"]:
    return lambda left, right: Sql(template.format(left, _literal(right)))


def _literal(value: object) -> str:
    # A bare 0.05 would be a DECIMAL.
    return str(value) if isinstance(value, Sql) else f"({value!r})::DOUBLE"


class Sql:
    """SQL text that takes Python's operators and the few Polars methods that the queries use."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __str__(self) -> str:
        return self._text

    __add__ = _operator("({} + {})")
    __sub__ = _operator("({} - {})")
    __mul__ = _operator("({} * {})")
    __truediv__ = _operator("({} / {})")
    __le__ = _operator("({} <= {})")
    eq = _operator("({} = {})")
    ne = _operator("({} <> {})")
    pow = _operator("pow({}, {})")

    def exp(self) -> "Sql":
        return Sql(f"exp({self})")

    def log(self) -> "Sql":
        return Sql(f"ln({self})")

    def sqrt(self) -> "Sql":
        return Sql(f"sqrt({self})")

    def clip(self, low: float, high: float) -> "Sql":
        return Sql(f"least(greatest({self}, {_literal(low)}), {_literal(high)})")

    def is_finite(self) -> "Sql":
        return Sql(f"isfinite({self})")

    def sum(self) -> "Sql":
        return Sql(f"sum({self})")

    def max(self) -> "Sql":
        return Sql(f"max({self})")


class DuckDB:
    """A frame is a query's text."""

    name = "DuckDB"
    streams = True

    def __init__(self, threads: int) -> None:
        self._connection = duckdb.connect(config={"threads": threads})
        self._connection.execute("SET enable_progress_bar = false")

    def scan(self, source: Any) -> str:
        if isinstance(source, Path):
            quoted = str(source).replace("'", "''")
            return f"FROM '{quoted}'"
        self._connection.register("frame", source)
        return "FROM frame"

    def column(self, name: str) -> Sql:
        return Sql(f'"{name}"')

    def number(self, value: Sql | float) -> Sql:
        return Sql(f"{_literal(value)}::DOUBLE")

    def integer(self, value: Sql) -> Sql:
        return Sql(f"{value}::BIGINT")

    def uniform(self, name: str) -> Sql:
        """In [0, 1), from a hash of the column."""
        return self.number(Sql(f'hash("{name}")')) * 2.0**-64

    def choose(self, name: str, options: list[Sql]) -> Sql:
        cases = " ".join(f"WHEN {place} THEN {option}" for place, option in enumerate(options))
        return Sql(f'CASE "{name}" {cases} END')

    def listed(self, items: list[Sql]) -> Sql:
        return Sql(f"[{', '.join(map(str, items))}]")

    def count(self) -> Sql:
        return Sql("count(*)")

    def define(self, frame: str, columns: Columns) -> str:
        return f"SELECT *, {_named(columns)} FROM ({frame})"

    def select(self, frame: str, columns: Columns) -> str:
        return f"SELECT {_named(columns)} FROM ({frame})"

    def explode(self, frame: str, columns: Mapping[str, str]) -> str:
        lists = {name: f'unnest("{source}")' for name, source in columns.items()}
        return self.select(frame, lists)

    def element(self, name: str, index: str) -> Sql:
        return Sql(f'"{name}"["{index}" + 1]')

    def total_exp(self, name: str) -> Sql:
        return Sql(f'list_sum(list_transform("{name}", lambda x: exp(x)))')

    def join(self, frame: str, table: Path, key: str) -> str:
        return f'FROM ({frame}) JOIN ({self.scan(table)}) USING ("{key}")'

    def keep(self, frame: str, condition: Sql) -> str:
        return f"FROM ({frame}) WHERE {condition}"

    def aggregate(self, frame: str, columns: Columns, by: str | None = None) -> str:
        if by is None:
            return self.select(frame, columns)
        return f'SELECT "{by}", {_named(columns)} FROM ({frame}) GROUP BY "{by}"'

    def collect(self, *frames: str) -> list[list[dict[str, Any]]]:
        return [self.table(frame).to_pylist() for frame in frames]

    def table(self, frame: str) -> Any:
        return self._connection.sql(frame).to_arrow_table()

    def write(self, frame: str, path: Path) -> None:
        self._connection.sql(frame).write_parquet(str(path), compression="snappy")


def _named(columns: Columns) -> str:
    return ", ".join(f'{value} AS "{name}"' for name, value in columns.items())


class Polars:
    """A frame is a LazyFrame."""

    name = "Polars"

    def __init__(self, engine: str, threads: int) -> None:
        if pl.thread_pool_size() != threads:
            raise SystemExit(f"Set POLARS_MAX_THREADS={threads} to run on {threads} threads.")
        self._engine, self.streams = engine, engine == "streaming"

    def scan(self, source: Any) -> pl.LazyFrame:
        if isinstance(source, Path):
            if source.suffix == ".csv":
                return pl.scan_csv(source, schema_overrides={"reward": pl.Float64})
            return pl.scan_parquet(source)
        return (source if isinstance(source, pl.DataFrame) else pl.DataFrame(source)).lazy()

    def column(self, name: str) -> pl.Expr:
        return pl.col(name)

    def number(self, value: pl.Expr | float) -> pl.Expr:
        return (value if isinstance(value, pl.Expr) else pl.lit(value)).cast(pl.Float64)

    def integer(self, value: pl.Expr) -> pl.Expr:
        return value.cast(pl.Int64)

    def uniform(self, name: str) -> pl.Expr:
        return self.number(pl.col(name).hash()) * 2.0**-64

    def choose(self, name: str, options: list[pl.Expr]) -> pl.Expr:
        chain: Any = pl
        for place, option in enumerate(options[:-1]):
            chain = chain.when(pl.col(name) == place).then(option)
        return chain.otherwise(options[-1])

    def listed(self, items: list[pl.Expr]) -> pl.Expr:
        return pl.concat_arr(items)

    def count(self) -> pl.Expr:
        return pl.len()

    def define(self, frame: pl.LazyFrame, columns: Columns) -> pl.LazyFrame:
        return frame.with_columns(**columns)

    def select(self, frame: pl.LazyFrame, columns: Columns) -> pl.LazyFrame:
        return frame.select(**columns)

    def explode(self, frame: pl.LazyFrame, columns: Mapping[str, str]) -> pl.LazyFrame:
        return frame.select(**columns).explode(*columns)

    def element(self, name: str, index: str) -> pl.Expr:
        return pl.col(name).list.get(pl.col(index))

    def total_exp(self, name: str) -> pl.Expr:
        return pl.col(name).list.eval(pl.element().exp()).list.sum()

    def join(self, frame: pl.LazyFrame, table: Path, key: str) -> pl.LazyFrame:
        return frame.join(self.scan(table), on=key)

    def keep(self, frame: pl.LazyFrame, condition: pl.Expr) -> pl.LazyFrame:
        return frame.filter(condition)

    def aggregate(
        self, frame: pl.LazyFrame, columns: Columns, by: str | None = None
    ) -> pl.LazyFrame:
        return frame.select(**columns) if by is None else frame.group_by(by).agg(**columns)

    def collect(self, *frames: pl.LazyFrame) -> list[list[dict[str, Any]]]:
        return [result.to_dicts() for result in pl.collect_all(frames, engine=self._engine)]

    def table(self, frame: pl.LazyFrame) -> Any:
        return frame.collect(engine=self._engine)

    def write(self, frame: pl.LazyFrame, path: Path) -> None:
        frame.sink_parquet(path, compression="snappy", engine=self._engine)


Engine = DuckDB | Polars
