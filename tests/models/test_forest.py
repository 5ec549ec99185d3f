import dataclasses
import sys

import lightgbm
import numpy as np
import pytest
from scipy.special import expit

from fastope import InputError
from fastope.models import boosting
from fastope.models.boosting import fit_trees
from fastope.models.forest import mean_forest
from fastope.models.matrix import TreeColumns


def sample(rows=3000):
    random = np.random.default_rng(0)
    numbers, codes = random.standard_normal((rows, 3)), random.integers(-20, 20, rows) * 10**12
    odds = 2 * (numbers[:, 0] > 0.3) - 2 * (codes == 0) + numbers[:, 1] - 1
    columns = TreeColumns.fit([numbers + 1e9, codes])
    matrix = columns.matrix([numbers + 1e9, codes])
    return matrix, columns.categorical, odds, (random.random(rows) < expit(odds)).astype(float)


@pytest.mark.parametrize(
    "settings",
    [
        {"objective": "binary"},
        {"objective": "regression", "extra_trees": True, "num_leaves": 40},
        {"objective": "multiclass", "num_class": 3},
        {"objective": "regression", "min_gain_to_split": 1e9},
        {"objective": "regression", "min_gain_to_split": 3},
    ],
)
def test_the_arrays_predict_what_lightgbm_does(settings, monkeypatch):
    matrix, categorical, _, clicks = sample()
    boosters, train = [], lightgbm.train
    monkeypatch.setattr(
        lightgbm, "train", lambda *a, **k: boosters.append(train(*a, **k)) or boosters[0]
    )
    forest = fit_trees(matrix, clicks, categorical=categorical, rounds=40, **settings)
    edges = forest.intervals[..., 1].ravel()
    edges = edges[np.abs(edges) > 1e-30]  # LightGBM takes smaller numbers for 0
    edges = np.repeat(np.append(edges, np.nextafter(edges, np.float32(9))), 4).reshape(-1, 4)
    edges[:, 3] = np.arange(len(edges)) % 45
    probes = np.vstack([matrix, edges])
    expected = boosters[0].predict(probes, raw_score=True, num_threads=1)
    np.testing.assert_allclose(forest.predict(probes), expected, rtol=1e-12, atol=1e-12)
    assert len(forest.predict(probes[:0])) == 0


def test_validation_rows_stop_the_fit_near_the_truth():
    matrix, categorical, odds, clicks = sample()
    held = np.arange(len(clicks)) % 5 == 0
    forest = fit_trees(matrix, clicks, objective="binary", validation=held, categorical=categorical)
    assert forest.rounds < 300
    assert np.abs(expit(forest.predict(matrix)) - expit(odds)).mean() < 0.07


def test_a_few_rows_with_large_counts_are_split():
    matrix = np.array([[1], [1], [2], [2]], np.float32)
    clicks, counts = np.array([1.0, 0, 1, 0]), np.array([1e3, 9e3, 3e3, 7e3])
    for categorical in ([], [0]):
        forest = fit_trees(
            matrix, clicks, counts, objective="binary", rounds=99, categorical=categorical
        )
        assert expit(forest.predict(matrix)) == pytest.approx([0.1, 0.1, 0.3, 0.3], abs=1e-3)


def test_threads_do_not_change_the_trees(monkeypatch):
    monkeypatch.setattr(boosting, "_VALUES_FOR_A_THREAD", 1)
    matrix, _, odds, _ = sample()
    one, two = (fit_trees(matrix, odds, rounds=3, threads=n, extra_trees=True) for n in (1, 2))
    assert (one.predict(matrix) == two.predict(matrix)).all()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("columns", -1),
        ("columns", 4),
        ("children", 0),
        ("children", 15),
        ("intervals", np.nan),
        ("values", np.inf),
    ],
)
def test_damaged_arrays_are_refused(name, value):
    matrix, _, odds, _ = sample(500)
    forest = fit_trees(matrix, odds, rounds=3)
    array = getattr(forest, name).copy()
    array.flat[-1] = value
    for damaged in (
        array,
        getattr(forest, name)[1:],
        getattr(forest, name).astype(np.int8 if name == "children" else np.float16),
    ):
        with pytest.raises(ValueError, match="do not fit together"):
            dataclasses.replace(forest, **{name: damaged})


def test_without_lightgbm_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    with pytest.raises(InputError, match="'models' extra"):
        fit_trees(np.zeros((2, 1), np.float32), np.zeros(2))


def test_a_mean_of_forests_of_any_shapes_predicts_their_mean():
    matrix, _, odds, _ = sample(500)
    settings = {"num_leaves": 3}, {"num_leaves": 9}, {"min_gain_to_split": 1e9}
    forests = [fit_trees(matrix, odds, rounds=5, **each) for each in settings]
    expected = np.mean([forest.predict(matrix) for forest in forests], axis=0)
    np.testing.assert_allclose(mean_forest(forests).predict(matrix), expected)
