"""The logs that the evaluation benchmarks read, and the speed at which PyArrow decodes them."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import fastope
from fastope.storage import atomic_path

ROWS = 30 * 2**20


@dataclass(frozen=True)
class Log:
    """A recipe. By default: reward, propensity and target as float64, in Snappy Parquet.

    `columns` adds any of: action, choice, scores, clicks2, spend, count, weight, trials,
    successes, q with m, and target1 to target9. `features` adds so many columns of context.
    """

    rate: float = 0.05
    continuous: bool = False
    full: bool = False
    actions: int = 10
    columns: tuple[str, ...] = ()
    segments: int = 0
    text_segments: bool = False
    features: int = 0
    clusters: int = 0
    unused: int = 0
    invalid: float = 0.0
    propensities: str = "distinct"  # or: repeated, sorted, constant
    dtype: str = "float64"
    compression: str = "snappy"
    group_rows: int = 2**20
    suffix: str = "parquet"
    seed: int = 0

    @property
    def context(self) -> list[str]:
        return [f"x_{j}" for j in range(self.features)]

    def make(self, folder: Path, rows: int) -> Path:
        """The log's file in `folder`, written unless it is there."""
        changed = [
            f"{field.name}-{'+'.join(value) if isinstance(value, tuple) else value}"
            for field in fields(self)
            if (value := getattr(self, field.name)) != field.default
        ]
        path = folder / f"{'_'.join(['log', str(rows), *changed])}.{self.suffix}"
        if not path.exists():
            with atomic_path(path) as temporary:
                self._write(temporary, self._tables(rows))
        return path

    def _write(self, path: Path, tables: Iterator[pa.Table]) -> None:
        first = next(tables)
        if self.suffix == "csv":
            writer, options = pyarrow.csv.CSVWriter(path, first.schema), {}
        else:
            writer = pq.ParquetWriter(path, first.schema, compression=self.compression)
            options = {"row_group_size": self.group_rows}
        with writer:
            writer.write_table(first, **options)
            for table in tables:
                writer.write_table(table, **options)

    def _tables(self, rows: int) -> Iterator[pa.Table]:
        step = max(self.group_rows, 2**20) // max(self.actions * self.full // 10, 1)
        for seed, start in enumerate(range(0, rows, step), self.seed):
            count = min(step, rows - start)
            columns = self._columns(count, seed)
            table = pa.table({name: self._to_arrow(values) for name, values in columns.items()})
            if self.propensities == "sorted":
                table = table.sort_by("propensity")
            yield table

    def _columns(self, rows: int, seed: int) -> dict[str, np.ndarray]:
        rng = np.random.default_rng(seed)
        drawn = self._simulate(rows, seed)
        p, t, reward = drawn["propensity"], drawn["target"], drawn["reward"]
        if self.propensities == "constant":
            p, t = np.full(rows, 0.1), rng.uniform(0, 0.2, rows)
        elif self.propensities != "repeated":
            p, t = _distinct(p, rng), _distinct(t, rng)
        optional = {
            "action": lambda: drawn["action"],
            "choice": lambda: rng.integers(self.actions, size=rows, dtype=np.int32),
            "clicks2": lambda: (rng.random(rows) < 0.2).astype(float),
            "scores": lambda: rng.standard_normal((rows, self.actions)),
            "count": lambda: rng.geometric(0.3, rows),
            "trials": lambda: rng.geometric(0.05, rows),
            "successes": lambda: rng.binomial(columns["trials"], self.rate),
            "weight": lambda: np.where(reward > 0, 1.0, 10.0),
            "q": lambda: _distinct(drawn["predicted"], rng),
            "m": lambda: _distinct(drawn["expected_target"], rng),
            **{f"target{j}": lambda j=j: t + j / 5 * (p - t) for j in range(1, 5)},
            **{f"target{j}": lambda j=j: t + (j - 4.5) / 5 * (p - t) for j in range(5, 10)},
            "spend": lambda: rng.random(rows) * (rng.random(rows) < 0.2),
        }
        columns = {"reward": reward, "propensity": p, "target": t}
        for name in self.columns:
            columns[name] = optional[name]()
        for j, name in enumerate(self.context):
            columns[name] = drawn["context"][:, j] + rng.normal(0, 0.01, rows)
        for name, count in {"segment": self.segments, "user": self.clusters}.items():
            if count:
                columns[name] = rng.integers(count, size=rows)
        if self.text_segments:
            labels = np.array([f"region-{j}" for j in range(self.segments)], object)
            columns["segment"] = labels[columns["segment"]]
        if self.invalid:
            columns["propensity"] = np.where(rng.random(rows) < self.invalid, np.nan, p)
        filler = rng.integers(4, size=rows, dtype=np.int8) if self.unused else None
        return columns | {f"unused{j}": filler for j in range(self.unused)}

    def _simulate(self, rows: int, seed: int) -> dict[str, np.ndarray]:
        table = fastope.simulate(
            rows,
            seed=seed,
            full=self.full,
            rewards="continuous" if self.continuous else "binary",
            rate=self.rate,
            actions=self.actions,
            features=self.features or 8,
            context=bool(self.features),
            extras="q" in self.columns,
            population=(500 if self.propensities == "repeated" else 100_000) // self.actions,
        ).to_arrow()
        return {name: _to_numpy(table[name].combine_chunks()) for name in table.column_names}

    def _to_arrow(self, values: np.ndarray) -> pa.Array:
        flat = pa.array(values.astype(self.dtype).ravel() if values.dtype == float else values)
        if values.ndim == 1:
            return flat
        offsets = np.arange(0, values.size + 1, values.shape[1], dtype=np.int32)
        return pa.ListArray.from_arrays(offsets, flat)


def many_files(folder: Path, rows: int) -> Path:
    """The default log, as a folder of files of 1,000 rows."""
    files = folder / f"files_{rows}"
    paths = [files / f"{number:05}.parquet" for number in range(-(-rows // 1000))]
    if not paths[-1].exists():
        files.mkdir(exist_ok=True)
        table = pq.read_table(Log().make(folder, rows))
        for number, path in enumerate(paths):
            pq.write_table(table.slice(1000 * number, 1000), path)
    return files


def one_row_group(folder: Path, rows: int) -> Path:
    path = folder / f"one-group_{rows}.parquet"
    if not path.exists():
        table = pq.read_table(Log().make(folder, rows))
        with atomic_path(path) as temporary:
            pq.write_table(table, temporary, row_group_size=rows)
    assert pq.read_metadata(path).num_row_groups == 1
    return path


def _distinct(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Make every number its own, as a real model's are, so that Parquet cannot pool them."""
    return values * (1 - 1e-9 * rng.random(values.shape))


def _to_numpy(array: pa.Array) -> np.ndarray:
    if pa.types.is_nested(array.type):
        return array.flatten().to_numpy().reshape(len(array), -1)
    return array.to_numpy(zero_copy_only=False)


def decoders(
    path: Path, columns: Sequence[str], threads: int, batch_rows: int = 2**16
) -> dict[str, Callable[[], int]]:
    """Ways to decode the columns and do nothing with them, on PyArrow's count of threads.

    The fastest is the floor under any tool built on PyArrow.
    """
    if path.suffix == ".csv":
        options = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(columns, pa.float64()))
        return {"blocks": lambda: pyarrow.csv.read_csv(path, convert_options=options).num_rows}
    text = [field.name for field in pq.read_schema(path) if field.type == pa.string()]
    how = {"read_dictionary": text, "pre_buffer": False, "buffer_size": 2**20}

    def share(metadata: pq.FileMetaData, shares: int, index: int) -> int:
        groups = list(range(index, metadata.num_row_groups, shares))
        with pq.ParquetFile(path, metadata=metadata, **how) as file:
            batches = file.iter_batches(batch_rows, groups, columns, use_threads=shares < threads)
            return sum(batch.num_rows for batch in batches)

    def by_row_groups() -> int:
        metadata = pq.read_metadata(path)
        shares = range(min(threads, metadata.num_row_groups))
        with ThreadPoolExecutor(threads) as pool:
            return sum(pool.map(partial(share, metadata, threads), shares))

    return {"row groups": by_row_groups, "columns": lambda: share(pq.read_metadata(path), 1, 0)}
