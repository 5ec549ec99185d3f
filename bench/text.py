"""Text logs: IPS by fastope, by DuckDB and by Polars, beside PyArrow's own decoding.

DSJSON and Vowpal Wabbit text are set against a Python loop that feeds vw-estimators.
Run as: python -m bench.text [CASE...]
"""

import json
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.json

import fastope
from bench import harness
from bench.logs import Log
from fastope.storage import atomic_path

ACTIONS = 10
# Each table's recipe, the share of --rows that it gets, and its suffix.
TABLES = {
    "csv": ("plain", 1, "csv"),
    "csv-wide": ("wide", 1 / 4, "csv"),
    "csv-lists": ("lists", 1 / 10, "csv"),
    "csv-gzip": ("plain", 1 / 4, "csv.gz"),
    "jsonl": ("plain", 1 / 2, "jsonl"),
    "jsonl-wide": ("wide", 1 / 8, "jsonl"),
    "jsonl-lists": ("lists", 1 / 10, "jsonl"),
}
LOOPS = {"dsjson": 1 / 40, "vw": 1 / 4, "vw-adf": 1 / 40}


def write_table(case: str, folder: Path, rows: int) -> Path:
    import polars as pl

    recipe, _, suffix = TABLES[case]
    path = folder / f"text_{recipe}_{rows}.{suffix}"
    if path.exists():
        return path
    frame = pl.read_parquet(Log(full=recipe == "lists", columns=("action",)).make(folder, rows))
    if recipe == "wide":
        rng = np.random.default_rng(0)
        frame = frame.with_columns(
            user=pl.int_range(rows).hash().cast(pl.String) + "-id",
            query=pl.format("shoes, size {}", "action"),
            **{f"x{k}": rng.standard_normal(rows).round(4) for k in range(20)},
        )
    if recipe == "lists" and suffix == "csv":
        printed = pl.col("propensity", "target").cast(pl.List(pl.String)).list.join(", ")
        frame = frame.with_columns(("[" + printed + "]").name.keep())
    text = frame.write_ndjson() if suffix == "jsonl" else frame.write_csv()
    with atomic_path(path) as temporary, pa.output_stream(temporary) as stream:
        stream.write(text.encode())
    return path


def by_duckdb(path: Path, lists: bool, threads: int) -> float:
    import duckdb

    kind = "DOUBLE[]" if lists else "DOUBLE"
    types = {"reward": "DOUBLE", "propensity": kind, "target": kind}
    types |= {"action": "INT"} if lists else {}
    is_json = path.suffix == ".jsonl"
    source = f"read_ndjson(?, columns={types})" if is_json else f"read_csv(?, types={types})"
    at = "[action + 1]" if lists else ""
    with duckdb.connect(config={"threads": threads}) as connection:
        query = f"SELECT avg(reward * target{at} / propensity{at}) FROM {source}"
        return connection.execute(query, [str(path)]).fetchone()[0]


def by_polars(path: Path, lists: bool) -> float:
    import polars as pl

    def logged(name: str) -> pl.Expr:
        if lists and path.suffix == ".csv":  # only the logged action's entry is parsed
            items = pl.col(name).str.strip_chars("[]").str.split(", ")
            return items.list.get("action").cast(pl.Float64)
        return pl.col(name).list.get("action") if lists else pl.col(name)

    log = pl.scan_ndjson(path) if path.suffix == ".jsonl" else pl.scan_csv(path)
    mean = (pl.col("reward") * logged("target") / logged("propensity")).mean()
    return log.select(mean).collect(engine="streaming").item()


def decode(path: Path, lists: bool) -> int:
    """PyArrow's reader alone. It leaves the lists of a CSV file as text."""
    is_json = path.suffix == ".jsonl"
    kind = (pa.list_(pa.float64()) if is_json else pa.string()) if lists else pa.float64()
    schema = pa.schema({"reward": pa.float64(), "propensity": kind, "target": kind})
    if is_json:
        options = pa.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore")
        return len(pa.json.read_json(path, parse_options=options))
    options = pa.csv.ConvertOptions(column_types=schema, include_columns=schema.names)
    return len(pa.csv.read_csv(path, convert_options=options))


def decisions(case: str, rows: int) -> Iterator[str]:
    """About a kilobyte for each DSJSON line, as Azure Personalizer's have."""
    rng = np.random.default_rng(0)
    candidates = [
        {"_tag": f"item{k}", "i": {"id": f"item{k}"}, "j": [{"kind": "news", "age": k / 7}]}
        for k in range(ACTIONS)
    ]
    for row in range(rows):
        order = rng.permutation(ACTIONS).tolist() if case == "dsjson" else [row % ACTIONS]
        cost, p = -float(rng.random() < 0.1), rng.uniform(0.02, 0.5)
        if case == "vw":
            yield f"{order[0] + 1}:{cost}:{p:.6f} | user={row % 997} hour:{row % 24} mobile\n"
        elif case == "vw-adf":
            labels = [f"0:{cost}:{p:.6f} " * (k == order[0]) for k in range(ACTIONS)]
            lines = [f"{label}|Action item={k} age:0.{k}\n" for k, label in enumerate(labels)]
            yield f"shared |User user={row % 997} hour:{row % 24}\n{''.join(lines)}\n"
        else:
            line = {"_label_cost": cost, "_label_probability": p, "_labelIndex": order[0]}
            line |= {"Timestamp": "2024-03-01T10:00:00Z", "EventId": rng.bytes(16).hex()}
            line |= {"a": [k + 1 for k in order], "c": {"u": {"id": row}, "_multi": candidates}}
            line |= {"p": [p] + [round((1 - p) / (ACTIONS - 1), 6)] * (ACTIONS - 1)}
            yield json.dumps(line, separators=(",", ":")) + "\n"


def by_loop(path: Path) -> float:
    from estimators.bandits.ips import Estimator

    estimator = Estimator()
    with path.open() as lines:
        if path.suffix == ".dsjson":
            for event in map(json.loads, lines):
                estimator.add_example(
                    event["_label_probability"], event["_label_cost"], 1 / ACTIONS
                )
        else:
            for line in lines:
                if line[0].isdigit():
                    _, cost, p = line.partition(" ")[0].split(":")
                    estimator.add_example(float(p), float(cost), 1 / ACTIONS)
    return estimator.get()


def by_fastope(path: Path, **options: object) -> float:
    (target,) = fastope.evaluate(path, **options).to_dict()["targets"].values()
    return target["estimates"]["ips"]["value"]


def contenders(case: str, folder: Path, rows: int, threads: int) -> dict[str, Callable[[], float]]:
    if case in LOOPS:
        path = folder / f"text_{case}_{rows}.{case.removesuffix('-adf')}"
        if not path.exists():
            with atomic_path(path) as temporary, temporary.open("w") as file:
                file.writelines(decisions(case, rows))
        ours = partial(by_fastope, path, threads=threads, target_uniform=ACTIONS)
        others = {"loop": partial(by_loop, path)}
    else:
        path, lists = write_table(case, folder, rows), case.endswith("lists")
        ours = partial(by_fastope, path, threads=threads)
        others = {
            "DuckDB": partial(by_duckdb, path, lists, threads),
            "Polars": partial(by_polars, path, lists),
            "PyArrow": partial(decode, path, lists),
        }
    return {"IPS": partial(ours, estimator=["ips"]), "report": ours, **others}


def main() -> None:
    args = harness.parser(__doc__, rows=4_000_000).parse_args()
    os.environ["POLARS_MAX_THREADS"] = str(args.threads)
    pa.set_cpu_count(args.threads)
    names = ["IPS", "report", "PyArrow", "DuckDB", "Polars", "loop"]
    table = harness.Table("Case", "Rows", *(f"{name}, ms" for name in names), "Lead", "Of PyArrow")
    with harness.data_folder(args.data) as folder:
        for case in harness.select([*TABLES, *LOOPS], args.cases):
            rows = int(args.rows * (LOOPS.get(case) or TABLES[case][1]))
            times = harness.race(contenders(case, folder, rows, args.threads), args.repeats)
            peers = times.keys() & {"DuckDB", "Polars", "loop"}
            for name in [*peers, "report"]:
                harness.check(name, {"ips": times[name].answer}, {"ips": times["IPS"].answer})
            ours = times["IPS"].seconds
            table.row(
                case,
                f"{rows:,}",
                *(harness.figure(times[n].seconds * 1e3) if n in times else "" for n in names),
                f"{min(times[name].seconds for name in peers) / ours:.2f}x",
                f"{times['PyArrow'].seconds / ours:.0%}" if "PyArrow" in times else "",
            )


if __name__ == "__main__":
    main()
