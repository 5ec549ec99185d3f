"""Evaluation against DuckDB and Polars, in one process; then peak memory and start-up.

Speeds are in million rows a second. A peer's speed is that of its fastest form that computes each
term of each row. "With shortcuts" also lets it chain the powers and skip unrewarded rows.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

from bench import contest
from bench.contest import Case, Result
from bench.harness import FASTOPE, Table, against, data_folder, figure, race, run_child, select
from bench.logs import Log

ROWS = 30 * 2**20
FULL_LOG_SHARE = 4 / 30
_OTHER_TARGETS = ("target1", "target2", "target3", "target4")

# Each case with the lead over the faster peer that it aims for.
SPEED = {
    "smoothed": (Case(options={"estimator": ["smoothed"], "alpha": 0.7}), 2),
    "ips": (Case(options={"estimator": ["ips"]}), 1.2),
    "report": (Case(), 15),
    "continuous": (Case(Log(continuous=True)), 8),
    "full": (Case(Log(full=True, columns=("action",))), 3),
    "model": (Case(Log(columns=("q", "m")), {"predicted": "q", "expected": ["m"]}), 8),
    "targets": (Case(Log(columns=_OTHER_TARGETS), {"target": ["target", *_OTHER_TARGETS]}), 8),
    "segments": (Case(Log(segments=100), {"by": "segment"}), 8),
    "clusters": (Case(Log(clusters=10**6), {"cluster": "user"}), 4),
}
REPORT_SHARE_OF_DECODING = 0.45

_ONE_KERNEL = """
import numba, numpy
@numba.njit(cache=True)
def total(values):
    result = 0.0
    for value in values:
        result += value
    return result
print(total(numpy.ones(3)))
"""
_MANY_SEGMENTS = """
import sys, time, fastope
summary = fastope.summarize(sys.argv[1], by="segment", threads=int(sys.argv[2]))
start = time.perf_counter()
groups = summary.report().to_dict()["groups"]
print([len(groups), time.perf_counter() - start])
"""


def speed(name: str, folder: Path, args: argparse.Namespace, table: Table) -> None:
    case, target = SPEED[name]
    rows = round(args.rows * FULL_LOG_SHARE) if case.log.full else args.rows
    result = contest.measure(case, folder, rows, args)

    def rate(seconds: float) -> str:
        return figure(rows / seconds / 1e6)

    def peer(shortcuts: bool, engine: str | None = None) -> str:
        best = result.best_peer(shortcuts, engine)
        if best is None:
            return ""
        return rate(result.peers[best]) + ("" if engine else f" ({best})")

    share = result.floor / result.fastope
    floor = f"{rate(result.floor)} ({share:.0%})"
    if name == "report":
        floor += (
            f", {against(f'{REPORT_SHARE_OF_DECODING:.0%}', share >= REPORT_SHARE_OF_DECODING)}"
        )
    table.row(
        *(name, f"{rows:,}", rate(result.fastope), floor),
        *(peer(False, "DuckDB"), peer(False, "Polars"), _lead(result, False, target)),
        *(peer(True), _lead(result, True, target)),
    )


def _lead(result: Result, shortcuts: bool, target: float) -> str:
    lead = result.lead(shortcuts)
    return f"{figure(lead)}x ({against(f'{target}x', lead >= target)})" if lead else ""


def memory(folder: Path, args: argparse.Namespace, table: Table) -> None:
    log, peaks = Log().make(folder, args.rows), []
    with tempfile.TemporaryDirectory(dir=folder) as links:
        for copy in range(10):
            os.link(log, Path(links, f"{copy}.parquet"))
        run_child([*FASTOPE, "evaluate", Log().make(folder, 1000)])
        for source, rows in [(log, args.rows), (links, 10 * args.rows)]:
            child = run_child([*FASTOPE, "evaluate", source, "--json", "--threads", args.threads])
            assert json.loads(child.stdout)["rows"] == rows
            peaks.append(child.peak_mb)
    once, tenfold = peaks
    under, growth = against("under 500 MB", max(peaks) < 500), tenfold / once - 1
    table.row(f"Peak memory, {args.rows:,} rows", f"{once:.0f} MB", under)
    flat = against("within 10%", growth <= 0.1)
    table.row("At ten times the rows", f"{tenfold:.0f} MB ({growth:+.1%})", flat)


def many_segments(folder: Path, args: argparse.Namespace, table: Table) -> None:
    command = [sys.executable, "-c", _MANY_SEGMENTS]
    run_child([*command, Log(segments=2).make(folder, 1000), args.threads])
    child = run_child([*command, Log(segments=1000).make(folder, args.rows), args.threads])
    segments, seconds = json.loads(child.stdout)
    peak, name = child.peak_mb, f"{segments:,} segments"
    table.row(f"{name}: peak memory", f"{peak:.0f} MB", against("under 1 GB", peak < 1000))
    table.row(f"{name}: reporting", f"{seconds:.2f} s", against("under 10 s", seconds < 10))


def startup(folder: Path, args: argparse.Namespace, table: Table) -> None:
    logs = {"scalar": Log(), "full": Log(full=True, columns=("action",))}
    for kind, log in logs.items():
        with tempfile.TemporaryDirectory(dir=folder) as cache:
            script = Path(cache, "one_kernel.py")
            script.write_text(_ONE_KERNEL)
            commands = {
                "kernel": [sys.executable, script],
                "fastope": [*FASTOPE, "evaluate", log.make(folder, 10_000)],
            }
            runs = {
                name: lambda command=command, cache=cache: run_child(command, NUMBA_CACHE_DIR=cache)
                for name, command in commands.items()
            }
            first = race(runs, 1)["fastope"].answer.seconds
            kernel, later = (each.answer.seconds for each in race(runs, args.repeats).values())
        for when, seconds, limit in [("", later, 1.5), (", first run", first, 8)]:
            table.row(
                f"Command on a small {kind} log{when}",
                f"{seconds:.2f} s, {seconds / kernel:.2f}x one cached kernel",
                against(f"{limit}x", seconds <= limit * kernel),
            )


PROCESSES = {"memory": memory, "many-segments": many_segments, "startup": startup}


def main() -> None:
    parser = contest.parser(__doc__, ROWS)
    parser.epilog = f"Cases: {', '.join([*SPEED, *PROCESSES])}. Full logs get 4/30 of the rows."
    args = parser.parse_args()
    speeds = Table(
        *("Work", "Rows", "fastope", "Decoding alone", "DuckDB", "Polars", "Lead"),
        *("Best peer with shortcuts", "Lead over it"),
    )
    processes = Table("Measure", "Result", "Target")
    with data_folder(args.data) as folder:
        for name in select([*SPEED, *PROCESSES], args.cases):
            if name in SPEED:
                speed(name, folder, args, speeds)
            else:
                PROCESSES[name](folder, args, processes)


if __name__ == "__main__":
    main()
