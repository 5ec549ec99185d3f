"""The one place that calls LightGBM."""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, Protocol

import numpy as np

from fastope.errors import import_extra
from fastope.models.forest import Forest, flat_forest, from_lightgbm

MAX_ROUNDS = 2000
LEAVES = 8
_PATIENCE = 60  # rounds
_COLUMNS_FOR_A_TREE = 80
_VALUES_FOR_A_THREAD = 2**19

_SETTINGS = {
    "learning_rate": 0.1,
    "num_leaves": LEAVES,
    "max_bin": 63,
    "lambda_l2": 50,
    # A row may stand for many events, so only weight limits a leaf.
    "min_data_in_leaf": 0,
    "min_data_in_bin": 1,
    "min_sum_hessian_in_leaf": 1,
    # One category against the rest: LightGBM's sets of categories overfit rare clicks.
    "max_cat_to_onehot": 2**30,
    "use_missing": False,
    "feature_pre_filter": False,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


class Loss(Protocol):
    """A loss of one's own. Scores are (rows,) or (rows, outputs)."""

    def derivatives(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...

    def validation(self, scores: np.ndarray) -> float: ...


def lightgbm() -> ModuleType:
    return import_extra("lightgbm", "models")


def fit_trees(
    matrix: np.ndarray,
    labels: np.ndarray | None,
    weights: np.ndarray | None = None,
    *,
    objective: str | Loss = "regression",
    validation: np.ndarray | None = None,
    rounds: int = MAX_ROUNDS,
    offsets: np.ndarray | None = None,
    categorical: Sequence[int] = (),
    seed: int = 0,
    threads: int = 1,
    **settings: Any,
) -> Forest:
    """The same trees for any number of threads.

    `objective` is one of LightGBM's, and `settings` are its parameters. A weight of 1 is one event.
    Rows in the mask `validation` are not fitted: they decide when to stop. `offsets` are scores to
    start from, which the forest leaves out.
    """
    library = lightgbm()
    parameters = _SETTINGS | {
        "feature_fraction": min(1, _COLUMNS_FOR_A_TREE / matrix.shape[1]),
        "seed": seed % 2**31,
        "num_threads": max(1, min(threads, matrix.size // _VALUES_FOR_A_THREAD)),
    }
    parameters |= {"objective": objective if isinstance(objective, str) else "none"} | settings

    def dataset(rows: np.ndarray | slice) -> Any:
        given = {"label": labels, "weight": weights, "init_score": offsets}
        arrays = {name: array[rows] for name, array in given.items() if array is not None}
        return library.Dataset(
            matrix[rows], categorical_feature=list(categorical), params=parameters, **arrays
        )

    if validation is None or not validation.any():
        training, checks, stops = dataset(slice(None)), [], []
    else:
        training, checks = dataset(~validation), [dataset(validation)]
        stops = [library.early_stopping(_PATIENCE, verbose=False)]
    judge: Callable[..., Any] | None = None
    if not isinstance(objective, str):
        if not any(map(training.construct().feature_num_bin, range(matrix.shape[1]))):
            return flat_forest(matrix.shape[1], settings.get("num_class", 1))  # LightGBM would fail
        parameters |= {
            "objective": lambda scores, _: objective.derivatives(scores),
            "metric": "None",
        }
        judge = lambda scores, _: ("loss", objective.validation(scores), False)  # noqa: E731
    booster = library.train(parameters, training, rounds, checks, feval=judge, callbacks=stops)
    return from_lightgbm(booster.dump_model())
