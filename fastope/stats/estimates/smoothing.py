"""The estimators that trade bias for variance, at any value of their parameter."""

from typing import Any, NamedTuple

import numpy as np

from fastope.accumulators.sketches import ModelSketch
from fastope.accumulators.smoothing_terms import TERMS, Term, ThresholdTerm
from fastope.accumulators.stores import Sketch
from fastope.kernels.layout import BIN_BITS, CROSS, FIRST, LANES, PAIRED, SECOND
from fastope.stats import bins
from fastope.stats.caching import cached_method
from fastope.stats.estimates.unsmoothed import Means
from fastope.stats.mean import Mean, normal_quantile

# A sketch gives a mean square to 5e-9, so a smaller share of it is no variance that we can see.
_RESOLUTION = 2e-8
_TIE = 1e-9


class Curve(NamedTuple):
    """By parameter and entry, in the metric's units. Standard errors are for independent rows."""

    parameters: np.ndarray
    values: np.ndarray
    stderrs: np.ndarray  # 0 where not known
    known: np.ndarray


class Smoothing:
    """Where a list's slots are weighted one by one, they are smoothed one by one too."""

    def __init__(self, means: Means) -> None:
        self._of_rows, self._sums = means, means.sums.by_slot
        self._means = means if self._sums is means.sums else Means(self._sums)
        self._per_root = self._means.stderr(np.ones(means.sums.size))  # of a sum of squares
        self._downsampled = bool(self._sums.downsampled.any())

    def estimate(self, name: str) -> tuple[np.ndarray, Mean]:
        """The parameters that are given or chosen, and the estimates there."""
        term, sums = TERMS[name], self._sums
        given = sums.batch.options.parameters.get(name)
        if given is not None and given == sums.settings.fixed.get(name):
            return np.full(sums.size, given), self._from_buckets(name)
        if given is None and isinstance(term.default, np.ndarray):
            curve = self._grid(name)
            at: Any = self._chosen(term, curve), np.arange(sums.size)
        else:
            rule = term.default if given is None and callable(term.default) else lambda _: given
            curve = self._curve(term, np.array([list(map(rule, sums.n.tolist()))], np.float64))
            at = 0
        parameters, *mean = self._as_reported(Curve(*(part[at] for part in curve)))
        return parameters, Mean(*mean)

    def curve(self, name: str) -> Curve:
        """Over the values that the parameter is chosen from, the least smoothing first."""
        return self._as_reported(self._grid(name))

    def _as_reported(self, curve: Curve) -> Curve:
        """The rows of a cluster are not independent, nor are the slots of a list."""
        rows, slots = self._of_rows, self._means
        if rows is slots:
            return curve._replace(known=curve.known & (not rows.sums.clustered))
        # A list's lift is the sum of its slots' lifts, under every model.
        length = slots.sums.weighted_n / rows.sums.weighted_n
        values = rows.mean("logger") + length * (curve.values - slots.mean("logger"))
        return curve._replace(values=values, known=curve.known & False)

    @cached_method
    def _grid(self, name: str) -> Curve:
        return self._curve(TERMS[name], np.asarray(TERMS[name].default)[:, None])

    def _chosen(self, term: Term, curve: Curve) -> np.ndarray:
        if self._sums.batch.options.selection == "slope":
            at = _by_slope(curve, normal_quantile(self._sums.delta))
        else:
            at = _by_mse(curve, self._means.mean("dr") if term.uses_model else curve.values[0])
        return at * self._means.has_stderr

    def _curve(self, term: Term, parameters: np.ndarray) -> Curve:
        """`parameters` is a column for all entries, or a row with one for each."""
        sums, means = self._sums, self._means
        if isinstance(term, ThresholdTerm):
            parameters, totals = self._step_totals(term, parameters)
        else:
            totals = self._smooth_totals(term, parameters)
            parameters = parameters.repeat(sums.size // parameters.shape[1], 1)
        first = cross = totals[FIRST]
        if self._downsampled:
            cross = np.where(sums.downsampled, totals[CROSS], first)
        mean, second = first / sums.weighted_n, totals[SECOND]
        squares = second - mean * (2 * cross - mean * sums.squared_n)
        if term.uses_model:
            model, own = means.mean("dm"), means.record("dm variance")
            drift = own.x_sum + own.total * (own.x_pivot - model)
            together = totals[PAIRED] - model * cross - mean * drift
            squares += means.squares("dm") + 2 * together
        origin, unit = self._scale(term)
        known = ((squares > _RESOLUTION * second) | (second == 0)) & means.has_stderr
        spread = np.sqrt(np.maximum(squares, 0.0))  # `second` underflows sooner than the rest
        stderrs = np.where(known, spread * (abs(unit) * self._per_root), 0.0)
        return Curve(parameters, origin + unit * mean, stderrs, known)

    def _scale(self, term: Term) -> tuple[np.ndarray | float, float]:
        if term.uses_model:
            return self._means.mean("dm"), 1.0
        return self._sums.metric.origin, self._sums.metric.unit

    def _smooth_totals(self, term: Term, parameters: np.ndarray) -> list[np.ndarray]:
        """The sums of a family that are in use."""
        keys, weights = self._quadrature(term.key, term.uses_model)
        factors = term.factor(keys, parameters[..., None])
        totals = [bins.integrals(factors, own) for at, own in enumerate(weights) if at != SECOND]
        totals.insert(SECOND, bins.integrals(np.square(factors, out=factors), weights[SECOND]))
        return totals

    @cached_method
    def _quadrature(self, key: str, uses_model: bool) -> tuple[np.ndarray, np.ndarray]:
        channels = 4 if uses_model else 2 + self._downsampled
        present, moments = self._sketch(uses_model).aligned(key, channels)
        keys, weights = bins.nodes(present), bins.node_weights(moments)
        if key == "weight":
            keys = bins.weights_of_keys(keys)
        if key == "gain":  # the last sum is CROSS if any entry needs it
            weights[SECOND] = np.where(self._sums.downsampled[:, None], weights[-1], weights[FIRST])
        return keys, weights

    def _sketch(self, uses_model: bool) -> Sketch:
        return self._sums[ModelSketch.cells] if uses_model else self._sums.sketch

    def _step_totals(
        self, term: ThresholdTerm, taus: np.ndarray
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """Sums are exact unless τ cuts through a step that holds rows: then it moves to an edge."""
        sums, step = self._sums, bins.STEP_EDGES.searchsorted(taus)
        owners, steps, moments = self._sketch(term.uses_model).channel(term.key)
        keys, firsts = owners << BIN_BITS | steps, np.arange(sums.size) << BIN_BITS
        low, high = bins.STEP_EDGES[step - 1], bins.STEP_EDGES[step]
        high = np.minimum(high, np.maximum(sums.maxima["weight"], low))
        before, after = keys.searchsorted([firsts + step, firsts + step + 1])
        cuts = (after > before) & (taus < high)
        cuts[cuts] = moments[before[cuts]].any(-1)
        taus = np.where(cuts, np.where(taus - low < high - taus, low, high), taus)
        under = np.where((high <= taus) & (low < taus), after, before)  # where cells under τ end
        pieces = _pieces(moments, np.vstack([keys.searchsorted(firsts), under[::-1]]))
        below, above = pieces[4:, :-1].cumsum(1)[:, ::-1], pieces[:4, :0:-1].cumsum(1)
        if not term.uses_model:  # the first lane counts rows
            below, above = below[1:], above[1:]
        beyond = term.beyond(taus)
        factors = np.array([beyond, beyond**2, beyond, beyond])[: len(above)]
        return taus, list(below + above * factors)

    def _from_buckets(self, name: str) -> Mean:
        buckets = self._means.buckets
        assert buckets
        totals, (origin, unit) = buckets.smoothed(name), self._scale(TERMS[name])
        value = origin + unit * buckets.sum(totals) / self._sums.weighted_n
        if TERMS[name].uses_model:
            totals = totals + buckets["dm"]
        return buckets.estimate(value, unit * buckets.influence(totals))


def _pieces(moments: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Sums by lane, piece and entry. A piece of the cells ends where the next one starts."""
    flat, sums = starts.T.ravel(), np.zeros((starts.size, LANES))
    filled = flat < np.append(flat[1:], len(moments))
    sums[filled] = np.add.reduceat(moments, flat[filled])
    return sums.reshape(-1, len(starts), LANES).T


def _by_mse(curve: Curve, reference: np.ndarray) -> np.ndarray:
    """The first of the least squared bias, measured from `reference`, plus variance."""
    errors = np.hypot(curve.values - reference, curve.stderrs)
    rounding = 1e-13 * abs(reference)
    return (errors <= errors.min(0) * (1 + _TIE) + rounding).argmax(0)


def _by_slope(curve: Curve, half_width: float) -> np.ndarray:
    """SLOPE (Su, Srinath and Krishnamurthy, 2020): smooth for as long as all intervals meet.

    An interval is the estimate ± twice its normal radius, made to shrink with more smoothing.
    """
    radii = 2 * half_width * np.maximum.accumulate(curve.stderrs[::-1])[::-1]
    lows = np.maximum.accumulate(curve.values - radii)
    last = (lows <= np.minimum.accumulate(curve.values + radii)).sum(0) - 1, np.arange(len(lows.T))
    same = np.abs(curve.values - curve.values[last]) <= _TIE * radii[last]
    return (same & (radii <= radii[last] * (1 + _TIE))).argmax(0)
