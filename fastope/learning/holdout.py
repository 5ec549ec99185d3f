"""The hold-out certificate: what `evaluate` says of the rows that training never saw."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastope.evaluation import Summary, summarize
from fastope.folds.assignment import AssignedBatch, FoldAssigner
from fastope.folds.splits import NumberedSplit
from fastope.learning.dataset import Role
from fastope.learning.fit import Certificate
from fastope.learning.setup import Setup
from fastope.logs.arrays import to_arrow
from fastope.logs.batch import Batch, FileId, Request, Split
from fastope.logs.log import Log
from fastope.policies.base import Policy

_UNIT = "(unit)"  # the column of the keys that decided the rows' folds
_BOTH = ("certified", "certified_lift")
_NOTHING_HELD = "The log is so small that nothing was held out."
_OPEN_END = "A certificate needs a finite worst end in --range."


def certify_on_holdout(setup: Setup, policy: Policy) -> Certificate:
    events, metric = setup.events(Role.HOLDOUT), setup.settings.events.metrics[0]
    if not events:
        return Certificate(0, absent=dict.fromkeys(_BOTH, _NOTHING_HELD))
    summary, delta = summarize_role(setup, policy, Role.HOLDOUT), setup.settings.delta
    report: Any = summary.report(delta=delta)
    target = report.targets["policy"]
    value, lift, logging = (
        {key: getattr(estimate, key) for key in ("value", "stderr", "ci")}
        for estimate in (target, target.lift, report.logging)
    )
    warnings = [f"On the hold-out: {text}" for text in target.warnings]
    certificate = Certificate(events, None, None, value, lift, logging, {}, warnings, lift["value"])
    if why := setup.why_uncertifiable:
        value["ci"] = lift["ci"] = None
        return replace(certificate, absent=dict.fromkeys(_BOTH, why))
    # A certificate is one end of an interval, which has half of the interval's δ.
    bounded: Any = summary.report(delta=2 * delta).targets["policy"]
    worst, absent = 0 if metric.higher_is_better else 1, {}
    ends = [each and each[worst] for each in (bounded.interval, bounded.lift.interval)]
    for name, key, end in zip(_BOTH, ("interval", "lift.interval"), ends, strict=True):
        if end is None:
            absent[name] = bounded.absent.get(key, _OPEN_END)
    if (cap := bounded.cap) and cap.lift.interval:
        capped = {
            "value": cap.value,
            "share": cap.share,
            "certified_lift": cap.lift.interval[worst],
        }
        certificate = replace(certificate, cap=capped)
    return replace(certificate, certified=ends[0], certified_lift=ends[1], absent=absent)


def estimated_lift(setup: Setup, policy: Policy, role: Role) -> float | None:
    lift = summarize_role(setup, policy, role).report().targets["policy"].lift
    return None if lift is None else lift.value


def summarize_role(setup: Setup, policy: Policy, role: Role) -> Summary:
    """Evaluate a policy, under the name "policy", on the events that have a role."""
    settings, log = setup.settings, setup.log
    # The rows have already been through `where` and `derive`.
    reading: dict[str, Any] = {**settings.reading, "where": None, "derive": None}
    if setup.stats.weighted:  # these rows may happen to have no weight but 1
        reading["weight"] = settings.events.weight
    if setup.copies[0]:
        reading |= {"cluster": _UNIT, "independent_draws": False}
    target = {"policy": policy}
    rows = _RoleLog(setup, role)
    return summarize(rows, target=target, threads=log.threads, executor=log.executor, **reading)


class _RoleLog(Log):
    def __init__(self, setup: Setup, role: Role) -> None:
        self.name, self.portable, self.weight = setup.log.name, setup.log.portable, setup.log.weight
        self.defaults = setup.settings.defaults
        self._splits = [
            _RoleSplit(each.index, each, setup.assigner, role) for each in setup.log.numbered
        ]

    def splits(self) -> Iterable[Split]:
        return self._splits


@dataclass
class _RoleSplit:
    index: int
    whole: NumberedSplit
    assigner: FoldAssigner
    role: Role

    @property
    def weight(self) -> float:
        return self.whole.weight

    def files(self) -> tuple[FileId, ...]:
        return ()

    def batches(self, request: Request) -> Iterator[Batch]:
        for assigned in self.assigner.assign(self.whole):
            # Skipped rows are skipped there too, where the bounds assume the worst of them.
            rows, values, counts = assigned.subset(self.role, with_skipped=True)
            for start in range(0, len(rows), request.batch_rows):
                some = slice(start, start + request.batch_rows)
                own = None if counts is None else counts[some]
                yield self._batch(assigned, rows[some], values[some], own)

    def _batch(
        self, assigned: AssignedBatch, rows: np.ndarray, values: np.ndarray, counts: Any
    ) -> Batch:
        batch, options, places = assigned.events.batch, self.assigner.options, to_arrow(rows)
        columns = {name: column.take(places) for name, column in batch.columns.items()}
        columns[_UNIT] = to_arrow(assigned.units[rows])
        if counted := options.count or options.trials:
            columns[counted] = to_arrow(counts)
        if options.trials:
            columns[options.metrics[0].name] = to_arrow(counts * values)
        return Batch(columns, len(rows), lambda row: batch.locate(int(rows[row])), batch.untyped)
