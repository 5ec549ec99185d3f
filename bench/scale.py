"""The whole report at scale: billions of rows, awkward layouts, Dask, Spark and checkpoints.

    python -m bench.scale [CASE...]

The data takes about 9 GB in a temporary folder.
"""

import argparse
import json
import pickle
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

import fastope
from bench import clusters, harness
from bench.harness import FASTOPE, against, figure
from bench.logs import Log, many_files, one_row_group
from bench.peers import peers, report_answers
from fastope.logs.sources import open_log

SHARD_ROWS, SHARDS = 50_000_000, 44
SHARD_RECIPE = {"context": False, "population": 16, "rate": 0.05}
PEAK_MB = 500

TABLE = harness.Table("Run", "Measured", "Target")


def billions(folder: Path, args: argparse.Namespace) -> None:
    shards = _shards(folder, SHARDS)
    few = min((_command(args, *shards[:4]) for _ in range(3)), key=lambda run: run.seconds)
    whole = _command(args, *shards)
    report, rows = json.loads(whole.stdout), SHARDS * SHARD_ROWS
    speed, base = rows / whole.seconds, 4 * SHARD_ROWS / few.seconds
    TABLE.row(
        f"{rows / 1e9:g} billion rows, through the command",
        f"{figure(whole.seconds)} s, {figure(speed / 1e6)} M rows/s: {speed / base:.0%} of the "
        f"speed on {4 * SHARD_ROWS / 1e6:g} million",
        against("90%", speed >= 0.9 * base),
    )
    _memory_row(whole, f" ({figure(few.peak_mb)} on {4 * SHARD_ROWS / 1e6:g} million)")
    truth = fastope.simulate(1, **SHARD_RECIPE).to_dict()["targets"]["target"]["value"]
    low, high = report["targets"]["target"]["interval"]
    shown = f"{truth:.6f} in [{low:.6f}, {high:.6f}]"
    TABLE.row("… true value", shown, against("inside", low <= truth <= high))
    assert report["rows"] == rows


def small_files(folder: Path, args: argparse.Namespace) -> None:
    _against_peers("10,000 files of 1,000 rows", many_files(folder, 10**7) / "*.parquet", args)


def one_group(folder: Path, args: argparse.Namespace) -> None:
    _against_peers("One row group of 50 million rows", one_row_group(folder, 5 * 10**7), args)


def dask(folder: Path, args: argparse.Namespace) -> None:
    path = Log().make(folder, args.rows)
    with clusters.dask_client(args.threads) as client:
        times = _race(args, threads=_report(path, args), dask=_report(path, args, executor=client))
    harness.check("Dask", times["dask"].answer, times["threads"].answer, 1e-10)
    share = times["threads"].seconds / times["dask"].seconds
    TABLE.row(
        f"Dask, {args.threads} worker processes, {figure(args.rows / 1e6)} million rows",
        f"{_speed(args.rows, times['dask'])}: {share:.0%} of threads, and equal to 1e-10",
        against("80%", share >= 0.8),
    )


def spark(folder: Path, args: argparse.Namespace) -> None:
    path = Log().make(folder, args.rows)
    with clusters.spark_session(args.threads) as session:
        forms = {form: partial(clusters.spark_sql, session, path, form) for form in clusters.FORMS}
        runs = {"fastope": _report(path, args, executor=session), **forms}
        times = harness.race(runs, args.repeats, forms)
        frame = _report(session.read.parquet(str(path)), args)
        frame()
        times["frame"] = harness.timed(frame)
    for name in [*forms, "frame"]:
        harness.check(name, times[name].answer, times["fastope"].answer)
    sql = min((times[form] for form in forms), key=lambda timing: timing.seconds)
    lead = sql.seconds / times["fastope"].seconds
    TABLE.row(
        f"Spark on file splits, {figure(args.rows / 1e6)} million rows",
        f"{_speed(args.rows, times['fastope'])}: {figure(lead)}x Spark SQL "
        f"({_speed(args.rows, sql)})",
        against("8x", lead >= 8),
    )
    TABLE.row("… as a Spark DataFrame", _speed(args.rows, times["frame"]), "")


def checkpoint(folder: Path, args: argparse.Namespace) -> None:
    def saving(source: Any) -> Any:
        with tempfile.TemporaryDirectory(dir=folder) as fresh:
            return _report(source, args, checkpoint=fresh)()

    logs = {args.rows: Log().make(folder, args.rows), 8 * SHARD_ROWS: _shards(folder, 8)}
    for rows, source in logs.items():
        times = _race(args, plain=_report(source, args), saving=partial(saving, source))
        harness.check("The checkpoint", times["saving"].answer, times["plain"].answer, 0)
        cost = times["saving"].seconds / times["plain"].seconds - 1
        run = f"Checkpointing, {figure(rows / 1e6)} million rows"
        TABLE.row(run, f"{cost:+.1%} time", against("under 5%", cost < 0.05))


def interrupt(folder: Path, args: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory(dir=folder) as fresh:
        command = [*FASTOPE, "evaluate", *_shards(folder, SHARDS), "--checkpoint", fresh]
        with subprocess.Popen(command) as job:
            time.sleep(3)
            job.send_signal(signal.SIGINT)
            stop = harness.timed(job.wait)
    assert stop.answer == 130
    TABLE.row("Ctrl-C", f"stops in {figure(stop.seconds)} s", against("2 s", stop.seconds < 2))


def unit_costs(folder: Path, args: argparse.Namespace) -> None:
    """What a projection needs: a worker's time for a split, and the driver's."""
    path = Log().make(folder, args.rows)
    first, second = (fastope.summarize(pq.ParquetFile(path).read_row_group(g)) for g in (0, 1))
    splits, sent = list(open_log(path).splits()), pickle.dumps(second)
    times = _race(
        args,
        split=lambda: fastope.summarize(path, threads=1),
        plan=lambda: pickle.dumps(list(open_log(path).splits())),
        merge=lambda: first + pickle.loads(sent),
    )
    each = {name: figure(1e3 * times[name].seconds / len(splits)) for name in ("split", "plan")}
    TABLE.row(
        f"A split of {figure(args.rows / len(splits) / 1e6)} million rows",
        f"{each['split']} ms on one core, {each['plan']} ms to plan",
        "",
    )
    merging = f"{figure(1e3 * times['merge'].seconds)} ms for {figure(len(sent) / 1e3)} kB"
    TABLE.row("A merge", merging, "")
    with clusters.dask_client(args.threads) as client:
        tasks = _race(args, empty=partial(clusters.empty_tasks, client, sent, 100))
    TABLE.row(
        "A Dask task that only returns a summary", f"{figure(10 * tasks['empty'].seconds)} ms", ""
    )


def _shards(folder: Path, count: int) -> list[Path]:
    """Each is drawn with a seed of its own."""
    paths = [folder / f"shard-{seed:02}.parquet" for seed in range(count)]
    with ProcessPoolExecutor() as pool:
        list(pool.map(_write_shard, paths, range(count)))
    return paths


def _write_shard(path: Path, seed: int) -> None:
    if not path.exists():
        fastope.simulate(SHARD_ROWS, path, seed=seed, **SHARD_RECIPE)


def _against_peers(run: str, path: Path, args: argparse.Namespace) -> None:
    rivals = peers({}, False, args.threads)
    runs = {str(peer): partial(peer.evaluate, path, {}) for peer in rivals}
    times = harness.race({"fastope": _report(path, args), **runs}, args.repeats, runs)
    for name in runs:
        harness.check(name, times[name].answer, times["fastope"].answer)
    own = times["fastope"].seconds
    best = min(runs, key=lambda name: times[name].seconds)
    TABLE.row(run, f"{figure(own)} s: {figure(times[best].seconds / own)}x {best}", "")
    _memory_row(_command(args, path))


def _memory_row(run: harness.Child, remark: str = "") -> None:
    met = against(f"{PEAK_MB} MB", run.peak_mb < PEAK_MB)
    TABLE.row("… peak memory", f"{figure(run.peak_mb)} MB{remark}", met)


def _command(args: argparse.Namespace, *words: object) -> harness.Child:
    return harness.run_child([*FASTOPE, "evaluate", *words, "--json", "--threads", args.threads])


def _report(source: Any, args: argparse.Namespace, **options: Any) -> Callable[[], Any]:
    def run() -> Any:
        report = fastope.evaluate(source, threads=args.threads, **options).to_dict()
        return {key: value for key, value in report_answers(report).items() if value is not None}

    return run


def _race(args: argparse.Namespace, **runs: Callable[[], Any]) -> Mapping[str, harness.Timing]:
    """The best of several turns, of which the first warms each contender."""
    return harness.race(runs, args.repeats)


def _speed(rows: int, timing: harness.Timing) -> str:
    return f"{figure(rows / timing.seconds / 1e6)} M rows/s"


CASES = {
    case.__name__: case
    for case in (
        billions,
        small_files,
        one_group,
        dask,
        spark,
        checkpoint,
        interrupt,
        unit_costs,
    )
}


def main() -> None:
    args = harness.parser(__doc__, 2**25).parse_args()
    fastope.evaluate(fastope.simulate(1000).to_arrow())  # compiling is not what is measured
    with harness.data_folder(args.data) as folder:
        for name in harness.select(CASES, args.cases):
            CASES[name](folder, args)


if __name__ == "__main__":
    main()
