"""From a summary's sums to the results for each metric, ratio, segment and target."""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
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
from fastope.stats.results import Evaluation, Group, MetricResult, Period, RatioResult, results
from fastope.stats.sums import Batch, Sums
from fastope.stats.target import LoggerAnalysis, TargetAnalysis

_plain = str.__str__  # a name may come as NumPy's string or an enum's
_ENTRIES_AT_ONCE = 256


@np.errstate(all="ignore")  # statistics compute for all entries, and then keep what is defined
def analyse(settings: Settings, state: State, options: ReportOptions) -> Evaluation:
    check_guardrails(settings, options.guardrail)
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

    def __init__(self, batch: Batch, metric: int, whole: Findings | None = None) -> None:
        self._weights = cache(lambda targets: Weights(Means(Sums(batch, metric, targets))))
        self._groups = list(map(self._weights, batch.like_targets()))
        self.findings = Findings(self._groups, whole)

    def outcomes(self) -> _Outcomes:
        first, bettor = self._weights((0,)), cache(bettor_for)  # it has the logger's sums too
        long_tail = has_long_tail(first.means.sums.by_slot)
        found = _Outcomes(LoggerAnalysis(first, bettor(first.means), long_tail), [])
        for weights in self._groups:
            means, sums = weights.means, weights.means.sums
            doubts = self.findings.of(sums), sums.for_each_target(long_tail)
            found.groups.append(TargetAnalysis(weights, bettor(means), found.baseline, *doubts))
        return found


class _Analysis:
    """Its dicts are by the name of a metric or a ratio."""

    def __init__(self, settings: Settings, state: State, options: ReportOptions) -> None:
        total = overall(state) if settings.key_columns else state
        self._settings, self._whole = settings, Batch(settings, options, total, np.arange(1), total)
        names = map(_plain, settings.metric_names)
        self._metrics = {name: _Metric(self._whole, at) for at, name in enumerate(names)}
        self._findings: dict[tuple[str, type[Group]], list[Findings]] = defaultdict(list)
        self._groups = self._breakdown(segments_of(settings, state))
        self._periods = self._breakdown(periods_of(settings, state))
        for name, metric in self._metrics.items():
            metric.findings.heed(self._findings[name, Period], are_periods=True)
            metric.findings.heed(self._findings[name, Group], are_periods=False)

    def evaluation(self) -> Evaluation:
        outcomes = self._outcomes(self._metrics)
        reports = {name: self._result(name, each) for name, each in outcomes.items()}
        metrics = {name: reports[name] for name in self._metrics}
        ratios = {name: each for name, each in reports.items() if isinstance(each, RatioResult)}
        return Evaluation(metrics, ratios, *best(list(reports.values())))

    def _breakdown(self, breakdown: Breakdown) -> dict[str, Column]:
        groups: dict[str, Column] = defaultdict(list)
        every = self._whole._replace(state=breakdown.state, sharing=len(breakdown.order))
        size = max(_ENTRIES_AT_ONCE // len(self._settings.targets), 1)
        for segments, columns in breakdown.batches(size):
            metrics = {}
            for at, (name, whole) in enumerate(self._metrics.items()):
                metrics[name] = _Metric(every._replace(segments=segments), at, whole.findings)
                self._findings[name, breakdown.kind].append(metrics[name].findings)
            for name, outcomes in self._outcomes(metrics).items():
                groups[name] += results(breakdown.kind, **columns, **outcomes.columns)
        return groups

    def _outcomes(self, metrics: dict[str, _Metric]) -> dict[str, _Outcomes]:
        found = {name: metric.outcomes() for name, metric in metrics.items()}
        for name, parts in self._settings.ratio.items():
            above, below = (found[part] for part in parts)
            ratio = _Outcomes(LoggerRatio(name, above.logger, below.logger), [])
            for both in zip(above.groups, below.groups, strict=True):
                ratio.groups.append(TargetRatio(name, *both, ratio.baseline))
            found[_plain(name)] = ratio
        return found

    def _result(self, name: str, outcomes: _Outcomes) -> MetricResult:
        (settings, options, total, *_), metric = self._whole, outcomes.logger.sums.metric
        (logging,), (targets,) = outcomes.columns.values()
        if (margin := (options.guardrail or {}).get(name)) is not None:
            for group in outcomes.groups:
                set_guardrails(group, margin)
        baseline = None if settings.baseline is None else list(targets)[settings.baseline]
        veto(targets, self._periods[name], metric.higher_is_better, baseline, margin or 0.0)
        kind: Callable[..., MetricResult] = MetricResult
        if parts := settings.ratio.get(name):
            kind = partial(RatioResult, numerator=_plain(parts[0]), denominator=_plain(parts[1]))
            bounds, ends = {}, [math.inf, math.inf]
        else:
            (bounds,) = outcomes.by_name([group.shared_bounds() for group in outcomes.groups])
            ends = [metric.low, metric.high]
        report = kind(
            rows=total.rows,
            skipped=total.notes.skipped,
            ignored=dict(sorted(total.notes.ignored.items())),
            metric=name,
            higher_is_better=bool(metric.higher_is_better),
            range=[end if math.isfinite(end) else None for end in ends],
            delta=options.delta,
            baseline=baseline or "logger",
            guardrail=margin,
            assumption=settings.traits.assumption,
            fitted=settings.fitted,
            checks=self._metrics[metric.name].findings.checks,
            logging=logging,
            targets=targets,
            ranking=ranked(targets, bounds, metric.higher_is_better),
            shared_bounds=bounds,
            groups=self._groups[name],
            periods=self._periods[name],
        )
        report.baseline_is_target = baseline is not None
        report.recommended, report.likely_best = best([report])
        return report
