"""`predict` and `convert`, against the same work in DuckDB and Polars. Times are in milliseconds.

`predict` gives a drawn action, its propensity and all 10 probabilities of a learned softmax policy
on 8 columns. `convert` turns text into Parquet. Every tool writes Snappy, with its other defaults.
"PyArrow" only decodes the same columns and then writes the finished table, as quickly as it can.
"""

import argparse
import os
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq

import fastope
from bench import harness, softmax
from bench.engines import DuckDB, Engine, Polars
from bench.logs import Log, decoders
from bench.text import write_table

# The share of the rows that each text log gets.
_SHARES = {"csv": 1, "csv-wide": 1 / 4, "csv-lists": 1 / 10, "jsonl": 1 / 2, "jsonl-wide": 1 / 8}
CASES = ["predict/table", "predict/parquet", *(f"convert/{name}" for name in _SHARES)]
SIZES = [1000, 10**6, 10**7]
_CSV = Log(columns=("action",), continuous=True, suffix="csv")

Runs = dict[str, Callable[[], Any]]


def predictions(engine: Engine, log: Path, policy: Path) -> Any:
    frame, odds = softmax.with_odds(engine, engine.scan(log), policy)
    share = engine.number(1) / softmax.total(odds)
    frame = engine.define(frame, {"share": share, "draw": engine.uniform("x_0")})
    shares = {f"p{k}": each * engine.column("share") for k, each in enumerate(odds)}
    frame, chances = engine.define(frame, shares), list(map(engine.column, shares))
    passed = [engine.integer(up_to <= engine.column("draw")) for up_to in accumulate(chances[:-1])]
    frame = engine.define(frame, {"drawn": softmax.total(passed)})
    made = {"action": engine.column("drawn"), "propensity": engine.choose("drawn", chances)}
    return engine.select(frame, made | {"probabilities": engine.listed(chances)})


def scan(engine: Engine, log: Path) -> Any:
    """As `engine.scan`, and with the lists of a CSV file as lists."""
    lists = ["propensity", "target"] if "lists" in log.name else []
    if isinstance(engine, Polars):
        frame = pl.scan_ndjson(log) if log.suffix == ".jsonl" else engine.scan(log)
        return frame.with_columns(pl.col(lists).str.json_decode(pl.List(pl.Float64)))
    casts = ", ".join(f"{name}::DOUBLE[] AS {name}" for name in lists)
    return f"SELECT * REPLACE ({casts}) {engine.scan(log)}" if lists else engine.scan(log)


def contenders(case: str, folder: Path, rows: int, threads: int) -> tuple[Runs, Runs]:
    """The tools, each of which returns a table or the path of one; and PyArrow's own ways."""
    task, _, kind = case.partition("/")
    if task == "convert":
        log = _CSV.make(folder, rows) if kind == "csv" else write_table(kind, folder, rows)
        ours = partial(fastope.convert, log, threads=threads)
        read = pa.json.read_json if "jsonl" in kind else pa.csv.read_csv
        floors: Runs = {"read": partial(read, log)}
    else:
        log, policy = softmax.LOG.make(folder, rows), softmax.learn(folder / "learned.npz")
        floors = decoders(log, softmax.LOG.context, threads)
        ours = partial(fastope.predict, softmax.loaded(policy), log, threads=threads)

    def run(engine: Engine | None, out: Path) -> Any:
        if engine:
            frame = scan(engine, log) if task == "convert" else predictions(engine, log, policy)
        if case == "predict/table":
            return engine.table(frame) if engine else ours()
        engine.write(frame, out) if engine else ours(out=out)
        return out

    engines = {"fastope": None, "DuckDB": DuckDB(threads)}
    engines |= {f"Polars {kind}": Polars(kind, threads) for kind in ("streaming", "in-memory")}
    tools = {name: partial(run, each, folder / f"out {name}.pq") for name, each in engines.items()}
    if case != "predict/table":
        write = writer(pq.read_table(tools["fastope"]()), folder / "out PyArrow.pq")
        floors = {name: lambda read=read: (read(), write())[1] for name, read in floors.items()}
    return tools, floors


def writer(table: pa.Table, out: Path) -> Callable[[], None]:
    """With dictionaries only for the columns whose values repeat."""
    flat = [field.name for field in table.schema if not pa.types.is_nested(field.type)]
    coded = [name for name in flat if len(table[name][:10_000].unique()) < 1000]
    options = {"use_dictionary": coded, "write_statistics": flat, "write_batch_size": 2**14}
    return partial(pq.write_table, table, out, **options)


def check(who: str, answer: Any, expected: Any) -> None:
    """Draws differ between tools, so each tool's must fit its own probabilities."""
    table, wanted = (
        pq.read_table(each) if isinstance(each, Path) else pa.table(each)
        for each in (answer, expected)
    )
    if "probabilities" not in wanted.column_names:
        np.testing.assert_equal(table.cast(wanted.schema).equals(wanted), True, who)
        return
    chances, action = _chances(table), table["action"].to_numpy()
    np.testing.assert_allclose(chances, _chances(wanted), rtol=1e-9, err_msg=who)
    drawn = chances[np.arange(len(action)), action]
    np.testing.assert_array_equal(table["propensity"].to_numpy(), drawn, who)
    means = chances.sum(axis=0)
    excess = np.abs(np.bincount(action, minlength=len(means)) - means)
    np.testing.assert_array_less(excess, 6 * np.sqrt(means) + 6, who)


def _chances(table: pa.Table) -> np.ndarray:
    return table["probabilities"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)


def measure(case: str, folder: Path, rows: int, args: argparse.Namespace) -> list[str]:
    contenders(case, folder, min(rows, 1000), args.threads)[0]["fastope"]()  # to compile
    tools, floors = contenders(case, folder, rows, args.threads)
    # Only fastope waits for the disk, and it must not wait for what the others left unwritten.
    runs = tools | floors | {"flush": os.sync}
    times = harness.race(runs, args.repeats)
    for name in tools:
        check(name, times[name].answer, times["fastope"].answer)
    for path in folder.glob("out *.pq"):
        path.unlink()
    groups = [["fastope"], floors, ["DuckDB"], [name for name in tools if "Polars" in name]]
    best = [min(times[name].seconds for name in group) for group in groups]
    ratios = f"{min(best[2:]) / best[0]:.2f}x", f"{best[1] / best[0]:.0%}"
    return [*(harness.figure(1000 * each) for each in best), *ratios]


def main() -> None:
    parser = harness.parser(__doc__)
    parser.set_defaults(repeats=3)
    parser.epilog = f"Cases: {', '.join(CASES)}. Without --rows, the sizes are {SIZES}."
    args = parser.parse_args()
    pa.set_cpu_count(args.threads)
    table = harness.Table(
        "Case", "Rows", "fastope", "PyArrow", "DuckDB", "Polars", "Lead", "Of PyArrow"
    )
    with harness.data_folder(args.data) as folder:
        for case in harness.select(CASES, args.cases):
            for size in [args.rows] if args.rows else SIZES:
                rows = int(size * _SHARES.get(case.partition("/")[2], 1))
                table.row(case, f"{rows:,}", *measure(case, folder, rows, args))


if __name__ == "__main__":
    main()
