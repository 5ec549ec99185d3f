"""Cross-fitted, calibrated models of the logger.

Without candidates, a classifier of the action from the context. With them, a model of whether a
candidate was chosen, normalised over each row's own.
"""

from dataclasses import dataclass

import numpy as np

from fastope.errors import InputError
from fastope.events.entries import repeated, rows_of
from fastope.events.probabilities import softmax
from fastope.features.columns import Contexts
from fastope.fitting.learners import Examples, Learner, Predictor
from fastope.fitting.sample import FoldedSample

MAX_CLASSES = 200
# The share of uniform play in every fitted distribution, which keeps weights finite.
UNIFORM_SHARE = 1e-3
_FEWEST_ROWS = 20  # to fit, and to calibrate
_LEAST_CHANCE = 1e-6
_PRIOR_WEIGHT = 4.0  # in rows: it keeps the calibration of a small sample near the model


@dataclass(frozen=True)
class Logger:
    """A row's chances are proportional to the predictor's to the `power`, times exp(`biases`)."""

    predictor: Predictor
    power: float = 1.0
    biases: np.ndarray | None = None  # by action, for a classifier

    def chances(self, features: Contexts, lengths: np.ndarray) -> np.ndarray:
        """Laid end to end. Features are by row for a classifier, and else by candidate."""
        fitted = _calibrated(_logs(self.predictor, features), self.power, self.biases, lengths)
        return (1 - UNIFORM_SHARE) * fitted + repeated(UNIFORM_SHARE / lengths, lengths)


def candidate_features(contexts: Contexts, entries: Contexts, lengths: np.ndarray) -> Contexts:
    """A candidate's place is none of them, since some logs list the chosen one first."""
    rows = rows_of(lengths)
    return [*(part[rows] for part in contexts), *entries, 1 / lengths[rows, None]]


def class_features(contexts: Contexts, rows: int) -> Contexts:
    return contexts or [np.zeros((rows, 1))]


def fit_logger(learner: Learner, training: FoldedSample, fold: int) -> Logger:
    """From the rows of the other folds, some of which are kept from the model to calibrate it."""
    sample, others = training.sample, training.folds != fold
    fitted, held = others & ~training.validation, others & training.validation
    if min(fitted.sum(), held.sum()) < _FEWEST_ROWS:
        units = "clusters" if training.assigner.options.cluster else "rows"
        raise InputError(f"There are too few {units} to fit and calibrate a propensity model.")
    if training.assigner.options.candidates:
        lengths, logged, actions = sample.lengths, sample.logged, 0
        by_entry = (a.repeat(lengths) for a in (training.weights, training.validation))
        features = candidate_features(sample.contexts, sample.entries, lengths)
        examples = Examples(features, logged * 1.0, *by_entry)
        predictor = learner.chance(examples.take(np.flatnonzero(others.repeat(lengths))))
        checked = examples.take(np.flatnonzero(held.repeat(lengths)))
        lengths, logged = lengths[held], checked.labels > 0
    else:
        actions = _require_classes(len(training.actions))
        labels = training.actions.searchsorted(sample.entries[0])
        features = class_features(sample.contexts, len(labels))
        examples = Examples(features, labels, training.weights, training.validation)
        predictor = learner.classes(examples.take(np.flatnonzero(others)), actions)
        checked = examples.take(np.flatnonzero(held))
        lengths = np.full(held.sum(), actions)
        logged = (checked.labels[:, None] == np.arange(actions)).ravel()
    logs = _logs(predictor, checked.features)
    power, *biases = _calibration(logs, lengths, logged, training.weights[held], actions)
    return Logger(predictor, power, np.array(biases) if actions else None)


def _require_classes(actions: int) -> int:
    if actions < 2:
        raise InputError("The log has one action only, so it says nothing about any other.")
    if actions > MAX_CLASSES:
        raise InputError(
            f"A propensity model takes at most {MAX_CLASSES} actions, unless --candidates names "
            "those on offer in each row."
        )
    return actions


def _calibration(
    logs: np.ndarray, lengths: np.ndarray, logged: np.ndarray, weights: np.ndarray, actions: int
) -> np.ndarray:
    """The power, and then each action's bias, under which the logged actions are likeliest."""
    from scipy.optimize import minimize

    start, by_entry = np.append(1.0, np.zeros(actions)), weights.repeat(lengths)

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        chances = _calibrated(logs, parameters[0], parameters[1:] if actions else None, lengths)
        errors, shift = by_entry * (chances - logged), parameters - start
        of_biases = errors.reshape(-1, actions).sum(0) if actions else []
        value = _PRIOR_WEIGHT / 2 * shift @ shift - weights @ np.log(chances[logged] + 1e-300)
        gradient = _PRIOR_WEIGHT * shift + np.append(errors @ logs, of_biases)
        return value / len(weights), gradient / len(weights)

    return minimize(loss, start, jac=True, method="L-BFGS-B").x


def _logs(predictor: Predictor, features: Contexts) -> np.ndarray:
    return np.log(np.maximum(predictor(features), _LEAST_CHANCE)).ravel()


def _calibrated(
    logs: np.ndarray, power: float, biases: np.ndarray | None, lengths: np.ndarray
) -> np.ndarray:
    scores = power * logs
    if biases is not None:
        scores = (scores.reshape(-1, len(biases)) + biases).ravel()
    return softmax(scores, np.append(0, lengths.cumsum()))
