"""Cross-fitted reward models, and their predictions for a batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from fastope.events.options import Metric
from fastope.events.probabilities import Distribution
from fastope.features.columns import Contexts
from fastope.fitting.learners import Examples, Learner, Predictor
from fastope.fitting.sample import FoldedSample

_FEWEST_ROWS = 20  # to fit more than their mean


def fit_rewards(learner: Learner, training: FoldedSample, fold: int) -> list[Predictor]:
    """For each metric, from the rows of the other folds."""
    sample, options = training.sample, training.assigner.options
    features = [*sample.contexts, *(part[sample.logged] for part in sample.entries)]
    others = np.flatnonzero(training.folds != fold)
    return [
        _fitted(
            learner,
            Examples(features, values, training.weights, training.validation).take(others),
            metric,
            bool(options.trials or np.isin(values, (metric.low, metric.high)).all()),
        )
        for metric, values in zip(options.metrics, sample.values.T, strict=True)
    ]


def _fitted(learner: Learner, examples: Examples, metric: Metric, is_binary: bool) -> Predictor:
    labels = examples.labels
    if len(labels) < _FEWEST_ROWS or labels.min() == labels.max():
        mean = np.average(labels, weights=examples.weights) if len(labels) else metric.origin
        return partial(_constant, mean)
    if not is_binary:
        return partial(_in_range, learner.mean(examples), metric, 0.0, 1.0)
    width = metric.high - metric.low
    chance = learner.chance(examples._replace(labels=(labels - metric.low) / width))
    return partial(_in_range, chance, metric, metric.low, width)


def _constant(value: float, features: Contexts) -> np.ndarray:
    return np.full(len(features[0]), value)


def _in_range(
    predictor: Predictor, metric: Metric, origin: float, unit: float, features: Contexts
) -> np.ndarray:
    return np.clip(origin + unit * predictor(features), *metric.limits)


@dataclass(frozen=True)
class MetricPredictions:
    """A `RewardModel`."""

    logged: np.ndarray
    by_target: Sequence[np.ndarray]
    of_logger: np.ndarray | None

    def expected(self, index: int, name: str, target: Distribution | None) -> np.ndarray:
        return self.by_target[index]

    def mean_under(self, logger: Distribution | None) -> np.ndarray | None:
        return self.of_logger
