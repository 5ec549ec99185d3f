"""The hold-out certificate: `evaluate`'s own sums and bounds, on rows that training never saw."""

import math
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from fastope.accumulators.state import State, merged
from fastope.events.ids import Index, value_codes
from fastope.events.options import EventOptions
from fastope.folds.assignment import AssignedBatch, FoldAssigner, Role
from fastope.folds.splits import NumberedSplit
from fastope.learning.blocks import chance_of
from fastope.learning.fit import Certificate
from fastope.learning.setup import Setup
from fastope.logs.memory import require_frame
from fastope.options.evaluation import SummaryOptions
from fastope.options.reporting import ReportOptions
from fastope.policies.linear import Policy
from fastope.stats.intervals import WEIGHTED, Bounds, why_no_guarantee
from fastope.stats.reasons import CROSSED
from fastope.stats.sums import Sums
from fastope.stats.target import TargetAnalysis
from fastope.stats.warnings import weight_warnings
from fastope.summary.settings import make_settings
from fastope.summary.summarizer import Summarizer
from fastope.targets.columns import Probabilities

_PROBABILITIES_AT_ONCE = 2**20


def certify_on_holdout(setup: Setup, policy: Policy) -> tuple[Certificate, list[str]]:
    """Also gives the warnings of that evaluation."""
    events, delta = setup.events(Role.HOLDOUT), setup.settings.delta
    if not events:
        return Certificate(0, absent=_both("The log is so small that nothing was held out.")), []
    sums = _sums(setup, policy)
    with np.errstate(all="ignore"):
        report = TargetAnalysis(sums, ReportOptions(delta=delta))
        (logger,), (target,) = report.logger(), report.target()
    crossed = CROSSED if report.guarantees.crossed[0] else None
    # Asked of the whole log, since the hold-out may happen to have no weight but 1.
    undeclared = setup.stats.weighted and not sums.settings.events.max_sampling_weight
    weighted = WEIGHTED if undeclared else None
    if why := setup.why_uncertifiable or why_no_guarantee(sums)[0] or weighted or crossed:
        certificate = Certificate(events, absent=_both(why))
    else:
        certificate = _bounded(setup, report.guarantees.bounds)
    value, lift, logging = (
        {key: getattr(estimate, key) for key in ("value", "stderr", "ci")}
        for estimate in (target.estimates["ips"], target.lift, logger)
    )
    if setup.why_uncertifiable:
        value["ci"] = lift["ci"] = None
    found = [crossed] if crossed else []
    found += weight_warnings(sums, report.weights, [target.diagnostics])[0]
    warnings = [f"On the hold-out: {text}" for text in found]
    return replace(certificate, value=value, lift=lift, logging=logging), warnings


def _bounded(setup: Setup, bounds: Bounds) -> Certificate:
    metric, events = setup.settings.events.metrics[0], setup.events(Role.HOLDOUT)
    if not math.isfinite(metric.worst):
        return Certificate(
            events, absent=_both("A certificate needs a finite worst end in --range.")
        )
    names = ("value", "lift") if metric.bounded else ("value",)
    with np.errstate(all="ignore"):
        worst = {name: bounds.end(name, "worst", setup.settings.delta).item() for name in names}
    value = min(max(worst["value"], metric.low), metric.high)
    if not metric.bounded:
        why = "A certified lift needs a range with two finite ends."
        return Certificate(events, value, absent={"certified_lift": why})
    width = abs(metric.unit)
    return Certificate(events, value, min(max(worst["lift"], -width), width))


def _both(why: str) -> dict[str, str]:
    return dict.fromkeys(("certified", "certified_lift"), why)


def _sums(setup: Setup, policy: Policy) -> Sums:
    """Of a scalar log that holds the held-out events and the policy's chance of each."""
    logged = setup.settings.events
    options = EventOptions(
        (replace(logged.metrics[0], name="metric"),),
        count="count" if logged.count or logged.trials else None,
        exact_rewards=True,
        weight="weight" if setup.stats.weighted or logged.max_sampling_weight else None,
        max_sampling_weight=logged.max_sampling_weight,
        weight_is_optional=True,
        cluster=logged.cluster and "cluster",
        independent_draws=logged.independent_draws,
        on_invalid=logged.on_invalid,
    )
    target = Probabilities("policy", "target")
    settings = make_settings(options, [target.identity()], SummaryOptions(), {})
    work = partial(_summarize, setup.assigner, policy, Summarizer(settings, [target]))
    return Sums(settings, setup.parts.fold(work, merged, "Certifying"), np.arange(1), 0, 0)


def _summarize(
    assigner: FoldAssigner, policy: Policy, summarizer: Summarizer, part: NumberedSplit
) -> State:
    state, index = State(), Index(value_codes(policy.actions))
    for assigned in assigner.assign(part):
        frame = require_frame(_held_out(assigned, policy, index))
        if frame.rows:
            batches = frame.batches(summarizer.request, "the hold-out", range(frame.rows))
            state = merged(state, *chain.from_iterable(map(summarizer.summarize, batches)))
    return state


def _held_out(assigned: AssignedBatch, policy: Policy, index: Index) -> dict[str, np.ndarray]:
    events, (rows, values, count) = (
        assigned.events,
        assigned.subset(Role.HOLDOUT, with_skipped=True),
    )
    pieces = np.array_split(rows, 1 + len(rows) * len(policy.actions) // _PROBABILITIES_AT_ONCE)
    chances = [
        chance_of(
            index.find(events.action[some]), policy.row_probabilities(assigned.contexts, some)
        )
        for some in pieces
    ]
    columns = {"metric": values, "target": np.concatenate(chances), "count": count}
    by_row = {"propensity": events.propensity, "weight": events.weight, "cluster": events.cluster}
    columns |= {name: array[rows] for name, array in by_row.items() if array is not None}
    if (
        events.faults.bad is not None
    ):  # skipped there too, where the bounds assume the worst of them
        columns["target"] = np.where(events.faults.bad[rows], np.nan, np.concatenate(chances))
    return {name: array for name, array in columns.items() if array is not None}
