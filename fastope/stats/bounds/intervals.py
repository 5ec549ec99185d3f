"""Guaranteed intervals for a target's value, the logger's, and the lift. Each end has δ/2."""

import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastope.accumulators.bounds import FINE_BUCKETS, SIDES, FineBuckets
from fastope.accumulators.centred import CapProducts, ModelProducts
from fastope.events.options import Metric
from fastope.logs.batch import EXCLUDED_BY_OUTCOME
from fastope.stats.bounds.betting import Bets
from fastope.stats.bounds.by_row import ClusterBets, RowBets
from fastope.stats.bounds.games import Game
from fastope.stats.estimates.caps import Capped
from fastope.stats.estimates.comparisons import Comparison
from fastope.stats.reasons import FITTED, NOT_SUMMED, Reasons, first_reasons
from fastope.stats.sums import Sums

_WEIGHTED = "Under sampling weights a guarantee needs a limit on them: give --max-sampling-weight."
_NO_CAP = "For a list, the cap on each slot must be known beforehand."
_AFRESH = "If each row's action was drawn afresh, give --independent-draws."
# However many clusters there are, a bound by buckets stays about this far from its estimate.
_LEAST_RADIUS_BY_BUCKETS = 7 / FINE_BUCKETS


class Interval(NamedTuple):
    """In the metric's units. An end is infinite where the range is open."""

    worst: np.ndarray
    best: np.ndarray

    def crosses(self, metric: Metric) -> np.ndarray:
        return (self.best - self.worst) * metric.unit < 0


def why_no_guarantee(sums: Sums) -> Reasons:
    """What keeps the rows from being bets with known limits, if anything."""
    settings, by_cluster = sums.settings, sums.settings.events.bets_on_clusters
    sampled = sums.any_downsampled or settings.events.sampling_limit is not None
    return first_reasons(
        sums.size,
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


class Bounds:
    """The names are "value", "lift", and for a metric's first target "logger". With an open range,
    the lift is that of the capped metric. Once an interval is known, it is quick at any other δ.
    """

    def __init__(self, comparison: Comparison) -> None:
        self._comparison, self._sums = comparison, comparison.sums
        self._weights = comparison.headline.weights
        self._metric = self._sums.metric
        self._games: dict[tuple[str, str], Game] = {}

    @cached_property
    def capped(self) -> Capped | None:
        """None if the range is bounded, or if the summary lacks the sums."""
        return (
            None if self._metric.bounded or not self._sums.has(CapProducts) else Capped(self._sums)
        )

    @cached_property
    def why_no_lift(self) -> str | None:
        """Beyond `why_no_guarantee`."""
        remedy = "Give --cap, or a --range with two finite ends."
        if self._metric.bounded:
            return None
        if self.capped is None:
            return f"{_NO_CAP} {remedy}" if self._sums.settings.traits.by_slot else NOT_SUMMED
        if not isinstance(self._terms, RowBets):
            return f"By clusters, the cap must be known beforehand. {remedy} {_AFRESH}"
        if self._sums.settings.baseline is not None and not self._terms.clipping("lift"):
            return f"Between targets, an automatic cap needs a full log or --max-weight. {remedy}"
        return None

    def interval(self, name: str, delta: float) -> Interval:
        return Interval(*(self.end(name, side, delta / 2) for side in SIDES))

    def end(self, name: str, side: str, delta: float) -> np.ndarray:
        """The "worst" or the "best" end, which has all of this δ."""
        sign = 1 if side == "worst" else -1
        if name == "lift":
            return sign * self._lift_unit * np.maximum(self._bound(name, side, delta), -1.0)
        if math.isinf(end := getattr(self._metric, side)):
            return np.full(self._sums.size, end)
        return end + sign * self._metric.unit * np.maximum(self._bound(name, side, delta), 0.0)

    def rows_needed(self, lift: np.ndarray, delta: float, is_sound: np.ndarray) -> np.ndarray:
        """About how many rows would decide a lift of this size, or inf if none would.

        Unless `is_sound`, the log may lack some of the target's weight, and so would more rows.
        """
        gain = lift / self._lift_unit
        mean = np.where(is_sound, np.abs(gain), np.nan)
        better, worse = (self._game("lift", side).growth_needed(mean, delta / 2) for side in SIDES)
        hopeless = self._sums.settings.events.bets_on_clusters & (
            np.abs(gain) < _LEAST_RADIUS_BY_BUCKETS
        )
        times = np.where(hopeless | (gain == 0), np.inf, np.where(gain > 0, better, worse))
        return np.ceil(np.maximum(times, 1.0) * self._sums.n)

    def _bound(self, name: str, side: str, delta: float) -> np.ndarray:
        """In gains, less what weights that were rounded in storage could add to it."""
        game, metric = self._game(name, side), self._metric
        bound = game.bound(delta)
        if game.without_model:
            # A model that has seen these rows may pass every test. So it moves no end further in
            # than the normal one without it.
            plain = replace(game, bets=Bets(*(each[: game.without_model] for each in game.bets)))
            bound = np.fmin(bound, np.fmax(plain.bound(delta), self._normal_end(name, side, delta)))
        if name == "logger" or not self._weights.rounding.any():
            return bound
        if name == "lift" and self.capped:
            distance = np.abs(self.capped.baseline_gain - (side == "best"))
        else:
            distance = np.abs(
                (self._weights.means.mean("snips") - getattr(metric, side)) / metric.unit
            )
        # A centred term lies about twice that far from its centre.
        return bound - 2 * self._weights.rounding * np.nan_to_num(distance)

    def _normal_end(self, name: str, side: str, delta: float) -> np.ndarray:
        comparison, unit = self._comparison, self._metric.unit * (1 if side == "worst" else -1)
        mean = (comparison if name == "lift" else comparison.headline).of_form(False)
        start = 0.0 if name == "lift" else getattr(self._metric, side)
        return (mean.value - start) / unit - mean.half_width(2 * delta) / abs(unit)

    @property
    def _lift_unit(self) -> np.ndarray | float:
        return self.capped.unit if self.capped else self._metric.unit

    @cached_property
    def _terms(self) -> RowBets | ClusterBets:
        return (ClusterBets if self._sums.settings.events.bets_on_clusters else RowBets)(self._sums)

    def _game(self, name: str, side: str) -> Game:
        if (name, side) not in self._games:
            if name == "lift" and self.capped and isinstance(self._terms, RowBets):
                self._games[name, side] = self._terms.capped_game(self.capped, side)
            else:
                self._games[name, side] = self._terms.game(name, side)
        return self._games[name, side]
