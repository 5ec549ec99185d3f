"""From a summary's sums to the results for each metric, ratio, segment and target."""

import math
from collections import defaultdict
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fastope.accumulators.state import State, overall
from fastope.kinds.settings import Settings
from fastope.options.reporting import ReportOptions
from fastope.stats.bounds.guarantees import bettor_for
from fastope.stats.breakdowns import Breakdown, periods_of, segments_of
from fastope.stats.checks import Findings
from fastope.stats.columns import Column, by_name
from fastope.stats.estimates.tails import has_long_tail
from fastope.stats.estimates.unsmoothed import Means
from fastope.stats.estimates.weights import Weights
from fastope.stats.guardrails import check_guardrails, set_guardrails
from fastope.stats.launch import best, ranked, veto
from fastope.stats.ratios import LoggerRatio, TargetRatio
from fastope.stats.results import Evaluation, MetricResult, RatioResult, results
from fastope.stats.sums import Batch, Sums
from fastope.stats.target import LoggerAnalysis, TargetAnalysis

_plain = str.__str__  # a name may come as NumPy's string or an enum's
_ENTRIES_AT_ONCE = 256


@np.errstate(all="ignore")  # statistics compute for all entries, and then keep what is defined
def analyse(settings: Settings, state: State, options: ReportOptions) -> Evaluation:
    check_guardrails(settings, options.guardrail)
    if options.fresh:
        settings = replace(settings, targets=tuple(t | {"fresh": True} for t in settings.targets))
    return _Analysis(settings, state, options).evaluation()


class _Outcomes(NamedTuple):
    """Of a metric or a ratio in a batch of segments: the logger's, and each group of targets'."""

    logger: Any
    groups: list[Any]

    @property
    def baseline(self) -> Any:
        """For the next group. A baseline target is the first, and has none."""
        if self.logger.sums.settings.baseline is None:
            return self.logger
        return next(iter(self.groups), None)

    def by_name(self, columns: list[Column]) -> Column:
        """From a column for each group, to a dict of all targets for each segment."""
        found: dict[int, Column] = {}
        for group, column in zip(self.groups, columns, strict=True):
            found |= group.sums.by_target(column)
        targets = self.logger.sums.settings.targets
        return by_name({_plain(target["name"]): found[at] for at, target in enumerate(targets)})

    @property
    def columns(self) -> dict[str, Column]:
        targets = self.by_name([group.results for group in self.groups])
        return {"logging": self.logger.results, "targets": targets}


class _Metric:
    """One metric in a batch of segments. Its checks come first, since other batches heed them."""

    def __init__(
        self,
        batch: Batch,
        metric: int,
        groups: list[tuple[int, ...]],
        whole: Findings | None = None,
    ) -> None:
        self._weights = cache(lambda targets: Weights(Means(Sums(batch, metric, targets))))
        self._groups = list(map(self._weights, groups))
        self.findings = Findings(self._groups, whole)

    def outcomes(self, options: ReportOptions) -> _Outcomes:
        first, bettor = self._weights((0,)), cache(bettor_for)  # it has the logger's sums too
        long_tail = np.zeros(first.means.sums.size, bool)
        if not first.means.sums.settings.estimators:
            long_tail = has_long_tail(first.means.sums.by_slot)
        found = _Outcomes(LoggerAnalysis(first, bettor(first.means), long_tail, options.delta), [])
        for weights in self._groups:
            sums = weights.means.sums
            doubts = self.findings.of(sums), sums.for_each_target(long_tail)
            analysis = TargetAnalysis(
                weights, bettor(weights.means), found.baseline, *doubts, options
            )
            found.groups.append(analysis)
        return found


def _ratio(name: str, above: _Outcomes, below: _Outcomes, delta: float) -> _Outcomes:
    found = _Outcomes(LoggerRatio(name, above.logger, below.logger, delta), [])
    for parts in zip(above.groups, below.groups, strict=True):
        found.groups.append(TargetRatio(name, *parts, found.baseline, delta))
    return found


class _Analysis:
    """Its dicts are by the name of a metric or a ratio."""

    def __init__(self, settings: Settings, state: State, options: ReportOptions) -> None:
        self._settings, self._options = settings, options
        self._total = overall(state) if settings.key_columns else state
        batch = Batch.of_whole_log(settings, self._total)
        self._like_targets = batch.like_targets()
        self._metrics = {
            _plain(name): _Metric(batch, at, self._like_targets)
            for at, name in enumerate(settings.metric_names)
        }
        self._groups, in_groups = self._breakdown(segments_of(settings, state))
        self._periods, in_periods = self._breakdown(periods_of(settings, state))
        for name, metric in self._metrics.items():
            metric.findings.heed(in_periods[name], are_periods=True)
            metric.findings.heed(in_groups[name], are_periods=False)

    def evaluation(self) -> Evaluation:
        metrics, ratios = {}, {}
        for name, outcomes in self._outcomes(self._metrics).items():
            if name in self._metrics:
                metrics[name] = self._metric_result(name, outcomes)
            else:
                ratios[name] = self._ratio_result(name, outcomes)
        reports = [*metrics.values(), *ratios.values()]
        for report in reports:
            report.baseline_is_target = self._settings.baseline is not None
            report.recommended, report.likely_best = best([report])
        return Evaluation(metrics, ratios, *best(reports))

    def _breakdown(
        self, breakdown: Breakdown
    ) -> tuple[dict[str, Column], dict[str, list[Findings]]]:
        """Its results, and the checks' findings in each batch."""
        groups, findings = defaultdict[str, Column](list), defaultdict(list)
        size = max(_ENTRIES_AT_ONCE // max(map(len, self._like_targets)), 1)
        for segments, columns in breakdown.batches(size):
            batch = Batch(
                self._settings, breakdown.state, segments, self._total, len(breakdown.order)
            )
            metrics = {}
            for at, (name, whole) in enumerate(self._metrics.items()):
                metrics[name] = _Metric(batch, at, self._like_targets, whole.findings)
                findings[name].append(metrics[name].findings)
            for name, outcomes in self._outcomes(metrics).items():
                groups[name] += results(breakdown.kind, **columns, **outcomes.columns)
        return groups, findings

    def _outcomes(self, metrics: dict[str, _Metric]) -> dict[str, _Outcomes]:
        found = {name: metric.outcomes(self._options) for name, metric in metrics.items()}
        for name, (above, below) in self._settings.ratio.items():
            found[_plain(name)] = _ratio(name, found[above], found[below], self._options.delta)
        return found

    def _metric_result(self, name: str, outcomes: _Outcomes) -> MetricResult:
        (bounds,) = outcomes.by_name([group.shared_bounds() for group in outcomes.groups])
        metric = outcomes.logger.sums.metric
        return MetricResult(
            **self._common(name, outcomes, bounds),
            range=[end if math.isfinite(end) else None for end in (metric.low, metric.high)],
        )

    def _ratio_result(self, name: str, outcomes: _Outcomes) -> RatioResult:
        numerator, denominator = map(_plain, self._settings.ratio[name])
        common = self._common(name, outcomes, {})
        return RatioResult(
            **common, range=[None, None], numerator=numerator, denominator=denominator
        )

    def _common(self, name: str, outcomes: _Outcomes, bounds: dict[str, Any]) -> dict[str, Any]:
        """The fields of a metric's result that a ratio's has in the same way."""
        settings, delta, notes = self._settings, self._options.delta, self._total.notes
        metric, margin = outcomes.logger.sums.metric, (self._options.guardrail or {}).get(name)
        (logging,), (targets,) = outcomes.columns.values()
        if margin is not None:
            for group in outcomes.groups:
                set_guardrails(group, margin, delta)
        baseline = None if settings.baseline is None else list(targets)[settings.baseline]
        higher_is_better = bool(metric.higher_is_better)
        veto(targets, self._periods[name], higher_is_better, baseline, margin or 0.0)
        return {
            "rows": self._total.rows,
            "skipped": notes.skipped,
            "ignored": dict(sorted(notes.ignored.items())),
            "metric": name,
            "higher_is_better": higher_is_better,
            "delta": delta,
            "baseline": baseline or "logger",
            "guardrail": margin,
            "assumption": settings.traits.assumption,
            "fitted": settings.fitted,
            "checks": self._metrics[metric.name].findings.checks,
            "logging": logging,
            "targets": targets,
            "ranking": ranked(targets, bounds, higher_is_better),
            "shared_bounds": bounds,
            "groups": self._groups[name],
            "periods": self._periods[name],
        }
