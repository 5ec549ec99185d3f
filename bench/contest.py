"""One case, measured in one run: fastope, bare decoding and the best form of each peer."""

import argparse
from collections.abc import Callable, Mapping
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

_TRIAL_VALUES, _TRIAL_BATCHES = 2**21, 50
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

    `load` turns the file into a source in memory, before the clock starts. With `batch_rows`, a
    summary is updated with that many of its rows at a time.
    """

    log: Log = field(default_factory=Log)
    options: Options = field(default_factory=dict)
    load: Callable[[pa.Table], Any] | None = None
    batch_rows: int = 0

    def source(self, folder: Path, rows: int) -> Any:
        path = self.log.make(folder, rows)
        return self.load(pq.read_table(path)) if self.load else path

    def evaluate(self, source: Any, **options: Any) -> dict[str, Any]:
        first, *others = source.to_batches(self.batch_rows) if self.batch_rows else [source]
        summary = fastope.summarize(first, **self.options, **options)
        for batch in others:
            summary.update(batch)
        return summary.report().to_dict()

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
    """Seconds. There is no `floor` for a source in memory."""

    fastope: float
    floor: float | None
    peers: Mapping[Peer, float]

    def best_peer(self, shortcuts: bool, engine: str | None = None) -> Peer | None:
        allowed = [
            peer
            for peer in self.peers
            if (shortcuts or not peer.takes_shortcuts) and engine in (None, peer.engine.name)
        ]
        return min(allowed, key=self.peers.__getitem__, default=None)

    def lead(self, shortcuts: bool) -> float | None:
        peer = self.best_peer(shortcuts)
        return self.peers[peer] / self.fastope if peer else None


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
    # Compiling and importing are timed apart, as start-up.
    case.evaluate(case.source(folder, min(rows, 1000)))
    times = harness.race(contenders, args.repeats, once_if_slow=list(map(str, rivals)))

    report = times["fastope"].answer
    if rivals and "predicted" in case.options:
        report = case.evaluate(source, params=MODEL_PARAMS)
    for peer in rivals:
        harness.check(str(peer), times[str(peer)].answer, report_answers(report))
    floor = min((times[name].seconds for name in floors), default=None)
    seconds = {peer: times[str(peer)].seconds for peer in rivals}
    return Result(times["fastope"].seconds, floor, seconds)


def _runner(peer: Peer, case: Case, source: Any) -> Callable[[], Any]:
    return partial(peer.evaluate, source, case.options, case.log.full)


def _finalists(case: Case, folder: Path, rows: int, threads: int) -> list[Peer]:
    """Each engine's fastest form on a shorter log, with shortcuts and without.

    Its fastest form that streams goes on too: one that wins in memory may lose on a longer log.
    """
    forms = peers(case.options, case.log.full, threads, case.batch_rows)
    width = case.log.actions // 2 if case.log.full else 1
    source = case.source(folder, min(rows, _TRIAL_VALUES // width))
    fastest: dict[object, tuple[float, Peer]] = {}
    for peer in forms:
        run, kind = _runner(peer, case, source), (peer.engine.name, peer.takes_shortcuts)
        kinds: list[object] = [kind, *[(kind, "streams")] * peer.engine.streams]
        if case.batch_rows and not peer.all_at_once:  # so slow that only the best one goes on
            run, kinds = (
                _runner(peer, case, source[: _TRIAL_BATCHES * case.batch_rows]),
                ["running"],
            )
        seconds = harness.timed(run).seconds
        if seconds < 0.2:
            seconds = min(seconds, harness.timed(run).seconds)
        for each in kinds:
            if each not in fastest or seconds < fastest[each][0]:
                fastest[each] = seconds, peer
    return list(dict.fromkeys(peer for _, peer in fastest.values()))
