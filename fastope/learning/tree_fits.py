"""The two ways to fit a policy's trees. Each starts from a shrunk effect for every id."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit

from fastope.events.probabilities import softmax
from fastope.learning.blocks import Examples
from fastope.learning.objectives import REWARD_MODEL, Advantage
from fastope.learning.setup import Setup
from fastope.learning.tree_samples import TreeSample, most_rows, read_sample
from fastope.models.boosting import LEAVES, fit_trees
from fastope.models.forest import Forest, flat_forest, mean_forest
from fastope.parallel.pool import thread_count
from fastope.policies.trees import TreePolicy

_FEW_ACTIONS = 32  # so many get trees of their own
_PILOT_ROUNDS = 60
_SHRINKAGES = (math.inf, *2.0 ** np.arange(16))
_MORE_ROUNDS = 1.15  # once the validation rows are fitted too
_REFITS = ((12, 127), (16, 255))  # leaves and bins
_ON_WEIGHTS = {"num_leaves": 16, "learning_rate": 0.2, "lambda_l2": 5}


class TreeRewardModel:
    """Logistic if the reward has two values, and otherwise by least squares."""

    objective = REWARD_MODEL

    def __init__(self, setup: Setup, blank: TreePolicy, sample: TreeSample) -> None:
        self.blank, self.sample, self.held = blank, sample, sample.validation
        labels = (sample.gain - sample.gain.min()) / np.ptp(sample.gain)
        mean = np.average(labels, weights=sample.events * sample.weight)
        self.weights = _event_weights(sample, labels - mean)
        self.is_logistic = bool(np.isin(labels, (0, 1)).all())
        if not self.is_logistic:
            labels = (labels - mean) / math.sqrt(np.average((labels - mean) ** 2, 0, self.weights))
        self.labels = labels
        self.start = logit(np.clip(mean, 1e-12, 1 - 1e-12)) if self.is_logistic else 0.0
        objective = "binary" if self.is_logistic else "regression"
        self.boost = partial(
            _boost, setup, blank, sample.matrix, labels, self.weights, objective=objective
        )
        effects, self.final_effects = self._effects()
        self.at_random, forest = self._best_forest(self._offsets(effects))
        self.policy = blank.changed(forest=forest, effects=effects)

    def refitted(self) -> TreePolicy:
        """Averaged with forests of larger trees on all rows, which make other errors."""
        tuned = self.policy
        refits = [
            self.boost(
                offsets=self._offsets(self.final_effects),
                extra_trees=self.at_random,
                rounds=math.ceil(_MORE_ROUNDS * tuned.forest.rounds * (LEAVES / leaves) ** 0.75),
                num_leaves=leaves,
                max_bin=bins,
            )
            for leaves, bins in _REFITS
        ]
        effects = np.mean([tuned.effects, *[self.final_effects] * len(refits)], axis=0)
        return tuned.changed(forest=mean_forest([tuned.forest, *refits]), effects=effects)

    def _best_forest(self, offsets: np.ndarray) -> tuple[bool, Forest]:
        """Thresholds at random suit smooth rewards, and the best thresholds suit steps."""
        stopping = {"validation": self.held} if self.held.any() else {"rounds": _PILOT_ROUNDS}
        forests = {
            at_random: self.boost(offsets=offsets, extra_trees=at_random, **stopping)
            for at_random in (False, True)
        }
        return min(forests.items(), key=lambda each: self._loss(each[1], offsets))

    def _effects(self) -> tuple[np.ndarray, np.ndarray]:
        """What a rough model misses. The trees would learn it by heart through the features."""
        pilot = self.boost(
            offsets=self._offsets(self.blank.effects),
            validation=self.held,
            rounds=_PILOT_ROUNDS,
            learning_rate=0.2,
            extra_trees=True,
        )
        means = self.start + pilot.predict(self.sample.matrix)
        means = expit(means) if self.is_logistic else means
        slopes = self.weights * (means - self.labels)
        curvatures = self.weights * (means * (1 - means) if self.is_logistic else 1)
        return _shrunk_effects(self.blank, self.sample.places, self.held, slopes, curvatures)

    def _offsets(self, effects: np.ndarray) -> np.ndarray:
        return self.start + np.append(effects, 0)[self.sample.places]

    def _loss(self, forest: Forest, offsets: np.ndarray) -> float:
        scores = forest.predict(self.sample.matrix[self.held]) + offsets[self.held]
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
    def of(cls, rows: TreeSample) -> "SmoothedAdvantage":
        weights = rows.events * rows.weight
        smoothing = rows.events.sum() ** -0.25 / rows.offered.mean()
        baseline = np.average(rows.gain, weights=weights / (rows.propensity + smoothing))
        unit = np.average(np.abs(cls(baseline, smoothing)(rows)), weights=weights)
        return cls(baseline, smoothing, unit, weights.mean())

    def __call__(self, rows: TreeSample | Examples) -> np.ndarray:
        return (rows.gain - self.baseline) / (rows.propensity + self.smoothing) / self.unit

    def importance(self, rows: Examples) -> np.ndarray:
        return np.abs(self(rows)) * rows.events * rows.weight / self.row_weight


class TreesOnWeights:
    """Fitted to the smoothed advantage, by the loss of `_Lists`."""

    objective = Advantage.name

    def __init__(
        self, setup: Setup, blank: TreePolicy, sample: TreeSample, advantage: SmoothedAdvantage
    ) -> None:
        self.setup, self.blank, self.sample = setup, blank, sample
        self.terms, held = advantage(sample), sample.validation
        self.terms *= _event_weights(sample, self.terms)
        self.terms *= sample.events.sum() / np.abs(self.terms).sum()
        slopes, curvatures = self._lists(blank, np.ones_like(held)).derivatives(0.0)
        # All ids move at once, and against each other, which can double the curvature.
        effects, self.final_effects = _shrunk_effects(
            blank, sample.places, held.repeat(sample.lengths), slopes, 2 * curvatures
        )
        self.policy = self._fitted(held, effects)

    @classmethod
    def of(
        cls, setup: Setup, blank: TreePolicy, advantage: SmoothedAdvantage, offered: float
    ) -> "TreesOnWeights | None":
        """Every candidate takes room here, so rows are sampled by the size of their advantage."""
        width = blank.context_columns.width
        if width and 1 < len(setup.actions or ()) <= _FEW_ACTIONS:
            blank = blank.changed(forest=flat_forest(width, len(blank.actions)))
            rows = min(most_rows(setup, width), most_rows(setup, 0) / len(blank.actions))
        else:
            rows = most_rows(setup, blank.forest.width) / offered / 2
        sample = read_sample(setup, blank, rows, importance=advantage.importance)
        return cls(setup, blank, sample, advantage) if sample and sample.validation.any() else None

    def refitted(self) -> TreePolicy:
        """To the validation rows too."""
        rounds = math.ceil(_MORE_ROUNDS * self.policy.forest.rounds)
        none_held = np.zeros_like(self.sample.validation)
        return self._fitted(none_held, self.final_effects, rounds=rounds)

    def _fitted(self, held: np.ndarray, effects: np.ndarray, **stopping: int) -> TreePolicy:
        policy, sample = self.blank.changed(effects=effects), self.sample
        forest = _boost(
            self.setup,
            policy,
            sample.matrix,
            None,
            objective=_ListLoss(self._lists(policy, ~held), self._lists(policy, held)),
            validation=held if policy.by_action else held.repeat(sample.lengths),
            num_class=policy.forest.outputs,
            **_ON_WEIGHTS | stopping,
        )
        return policy.changed(forest=forest)

    def _lists(self, policy: TreePolicy, rows: np.ndarray) -> "_Lists":
        sample = self.sample
        lengths, places = sample.lengths[rows], sample.places[rows.repeat(sample.lengths)]
        offsets, cells = np.append(0, lengths.cumsum()), np.arange(len(places))
        if policy.by_action:
            cells = np.arange(len(lengths)).repeat(lengths) + len(lengths) * places.clip(0)
        logged = offsets[:-1] + sample.action[rows]
        return _Lists(offsets, cells, policy.effect_by_place[places], logged, self.terms[rows])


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


def _event_weights(rows: TreeSample, sizes: np.ndarray) -> np.ndarray:
    """Count times weight, scaled so that 1 tells as much as one event, given the terms' sizes."""
    weight = rows.weight / rows.weight.max()
    weights, squares = rows.events * weight, sizes * sizes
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
