"""Every estimator, and the accumulators that it needs."""

from collections.abc import Callable
from operator import methodcaller
from typing import NamedTuple

import numpy as np

from fastope.accumulators.base import ACCUMULATORS, Accumulator
from fastope.accumulators.clusters import ClusterBuckets
from fastope.accumulators.moments import ModelMoments, RewardMoments, SkippedRows
from fastope.accumulators.overlap import LowOverlap
from fastope.accumulators.sketches import ModelSketch, RewardSketch
from fastope.accumulators.smoothing_terms import TERMS
from fastope.kinds.settings import Settings
from fastope.options.reporting import ReportOptions
from fastope.stats.columns import Absent, Column, by_name, numbers
from fastope.stats.estimates.normal import NormalIntervals
from fastope.stats.estimates.smoothing import SlotSmoothing, Smoothing
from fastope.stats.estimates.unsmoothed import Means
from fastope.stats.mean import Mean
from fastope.stats.reasons import NO_OVERLAP, NOT_SUMMED, OPEN_RANGE, first_reasons
from fastope.stats.results import Estimate, results

# For the diagnostics and standard errors that every report has.
_ALWAYS = RewardMoments, SkippedRows, ClusterBuckets, LowOverlap


class Estimator(NamedTuple):
    needs: tuple[type[Accumulator], ...]
    # None for one of `TERMS`, which comes from the sketches.
    mean: Callable[[Means], Mean] | None
    # It gets a normal interval if this statistic rests on enough rows; never, if it is biased.
    carrier: str | None = None
    divides_by_weight: bool = False

    @property
    def uses_model(self) -> bool:
        return ModelMoments in self.needs


def _exact(statistic: str) -> Callable[[Means], Mean]:
    return methodcaller("estimate", statistic)


def _smoothed(*needs: type[Accumulator]) -> dict[str, Estimator]:
    names = (name for name, term in TERMS.items() if term.uses_model == (ModelSketch in needs))
    return dict.fromkeys(names, Estimator(needs, None))


ESTIMATORS = {
    "ips": Estimator((RewardMoments,), _exact("ips"), "ips"),
    "snips": Estimator((RewardMoments,), _exact("snips"), "snips", divides_by_weight=True),
    **_smoothed(RewardSketch),
    "dm": Estimator((ModelMoments,), _exact("dm")),
    "dr": Estimator((ModelMoments,), _exact("dr"), "dr"),
    "sndr": Estimator((ModelMoments,), Means.sndr, "dr", divides_by_weight=True),
    **_smoothed(ModelMoments, ModelSketch),
}


def needed_accumulators(settings: Settings) -> list[Accumulator]:
    """Those that the named estimators need or, for a whole report, all that apply."""
    kinds = list(ACCUMULATORS.values())
    if settings.estimators:
        needs = {each for name in settings.estimators for each in ESTIMATORS[name].needs}
        kinds = [kind for kind in kinds if issubclass(kind, (*needs, *_ALWAYS))]
    return [each for each in (kind(settings) for kind in kinds) if each.applies()]


class Estimates:
    """The `estimates` of each entry."""

    def __init__(self, means: Means, normal: NormalIntervals, options: ReportOptions) -> None:
        self._means, self._sums, self._normal, self._options = means, means.sums, normal, options
        by_slot = means.sums.settings.traits.by_slot
        self.smoothing = SlotSmoothing(means) if by_slot else Smoothing(means)

    def all(self, absent: Absent) -> Column:
        sums = self._sums
        names = sums.settings.estimators or [
            name for name, each in ESTIMATORS.items() if sums.has_model or not each.uses_model
        ]
        return by_name({name: self._named(name, absent) for name in names})

    def _named(self, name: str, absent: Absent) -> Column:
        sums, estimator = self._sums, ESTIMATORS[name]
        if not (sums if estimator.mean else sums.by_slot).has(*estimator.needs):
            return absent.everywhere(name, NOT_SUMMED)
        if estimator.mean is None:
            return self._smoothed(name, absent)
        mean = estimator.mean(self._means)
        if not estimator.divides_by_weight:
            return self.with_ci(name, mean, estimator.carrier, absent)
        value, stderr = np.where(sums.overlaps, mean[:2], 0.0)
        mean = mean._replace(value=value, stderr=stderr)
        found = self.with_ci(name, mean, estimator.carrier, absent)
        undefined = first_reasons(sums.size, (~sums.overlaps, NO_OVERLAP))
        return absent.unless(name, undefined, found, "stderr", "ci")

    def with_ci(self, name: str, mean: Mean, carrier: str | None, absent: Absent) -> Column:
        return results(Estimate, **self._normal.with_ci(mean, carrier, absent, f"{name}."))

    def _smoothed(self, name: str, absent: Absent) -> Column:
        sums, options, term = self._sums, self._options, TERMS[name]
        if term.key == "gain" and not sums.metric.bounded:
            return absent.everywhere(name, OPEN_RANGE)
        if term.key == "propensity" and (why := sums.settings.traits.why_no_propensities):
            return absent.everywhere(name, why)
        if sums.settings.slate == "position" and sums.by_slot.metric.origin:
            return absent.everywhere(name, "Under the position model, the worst end must be 0.")
        if term.uses_model and sums.settings.slate == "additive":
            return absent.everywhere(name, "It needs a prediction for each slot.")
        given = options.parameters.get(name)
        parameter, mean = self.smoothing.estimate(name, given, options.selection, options.delta)
        why = "Its terms vary too little for the summary to measure."
        if sums.clustered and name not in sums.settings.fixed:
            why = "Under clusters, its parameter must be given before the log is read."
        if sums.settings.traits.by_slot:
            why = "It is summed slot by slot, and the slots of one list are not independent."
        columns = self._normal.with_stderr(mean, absent, f"{name}.", why)
        return results(Estimate, **columns, **{term.parameter: numbers(parameter)})
