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
from fastope.stats.columns import Column, by_name, numbers
from fastope.stats.estimates.normal import NormalIntervals
from fastope.stats.estimates.smoothing import Smoothing
from fastope.stats.estimates.unsmoothed import Means
from fastope.stats.mean import Mean
from fastope.stats.reasons import NO_OVERLAP, NOT_SUMMED, OPEN_RANGE, first_reasons
from fastope.stats.results import Estimate, results
from fastope.stats.sums import Sums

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


def _smoothed(*needs: type[Accumulator]) -> dict[str, Estimator]:
    names = (name for name, term in TERMS.items() if term.uses_model == (ModelSketch in needs))
    return dict.fromkeys(names, Estimator(needs, None))


ESTIMATORS = {
    "ips": Estimator((RewardMoments,), methodcaller("estimate", "ips"), "ips"),
    "snips": Estimator(
        (RewardMoments,), methodcaller("estimate", "snips"), "snips", divides_by_weight=True
    ),
    **_smoothed(RewardSketch),
    "dm": Estimator((ModelMoments,), methodcaller("estimate", "dm")),
    "dr": Estimator((ModelMoments,), methodcaller("estimate", "dr"), "dr"),
    "sndr": Estimator((ModelMoments,), Means.sndr, "dr", divides_by_weight=True),
    **_smoothed(ModelMoments, ModelSketch),
}


def needed_accumulators(settings: Settings) -> list[Accumulator]:
    """Those that the named estimators need or, for a whole report, all that apply."""
    kinds = list(ACCUMULATORS.values())
    if settings.estimators:
        needs = {each for name in settings.estimators for each in ESTIMATORS[name].needs}
        needs |= {kind for kind in kinds if kind.companion in needs}
        kinds = [kind for kind in kinds if issubclass(kind, (*needs, *_ALWAYS))]
    needed = {kind: each for kind in kinds if (each := kind(settings)).applies()}
    for each in needed.values():
        each.with_companion = each.companion in needed
    return list(needed.values())


def estimates(means: Means, smoothing: Smoothing, normal: NormalIntervals) -> Column:
    """Those that were named, or all that apply."""
    names = means.sums.settings.estimators or [
        name for name, each in ESTIMATORS.items() if means.sums.has_model or not each.uses_model
    ]
    columns = {}
    for name in names:
        if why := _why_not(name, means.sums):
            columns[name] = normal.absent.everywhere(name, why)
        elif mean := ESTIMATORS[name].mean:
            columns[name] = _exact(name, mean(means), means.sums, normal)
        else:
            columns[name] = _with_parameter(name, smoothing, means.sums, normal)
    return by_name(columns)


def _why_not(name: str, sums: Sums) -> str | None:
    estimator, term, settings = ESTIMATORS[name], TERMS.get(name), sums.settings
    if not (sums.by_slot if term else sums).has(*estimator.needs):
        return NOT_SUMMED
    if not term:
        return None
    if term.key == "gain" and not sums.metric.bounded:
        return OPEN_RANGE
    if term.key == "propensity" and settings.traits.why_no_propensities:
        return settings.traits.why_no_propensities
    if settings.slate == "position" and sums.by_slot.metric.origin:
        return "Under the position model, the worst end must be 0."
    if term.uses_model and settings.slate == "additive":
        return "It needs a prediction for each slot."
    return None


def _exact(name: str, mean: Mean, sums: Sums, normal: NormalIntervals) -> Column:
    estimator, undefined = ESTIMATORS[name], first_reasons(sums.size)
    if estimator.divides_by_weight:
        undefined = first_reasons(sums.size, (~sums.overlaps, NO_OVERLAP))
        value, stderr = np.where(sums.overlaps, mean[:2], 0.0)
        mean = mean._replace(value=value, stderr=stderr)
    found = results(Estimate, **normal.with_ci(mean, estimator.carrier, f"{name}."))
    return normal.absent.unless(name, undefined, found, "stderr", "ci")


def _with_parameter(name: str, smoothing: Smoothing, sums: Sums, normal: NormalIntervals) -> Column:
    parameters, mean = smoothing.estimate(name)
    why = "Its terms vary too little for the summary to measure."
    if sums.clustered and name not in sums.settings.fixed:
        why = "Under clusters, its parameter must be given before the log is read."
    if sums.settings.traits.by_slot:
        why = "It is summed slot by slot, and the slots of one list are not independent."
    columns = normal.with_stderr(mean, f"{name}.", why)
    return results(Estimate, **columns, **{TERMS[name].parameter: numbers(parameters)})
