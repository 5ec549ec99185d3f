import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastope
from fastope import InputError
from fastope.cli import main
from fastope.features.columns import FeatureColumn
from fastope.features.encoding import fit_encoding
from tests.learning import oracle

POLICY = fastope.GaussianPolicy(oracle.HABIT, actions=list("wxyz"))
CONTEXTS = oracle.POPULATION[np.arange(40_000) % 2]
TABLE = pa.table({"id": np.arange(40_000), "context": CONTEXTS.tolist()})


def test_actions_are_drawn_with_their_propensities():
    found, expected = (
        fastope.predict(POLICY, CONTEXTS, seed=0).to_pydict(),
        POLICY.probabilities(CONTEXTS),
    )
    places = np.array([POLICY.actions.index(action) for action in found["action"]])
    np.testing.assert_allclose(found["probabilities"], expected, rtol=1e-12)
    np.testing.assert_allclose(found["propensity"], expected[np.arange(40_000), places], rtol=1e-12)
    for first in (0, 1):
        shares = np.bincount(places[first::2], minlength=4) / 20_000
        assert shares == pytest.approx(expected[first], abs=0.012)


def test_the_seed_alone_decides_the_draws():
    def actions(source, **options):
        return fastope.predict(POLICY, source, **options)["action"].to_pylist()

    batches = iter(TABLE.to_batches(17_001))
    assert actions(TABLE, threads=1, seed=0) == actions(batches, threads=3, seed=0)
    assert actions(TABLE, seed=0) != actions(TABLE, seed=1)


def test_a_bad_row_is_refused_or_keeps_its_place():
    contexts = [[1, 2, 3], [1, np.nan, 3], [3, 2, 1]]
    with pytest.raises(InputError, match="row 2"):
        fastope.predict(POLICY, contexts)
    rows = fastope.predict(POLICY, contexts, on_invalid="skip").to_pylist()
    assert [list(row.values()).count(None) for row in rows] == [0, 3, 0]


def test_the_command_writes_a_file_and_never_over_its_inputs(tmp_path, capsys):
    policy, log, out = (
        str(tmp_path / name) for name in ("policy.npz", "log.parquet", "out.parquet")
    )
    POLICY.save(policy)
    pq.write_table(TABLE, log)
    assert main(["predict", policy, log, "--out", out, "--keep", "id", "--seed", "4"]) == 0
    assert pq.read_table(out).equals(fastope.predict(POLICY, log, keep="id", seed=4))
    for source, cause in ((policy, "is not a log"), (log, "is a source")):
        assert main(["predict", policy, log, "--out", source]) == 2
        assert cause in capsys.readouterr().err
    assert pq.read_table(log).equals(TABLE)


def test_evaluate_computes_a_policys_probabilities_as_it_reads():
    log, policy = oracle.make_log(2000, full=True), fastope.MixedLogitPolicy(oracle.HABIT)
    log["column"] = policy.probabilities(log["context"])
    targets = fastope.evaluate(log, target={"a": policy, "b": "column"}).to_dict()["targets"]
    assert targets["a"]["pac_bayes"]["interval"] == pytest.approx(
        targets["b"]["pac_bayes"]["interval"]
    )


def test_a_labelled_data_set_becomes_a_log_of_its_logger():
    labels, logger = oracle.QUALITY.argmax(axis=1).repeat(50), fastope.SoftmaxPolicy(oracle.HABIT)
    log = fastope.bandit_log(oracle.POPULATION.repeat(50, axis=0), labels, logger)
    np.testing.assert_allclose(log["propensity"], oracle.LOGGER.repeat(50, axis=0))
    np.testing.assert_array_equal(log["reward"], log["action"] == labels)
    chance = log["propensity"][np.arange(20_000), labels].mean()
    assert log["reward"].mean() == pytest.approx(chance, abs=0.01)


def test_named_labels_are_logged_uniformly_and_can_be_learned():
    labels = np.where(oracle.POPULATION[:, 0] > 0, "plus", "minus")
    log = fastope.bandit_log(oracle.POPULATION, labels)
    assert (log["propensity"] == 0.5).all()
    policy = fastope.learn(log, candidates="candidates").policy
    assert np.mean(fastope.predict(policy, log, seed=0)["action"].to_numpy() == labels) > 0.9
    with pytest.raises(InputError, match="none of the logger's actions"):
        fastope.bandit_log(oracle.POPULATION, labels, POLICY)


def test_training_and_prediction_see_the_same_features():
    rng, rows = np.random.default_rng(0), np.arange(999, -1, -1)
    columns = [
        FeatureColumn("a", "category"),
        FeatureColumn("x", "list", 3),
        FeatureColumn("b", "category"),
    ]
    contexts = [rng.integers(400, size=1000), rng.normal(size=(1000, 3)), rows]
    encoding = fit_encoding(columns, contexts, {})
    a, (centre, scale), b = encoding.tables
    parts = [contexts[0][:, None] == a, (contexts[1] - centre) / scale, rows[:, None] == b]
    expected = oracle.unit(np.hstack([*parts, np.ones((1000, 1))]).clip(-4, 4))
    np.testing.assert_allclose(encoding.features(contexts, rows), expected[rows], rtol=1e-12)
    one = encoding.row(contexts[1][7], [contexts[0][7], rows[7]])
    np.testing.assert_allclose(one, expected[7, encoding.order], rtol=1e-12)
