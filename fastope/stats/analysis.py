"""From a summary's sums to the results for each metric, ratio, segment and target."""

import math
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from fastope.accumulators.state import State, overall
from fastope.kinds.settings import Settings
from fastope.options.reporting import ReportOptions
from fastope.stats.breakdowns import Breakdown, periods_of, segments_of
from fastope.stats.columns import Column, by_name
from fastope.stats.guardrails import check_guardrails, guardrail
from fastope.stats.latest import veto
from fastope.stats.launch import best
from fastope.stats.outcomes import MetricOutcomes
from fastope.stats.peers import Peers
from fastope.stats.ranking import ranked
from fastope.stats.ratios import RatioOutcomes
from fastope.stats.results import Evaluation, MetricResult, RatioResult, results
from fastope.stats.sums import Sums
from fastope.stats.target import TargetAnalysis

_plain = str.__str__  # a name may come as NumPy's string or an enum's
Outcomes = MetricOutcomes | RatioOutcomes


@np.errstate(all="ignore")  # statistics compute for all segments, and then keep what is defined
def analyse(settings: Settings, state: State, options: ReportOptions) -> Evaluation:
    check_guardrails(settings, options.guardrail)
    if options.fresh:
        settings = replace(settings, targets=tuple(t | {"fresh": True} for t in settings.targets))
    return _Analysis(settings, state, options).evaluation()


class _Analysis:
    """Its dicts are by the name of a metric or a ratio."""

    def __init__(self, settings: Settings, state: State, options: ReportOptions) -> None:
        self._settings, self._options = settings, options
        self._names = [_plain(target["name"]) for target in settings.targets]
        self._total = overall(state) if settings.key_columns else state
        self._peers = list(map(Peers, self._sums(self._total, np.arange(1))))
        self._groups, in_groups = self._breakdown(segments_of(settings, state))
        self._periods, in_periods = self._breakdown(periods_of(settings, state))
        for found, are_periods in (in_periods, True), (in_groups, False):
            for whole, parts in zip(self._peers, zip(*found, strict=True), strict=False):
                whole.heed(parts, are_periods)
        self._whole = self._outcomes(self._peers)

    def evaluation(self) -> Evaluation:
        metrics, ratios = {}, {}
        for name, outcomes in self._whole.items():
            if isinstance(outcomes, MetricOutcomes):
                metrics[name] = self._metric(name, outcomes)
            else:
                ratios[name] = self._ratio(name, outcomes)
        reports = [*metrics.values(), *ratios.values()]
        for report in reports:
            report.baseline_is_target = self._settings.baseline is not None
            report.recommended, report.likely_best = best([report])
        return Evaluation(metrics, ratios, *best(reports))

    def _metric(self, name: str, outcomes: MetricOutcomes) -> MetricResult:
        common, ends = self._common(name), (outcomes.metric.low, outcomes.metric.high)
        analyses = dict(zip(self._names, outcomes.analyses, strict=True))
        return MetricResult(
            **common,
            range=[end if math.isfinite(end) else None for end in ends],
            **ranked(analyses, common["targets"], self._options.delta),
        )

    def _ratio(self, name: str, outcomes: RatioOutcomes) -> RatioResult:
        common, sign = self._common(name), 1 if outcomes.higher_is_better else -1
        values = {name: target.value for name, target in common["targets"].items()}
        numerator, denominator = map(_plain, self._settings.ratio[name])
        return RatioResult(
            **common,
            range=[None, None],
            ranking=sorted(
                values, key=lambda x: math.inf if values[x] is None else -sign * values[x]
            ),
            shared_bounds={},
            numerator=numerator,
            denominator=denominator,
        )

    def _common(self, name: str) -> dict[str, Any]:
        """The fields of a metric's result that a ratio's has in the same way."""
        outcomes, delta, notes = self._whole[name], self._options.delta, self._total.notes
        (logging,), (targets,) = self._columns(outcomes).values()
        margin, place = (self._options.guardrail or {}).get(name), self._settings.baseline
        for at, target in enumerate(targets.values()):
            if margin is not None and at != place:
                target.guardrail = guardrail(outcomes, at, margin, delta)
        baseline = None if place is None else self._names[place]
        veto(targets, self._periods[name], outcomes.higher_is_better, baseline, margin or 0.0)
        return {
            "rows": self._total.rows,
            "skipped": notes.skipped,
            "ignored": dict(sorted(notes.ignored.items())),
            "metric": name,
            "higher_is_better": outcomes.higher_is_better,
            "delta": delta,
            "baseline": baseline or "logger",
            "guardrail": margin,
            "assumption": self._settings.traits.assumption,
            "fitted": self._settings.fitted,
            "checks": outcomes.analyses[0].peers.checks,
            "logging": logging,
            "targets": targets,
            "groups": self._groups[name],
            "periods": self._periods[name],
        }

    def _breakdown(self, breakdown: Breakdown) -> tuple[dict[str, Column], list[list[Any]]]:
        """Also the checks' findings, by batch of segments and by metric."""
        groups: dict[str, Column] = defaultdict(list)
        findings = []
        for segments, columns in breakdown.batches():
            both = zip(self._sums(breakdown.state, segments), self._peers, strict=True)
            peers = [Peers(sums, whole, len(breakdown.order)) for sums, whole in both]
            findings.append([each.findings for each in peers])
            for name, outcomes in self._outcomes(peers).items():
                groups[name] += results(breakdown.kind, **columns, **self._columns(outcomes))
        return groups, findings

    def _sums(self, state: State, segments: np.ndarray) -> list[list[Sums]]:
        """By metric, then by target."""
        metrics, targets = range(len(self._settings.metric_names)), range(len(self._names))
        return [[Sums(self._settings, state, segments, m, t) for t in targets] for m in metrics]

    def _outcomes(self, by_metric: list[Peers]) -> dict[str, Outcomes]:
        options = self._options
        metrics = {
            _plain(name): MetricOutcomes([TargetAnalysis(x, options, peers) for x in peers.sums])
            for name, peers in zip(self._settings.metric_names, by_metric, strict=True)
        }
        ratios = {
            _plain(name): RatioOutcomes(name, metrics[above], metrics[below], options.delta)
            for name, (above, below) in self._settings.ratio.items()
        }
        return {**metrics, **ratios}

    def _columns(self, outcomes: Outcomes) -> dict[str, Column]:
        targets = by_name(dict(zip(self._names, outcomes.targets, strict=True)))
        return {"logging": outcomes.logger, "targets": targets}
