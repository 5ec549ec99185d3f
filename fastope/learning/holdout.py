"""The hold-out certificate: what `evaluate` says of the rows that training never saw."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from fastope.evaluation import Summary, summarize
from fastope.folds.assignment import AssignedBatch, FoldAssigner
from fastope.folds.lists import ListBatch
from fastope.folds.splits import NumberedSplit
from fastope.learning.dataset import TRAINING, Role, logged_places
from fastope.learning.fit import Certificate
from fastope.learning.setup import Setup
from fastope.logs.arrays import take, to_arrow, to_lists
from fastope.logs.batch import Batch, FileId, Request, Split, SplitWrapper
from fastope.logs.log import Log
from fastope.logs.sizing import locator_among
from fastope.policies.base import Policy
from fastope.policies.lists import fill_slots, slot_draws

_UNIT = "(unit)"  # the column of the keys that decided the rows' folds
_POLICY = "(policy)"  # the target, and for lists its column
_ENTRIES_AT_ONCE = 2**22
_BOTH = ("certified", "certified_lift")
_NOTHING_HELD = "The log is so small that nothing was held out."
_UNLOGGED = (
    "The position model can only judge another order of the items that were shown, and the policy "
    "chooses among more. For a policy that reorders a list, name the action's column with "
    "--candidates. With propensities, use --slate independent."
)
_OPEN_END = "A certificate needs a finite worst end in --range."


def certify_on_holdout(setup: Setup, policy: Policy) -> Certificate:
    """A small hold-out can miss that a policy is worse, so the training rows get a say in that."""
    found = _certificate(setup, policy)
    if found.lift is None or found.certified_better or found.looks_worse:
        return found
    flattered: Any = _summarize(setup, policy, TRAINING).report().targets[_POLICY].lift
    doubted = replace(found, estimated_lift=flattered.value)
    if not doubted.looks_worse:
        return found
    warning = f"Even on its training rows, the policy's estimated lift is {flattered.value:+.3g}."
    return replace(doubted, warnings=[*found.warnings, warning])


def _certificate(setup: Setup, policy: Policy) -> Certificate:
    found = Certificate(setup.metric, setup.rows(Role.HOLDOUT))
    if not found.certifying_rows:
        return replace(found, absent=dict.fromkeys(_BOTH, _NOTHING_HELD))
    if _shows_unlogged_items(setup):
        return replace(found, absent=dict.fromkeys(_BOTH, _UNLOGGED))
    summary, delta = _summarize(setup, policy, (Role.HOLDOUT,)), setup.settings.delta
    report: Any = summary.report(delta=delta)
    target, why = report.targets[_POLICY], setup.why_uncertifiable
    found = replace(
        found,
        value=_estimate(target, with_ci=not why),
        lift=_estimate(target.lift, with_ci=not why),
        logging=_estimate(report.logging, with_ci=True),
        estimated_lift=target.lift.value,
        warnings=[f"On the hold-out: {text}" for text in target.warnings],
    )
    if why:
        return replace(found, absent=dict.fromkeys(_BOTH, why))
    # A certificate is one end of an interval, which has half of the interval's δ.
    return _with_worst_ends(found, summary.report(delta=2 * delta).targets[_POLICY])


def _estimate(result: Any, with_ci: bool) -> dict[str, Any]:
    return {"value": result.value, "stderr": result.stderr, "ci": result.ci if with_ci else None}


def _with_worst_ends(found: Certificate, target: Any) -> Certificate:
    worst, absent = 0 if found.metric.higher_is_better else 1, {}
    ends = [each and each[worst] for each in (target.interval, target.lift.interval)]
    for name, key, end in zip(_BOTH, ("interval", "lift.interval"), ends, strict=True):
        if end is None:
            absent[name] = target.absent.get(key, _OPEN_END)
    if (cap := target.cap) and (lift := cap.lift.interval):
        capped = {"value": cap.value, "share": cap.share, "certified_lift": lift[worst]}
        found = replace(found, cap=capped)
    return replace(found, certified=ends[0], certified_lift=ends[1], absent=absent)


def judge_in_sample(setup: Setup, policy: Policy, prior: Policy) -> tuple[float | None, str | None]:
    """For PAC-Bayes: the policy's estimated lift, and any reason why these rows guarantee nothing.

    The prior owes nothing to them, so it shows whether their propensities pass the checks. It is
    judged apart, since the policy favours their actions and would put them in doubt.
    """
    fitted: Any = _summarize(setup, policy, (Role.REST,)).report().targets[_POLICY]
    unfitted = _summarize(setup, prior, (Role.REST,)).report().targets[_POLICY]
    return fitted.lift.value, unfitted.absent.get("interval")


def _summarize(setup: Setup, policy: Policy, roles: tuple[Role, ...]) -> Summary:
    settings, log = setup.settings, setup.log
    # The rows have already been through `where` and `derive`.
    reading: dict[str, Any] = {**settings.reading, "where": None, "derive": None}
    if setup.stats.weighted:  # these rows may happen to have no weight but 1
        reading["weight"] = settings.events.weight
    if setup.copies.within_fold:
        reading |= {"cluster": _UNIT, "independent_draws": False}
    if slate := settings.slate:
        reading |= {"slate": slate.slate, "examination": slate.examination}
        reading["target_action" if slate.examination else "target"] = _POLICY
    else:
        reading["target"] = {_POLICY: policy}
    rows = _RoleLog(setup, policy, roles)
    return summarize(rows, threads=log.threads, executor=log.executor, **reading)


def _shows_unlogged_items(setup: Setup) -> bool:
    slate, stats, source = setup.settings.slate, setup.stats, setup.source
    if not (slate and slate.examination):
        return False
    if source.column:
        return stats.offers_more
    return len(source.catalogue or setup.actions or ()) > stats.shortest_list


class _RoleLog(Log):
    def __init__(self, setup: Setup, policy: Policy, roles: tuple[Role, ...]) -> None:
        self.name, self.portable, self.weight = setup.log.name, setup.log.portable, setup.log.weight
        self.defaults = setup.settings.defaults
        self._splits = [
            _RoleSplit(each, setup.assigner, policy, roles) for each in setup.log.numbered
        ]

    def splits(self) -> Iterable[Split]:
        return self._splits


@dataclass(frozen=True)
class _RoleSplit(SplitWrapper):
    inner: NumberedSplit
    assigner: FoldAssigner
    policy: Policy
    roles: tuple[Role, ...]

    def files(self) -> tuple[FileId, ...]:
        return ()

    def batches(self, request: Request) -> Iterator[Batch]:
        for assigned in self.assigner.assign(self.inner):
            # Skipped rows are skipped there too, where the bounds assume the worst of them.
            rows, values, counts = assigned.subset(*self.roles, with_skipped=True)
            if lists := assigned.lists:
                entries = self.policy.offsets(lists.inputs)[lists.slots.rows[rows]]
                cuts = np.flatnonzero(np.diff(entries // _ENTRIES_AT_ONCE)) + 1
                for held in np.split(rows, cuts) if rows.size else ():
                    yield self._list_batch(assigned, lists, held)
                continue
            for start in range(0, len(rows), request.batch_rows):
                some = slice(start, start + request.batch_rows)
                own = None if counts is None else counts[some]
                yield self._batch(assigned, rows[some], values[some], own)

    def _batch(
        self, assigned: AssignedBatch, rows: np.ndarray, values: np.ndarray, counts: Any
    ) -> Batch:
        options, made = self.assigner.options, {_UNIT: to_arrow(assigned.units[rows])}
        if counted := options.count or options.trials:
            made[counted] = to_arrow(counts)
        if options.trials:
            made[options.metrics[0].name] = to_arrow(counts * values)
        return _taken(assigned.events.batch, rows, made)

    def _list_batch(self, assigned: AssignedBatch, lists: ListBatch, held: np.ndarray) -> Batch:
        """The policy draws each list as it would in serving, and apart from the logged one.

        An item's chance of a slot has no closed form. But its chance given the drawn slots above
        has that mean, and so gives a row's term the mean that the bounds need.
        """
        positions = lists.slots.positions[held]
        tops, owners = held[positions == 0], np.cumsum(positions == 0) - 1
        rows = lists.slots.rows[tops]
        inputs = self.policy.with_candidates(lists.inputs.take(rows))
        assert inputs.candidates is not None
        assert self.assigner.slate is not None
        places = logged_places(assigned, held, self.policy)
        logged = np.where(places < 0, -1, inputs.candidates.offsets[owners] + places)
        chances, ranking = np.zeros(len(held)), np.zeros(len(held), np.int64)
        codes = np.append(inputs.candidates.codes, 0)
        draws = slot_draws(self.assigner.seed, positions.max() + 1, assigned.first + rows)
        for slot, (each, drawn) in enumerate(fill_slots(self.policy, inputs, draws)):
            here = positions == slot
            chances[here], ranking[here] = each[logged[here]], codes[drawn[owners[here]]]
        target = ranking if self.assigner.slate.examination else chances
        valid = None if lists.faults.bad is None else ~lists.faults.bad[rows][owners]
        column = to_lists(lists.slots.lengths[rows], to_arrow(target, valid))
        made = {_UNIT: to_arrow(assigned.units[tops]), _POLICY: column}
        return _taken(lists.faults.batch, rows, made)


def _taken(batch: Batch, rows: np.ndarray, made: dict[str, pa.Array]) -> Batch:
    columns = {name: take(column, rows) for name, column in batch.columns.items()}
    return Batch(columns | made, len(rows), locator_among(batch.locate, rows), batch.untyped)
