"""The whole report against the peer, in one process; then peak memory and start-up.

The peer is the fastest form of DuckDB or Polars that gives the same answers. Speeds are in million
rows a second.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from bench import contest
from bench.contest import Case
from bench.harness import (
    FASTOPE,
    Table,
    against,
    data_folder,
    figure,
    flags,
    race,
    run_child,
    select,
)
from bench.logs import ROWS, Log

FULL_LOG_SHARE = 4 / 30
_OTHER_TARGETS = ("target1", "target2", "target3", "target4")

# Each case with the lead over the peer that it aims for.
SPEED = {
    "clicks": (Case(), 2.2),
    "model": (Case(Log(columns=("q", "m")), {"predicted": "q", "expected": ["m"]}), 2),
    "targets": (Case(Log(columns=_OTHER_TARGETS), {"target": ["target", *_OTHER_TARGETS]}), 2),
    "segments": (Case(Log(segments=100), {"by": "segment"}), 2),
    "full": (Case(Log(full=True, columns=("action",))), 2.5),
    "continuous": (Case(Log(continuous=True)), 3.5),
    "clusters": (Case(Log(clusters=10**6), {"cluster": "user"}), 3),
    "ips": (Case(options={"estimator": ["ips"]}), None),
}
IPS_SHARE_OF_DECODING = 0.75  # decoding bounds IPS alone, so that is its aim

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


def speed(name: str, folder: Path, args: argparse.Namespace, table: Table) -> None:
    case, aim = SPEED[name]
    rows = _rows(case, args)
    result = contest.measure(case, folder, rows, args)

    def rate(seconds: float) -> str:
        return figure(rows / seconds / 1e6)

    share = result.floor / result.fastope
    floor, peer, lead, most = f"{rate(result.floor)} ({share:.0%})", "", "", ""
    if aim is None:
        floor += f", {against(f'{IPS_SHARE_OF_DECODING:.0%}', share >= IPS_SHARE_OF_DECODING)}"
    if result.peer:
        peer, ratio = f"{rate(result.peer)} ({result.peer_name})", result.peer / result.fastope
        lead = f"{ratio:.2f}x" + (f" ({against(f'{aim}x', ratio >= aim)})" if aim else "")
        most = f"{result.peer / result.floor:.1f}x"
    table.row(name, f"{rows:,}", rate(result.fastope), floor, peer, lead, most)


def prepare(name: str, folder: Path, args: argparse.Namespace) -> None:
    """Write a case's logs, and compile its kernels."""
    case = SPEED[name][0]
    rows = _rows(case, args)
    for size in (rows, contest.trial_rows(case, rows)):
        case.source(folder, size)
    case.evaluate(case.source(folder, min(rows, 1000)))


def _rows(case: Case, args: argparse.Namespace) -> int:
    return round(args.rows * FULL_LOG_SHARE) if case.log.full else args.rows


def memory(folder: Path, args: argparse.Namespace, table: Table) -> None:
    peaks = []
    run_child([*FASTOPE, "evaluate", Log().make(folder, 1000)])
    for rows in (args.rows, 4 * args.rows):
        source = Log().make(folder, rows)
        child = run_child([*FASTOPE, "evaluate", source, "--json", "--threads", args.threads])
        assert json.loads(child.stdout)["rows"] == rows
        peaks.append(child.peak_mb)
    under, growth = against("under 500 MB", max(peaks) < 500), peaks[1] / peaks[0] - 1
    table.row(f"Peak memory, {args.rows:,} rows", f"{peaks[0]:.0f} MB", under)
    flat = against("within 10%", growth <= 0.1)
    table.row("At four times the rows", f"{peaks[1]:.0f} MB ({growth:+.1%})", flat)


def many_segments(folder: Path, args: argparse.Namespace, table: Table) -> None:
    """5,000 segments, 10 targets and 3 metrics, with 100 rows in a segment."""
    targets = ["target", *(f"target{j}" for j in range(1, 10))]
    log = Log(segments=5000, columns=(*targets[1:], "clicks2", "spend")).make(folder, 500_000)
    options = {"by": "segment", "target": targets, "reward": ["reward", "clicks2", "spend"]}
    with tempfile.TemporaryDirectory(dir=folder) as out:
        saved = Path(out, "segments.summary")
        runs = {
            "read, report and save": [log, *flags(options), "--save", saved],
            "reload and report": [saved],
        }
        for name, words in runs.items():
            child = run_child([*FASTOPE, "evaluate", *words, "--threads", args.threads])
            measured = f"{child.peak_mb:,.0f} MB, {child.seconds:.0f} s"
            met = against("under 3 GB", child.peak_mb < 3000)
            table.row(f"5,000 segments × 10 targets × 3 metrics: {name}", measured, met)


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
    parser.add_argument("--prepare", action="store_true", help="only write the logs to --data")
    parser.epilog = (
        f"Cases: {', '.join(SPEED)}; and, only if named, {', '.join(PROCESSES)}. "
        "Full logs get 4/30 of the rows."
    )
    args = parser.parse_args()
    speeds = Table("Work", "Rows", "fastope", "Decoding alone", "Peer", "Lead", "Lead of decoding")
    processes = Table("Measure", "Result", "Target")
    with data_folder(args.data) as folder:
        for name in select([*SPEED, *PROCESSES], args.cases or list(SPEED)):
            if name in PROCESSES:
                PROCESSES[name](folder, args, processes)
            elif args.prepare:
                prepare(name, folder, args)
            else:
                speed(name, folder, args, speeds)


if __name__ == "__main__":
    main()
