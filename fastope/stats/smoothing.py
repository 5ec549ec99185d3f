"""The estimators that trade bias for variance, at any value of their parameter."""

import math
from typing import NamedTuple

import numpy as np

from fastope.kernels import layout
from fastope.stats import panels
from fastope.stats.estimate import Estimate, quantile
from fastope.stats.means import Means
from fastope.summary.terms import TERMS, Term

SELECTIONS = ("mse", "slope")
# A sketch gives a mean square to 5e-9, so a smaller share of it is no variance that we can see.
_RESOLUTION = 2e-8
_TIE = 1e-9
_STEP_FAMILIES = (layout.STEPS, layout.MODEL_STEPS)


class Curve(NamedTuple):
    """In the metric's units. A standard error, for independent rows, is NaN where unknown."""

    parameters: np.ndarray
    values: np.ndarray
    stderrs: np.ndarray


class Smoothing:
    def __init__(self, means: Means) -> None:
        self._means, self._sums = means, means.sums
        self._quadratures: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self._grids: dict[str, Curve] = {}

    def estimate(
        self, name: str, given: float | None, selection: str, delta: float
    ) -> tuple[float, Estimate]:
        """The parameter used, and the estimate there."""
        term, n = TERMS[name], self._sums.n
        if given is not None and given == self._sums.settings.fixed.get(name):
            return given, self._from_buckets(name)
        if given is None and isinstance(term.default, np.ndarray):
            curve = self.grid(name)
            reference = self._means.mean(layout.DR) if term.uses_model else curve.values[0]
            reach = quantile(delta)
            at = _by_slope(curve, reach) if selection == "slope" else _by_mse(curve, reference)
            at = at if n >= 2 else 0
        else:
            value = term.default(n) if given is None and callable(term.default) else given
            curve, at = self._curve(term, np.array([value])), 0
        parameter, value, stderr = (float(column[at]) for column in curve)
        unknown = math.isnan(stderr) or self._sums.clustered
        return parameter, Estimate(value, None if unknown else stderr)

    def grid(self, name: str) -> Curve:
        """Over the values that the parameter is chosen from, the least smoothing first."""
        if name not in self._grids:
            self._grids[name] = self._curve(TERMS[name], np.asarray(TERMS[name].default))
        return self._grids[name]

    def _curve(self, term: Term, parameters: np.ndarray) -> Curve:
        sums, means = self._sums, self._means
        if term.family in _STEP_FAMILIES:
            parameters, totals = self._step_totals(term, parameters)
        else:
            totals = self._smooth_totals(term, parameters)
        first, second, cross, paired = totals
        cross = cross if sums.downsampled else first
        mean = first / sums.mass
        of_mass = sums.records[layout.LOGGER + 1].mass
        squares = second - mean * (2 * cross - mean * of_mass)
        if term.uses_model:
            model, record = means.mean(layout.DM), sums.records[layout.DM + 1]
            drift = record.x_sum + record.mass * (record.x_pivot - model)
            squares += means.squares(layout.DM) + 2 * (paired - model * cross - mean * drift)
        origin, unit = self._scale(term)
        seen = (squares > _RESOLUTION * second) | (second == 0)
        errors = np.sqrt(np.maximum(squares, 0)) * (means.stderr(unit**2) or math.nan)
        return Curve(parameters, origin + unit * mean, np.where(seen, errors, math.nan))

    def _scale(self, term: Term) -> tuple[float, float]:
        if term.uses_model:
            return self._means.mean(layout.DM), 1.0
        return self._sums.metric.origin, self._sums.metric.unit

    def _smooth_totals(self, term: Term, parameters: np.ndarray) -> np.ndarray:
        """The four sums of a family, for each parameter."""
        keys, weights = self._quadrature(term.family)
        factors = term.factor(keys, parameters[:, None])
        # einsum stays off BLAS, whose threads would spin beside ours.
        totals = np.einsum("ij,kj->ki", factors, weights)
        totals[layout.SECOND] = np.einsum("ij,j->i", factors * factors, weights[layout.SECOND])
        return totals

    def _quadrature(self, family: int) -> tuple[np.ndarray, np.ndarray]:
        if family not in self._quadratures:
            present, lanes = self._sums.aligned(*range(family, family + 4))
            keys, weights = panels.nodes(present), panels.node_weights(lanes).reshape(4, -1)
            if family in (layout.WEIGHT, layout.MODEL_WEIGHT):
                keys = panels.weights_of_keys(keys)
            if family == layout.GAIN:
                weighted = layout.CROSS if self._sums.downsampled else layout.FIRST
                weights[layout.SECOND] = weights[weighted]
            self._quadratures[family] = keys, weights
        return self._quadratures[family]

    def _step_totals(self, term: Term, taus: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Sums are exact unless τ cuts through a step that holds rows: then it moves to an edge."""
        steps, lanes = self._sums.channel(term.family)
        low, high = panels.STEP_EDGES[steps - 1], panels.STEP_EDGES[steps]
        high = np.minimum(high, np.maximum(self._sums.tallies[layout.MAX_WEIGHT], low))
        taus = taus.copy()
        for at, step in zip(
            *np.nonzero((low < taus[:, None]) & (taus[:, None] < high)), strict=True
        ):
            nearer_low = taus[at] - low[step] < high[step] - taus[at]
            taus[at] = low[step] if nearer_low else high[step]
        under = ((high <= taus[:, None]) & (low < taus[:, None])).astype(np.float64)
        below, above = under @ lanes[:, 4:], (1 - under) @ lanes[:, :4]
        if term.uses_model:
            return taus, below.T
        clipped = below[:, 1:] + above[:, 1:] * taus[:, None] ** [1, 2, 1]
        return taus, np.vstack([clipped.T, np.zeros(taus.size)])

    def _from_buckets(self, name: str) -> Estimate:
        buckets = self._means.buckets
        assert buckets
        totals, (origin, unit) = buckets.smoothed(name), self._scale(TERMS[name])
        value = origin + unit * float(totals.sum()) / self._sums.mass
        if TERMS[name].uses_model:
            totals = totals + buckets[layout.BUCKET_MODEL]
        return buckets.estimate(value, unit * buckets.influence(totals))


def _by_mse(curve: Curve, reference: float) -> int:
    """The first of the least squared bias, measured from `reference`, plus variance."""
    errors = np.hypot(curve.values - reference, np.nan_to_num(curve.stderrs))
    rounding = 1e-13 * abs(reference)
    return int(np.argmax(errors <= errors.min() * (1 + _TIE) + rounding))


def _by_slope(curve: Curve, reach: float) -> int:
    """SLOPE (Su, Srinath and Krishnamurthy, 2020): smooth for as long as all intervals meet.

    An interval is the estimate ± twice its normal radius, made to shrink with more smoothing.
    """
    radii = 2 * reach * np.maximum.accumulate(np.nan_to_num(curve.stderrs)[::-1])[::-1]
    lows = np.maximum.accumulate(curve.values - radii)
    last = int((lows <= np.minimum.accumulate(curve.values + radii)).sum()) - 1
    same = np.abs(curve.values - curve.values[last]) <= _TIE * radii[last]
    return int(np.argmax(same & (radii <= radii[last] * (1 + _TIE))))
