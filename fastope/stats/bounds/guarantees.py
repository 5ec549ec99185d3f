"""Guaranteed intervals for a target's value, the logger's and the lift, or why there are none.

Each end has δ/2. With an open range, the lift is that of the capped metric.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastope.accumulators.bounds import FINE_BUCKETS, SIDES, FineBuckets
from fastope.accumulators.centred import ModelProducts
from fastope.events.options import MAX_COUNT, Metric
from fastope.logs.batch import EXCLUDED_BY_OUTCOME
from fastope.stats.bounds.betting import Game
from fastope.stats.bounds.by_cluster import ClusterBets
from fastope.stats.bounds.by_row import RowBets
from fastope.stats.bounds.centred import clipping_for
from fastope.stats.caching import cached_method
from fastope.stats.columns import Absent, Column, Interval, counts
from fastope.stats.estimates.caps import Capped
from fastope.stats.estimates.comparisons import Comparison
from fastope.stats.estimates.unsmoothed import Means
from fastope.stats.mean import Mean
from fastope.stats.reasons import (
    CROSSED,
    ESTIMATES_ONLY,
    FITTED,
    NOT_SUMMED,
    Reasons,
    Rule,
    first_reasons,
    unopposed,
)
from fastope.stats.sums import Sums

Bettor = RowBets | ClusterBets
_NO_RANGE = "It needs a range with at least one finite end."
_LOGGER_CROSSED = "Its ends cross, by chance or because an assumption is broken."
_WEIGHTED = "Under sampling weights a guarantee needs a limit on them: give --max-sampling-weight."
_NO_CAP = "For a list, the cap on each slot must be known beforehand."
_AFRESH = "If each row's action was drawn afresh, give --independent-draws."
# However many clusters there are, a bound by buckets stays about this far from its estimate.
_LEAST_RADIUS_BY_BUCKETS = 7 / FINE_BUCKETS


def why_no_guarantee(sums: Sums) -> Reasons:
    """What keeps the rows from being bets with known limits, if anything."""
    settings, by_cluster = sums.settings, sums.settings.events.bets_on_clusters
    sampled = sums.any_downsampled or settings.events.sampling_limit is not None
    return first_reasons(
        sums.size,
        (settings.estimators is not None, ESTIMATES_ONLY),
        (settings.fits_propensities, FITTED),
        (
            sums.notes.skipped_for_metric,
            "Rows were skipped for their metric or their count, which biases every result.",
        ),
        (
            EXCLUDED_BY_OUTCOME in sums.notes.ignored,
            "`where` chose rows by their action or reward, which biases every result.",
        ),
        (sampled and settings.events.sampling_limit is None, _WEIGHTED),
        (
            ((sums.skipped > 0) | (not sums.metric.bounded)) & (settings.traits.depth > 1),
            "Additive weights can be negative, so it needs every row and a finite range.",
        ),
        (
            sums.only_model_holds and not (sums.metric.bounded and sums.has(ModelProducts)),
            "Among groups of items it must rest on the reward model, which needs a finite range, "
            "a model fixed beforehand and, with clusters, --independent-draws.",
        ),
        (sampled and by_cluster, f"Downsampling hides the sizes of clusters. {_AFRESH}"),
        (
            (sums.skipped > 0) & by_cluster & (not (sums.is_whole_log and sums.has(FineBuckets))),
            f"The clusters of these skipped rows are not known. {_AFRESH}",
        ),
    )


def bettor_for(means: Means) -> Bettor:
    return (ClusterBets if means.sums.settings.events.bets_on_clusters else RowBets)(means)


class _End(NamedTuple):
    """One end of an interval: `start`, plus `unit` times a game's bound."""

    game: Game | None  # None where the range is open
    start: float
    unit: np.ndarray | float  # from there inwards
    least: float  # of the bound
    rounding: np.ndarray | float = 0.0  # what weights rounded in storage could add to the bound
    plain: Mean | None = None  # the estimate without the reward model, if the game uses one

    def at(self, delta: float) -> np.ndarray | float:
        if not (game := self.game):
            return self.start
        bound = game.bound(delta / 2)
        if game.without_model and self.plain:
            # A model that has seen these rows may pass every test. So it moves no end further in
            # than the normal one without it.
            normal = ((self.plain.ends(delta) - self.start) / self.unit).min(0)
            bound = np.fmin(bound, np.fmax(game.without_model.bound(delta / 2), normal))
        return self.start + self.unit * np.maximum(bound - self.rounding, self.least)


class _Bounds:
    """Both ends of one quantity, at any δ."""

    def __init__(self, metric: Metric, worst: _End, best: _End) -> None:
        self.worst, self.best = worst, best
        self._in_order = (worst, best) if metric.higher_is_better else (best, worst)
        self.limits = [end.start + end.unit * end.least for end in self._in_order]

    @cached_method
    def ends(self, delta: float) -> np.ndarray:
        """The low ones and the high ones, which may cross."""
        return np.array(np.broadcast_arrays(*(end.at(delta) for end in self._in_order)))


class Guarantee:
    """A guaranteed interval as it is reported, and at any smaller δ."""

    def __init__(self, bounds: _Bounds | None, reasons: Reasons, delta: float) -> None:
        self._bounds, self._reasons = bounds, reasons
        self.reported = self.at(delta)

    def at(self, delta: float) -> Interval:
        if self._bounds is None or all(self._reasons):
            return Interval.withheld(self._reasons)
        low, high = self._bounds.limits
        ends = self._bounds.ends(delta).clip(low, high) + 0.0  # so that no 0 has a sign
        return Interval.unless(self._reasons, ends)

    def value_column(self, metric: Metric, absent: Absent) -> Column:
        if not metric.bounded:
            rule = unopposed(self._reasons), "The range is open on that side."
            absent.note("interval end", first_reasons(len(self._reasons), rule))
        return self.reported.column(absent, "interval")


def logger_guarantee(sums: Sums, bettor: Bettor) -> Guarantee:
    """From the sums of a metric's first target."""
    metric, delta = sums.metric, sums.delta
    reasons = first_reasons(sums.size, why_no_guarantee(sums), _why_no_value(metric))
    if all(reasons):
        return Guarantee(None, reasons, delta)
    bounds = _Bounds(metric, *(_value_end(bettor, metric, "logger", side) for side in SIDES))
    crossed = np.greater(*bounds.ends(delta)), _LOGGER_CROSSED
    return Guarantee(bounds, first_reasons(sums.size, reasons, crossed), delta)


class TargetGuarantees:
    """For the `value` and the `lift` of a comparison. `failed` is from the checks.

    `broken` is from `why_no_guarantee`, and `doubts` are what the log says against the assumptions.
    """

    def __init__(self, comparison: Comparison, bettor: Bettor, failed: Reasons) -> None:
        self._comparison, self._bettor, self._sums = comparison, bettor, comparison.sums
        self._capped = comparison if isinstance(comparison, Capped) else None
        sums, delta = self._sums, self._sums.delta
        self.broken, why_no_value = why_no_guarantee(sums), _why_no_value(sums.metric)
        value = None if all(self.broken) or why_no_value else self._bounds(self._value_end)
        self._lift = None if all(self.broken) or self.why_no_lift else self._bounds(self._lift_end)
        self.crossed = np.zeros(sums.size, bool)
        for bounds in filter(None, (value, self._lift)):
            self.crossed |= np.greater(*bounds.ends(delta))
        self.crossed &= unopposed(first_reasons(sums.size, sums.why_seen, self.broken, failed))
        self.doubts = first_reasons(sums.size, failed, (self.crossed, CROSSED))
        reasons = first_reasons(sums.size, sums.why_seen, self.broken, self.doubts, why_no_value)
        self.value = Guarantee(value, reasons, delta)
        self.lift = Guarantee(self._lift, self.lift_reasons(self.why_no_lift), delta)

    def lift_reasons(self, last: Rule) -> Reasons:
        sums = self._sums
        seen = (each.sums.why_seen for each in self._comparison.policies)
        rules = (sums.is_baseline, "It is the baseline."), *seen, self.broken, self.doubts, last
        return first_reasons(sums.size, *rules)

    @cached_property
    def why_no_lift(self) -> str | None:
        """Beyond `why_no_guarantee`."""
        sums, remedy = self._sums, "Give --cap, or a --range with two finite ends."
        if sums.metric.bounded:
            return None
        if self._capped is None:
            return f"{_NO_CAP} {remedy}" if sums.settings.traits.by_slot else NOT_SUMMED
        if sums.settings.events.bets_on_clusters:
            return f"By clusters, the cap must be known beforehand. {remedy} {_AFRESH}"
        if sums.settings.baseline is not None and not clipping_for(sums, "lift"):
            return f"Between targets, an automatic cap needs a full log or --max-weight. {remedy}"
        return None

    def rows_needed(self, lift: np.ndarray, undecided: np.ndarray, absent: Absent) -> Column:
        """For a guaranteed verdict on a lift of this size, where there is none yet."""
        size, is_withheld = self._sums.size, ~unopposed(self.lift.reported.reasons)
        rows = np.full(size, np.inf)
        if self._lift and (undecided & ~is_withheld).any():
            rows = np.ceil(np.maximum(self._growth_needed(self._lift, lift), 1.0) * self._sums.n)
        reasons = first_reasons(
            size,
            (is_withheld, "The lift has no guaranteed interval."),
            (~undecided, "The lift's guaranteed interval already excludes 0."),
            (~(rows <= MAX_COUNT), "No number of such rows would decide so small a lift."),
        )
        return absent.unless("rows_needed", reasons, counts(np.where(rows <= MAX_COUNT, rows, 0)))

    def _growth_needed(self, bounds: _Bounds, lift: np.ndarray) -> np.ndarray:
        """How many times the rows would decide it, or inf if none would."""
        sums, weights = self._sums, self._comparison.headline.weights
        gain, delta = lift / bounds.worst.unit, sums.shared_delta / 2
        # Where the log may lack some of the target's weight, so would more rows.
        is_sound = ~weights.mean_is_off & (weights.unsupported_mass <= 1e-9)
        mean = np.where(is_sound, np.abs(gain), np.nan)
        games = filter(None, (bounds.worst.game, bounds.best.game))
        better, worse = (game.growth_needed(mean, delta) for game in games)
        least = _LEAST_RADIUS_BY_BUCKETS * sums.settings.events.bets_on_clusters
        return np.select([gain > least, gain < -least], [better, worse], np.inf)

    def _bounds(self, end: Callable[[str], _End]) -> _Bounds:
        return _Bounds(self._sums.metric, *map(end, SIDES))

    def _value_end(self, side: str) -> _End:
        end = _value_end(self._bettor, self._sums.metric, "value", side)
        plain = self._comparison.headline.of_form(False) if self._sums.has_model else None
        return end._replace(rounding=self._rounding(side, None), plain=plain)

    def _lift_end(self, side: str) -> _End:
        capped, sign = self._capped, 1 if side == "worst" else -1
        if capped and isinstance(self._bettor, RowBets):
            game = self._bettor.capped_game(capped, side)
            return _End(game, 0.0, sign * capped.unit, -1.0, self._rounding(side, capped))
        game, unit = self._bettor.game("lift", side), sign * self._sums.metric.unit
        plain = self._comparison.of_form(False) if game.without_model else None
        return _End(game, 0.0, unit, -1.0, self._rounding(side, None), plain)

    def _rounding(self, side: str, capped: Capped | None) -> np.ndarray | float:
        weights, metric = self._comparison.headline.weights, self._sums.metric
        if not weights.rounding.any():
            return 0.0
        if capped:
            distance = capped.baseline_gain - (side == "best")
        else:
            distance = (weights.means.mean("snips") - getattr(metric, side)) / metric.unit
        # A centred term lies about twice that far from its centre.
        return 2 * weights.rounding * np.nan_to_num(np.abs(distance))


def _value_end(bettor: Bettor, metric: Metric, name: str, side: str) -> _End:
    start, unit = getattr(metric, side), metric.unit if side == "worst" else -metric.unit
    return _End(bettor.game(name, side) if math.isfinite(start) else None, start, unit, 0.0)


def _why_no_value(metric: Metric) -> str | None:
    return _NO_RANGE if math.isinf(metric.low) and math.isinf(metric.high) else None
