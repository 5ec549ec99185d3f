"""Every feature on inputs of many shapes and three sizes, through the library and the command.

Times are in milliseconds, for the whole report. The peer is the fastest form of DuckDB or Polars
for the part of it that `bench.peers` describes.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from bench import contest, harness, softmax
from bench.contest import Case, Result
from bench.evaluate import SPEED
from bench.harness import FASTOPE, Table, figure
from bench.logs import Log
from bench.peers import report_answers

SIZES = [1000, 10**6, 30 * 10**6]
# Past this, a case would need tens of gigabytes or many minutes, so it gets fewer rows.
MAX_LIST_VALUES = 10**8


def _read_target(batch: pa.RecordBatch) -> pa.Array:
    return batch["target"]


def _full(actions: int) -> Case:
    return Case(Log(full=True, actions=actions, columns=("action",)))


CASES = {
    "plain": Case(),
    "float32": Case(Log(dtype="float32")),
    "zstd": Case(Log(compression="zstd")),
    "dictionary": Case(Log(propensities="repeated")),
    "small-groups": Case(Log(group_rows=4096)),
    "unused-columns": Case(Log(unused=200)),
    "sorted": Case(Log(propensities="sorted")),
    "constant": Case(Log(propensities="constant")),
    "rare-clicks": Case(Log(rate=0.001)),
    "common-clicks": Case(Log(rate=0.5)),
    "continuous": Case(Log(continuous=True)),
    "skipped": Case(Log(invalid=0.01), {"on_invalid": "skip"}),
    "csv": Case(Log(suffix="csv")),
    "pandas": Case(load=lambda table: table.to_pandas()),
    "polars": Case(load=pl.from_arrow),
    "arrow": Case(load=lambda table: table),
    "uniform": Case(options={"target_uniform": 10}),
    "target-action": Case(Log(columns=("action", "choice")), {"target_action": "choice"}),
    "epsilon": Case(
        Log(columns=("action", "choice")),
        {"target_action": "choice", "epsilon": 0.1, "actions": 10},
    ),
    "scores": Case(Log(columns=("action", "scores")), {"target_scores": "scores"}),
    "table": Case(Log(columns=("action",)), {"target_table": "policy.parquet"}),
    "policy": Case(softmax.LOG, {"target_policy": "learned.npz"}),
    "function": Case(options={"target": {"target": _read_target}, "context": "target"}),
    "metrics": Case(Log(columns=("clicks2",)), {"reward": ["reward", "clicks2"]}),
    "count": Case(Log(columns=("count",)), {"count": "count"}),
    "trials": Case(
        Log(columns=("trials", "successes")), {"trials": "trials", "successes": "successes"}
    ),
    "weight": Case(Log(columns=("weight",)), {"weight": "weight"}),
    **{name: SPEED[name][0] for name in ["targets", "segments", "model", "clusters"]},
    "text-segments": Case(Log(segments=100, text_segments=True), {"by": "segment"}),
    "max-weight": Case(options={"max_weight": 1000}),
    **{f"{actions}-actions": _full(actions) for actions in [2, 10, 1000]},
}


def _rows_for(case: Case, rows: int) -> int:
    if case.log.full or case.log.features or "scores" in case.log.columns:
        return min(rows, MAX_LIST_VALUES // case.log.actions)
    return rows


def with_files(case: Case, folder: Path) -> Case:
    """The case with its table or policy written to the folder."""
    if name := case.options.get("target_policy"):
        policy = softmax.learn(folder / name)
        return replace(case, options={**case.options, "target_policy": policy})
    if "target_table" not in case.options:
        return case
    path, actions = folder / case.options["target_table"], np.arange(10, dtype=np.int32)
    pq.write_table(pa.table({"action": actions, "probability": (actions + 1) / 55}), path)
    return replace(case, options={**case.options, "target_table": path})


def _command_seconds(case: Case, path: Path, threads: int) -> float:
    options = harness.flags({**case.options, "threads": threads})
    child = harness.run_child([*FASTOPE, "evaluate", path, "--json", *options])
    answers = report_answers(json.loads(child.stdout))
    numbers = {key: value for key, value in answers.items() if value is not None}
    harness.check("The command", numbers, report_answers(case.evaluate(path)), 1e-9)
    return child.seconds


def _standing(result: Result, rows: int) -> str:
    """The peer's time and fastope's lead, marked if it is behind on a million rows or more."""
    if (seconds := result.peer) is None:
        return ""
    held_by_decoding = result.floor and result.floor > max(seconds, 0.8 * result.fastope)
    mark = ", BEHIND" * (rows >= 10**6 and seconds < result.fastope and not held_by_decoding)
    return f"{_ms(seconds)} {result.peer_name} ({figure(seconds / result.fastope)}x{mark})"


def _ms(seconds: float | None) -> str:
    return "" if seconds is None else figure(1000 * seconds)


def run(name: str, rows: int, folder: Path, args: argparse.Namespace, table: Table) -> None:
    case = with_files(CASES[name], folder)
    result = contest.measure(case, folder, rows, args)
    command = None
    if case.load is None and not name.startswith("function") and not args.no_command:
        command = _command_seconds(case, case.log.make(folder, rows), args.threads)
    library = _ms(result.fastope) + " (OVER 20)" * (rows <= 1000 and result.fastope > 0.02)
    table.row(name, f"{rows:,}", library, _ms(command), _ms(result.floor), _standing(result, rows))


def main() -> None:
    parser = contest.parser(__doc__)
    parser.add_argument("--no-command", action="store_true", help="time the library alone")
    parser.set_defaults(repeats=3)
    parser.epilog = f"Cases: {', '.join(CASES)}. Without --rows, the sizes are {SIZES}."
    args = parser.parse_args()
    table = Table("Case", "Rows", "Library", "Command", "Decoding alone", "Peer")
    for name in harness.select(CASES, args.cases):
        sizes = {_rows_for(CASES[name], rows) for rows in ([args.rows] if args.rows else SIZES)}
        with harness.data_folder(args.data) as folder:
            for rows in sorted(sizes):
                run(name, rows, folder, args, table)


if __name__ == "__main__":
    main()
