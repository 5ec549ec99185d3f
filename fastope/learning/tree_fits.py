"""The two ways to fit a policy's trees. Each starts from a shrunk effect for every id."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit

from fastope.events.probabilities import softmax
from fastope.learning.setup import Setup
from fastope.learning.tree_samples import LoggedRows, TreeSample, most_rows, read_sample
from fastope.models.boosting import LEAVES, fit_trees
from fastope.models.forest import Forest, flat_forest, mean_forest
from fastope.parallel.pool import thread_count
from fastope.policies.trees import TreePolicy

REWARD_MODEL = "reward-model"

_FEW_ACTIONS = 32  # so many get trees of their own
_PILOT_ROUNDS = 60
_SHRINKAGES = (math.inf, *2.0 ** np.arange(16))
_MORE_ROUNDS = 1.15  # once the validation rows are fitted too
_REFITS = ((12, 127), (16, 255))  # leaves and bins
_ON_WEIGHTS = {"num_leaves": 16, "learning_rate": 0.2, "lambda_l2": 5}


class Tuned(NamedTuple):
    policy: TreePolicy
    refit: Callable[[], TreePolicy]  # to the validation rows too
    rows: int
    objective: str


class TreeRewardModel:
    """Logistic if the reward has two values, and otherwise by least squares."""

    def __init__(self, setup: Setup, blank: TreePolicy, sample: TreeSample) -> None:
        outcomes = sample.outcomes
        self.blank, self.held, self.places = blank, outcomes.validation, sample.places
        self.matrix, labels = sample.matrix, outcomes.gain - outcomes.gain.min()
        labels /= labels.max()
        mean = np.average(labels, weights=outcomes.events * outcomes.weight)
        self.weights = _event_weights(outcomes, labels - mean)
        self.is_logistic = bool(np.isin(labels, (0, 1)).all())
        if not self.is_logistic:
            labels = (labels - mean) / math.sqrt(np.average((labels - mean) ** 2, 0, self.weights))
        self.labels = labels
        self.start = logit(np.clip(mean, 1e-12, 1 - 1e-12)) if self.is_logistic else 0.0
        objective = "binary" if self.is_logistic else "regression"
        self.boost = partial(
            _boost, setup, blank, self.matrix, labels, self.weights, objective=objective
        )

    def tuned(self) -> Tuned:
        """Thresholds at random suit smooth rewards, and the best thresholds suit steps."""
        effects, final_effects = self._effects()
        offsets = self._offsets(effects)
        stopping = {"validation": self.held} if self.held.any() else {"rounds": _PILOT_ROUNDS}
        forests = {
            at_random: self.boost(offsets=offsets, extra_trees=at_random, **stopping)
            for at_random in (False, True)
        }
        at_random = min(forests, key=lambda each: self._loss(forests[each], offsets))
        policy = self.blank.changed(forest=forests[at_random], effects=effects)
        refit = partial(self._averaged, policy, final_effects, at_random)
        return Tuned(policy, refit, len(self.labels), REWARD_MODEL)

    def _averaged(self, tuned: TreePolicy, effects: np.ndarray, at_random: bool) -> TreePolicy:
        """With forests of larger trees, which need fewer rounds and make other errors."""
        refits = [
            self.boost(
                offsets=self._offsets(effects),
                extra_trees=at_random,
                rounds=math.ceil(_MORE_ROUNDS * tuned.forest.rounds * (LEAVES / leaves) ** 0.75),
                num_leaves=leaves,
                max_bin=bins,
            )
            for leaves, bins in _REFITS
        ]
        effects = np.mean([tuned.effects, *[effects] * len(refits)], axis=0)
        return tuned.changed(forest=mean_forest([tuned.forest, *refits]), effects=effects)

    def _effects(self) -> tuple[np.ndarray, np.ndarray]:
        """What a rough model misses. The trees would learn it by heart through the features."""
        pilot = self.boost(
            offsets=self._offsets(self.blank.effects),
            validation=self.held,
            rounds=_PILOT_ROUNDS,
            learning_rate=0.2,
            extra_trees=True,
        )
        means = self.start + pilot.predict(self.matrix)
        means = expit(means) if self.is_logistic else means
        slopes = self.weights * (means - self.labels)
        curvatures = self.weights * (means * (1 - means) if self.is_logistic else 1)
        return _shrunk_effects(self.blank, self.places, self.held, slopes, curvatures)

    def _offsets(self, effects: np.ndarray) -> np.ndarray:
        return self.start + np.append(effects, 0)[self.places]

    def _loss(self, forest: Forest, offsets: np.ndarray) -> float:
        scores = forest.predict(self.matrix[self.held]) + offsets[self.held]
        convex = np.logaddexp(0, scores) if self.is_logistic else scores * scores / 2
        return float(self.weights[self.held] @ (convex - self.labels[self.held] * scores))


@dataclass(frozen=True)
class SmoothedAdvantage:
    """(gain − baseline) / (propensity + smoothing), in units of its mean size."""

    baseline: float  # about what an action at random earns
    smoothing: float
    unit: float = 1.0
    row_weight: float = 1.0  # the mean of count times weight

    @classmethod
    def of(cls, outcomes: LoggedRows) -> "SmoothedAdvantage":
        weights = outcomes.events * outcomes.weight
        smoothing = outcomes.events.sum() ** -0.25 / outcomes.offered.mean()
        baseline = np.average(outcomes.gain, weights=weights / (outcomes.propensity + smoothing))
        unit = np.average(np.abs(cls(baseline, smoothing)(outcomes)), weights=weights)
        return cls(baseline, smoothing, unit, weights.mean())

    def __call__(self, outcomes: LoggedRows) -> np.ndarray:
        return (outcomes.gain - self.baseline) / (outcomes.propensity + self.smoothing) / self.unit

    def importance(self, outcomes: LoggedRows) -> np.ndarray:
        return np.abs(self(outcomes)) * outcomes.events * outcomes.weight / self.row_weight


def fit_on_weights(
    setup: Setup, blank: TreePolicy, advantage: SmoothedAdvantage, offered: float
) -> Tuned | None:
    """Every candidate takes room here, so rows are sampled by the size of their advantage."""
    width = blank.context_columns.width
    if width and 1 < len(setup.actions or ()) <= _FEW_ACTIONS:
        blank = blank.changed(forest=flat_forest(width, len(blank.actions)))
        rows = min(most_rows(setup, width), most_rows(setup, 0) / len(blank.actions))
    else:
        rows = most_rows(setup, blank.forest.width) / offered / 2
    sample = read_sample(setup, blank, rows, importance=advantage.importance)
    if sample is None or not (held := sample.outcomes.validation).any():
        return None
    terms = advantage(sample.outcomes)
    terms *= _event_weights(sample.outcomes, terms)
    terms *= sample.outcomes.events.sum() / np.abs(terms).sum()
    slopes, curvatures = _Lists.of(blank, sample, terms, np.ones_like(held)).derivatives(0.0)
    # All ids move at once, and against each other, which can double the curvature.
    effects = _shrunk_effects(
        blank, sample.places, held.repeat(sample.lengths), slopes, 2 * curvatures
    )

    def fitted(held: np.ndarray, effects: np.ndarray, **stopping: Any) -> TreePolicy:
        policy = blank.changed(effects=effects)
        forest = _boost(
            setup,
            policy,
            sample.matrix,
            None,
            objective=_ListLoss(
                *(_Lists.of(policy, sample, terms, rows) for rows in (~held, held))
            ),
            validation=held if blank.by_action else held.repeat(sample.lengths),
            num_class=blank.forest.outputs,
            **_ON_WEIGHTS | stopping,
        )
        return policy.changed(forest=forest)

    policy = fitted(held, effects[0])
    rounds = math.ceil(_MORE_ROUNDS * policy.forest.rounds)
    refit = partial(fitted, np.zeros_like(held), effects[1], rounds=rounds)
    return Tuned(policy, refit, len(held), "advantage")


class _Lists(NamedTuple):
    """Rows of candidates, whose loss is −A ln π if the logged one has an advantage A above 0, and
    A ln(1 − π) if not.

    Up to a constant, its negative is a lower bound on the smoothed value. Unlike that value, it
    keeps a slope where the policy is sure and wrong.
    """

    offsets: np.ndarray
    cells: np.ndarray  # of the candidates, in the forest's scores taken column by column
    effects: np.ndarray  # of the candidates
    logged: np.ndarray
    advantages: np.ndarray

    @classmethod
    def of(
        cls, policy: TreePolicy, sample: TreeSample, advantages: np.ndarray, rows: np.ndarray
    ) -> "_Lists":
        lengths, places = sample.lengths[rows], sample.places[rows.repeat(sample.lengths)]
        offsets, cells = np.append(0, lengths.cumsum()), np.arange(len(places))
        if policy.by_action:
            cells = np.arange(len(lengths)).repeat(lengths) + len(lengths) * places.clip(0)
        logged = offsets[:-1] + sample.logged[rows]
        return cls(offsets, cells, policy.effect_by_place[places], logged, advantages[rows])

    def loss(self, scores: np.ndarray) -> float:
        own = self._chances(scores)[self.logged]
        right = np.where(self.advantages > 0, own, 1 - own)
        return -float(np.abs(self.advantages) @ np.log(right + 1e-9))

    def derivatives(self, scores: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        chances, lengths = self._chances(scores), np.diff(self.offsets)
        own = chances[self.logged]
        pulls = self.advantages * np.where(self.advantages > 0, 1, own / (1 + 1e-9 - own))
        slopes = pulls.repeat(lengths) * chances
        slopes[self.logged] -= pulls
        return slopes, np.abs(self.advantages).repeat(lengths) * chances * (1 - chances)

    def _chances(self, scores: np.ndarray | float) -> np.ndarray:
        return softmax(scores + self.effects, self.offsets)


class _ListLoss(NamedTuple):
    training: _Lists
    held: _Lists

    def derivatives(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cells = self.training.cells
        slopes, curvatures = (
            np.bincount(cells, each, scores.size).reshape(scores.shape, order="F")
            for each in self.training.derivatives(scores.ravel("F")[cells])
        )
        return slopes, curvatures

    def validation(self, scores: np.ndarray) -> float:
        return self.held.loss(scores.ravel("F")[self.held.cells])


def _boost(setup: Setup, policy: TreePolicy, *arrays: Any, **settings: Any) -> Forest:
    settings |= {"seed": setup.settings.seed, "threads": thread_count(setup.log.threads)}
    return fit_trees(*arrays, categorical=policy.categorical, **settings)


def _event_weights(outcomes: LoggedRows, sizes: np.ndarray) -> np.ndarray:
    """Count times weight, scaled so that 1 tells as much as one event, given the terms' sizes."""
    weight = outcomes.weight / outcomes.weight.max()
    weights, squares = outcomes.events * weight, sizes * sizes
    return weights * (weights @ squares) / ((weights * weight) @ squares)


def _shrunk_effects(
    policy: TreePolicy, places: np.ndarray, held: np.ndarray, *derivatives: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A Newton step for each id, shrunk as validates best: without the held rows, and with them."""
    cells, size = 2 * (places + 1) + held, 2 * (len(policy.known_ids) + 1)
    (slope, held_slope), (curve, held_curve) = (
        np.bincount(cells, each, size).reshape(-1, 2)[1:].T for each in derivatives
    )

    def loss(shrinkage: float) -> float:
        effects = -slope / (curve + shrinkage)
        return float(effects @ (held_slope + held_curve * effects / 2))

    shrinkage = min(_SHRINKAGES, key=loss)
    return -slope / (curve + shrinkage), -(slope + held_slope) / (curve + held_curve + shrinkage)
