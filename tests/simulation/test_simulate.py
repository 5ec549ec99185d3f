import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastope
from fastope.simulation import log as log_module

ROOT = Path(__file__).parents[2]


def array(table, name):
    column = table[name].combine_chunks()
    if pa.types.is_nested(column.type):
        return column.flatten().to_numpy().reshape(len(column), -1)
    return column.to_numpy(zero_copy_only=False)


def assert_mean_near(terms, truth, block=1):
    means = terms.reshape(-1, block).mean(axis=1)
    assert abs(means.mean() - truth) < 4.5 * means.std() / np.sqrt(len(means))


def command(*arguments, cwd):
    code = "import sys; from fastope.cli import main; sys.exit(main())"
    return subprocess.run(
        [sys.executable, "-c", code, *arguments], cwd=cwd, capture_output=True, text=True
    )


@pytest.mark.parametrize("rewards", ["binary", "continuous"])
@pytest.mark.parametrize("visits", [1, 10])
def test_importance_sampling_finds_the_true_values(rewards, visits):
    log = fastope.simulate(400_000, rewards=rewards, visits=visits, extras=True, rate=0.3)
    table, truth = log.to_arrow(), log.to_dict()
    reward, propensity = array(table, "reward"), array(table, "propensity")
    assert 0 <= reward.min() <= reward.max() <= 1
    assert (len(np.unique(reward)) == 2) == (rewards == "binary")
    assert truth["logging"]["value"] == pytest.approx(0.3)
    assert_mean_near(reward, 0.3, visits)
    for name, target in truth["targets"].items():
        weight = array(table, name) / propensity
        assert_mean_near(weight, 1, visits)
        assert_mean_near(weight * reward, target["value"], visits)
        modelled = array(table, f"expected_{name}") - weight * array(table, "predicted")
        assert_mean_near(modelled, 0, visits)
    for group in truth["groups"]:
        among = array(table, "country") == group["key"]["country"]
        lift = (array(table, "target") / propensity - 1) * reward
        assert_mean_near(lift[among], group["targets"]["target"]["lift"], visits)


def test_the_targets_are_better_worse_and_equal():
    targets = fastope.simulate(1, extras=True).to_dict()["targets"]
    assert targets["target"]["lift"] > 0.01
    assert targets["rival"]["lift"] < -0.01
    assert targets["blend"]["lift"] == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("actions", [2, 5, 16, 300])
def test_a_full_log_holds_the_rows_of_the_scalar_one(actions):
    options = {"actions": actions, "population": 64, "seed": 3}
    scalar = fastope.simulate(9000, **options).to_arrow()
    full = fastope.simulate(9000, full=True, **options).to_arrow()
    same = ["reward", "action", "context"]
    assert scalar.select(same).equals(full.select(same))
    for name in ["propensity", "target"]:
        distribution = array(full, name)
        np.testing.assert_allclose(distribution.sum(axis=1), 1)
        logged = distribution[np.arange(9000), array(full, "action")]
        np.testing.assert_array_equal(logged, array(scalar, name))


def test_rows_depend_on_the_seed_and_not_on_batching(monkeypatch):
    log = fastope.simulate(1000, extras=True, visits=7)
    whole = log.to_arrow()
    monkeypatch.setattr(log_module, "_BATCH_ROWS", 100)
    assert max(batch.num_rows for batch in log) <= 100
    assert log.to_arrow().equals(whole)
    other = fastope.simulate(1000, extras=True, visits=7, seed=1)
    assert not other.to_arrow().equals(whole)
    assert other.to_dict() == log.to_dict()


def test_a_users_rows_are_correlated():
    table = fastope.simulate(100_000, extras=True, visits=20).to_arrow()
    user, reward = array(table, "user").reshape(-1, 20), array(table, "reward").reshape(-1, 20)
    assert (user == user[:, :1]).all()
    assert len(np.unique(user)) == 5000
    assert reward.mean(axis=1).var() > 2 * reward.var() / 20


def test_true_value_of_any_policy():
    log = fastope.simulate(300_000)
    table = log.to_arrow()

    def policy(contexts):
        return np.eye(10)[(contexts[:, 0] > 0).astype(int)]

    chosen = policy(array(table, "context"))[np.arange(len(table)), array(table, "action")]
    terms = chosen / array(table, "propensity") * array(table, "reward")
    assert_mean_near(terms, log.true_value(policy))
    with pytest.raises(fastope.InputError, match="shape"):
        log.true_value(lambda contexts: contexts)


@pytest.mark.parametrize(
    "options",
    [
        {"rows": 0},
        {"rows": 1.5},
        {"seed": -1},
        {"actions": 1},
        {"rate": 1.0},
        {"rate": float("nan")},
        {"rewards": "gaussian"},
        {"visits": 0},
        {"population": 10**6},
    ],
)
def test_bad_options_are_named(options, tmp_path):
    with pytest.raises(fastope.InputError, match=next(iter(options))):
        fastope.simulate(**{"rows": 10, "out": tmp_path / "log.parquet", **options})
    assert not list(tmp_path.iterdir())


def test_the_command_writes_the_log_and_tells_the_truth(tmp_path):
    done = command("simulate", "--rows", "500", "--out", "log.parquet", "--json", cwd=tmp_path)
    log = fastope.simulate(500)
    assert json.loads(done.stdout) == log.to_dict()
    written = pq.read_table(tmp_path / "log.parquet")
    assert written.to_pydict() == log.to_arrow().to_pydict()
    assert set(written.column_names) == {"reward", "action", "propensity", "target", "context"}


def test_the_command_can_leave_out_the_context(tmp_path):
    command("simulate", "--rows", "5", "--no-context", "--out", "log.parquet", cwd=tmp_path)
    assert "context" not in pq.read_schema(tmp_path / "log.parquet").names


def test_the_sample_gives_a_clear_verdict():
    report = fastope.evaluate(ROOT / "data/sample.parquet").to_dict()
    low, high = report["targets"]["target"]["interval"]
    truth = fastope.simulate(1, actions=5, features=4, population=256).to_dict()
    assert low < truth["targets"]["target"]["value"] < high
    assert report["recommended"] == "target"


def test_the_documented_command_remakes_the_sample(tmp_path):
    line = re.search(r"^fastope (simulate .*)$", (ROOT / "data/README.md").read_text(), re.M)
    (tmp_path / "data").mkdir()
    assert command(*shlex.split(line[1]), cwd=tmp_path).returncode == 0
    sample = ROOT / "data/sample.parquet"
    kept, remade = pq.read_table(sample), pq.read_table(tmp_path / "data/sample.parquet")
    assert sample.stat().st_size < 1_000_000
    assert kept.column_names == remade.column_names
    for name in kept.column_names:
        np.testing.assert_allclose(array(kept, name), array(remade, name), rtol=1e-9)
