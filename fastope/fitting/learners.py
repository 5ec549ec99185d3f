"""Boosted trees or a scikit-learn estimator, behind one interface."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastope.errors import InputError
from fastope.features.columns import Contexts, FeatureColumn
from fastope.features.encoding import Encoding, fit_encoding
from fastope.models.boosting import fit_trees, lightgbm
from fastope.models.forest import Forest
from fastope.models.matrix import TreeColumns

_MOST_ROUNDS = 500  # each is paid for in every row of the log
_TRAINING_VALUES, _PREDICTED_VALUES = 2**25, 2**19  # in an estimator's matrix, of one-hot columns

# From features to a number for each row or, for classes, to their chances as (rows, classes).
Predictor = Callable[[Contexts], np.ndarray]


class Examples(NamedTuple):
    features: Contexts
    labels: np.ndarray
    weights: np.ndarray
    validation: np.ndarray  # a mask of rows that may be set aside, to say when to stop

    def take(self, rows: np.ndarray) -> "Examples":
        return Examples([part[rows] for part in self.features], *(a[rows] for a in self[1:]))


class TreeLearner:
    def __init__(self, threads: int) -> None:
        lightgbm()  # so that its absence shows before the log is read
        self._threads = threads

    def mean(self, examples: Examples) -> Predictor:
        """Of any numbers."""
        centre, scale = examples.labels.mean(), examples.labels.std()
        standard = examples._replace(labels=(examples.labels - centre) / scale)
        return self._fitted(standard, partial(_rescaled, centre, scale), objective="regression")

    def chance(self, examples: Examples) -> Predictor:
        """Of success. A label is the share of successes in its row's weight."""
        from scipy.special import expit

        return self._fitted(examples, expit, objective="cross_entropy")

    def classes(self, examples: Examples, count: int) -> Predictor:
        """Labels run from 0."""
        from scipy.special import softmax

        link = partial(softmax, axis=1)
        return self._fitted(examples, link, objective="multiclass", num_class=count)

    def _fitted(self, examples: Examples, link: Callable[..., Any], **how: Any) -> Predictor:
        features, labels, weights, validation = examples
        columns = TreeColumns.fit(features)
        forest = fit_trees(
            columns.matrix(features),
            labels,
            weights,
            validation=None if validation.all() else validation,
            rounds=_MOST_ROUNDS,
            categorical=columns.categorical,
            threads=self._threads,
            **how,
        )
        return partial(_predicted_by_trees, columns, forest, link)


def _predicted_by_trees(
    columns: TreeColumns, forest: Forest, link: Callable[..., Any], features: Contexts
) -> np.ndarray:
    return link(forest.predict(columns.matrix(features)))


def _rescaled(centre: float, scale: float, values: np.ndarray) -> np.ndarray:
    return centre + scale * values


class EstimatorLearner:
    """It is cloned for each fit, and gets numbers standardised and categories one-hot.

    One that is to be `calibrated` on the validation rows never fits them.
    """

    def __init__(self, option: str, estimator: Any, calibrated: bool) -> None:
        self._option, self._estimator, self._calibrated = option, estimator, calibrated
        self._gives_chances = hasattr(estimator, "predict_proba")

    def mean(self, examples: Examples) -> Predictor:
        if self._gives_chances:
            raise InputError(
                f"{self._option} is a classifier, but the metric takes values other than the two "
                "ends of its range. Give a regressor."
            )
        return self._fitted(examples, None)

    def chance(self, examples: Examples) -> Predictor:
        if not self._gives_chances:
            return self._fitted(examples, None)
        shares, weights = examples.labels, examples.weights
        wins, losses = np.flatnonzero(shares > 0), np.flatnonzero(shares < 1)
        rows, won = np.append(wins, losses), np.arange(len(wins) + len(losses)) < len(wins)
        weights = weights[rows] * np.where(won, shares[rows], 1 - shares[rows])
        both = examples.take(rows)._replace(labels=won.astype(int), weights=weights)
        return partial(_of_second_class, self._fitted(both.take(rows.argsort(kind="stable")), 2))

    def classes(self, examples: Examples, count: int) -> Predictor:
        return self._fitted(examples, count)

    def _fitted(self, examples: Examples, classes: int | None) -> Predictor:
        from sklearn.base import clone

        if self._calibrated:
            examples = examples.take(np.flatnonzero(~examples.validation))
        features, labels, weights, _ = examples
        encoding = fit_encoding(_columns_of(features), features, {})
        most = max(_TRAINING_VALUES // encoding.width, 1)
        rows = np.sort(np.random.default_rng(0).permutation(len(labels))[:most])
        weighted = {} if weights.min() == weights.max() else {"sample_weight": weights[rows]}
        with _blaming(self._option):
            fitted = clone(self._estimator)
            unseeded = [
                k for k, v in fitted.get_params().items() if v is None and "random_state" in k
            ]
            fitted.set_params(**dict.fromkeys(unseeded, 0))
            fitted.fit(_matrix(encoding, features, rows), labels[rows], **weighted)
        return _FittedEstimator(self._option, encoding, fitted, classes)


Learner = TreeLearner | EstimatorLearner


@dataclass(frozen=True)
class _FittedEstimator:
    option: str
    encoding: Encoding
    estimator: Any
    classes: int | None

    def __call__(self, features: Contexts) -> np.ndarray:
        rows = len(features[0])
        pieces = np.array_split(
            np.arange(rows), 1 + rows * self.encoding.width // _PREDICTED_VALUES
        )
        with _blaming(self.option):
            found = np.concatenate([self._predicted(features, some) for some in pieces])
        if not np.isfinite(found).all():
            raise InputError(f"{self.option} predicted a value that is not finite.")
        return found

    def _predicted(self, features: Contexts, rows: np.ndarray) -> np.ndarray:
        matrix = _matrix(self.encoding, features, rows)
        if self.classes is None:
            return np.asarray(self.estimator.predict(matrix), np.float64).reshape(len(rows))
        chances = np.zeros((len(rows), self.classes))
        chances[:, self.estimator.classes_] = self.estimator.predict_proba(matrix)
        return chances


def _matrix(encoding: Encoding, features: Contexts, rows: np.ndarray) -> np.ndarray:
    """Without the intercept, unless that is all."""
    return encoding.features(features, rows, unit=False)[:, : max(encoding.width - 1, 1)]


def _columns_of(features: Contexts) -> Sequence[FeatureColumn]:
    return [
        FeatureColumn("", "category")
        if part.ndim == 1
        else FeatureColumn("", "list", part.shape[1])
        for part in features
    ]


def _of_second_class(predictor: Predictor, features: Contexts) -> np.ndarray:
    return predictor(features)[:, 1]


@contextmanager
def _blaming(option: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise InputError(f"The estimator in {option} failed: {error}") from error
