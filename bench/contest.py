"""One case, measured in one run: fastope, bare decoding and the peer."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

import fastope
from bench import harness
from bench.logs import Log, decoders
from bench.peers import MODEL_PARAMS, Options, Peer, listed, peers, report_answers

_TRIAL_VALUES = 2**21
# A form that takes this many times as long as the best, on a shorter log, goes no further.
_FAR_BEHIND = 1.5
_COLUMN_OPTIONS = [
    "reward",
    "target",
    "target_action",
    "target_scores",
    "by",
    "cluster",
    "count",
    "trials",
    "successes",
    "weight",
    "predicted",
    "expected",
]


@dataclass(frozen=True)
class Case:
    """A log and the options to evaluate it with.

    `load` turns the file into a source in memory, before the clock starts.
    """

    log: Log = field(default_factory=Log)
    options: Options = field(default_factory=dict)
    load: Callable[[pa.Table], Any] | None = None

    def source(self, folder: Path, rows: int) -> Any:
        path = self.log.make(folder, rows)
        return self.load(pq.read_table(path)) if self.load else path

    def evaluate(self, source: Any, **options: Any) -> dict[str, Any]:
        return fastope.evaluate(source, **self.options, **options).to_dict()

    def columns(self) -> list[str]:
        """Those that the work cannot do without."""
        options = {"reward": [] if "successes" in self.options else "reward", **self.options}
        if not any(key.startswith("target_") for key in options):
            options.setdefault("target", "target")
        named = [name for key in _COLUMN_OPTIONS for name in listed(options.get(key, []))]
        action = {"action"}.intersection(self.log.columns)
        return ["propensity", *named, *action, *self.log.context]


@dataclass(frozen=True)
class Result:
    """Seconds. A source in memory has no `floor`, and a run that is alone no `peer`."""

    fastope: float
    floor: float | None
    peer: float | None
    peer_name: str


def parser(description: str | None, rows: int | None = None) -> argparse.ArgumentParser:
    options = harness.parser(description, rows)
    options.add_argument("--alone", action="store_true", help="leave out the peers and checks")
    return options


def measure(case: Case, folder: Path, rows: int, args: argparse.Namespace) -> Result:
    pa.set_cpu_count(args.threads)
    rivals = [] if args.alone else _finalists(case, folder, rows, args.threads)
    source = case.source(folder, rows)
    contenders = {"fastope": partial(case.evaluate, source, threads=args.threads)}
    batch_rows = 2**16 // (case.log.actions if case.log.full else 1)
    floors = {} if case.load else decoders(source, case.columns(), args.threads, batch_rows)
    contenders |= floors | {str(peer): _runner(peer, case, source) for peer in rivals}
    case.evaluate(source)  # compiling and importing are timed apart, as start-up
    times = harness.race(contenders, args.repeats, rivals=list(map(str, rivals)))

    report = times["fastope"].answer
    if rivals and "predicted" in case.options:
        report = case.evaluate(source, params=MODEL_PARAMS)
    for peer in rivals:
        harness.check(str(peer), times[str(peer)].answer, report_answers(report))
    floor = min((times[name].seconds for name in floors), default=None)
    seconds, name = min(((times[str(p)].seconds, str(p)) for p in rivals), default=(None, ""))
    return Result(times["fastope"].seconds, floor, seconds, name)


def _runner(peer: Peer, case: Case, source: Any) -> Callable[[], Any]:
    return partial(peer.evaluate, source, case.options, case.log.full)


def _finalists(case: Case, folder: Path, rows: int, threads: int) -> list[Peer]:
    """The forms that are near the fastest on a shorter log.

    Each engine's fastest streaming form goes on too: a long log may change the order.
    """
    source = case.source(folder, trial_rows(case, rows))
    forms = {str(peer): peer for peer in peers(case.options, case.log.full, threads)}
    times = harness.race({name: _runner(peer, case, source) for name, peer in forms.items()}, 2)
    ranked = sorted(forms, key=lambda name: times[name].seconds)
    near = [name for name in ranked if times[name].seconds < _FAR_BEHIND * times[ranked[0]].seconds]
    streaming = {forms[n].engine.name: n for n in reversed(ranked) if forms[n].engine.streams}
    return [forms[name] for name in dict.fromkeys([*near, *streaming.values()])]


def trial_rows(case: Case, rows: int) -> int:
    return min(rows, _TRIAL_VALUES // (case.log.actions // 2 if case.log.full else 1))
