"""Policies that play only what is on offer, and that score the features of items."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from scipy.special import softmax
from scipy.stats import binom

import fastope
from fastope import InputError
from fastope.cli import main
from tests.learning import catalogue, oracle
from tests.learning.catalogue import ITEMS, KNOWN, TABLE, make_log, with_structs
from tests.learning.test_learn import table_of

LOG, _ = make_log(8000)
TEST, QUALITY = make_log(2000, 1, ITEMS)
OPTIONS = {"candidates": "offered", "items": TABLE}


def chances(policy, log=TEST, **options):
    return np.array(fastope.predict(policy, log, **options)["probabilities"].to_pylist())


def share_of_gain(found):
    base = QUALITY.mean()
    return ((found * QUALITY).sum(axis=1).mean() - base) / (QUALITY.max(axis=1).mean() - base)


@pytest.fixture(scope="module")
def fit():
    return fastope.learn(LOG, **OPTIONS, holdout=0.3)


def test_it_ranks_items_that_it_never_saw(fit):
    found = chances(fit.policy)
    assert share_of_gain(found) > 0.85
    assert found.min() == pytest.approx(0.05 / 5)
    new = TEST["offered"] >= KNOWN
    assert np.corrcoef(found[new], QUALITY[new])[0, 1] > 0.4
    assert fit.certified_better
    assert fit.certified < (found * QUALITY).sum(axis=1).mean()
    assert json.loads(json.dumps(fit.to_dict()))["categorical"] == ["brand"]


def test_its_probabilities_follow_its_formula(fit):
    policy = fit.policy

    def standardised(values, table):
        return ((values - table[0]) / table[1]).clip(-4, 4)

    traits, brands = policy.item_encoding.tables
    names = [policy.item_encoding.labels[code] for code in brands]
    items = [standardised(TABLE["traits"], traits), TABLE["brand"][:, None] == names]
    items = np.column_stack([*items, np.ones(ITEMS)]).astype(np.float32)
    context = np.c_[standardised(TEST["context"], policy.encoding.tables[0]), np.ones(2000)]
    effects = np.zeros(ITEMS)
    effects[policy.known_ids] = policy.effects
    scores = context @ policy.weights @ items.T + effects
    offered = np.take_along_axis(scores, TEST["offered"], axis=1)
    np.testing.assert_allclose(chances(policy), 0.95 * softmax(offered, axis=1) + 0.01, rtol=1e-8)
    everything = 0.95 * softmax(scores, axis=1) + 0.05 / ITEMS
    np.testing.assert_allclose(policy.probabilities(TEST["context"]), everything, rtol=1e-8)


@pytest.mark.parametrize("options", [{}, {"candidates": "offered"}])
def test_evaluate_plays_the_candidates_as_predict_does(fit, options):
    logged = chances(fit.policy)[TEST["offered"] == TEST["action"][:, None]]
    found = fastope.evaluate(TEST, target=fit.policy, **options).targets["policy"]
    expected = np.mean(logged / TEST["propensity"] * TEST["reward"])
    assert found.estimates["ips"].value == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("ids", [np.arange(ITEMS), np.char.add("é0", np.arange(ITEMS).astype(str))])
def test_a_saved_policy_keeps_its_items_and_takes_more(ids, tmp_path):
    def named(log):
        return log | {"action": ids[log["action"]], "offered": ids[log["offered"]].tolist()}

    table, test = table_of(TABLE | {"action": ids}), named(TEST)
    policy = fastope.learn(named(LOG), candidates="offered", items=table[:KNOWN]).policy
    policy.save(tmp_path / "policy")
    loaded = fastope.load_policy(tmp_path / "policy")
    assert (loaded.digest, loaded.actions) == (policy.digest, tuple(ids[:KNOWN].tolist()))
    with pytest.raises(InputError, match=r"row \d+: column 'offered'.*not among the items"):
        chances(loaded, test)
    found = chances(loaded, test, items=table[KNOWN - 5 :])
    np.testing.assert_array_equal(found, chances(policy.with_items(table), test))
    assert share_of_gain(found) > 0.85
    assert fastope.evaluate(test, target=loaded, items=table).targets["policy"].lift.value > 0.1
    turned = table_of(TABLE | {"action": ids, "traits": -TABLE["traits"]})
    assert share_of_gain(chances(loaded, test, items=turned)) < 0.3


def test_features_in_the_row_give_the_policy_of_a_catalogue(fit, tmp_path):
    policy = fastope.learn(with_structs(LOG), candidates="offered", holdout=0.3).policy
    policy.save(tmp_path / "policy")
    requests = with_structs(TEST)
    np.testing.assert_allclose(
        chances(tmp_path / "policy", requests), chances(fit.policy), atol=1e-3
    )
    assert "brand=a" in policy.item_encoding.feature_names()
    action, propensity = policy.act(TEST["context"][0], requests["offered"][0])
    assert propensity == pytest.approx(chances(policy, requests)[0][TEST["offered"][0] == action])
    with pytest.raises(InputError, match="structs with the field 'brand'"):
        chances(policy)
    with pytest.raises(InputError, match="Name the candidates"):
        policy.act([0, 0])
    requests["offered"][7] = [requests["offered"][7][0] | {"traits": [1, np.nan, 2]}]
    with pytest.raises(InputError, match="row 8, candidate 1 of 'offered': column 'traits'"):
        chances(policy, requests)
    assert fastope.predict(policy, requests, on_invalid="skip")["action"].null_count == 1


def test_the_command_takes_items_and_ids_as_a_csv_file_spells_them(tmp_path):
    ids = np.array([f"{item:03}" for item in range(ITEMS)])
    items = {
        "sku": ids,
        **dict(zip("xyz", TABLE["traits"].T, strict=True)),
        "brand": TABLE["brand"],
    }
    pa.csv.write_csv(
        pa.table(items), tmp_path / "items.csv", pa.csv.WriteOptions(quoting_style="none")
    )
    log = LOG | {"action": ids[LOG["action"]], "offered": ids[LOG["offered"]]}
    pq.write_table(table_of(log), tmp_path / "log.parquet")
    source, policy, out = (str(tmp_path / name) for name in ("log.parquet", "p.npz", "out.parquet"))
    options = ["--candidates", "offered", "--items", str(tmp_path / "items.csv")]
    assert main(["learn", source, *options, "--out", policy]) == 0
    assert main(["predict", policy, source, "--out", out]) == 0
    drawn = np.array(pq.read_table(out)["action"].to_pylist())
    assert (log["offered"] == drawn[:, None]).any(axis=1).all()


def test_without_candidates_every_item_is_on_offer():
    log, items = oracle.make_log(6000), {"id": np.arange(4), "kind": np.eye(4)}
    assert oracle.true_value(fastope.learn(log, items=items).policy) > oracle.true_value() + 0.08
    best = fastope.learn(log | {"reward": log["action"] == 2}, items={"id": np.arange(4)}).policy
    assert best.probabilities(log)[:, 2].min() > 0.96


def test_weights_repair_a_model_that_a_hidden_cause_misleads():
    """The logger gives the worse item to the users who click anyway."""
    random = np.random.default_rng(0)
    keen = random.random(30_000) < 0.5
    action = (random.random(30_000) < np.where(keen, 0.85, 0.15)) * 1
    log = {"action": action, "propensity": np.where(keen == action, 0.85, 0.15)}
    log["reward"] = random.random(30_000) < 0.3 + 0.5 * keen - 0.2 * action
    found = fastope.learn(log, context=[], items={"id": [0, 1]})
    assert (found.objective, found.policy.act(seed=1)[0]) == ("advantage", 0)


@pytest.mark.parametrize("signal", [0.0, 1.0])
def test_certificates_cover(signal):
    test, quality = make_log(2000, 99, signal=signal)
    logger = softmax(catalogue.TRAITS[test["offered"], 0] / 2, axis=1)
    misses = np.zeros(2)
    for seed in range(20):
        log, _ = make_log(800, seed, signal=signal)
        found = fastope.learn(log, **OPTIONS, holdout=0.4, delta=0.2)
        value, old = (
            (p * quality).sum(axis=1).mean() for p in (chances(found.policy, test), logger)
        )
        misses += found.certified > value, found.certified_lift > value - old
    assert misses.max() <= binom.ppf(0.99, 20, 0.2)


@pytest.mark.parametrize("reward", [np.zeros(8000), np.ones(8000), 1e9 * LOG["reward"] - 5e8])
def test_constant_and_unbounded_rewards(reward):
    limits = (0, 1) if reward.max() <= 1 else (-np.inf, np.inf)
    found = chances(fastope.learn(LOG | {"reward": reward}, **OPTIONS, range=limits).policy)
    np.testing.assert_allclose(found.sum(axis=1), 1)
    assert np.ptp(reward) == 0 or share_of_gain(found) > 0.85


def test_threads_and_the_memory_budget_change_no_bit(tmp_path, monkeypatch):
    monkeypatch.setattr("fastope.learning.setup.TUNING_ROWS", 2000)
    pq.write_table(table_of(LOG), tmp_path / "log.parquet", row_group_size=700)
    fits = [
        fastope.learn(tmp_path / "log.parquet", **OPTIONS, threads=threads, memory_mb=budget)
        for threads, budget in ((1, 1000), (2, 0))
    ]
    assert fits[0].policy.digest == fits[1].policy.digest


@pytest.mark.parametrize(
    "options", [{}, {"policy": "gaussian"}, {"certificate": "pac-bayes", "policy": "mixed-logit"}]
)
def test_without_items_a_policy_still_plays_only_what_is_offered(options):
    (log, _), (test, quality) = make_log(6000, items=12), make_log(1000, 1, items=12)
    found = fastope.learn(log, candidates="offered", **options)
    table = fastope.predict(found.policy, test)
    assert (test["offered"] == table["action"].to_numpy()[:, None]).any(axis=1).all()
    value = (chances(found.policy, test) * quality).sum(axis=1).mean()
    assert found.certified < value > log["reward"].mean() + 0.08


@pytest.mark.parametrize("family", [fastope.SoftmaxPolicy, fastope.GaussianPolicy])
def test_candidates_are_a_policy_of_those_actions_alone(family):
    policy, context = family(oracle.HABIT, explore=0.3), oracle.POPULATION[:3]
    rows = {"context": context, "ids": [[3, 1], [2, 77, 0], [77, 78]]}
    found = fastope.predict(policy, rows, candidates="ids")["probabilities"].to_pylist()
    two, three = (family(oracle.HABIT[ids]).probabilities(context) for ids in ([3, 1], [2, 0]))
    assert found[0] == pytest.approx(0.7 * two[0] + 0.15)
    assert found[1] == pytest.approx(0.7 * np.insert(three[1], 1, 0) + 0.1)
    assert found[2] == [0.5, 0.5]


@pytest.mark.parametrize("row", [[], None, [1, 2, 1], [1, None]])
def test_bad_candidates_are_refused_by_row_or_skipped(fit, row):
    requests = {"context": TEST["context"][:3], "offered": [[1, 2], row, [3]]}
    with pytest.raises(InputError, match=r"row 2: column 'offered'.*distinct ids"):
        fastope.predict(fit.policy, requests)
    for k in (None, 2):
        table = fastope.predict(fit.policy, requests, on_invalid="skip", k=k)
        assert [list(each.values()).count(None) for each in table.to_pylist()] == [0, 3, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"certificate": "pac-bayes"}, "takes no --certificate pac-bayes"),
        ({"policy": "gaussian"}, "takes no --policy gaussian"),
        ({"items": TABLE | {"action": np.arange(ITEMS) // 2}}, "item 0 stands twice"),
        ({"items": TABLE | {"price": [1.0, None] * 50}}, "row 2: column 'price'"),
        ({"items": {"id": np.arange(10_001)}, "candidates": None}, "--candidates"),
        ({"items": {"id": np.arange(9)}, "candidates": None}, "not among the items"),
        ({"categorical": "bran"}, "Did you mean 'brand'"),
    ],
)
def test_bad_items_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        fastope.learn(LOG, **OPTIONS | options)


@pytest.mark.parametrize("described", [True, False])
def test_vowpal_wabbits_action_features_are_scored_where_there_are_any(described, tmp_path):
    random, lines = np.random.default_rng(0), []
    for _ in range(1500):
        likes, shown, topics = random.integers(3), random.integers(3), random.permutation(3)
        label = f"0:{-int(topics[shown] == likes)}:0.3333333 "
        lines.append(f"shared |user likes={likes}")
        lines += [
            f"{label * int(k == shown)}| {f'topic={topics[k]}' * described}" for k in range(3)
        ]
        lines.append("")
    (log := tmp_path / "log.vw").write_text("\n".join(lines))
    found = fastope.learn(log)
    assert found.policy.family == ("bilinear" if described else "softmax")
    assert found.certified_better == described
    assert fastope.predict(found.policy, log).num_rows == 1500
    assert (
        not described or fastope.evaluate(log, target=found.policy).targets["policy"].value < -0.9
    )


def test_a_stray_word_among_the_items_numbers_is_refused_as_in_a_context(tmp_path):
    prices = ["soon" if item == 41 else item / 7 for item in range(catalogue.ITEMS)]
    lines = [f"{item},{price}\n" for item, price in enumerate(prices)]
    (path := tmp_path / "items.csv").write_text("action,price\n" + "".join(lines))
    with pytest.raises(InputError, match=r"row 42.*'price'"):
        fastope.learn(catalogue.make_log(500)[0], candidates="offered", items=path)


def test_items_that_can_be_read_only_once_give_the_same_policy():
    shape = pa.StructArray.from_arrays(list(catalogue.TRAITS.T), list("xyz"))
    items, log = (
        pa.table({"action": range(catalogue.ITEMS), "shape": shape}),
        catalogue.make_log(500)[0],
    )
    one, other = (
        fastope.learn(log, candidates="offered", items=each).policy
        for each in (items, iter(items.to_batches(30)))
    )
    assert one.digest == other.digest
    assert one.item_encoding.feature_names()[0] == "shape.x"


@pytest.mark.parametrize("other", [[2, 1, 0], [0, 1, 9]])
def test_a_policy_forgets_its_candidates_only_if_every_row_offered_its_actions(other):
    """Action 9 is never logged, so there are as many actions as a row has candidates."""
    random = np.random.default_rng(0)
    action = random.integers([3, 2], size=(500, 2)).ravel()
    log = {"action": action, "reward": action == 2, "offered": [[0, 1, 2], other] * 500}
    log["propensity"] = np.tile([1 / 3, 1 / 2], 500)
    policy = fastope.learn(log, context=[], candidates="offered").policy
    assert policy.source.column == (None if 2 in other else "offered")
    assert set(fastope.predict(policy, log)["action"].to_pylist()[1::2]) <= set(other)
