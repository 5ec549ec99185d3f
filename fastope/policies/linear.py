"""Policies with a row of weights for each action, which play the highest noisy score."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from fastope.errors import InputError
from fastope.events.arrays import frozen
from fastope.features.columns import MAX_FEATURES, FeatureColumn
from fastope.features.encoding import Encoding, blocks
from fastope.features.inputs import Candidates, CandidateSource, Inputs
from fastope.kernels.choice import NEVER, Grid, fill_probabilities
from fastope.kernels.scores import Features, Offered, score_actions, score_categories
from fastope.kernels.softmax import exponentiate, pick_odds, spread_odds
from fastope.logs.arrays import pooled
from fastope.options.checks import number
from fastope.policies import noise
from fastope.policies.archive import Arrays, Saved
from fastope.policies.base import MAX_POLICY_ACTIONS, ActionId, Policy
from fastope.policies.blas import serial_blas
from fastope.policies.fingerprint import TrainingHistory

MAX_PARAMETERS = 2**22
_LARGEST = 1e12  # of a mean, of σ and of 1/σ


class LinearPolicy(Policy):
    """Scores are `mean @ features`, for features of unit length.

    `mean` is (actions, features). `actions` names its rows, and is 0, 1, … unless given. `explore`
    is the share of uniform play.
    """

    max_sigma: ClassVar[float] = _LARGEST

    def __init__(
        self,
        mean: Any,
        sigma: float = 1.0,
        *,
        actions: Iterable[ActionId] | None = None,
        explore: float = 0.0,
        encoding: Encoding | None = None,
        source: CandidateSource | None = None,
        history: TrainingHistory | None = None,
    ) -> None:
        self.mean = checked_weights(mean)
        self.sigma = number("sigma", sigma, 1 / _LARGEST, self.max_sigma)
        self.takes_any_columns = encoding is None
        encoding = encoding or Encoding((FeatureColumn("context", "list", self.mean.shape[1]),))
        ids: Any = range(len(self.mean)) if actions is None else actions
        super().__init__(encoding, actions=ids, source=source, explore=explore, history=history)
        if self.mean.shape != (shape := (len(self.actions), encoding.width)):
            raise InputError(f"mean is {self.mean.shape}, but (actions, features) is {shape}.")

    def __repr__(self) -> str:
        actions, features = self.mean.shape
        return f"<{type(self).__name__} of {actions:,} actions and {features:,} features>"

    @classmethod
    def integration(cls, actions: int, sigma: float, *, fine: bool) -> tuple[Grid | None, float]:
        """The noise's grid, if it needs one, and the unit in which it takes scores."""
        raise NotImplementedError

    def model(self) -> Saved:
        return {"sigma": self.sigma}, {"mean": self.mean}

    @classmethod
    def from_model(cls, header: dict[str, Any], arrays: Arrays, **common: Any) -> Self:
        return cls(arrays["mean"], header["sigma"], **common)

    def with_mean(self, mean: np.ndarray, sigma: float | None = None) -> Self:
        return self.changed(mean=checked_weights(mean), sigma=sigma or self.sigma)

    def encoded(self, inputs: Inputs, dtype: Any = np.float64) -> tuple[Features, Offered | None]:
        """The inputs as kernels take them."""
        features = self.encoding.compact(inputs.contexts, inputs.rows, dtype)
        if (listed := inputs.candidates) is None:
            return features, None
        return features, Offered(listed.offsets, self.action_index.find(listed.codes).astype("i4"))

    def scores(self, inputs: Inputs) -> np.ndarray:
        assert inputs.candidates is not None
        scores = np.empty(len(inputs.candidates.codes))
        score_actions(*self.encoded(inputs), self._weights, scores)
        return scores

    def batch_probabilities(self, inputs: Inputs) -> np.ndarray:
        if inputs.candidates is not None:
            return super().batch_probabilities(inputs)
        out = pooled((inputs.rows, len(self.mean)))
        for rows, odds, totals in self._odds_by_block(inputs):
            spread_odds(odds, totals, self.explore, out[rows])
        return out.ravel()

    def probabilities_at(self, inputs: Inputs, places: np.ndarray) -> np.ndarray:
        out, places = pooled(inputs.rows), frozen(places, np.int64)
        for rows, odds, totals in self._odds_by_block(inputs):
            pick_odds(odds, totals, self.explore, places[rows], out[rows])
        return out

    def _odds_by_block(self, inputs: Inputs) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Of all actions, as (actions, rows) so that loops vectorise, and each row's total."""
        actions, first = len(self.mean), self.encoding.one_hot_width
        with serial_blas():
            for rows in blocks(inputs.rows, max(actions, self.encoding.compact_width)):
                categories, numbers = self.encoding.block(inputs.contexts, rows)
                scores = pooled((actions, len(categories)))
                np.matmul(self._weights[:, first:], numbers, scores)
                if first:
                    score_categories(categories, numbers[-1], self._weights, scores)
                yield rows, *self._odds(scores)

    def _odds(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        odds = self._integrated(scores.T).T.copy()
        return odds, odds.sum(axis=0)

    def _choose(self, scores: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
        playable = np.flatnonzero(scores > -np.inf)  # no more in a row than there are actions
        rows = np.searchsorted(offsets, playable, "right") - 1
        places = np.arange(len(rows)) - np.searchsorted(rows, rows)
        padded = np.full((len(offsets) - 1, places.max(initial=0) + 1), NEVER)
        padded[rows, places] = scores[playable]
        odds = self._integrated(padded)
        out[:] = 0.0
        out[playable] = odds[rows, places] / odds.sum(axis=1)[rows]

    def _integrated(self, scores: np.ndarray) -> np.ndarray:
        """Probabilities, (rows, actions), whose sums are 1 but for the quadrature's error."""
        grid, unit = self.integration(len(self.mean), self.sigma, fine=True)
        chances = pooled(scores.shape)
        fill_probabilities(np.divide(scores, unit, order="C"), grid, chances)
        return chances

    def _request_scores(self, context: Any, offered: Candidates | None) -> np.ndarray:
        features = self.encoding.row(*self._row_reader.read(context))
        if offered is None:
            return self._weights.dot(features)
        places = self.action_index.find(offered.codes)
        return np.where(places < 0, -np.inf, self._weights.take(places, axis=0).dot(features))

    @cached_property
    def _weights(self) -> np.ndarray:
        return frozen(self.mean[:, self.encoding.order])

    def _context_columns(self, given: Sequence[str]) -> tuple[FeatureColumn, ...]:
        if not self.takes_any_columns:
            return super()._context_columns(given)
        width = self.mean.shape[1]
        if len(given) <= 1:
            return (FeatureColumn(given[0] if given else "context", "list", width),)
        if len(given) != width:
            raise InputError(
                f"The policy takes {width} features: name one list column, or {width} plain ones."
            )
        return tuple(FeatureColumn(name, "number") for name in given)

    def _digested(self) -> tuple[list[Any], tuple[np.ndarray, ...]]:
        """Saved summaries hold digests, so this cannot change."""
        return [self.family, self.sigma, self.actions, self.mean.shape], (self.mean,)


class GaussianPolicy(LinearPolicy):
    """Each score gets N(0, σ²) noise, as if the weights were drawn from N(mean, σ² I)."""

    family = "gaussian"

    @classmethod
    def integration(cls, actions: int, sigma: float, *, fine: bool) -> tuple[Grid, float]:
        return noise.gaussian_grid(actions, fine=fine), sigma


class MixedLogitPolicy(LinearPolicy):
    """The softmax of the scores, averaged over weights drawn from N(mean, σ² I)."""

    family = "mixed-logit"
    max_sigma = noise.MAX_MIXED_SIGMA

    @classmethod
    def integration(cls, actions: int, sigma: float, *, fine: bool) -> tuple[Grid, float]:
        return noise.mixed_logit_grid(actions, sigma, fine=fine), 1.0


class SoftmaxPolicy(LinearPolicy):
    """The softmax of the scores. `sigma` counts only when this is a prior, as its spread."""

    family = "softmax"
    _choose = Policy._choose

    @classmethod
    def integration(cls, actions: int, sigma: float, *, fine: bool) -> tuple[None, float]:
        return None, 1.0

    def _odds(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        exponentiate(scores, totals := pooled(scores.shape[1]))
        return scores, totals


FAMILIES = {kind.family: kind for kind in (GaussianPolicy, MixedLogitPolicy, SoftmaxPolicy)}


def require_size(actions: int, features: int) -> None:
    if (
        actions > MAX_POLICY_ACTIONS
        or features > MAX_FEATURES
        or actions * features > MAX_PARAMETERS
    ):
        raise InputError(
            f"A policy of {actions:,} actions and {features:,} features is too large. The limits "
            f"are {MAX_POLICY_ACTIONS:,} actions, {MAX_FEATURES:,} features and "
            f"{MAX_PARAMETERS:,} for their product."
        )


def checked_weights(given: Any) -> np.ndarray:
    try:
        mean = np.array(given, np.float64)
    except (TypeError, ValueError):
        mean = np.empty(0)
    if mean.ndim != 2 or not mean.size:
        raise InputError("A policy's mean is a matrix of numbers, (actions, features).")
    require_size(*mean.shape)
    if not (np.abs(mean) <= _LARGEST).all():
        raise InputError(f"A policy's mean must be finite, and within ±{_LARGEST:g}.")
    return frozen(mean)
