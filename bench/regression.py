"""This checkout against another, taking turns on the same files: time and peak memory.

    python -m bench.regression PATH_OF_OTHER_CHECKOUT [CASE...]

Each checkout runs in a process of its own, and both must give the same IPS. Needs Linux.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from bench import harness
from bench.harness import against, figure
from bench.logs import ROWS, Log, many_files, one_row_group

_WORKER = """
import json, re, sys, fastope, pyarrow.parquet as pq
case, source, threads = sys.argv[1], sys.argv[2], int(sys.argv[3])
if case == "memory":
    source = pq.read_table(source)
while sys.stdin.readline():
    if case == "learn":
        fastope.learn(source, context=[f"x_{j}" for j in range(8)], threads=threads)
        ips = None
    else:
        report = fastope.evaluate(source, threads=threads).to_dict()
        ips = report["targets"]["target"]["estimates"]["ips"]["value"]
    peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
    print(json.dumps([ips, peak]), flush=True)
"""


def json_lines(folder: Path, rows: int) -> Path:
    path = folder / f"log_{rows}.jsonl"
    if not path.exists():
        frame = pq.read_table(Log().make(folder, rows)).to_pandas()
        frame.to_json(path, orient="records", lines=True, double_precision=15)
    return path


# How to make each case's log, its share of the rows, and how much slower it may be.
CASES: dict[str, tuple[Callable[[Path, int], Path], float, float]] = {
    "parquet": (Log().make, 1, 1.05),
    "memory": (Log().make, 1, 1.05),
    "tiny-files": (many_files, 1 / 6, 2.5),
    "one-row-group": (one_row_group, 1, 2.5),
    "csv": (Log(suffix="csv").make, 1 / 10, 2.5),
    "jsonl": (json_lines, 1 / 30, 2.5),
    "learn": (Log(features=8, columns=("action",)).make, 1 / 60, 1.05),
}


@contextmanager
def worker(checkout: Path, *arguments: object) -> Iterator[Callable[[], Any]]:
    with subprocess.Popen(
        [sys.executable, "-P", "-c", _WORKER, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": str(checkout)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:

        def run() -> Any:
            print(file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        run()  # importing and compiling are not what is measured
        yield run


def main() -> None:
    parser = harness.parser(__doc__, ROWS)
    parser.usage = "%(prog)s PATH_OF_OTHER_CHECKOUT [CASE...] [options]"
    args = parser.parse_args()
    if not args.cases or not Path(args.cases[0], "fastope").is_dir():
        parser.error("name the folder of another checkout first")
    checkouts = {"other": Path(args.cases[0]).resolve(), "this": Path(__file__).parents[1]}
    table = harness.Table("Case", "Rows", "Other", "This", "Time against the other", "Peak MB")
    with harness.data_folder(args.data) as folder:
        for case in harness.select(CASES, args.cases[1:]):
            make, share, limit = CASES[case]
            rows = round(args.rows * share)
            source = make(folder, rows)
            with ExitStack() as stack:
                runs = {
                    name: stack.enter_context(worker(path, case, source, args.threads))
                    for name, path in checkouts.items()
                }
                other, this = harness.race(runs, args.repeats).values()
            if case != "learn":
                harness.check(case, {"ips": this.answer[0]}, {"ips": other.answer[0]}, 1e-10)
            ratio = this.seconds / other.seconds
            table.row(
                *(case, f"{rows:,}", f"{figure(other.seconds)} s", f"{figure(this.seconds)} s"),
                f"{ratio:.2f}x ({against(f'{limit}x', ratio <= limit)})",
                f"{other.answer[1] / 1e6:.0f}, {this.answer[1] / 1e6:.0f}",
            )


if __name__ == "__main__":
    main()
