"""What every benchmark shares: options, data folders, timing side by side, checks and tables."""

import argparse
import gc
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from bench import THREADS

FASTOPE = [sys.executable, "-c", "import sys; from fastope.cli import main; sys.exit(main())"]
_FAR_BEHIND = 1.5

# A child's peak memory starts from its parent's, so a small launcher stands between them.
_LAUNCHER = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
done = subprocess.run(sys.argv[1:], stdout=subprocess.PIPE, text=True)
seconds = time.perf_counter() - start
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(json.dumps([seconds, peak / 1e6 * (1 if sys.platform == "darwin" else 1024), done.stdout]))
sys.exit(done.returncode)
"""


@dataclass(frozen=True)
class Timing:
    seconds: float
    answer: Any


@dataclass(frozen=True)
class Child:
    seconds: float
    peak_mb: float
    stdout: str


def parser(description: str | None, rows: int | None = None) -> argparse.ArgumentParser:
    """The options that all benchmarks take: `cases`, `rows`, `data`, `repeats` and `threads`."""
    options = argparse.ArgumentParser(description=description)
    options.add_argument("cases", nargs="*", help="names or globs of cases to run (default: all)")
    options.add_argument("--rows", type=lambda text: int(float(text)), default=rows)
    options.add_argument("--data", type=Path, help="keep generated data here, and reuse it")
    options.add_argument("--repeats", type=int, default=5)
    options.add_argument("--threads", type=int, default=THREADS)
    return options


def select(names: Collection[str], patterns: Sequence[str]) -> list[str]:
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise SystemExit(f"No case matches {pattern!r}. The cases are: {', '.join(names)}.")
    return [name for name in names if any(fnmatchcase(name, p) for p in patterns or ["*"])]


@contextmanager
def data_folder(keep: Path | None) -> Iterator[Path]:
    """The folder to keep, or a temporary one that is removed afterwards."""
    if keep is not None:
        keep.mkdir(parents=True, exist_ok=True)
        yield keep.resolve()
        return
    with tempfile.TemporaryDirectory(prefix="fastope-bench-") as folder:
        yield Path(folder)


def race(
    contenders: Mapping[str, Callable[[], Any]], repeats: int, rivals: Collection[str] = ()
) -> dict[str, Timing]:
    """Each contender's best time and its answer. They take turns, so drift hits all alike.

    Of `rivals` only the fastest matters, so one that is far behind another runs no more.
    """
    best: dict[str, Timing] = {}
    for turn in range(repeats):
        fastest = min((best[name].seconds for name in rivals if turn), default=0)
        for name, run in contenders.items():
            if turn and name in rivals and best[name].seconds > _FAR_BEHIND * fastest:
                continue
            timing = timed(run)
            if name not in best or timing.seconds < best[name].seconds:
                best[name] = timing
    return best


def timed(run: Callable[[], Any]) -> Timing:
    gc.collect(1)
    start = time.perf_counter()
    answer = run()
    return Timing(time.perf_counter() - start, answer)


def run_child(command: Sequence[object], **environment: object) -> Child:
    """Run a command to its end. A failure raises, and its messages go to standard error."""
    done = subprocess.run(
        [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)],
        env=os.environ | {name: str(value) for name, value in environment.items()},
        stdout=subprocess.PIPE,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(f"This command failed: {' '.join(map(str, command))}")
    return Child(*json.loads(done.stdout))


def flags(options: Mapping[str, Any]) -> list[str]:
    """Keyword options as the command line takes them."""
    return [
        f"--{name.replace('_', '-')}={item}"
        for name, value in options.items()
        for item in (value if isinstance(value, list) else [value])
    ]


def check(
    who: str, answers: Mapping[Any, float], expected: Mapping[Any, float], tolerance: float = 1e-6
) -> None:
    """Stop unless there are answers, and each is as expected to a relative tolerance."""
    if not answers:
        raise AssertionError(f"{who} gave no answer.")
    for key, value in answers.items():
        wanted = expected.get(key)
        if wanted is None or not math.isclose(value, wanted, rel_tol=tolerance, abs_tol=1e-15):
            raise AssertionError(f"{who} gives {value!r} for {key}, against {wanted!r}.")


class Table:
    """A Markdown table that prints each row as soon as it is measured."""

    def __init__(self, *header: str) -> None:
        self._header: tuple[str, ...] | None = header

    def row(self, *cells: object) -> None:
        if self._header:
            print(f"\n| {' | '.join(self._header)} |\n|{'---|' * len(self._header)}")
            self._header = None
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


def figure(value: float) -> str:
    """Three significant digits, without an exponent from 1,000 up."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def against(target: str, met: bool) -> str:
    return f"{target}: {'met' if met else 'MISSED'}"
