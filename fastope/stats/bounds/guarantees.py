"""Guaranteed intervals for a target's value, the logger's and the lift, or why there are none.

Each end has δ/2. With an open range, the lift is that of the capped metric.
"""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from fastope.accumulators.bounds import FINE_BUCKETS, SIDES, FineBuckets
from fastope.accumulators.centred import ModelProducts
from fastope.events.options import MAX_COUNT, Metric
from fastope.logs.batch import EXCLUDED_BY_OUTCOME
from fastope.stats.bounds.by_cluster import ClusterBets
from fastope.stats.bounds.by_row import RowBets
from fastope.stats.bounds.centred import clipping_for
from fastope.stats.bounds.games import Game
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


def bettor_for(means: Means) -> Bettor:
    return (ClusterBets if means.sums.settings.events.bets_on_clusters else RowBets)(means)


class _Bounds:
    """Both ends of one quantity, at any δ. Each is its `start` moved inwards by a game's bound."""

    def __init__(
        self,
        game: Callable[[str], Game],
        metric: Metric,
        lift_width: np.ndarray | float | None = None,
        plain: Callable[[], Mean] | None = None,
        rounding: dict[str, np.ndarray] | None = None,
    ) -> None:
        """`plain` gives the estimate without a reward model. `rounding` is by side."""
        self._sides = SIDES if metric.higher_is_better else SIDES[::-1]  # low, high
        self._plain, self._rounding = plain, rounding or {}
        self.width: Any
        self.limits: tuple[Any, Any]
        if lift_width is None:
            self.width, self._least = abs(metric.unit), 0.0
            self._starts = self.limits = metric.low, metric.high
        else:
            self.width, self._least = lift_width, -1.0
            self._starts, self.limits = (0.0, 0.0), (-lift_width, lift_width)
        finite = (
            side for side, at in zip(self._sides, self._starts, strict=True) if math.isfinite(at)
        )
        self.games = {side: game(side) for side in finite}

    @cached_method
    def ends(self, delta: float) -> np.ndarray:
        return np.array(np.broadcast_arrays(self._end(0, delta), self._end(1, delta)))

    def _end(self, at: int, delta: float) -> np.ndarray | float:
        side, start, unit = self._sides[at], self._starts[at], (1, -1)[at] * self.width
        if not (game := self.games.get(side)):
            return start
        bound = game.bound(delta / 2)
        if game.without_model and self._plain:
            # A model that has seen these rows may pass every test. So it moves no end further in
            # than the normal one without it.
            normal = (self._plain().ends(delta)[at] - start) / unit
            bound = np.fmin(bound, np.fmax(game.without_model.bound(delta / 2), normal))
        return start + unit * np.maximum(bound - self._rounding.get(side, 0.0), self._least)


class Guarantee:
    """A guaranteed interval as it is reported, and at any smaller δ."""

    def __init__(self, bounds: _Bounds | None, reasons: Reasons, delta: float) -> None:
        self._bounds, self._reasons = bounds, reasons
        self.reported = self.at(delta)

    def at(self, delta: float) -> Interval:
        if self._bounds is None or all(self._reasons):
            return Interval.withheld(self._reasons)
        ends = self._bounds.ends(delta).clip(*self._bounds.limits) + 0.0  # so that no 0 has a sign
        return Interval.unless(self._reasons, ends)

    def value_column(self, metric: Metric, absent: Absent) -> Column:
        if not metric.bounded:
            rule = unopposed(self._reasons), "The range is open on that side."
            absent.note("interval end", first_reasons(len(self._reasons), rule))
        return self.reported.column(absent, "interval")


def logger_guarantee(sums: Sums, bettor: Bettor, delta: float) -> Guarantee:
    """From the sums of a metric's first target."""
    reasons = first_reasons(sums.size, why_no_guarantee(sums), _why_no_value(sums.metric))
    if all(reasons):
        return Guarantee(None, reasons, delta)
    bounds = _Bounds(partial(bettor.game, "logger"), sums.metric)
    crossed = np.greater(*bounds.ends(delta)), _LOGGER_CROSSED
    return Guarantee(bounds, first_reasons(sums.size, reasons, crossed), delta)


class TargetGuarantees:
    """For the `value` and the `lift`. `failed` is from the checks."""

    def __init__(
        self,
        comparison: Comparison,
        capped: Capped | None,
        bettor: Bettor,
        failed: Reasons,
        delta: float,
    ) -> None:
        self._comparison, self._capped, self._bettor, self._delta = (
            comparison,
            capped,
            bettor,
            delta,
        )
        sums = self._sums = comparison.sums
        self.broken, why_no_value = why_no_guarantee(sums), _why_no_value(sums.metric)
        value = None if all(self.broken) or why_no_value else self._value_bounds()
        self._lift = None if all(self.broken) or self.why_no_lift else self._lift_bounds()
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
        gain, delta = np.abs(lift) / bounds.width, self._delta / sums.comparisons / 2
        # Where the log may lack some of the target's weight, so would more rows.
        is_sound = ~weights.mean_is_off & (weights.unsupported_mass <= 1e-9)
        mean = np.where(is_sound, gain, np.nan)
        better, worse = (bounds.games[side].growth_needed(mean, delta) for side in SIDES)
        least = _LEAST_RADIUS_BY_BUCKETS * sums.settings.events.bets_on_clusters
        times = np.where(lift * sums.metric.unit > 0, better, worse)
        return np.where((gain < least) | (gain == 0), np.inf, times)

    def _value_bounds(self) -> _Bounds:
        game, plain = partial(self._bettor.game, "value"), self._comparison.headline.of_form
        return _Bounds(game, self._sums.metric, None, partial(plain, False), self._rounding(None))

    def _lift_bounds(self) -> _Bounds:
        metric, capped, bettor = self._sums.metric, self._capped, self._bettor
        game, width = partial(bettor.game, "lift"), abs(metric.unit)
        if capped and isinstance(bettor, RowBets):
            game, width = partial(bettor.capped_game, capped), np.abs(capped.unit)
        plain = partial(self._comparison.of_form, False)
        return _Bounds(game, metric, width, plain, self._rounding(capped))

    def _rounding(self, capped: Capped | None) -> dict[str, np.ndarray]:
        """By side, what weights that were rounded in storage could add to a bound."""
        weights, metric = self._comparison.headline.weights, self._sums.metric
        if not weights.rounding.any():
            return {}
        if capped:
            distances = capped.baseline_gain, capped.baseline_gain - 1
        else:
            value = weights.means.mean("snips")
            distances = (value - metric.worst) / metric.unit, (value - metric.best) / metric.unit
        # A centred term lies about twice that far from its centre.
        charges = 2 * weights.rounding * np.nan_to_num(np.abs(distances))
        return dict(zip(SIDES, charges, strict=True))


def _why_no_value(metric: Metric) -> str | None:
    return _NO_RANGE if math.isinf(metric.low) and math.isinf(metric.high) else None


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
