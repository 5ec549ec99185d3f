import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastope
from bench.recommender_worlds import LOGGED_ITEMS, OFFERED, world
from fastope import InputError
from fastope.learning import trees
from fastope.storage import read_archive, write_archive
from tests.learning.test_lists import make_lists, served_value

ARMS = np.array(["left", "middle", "right"])


def learn(log, **options):
    return fastope.learn(log, **{"policy": "trees", "explore": 0, "threads": 1} | options)


def best_arm(contexts):
    """No linear score finds it."""
    return (contexts[:, 0] * contexts[:, 1] > 0) * (1 + (np.abs(contexts[:, 2]) > 0.7))


def arms(rows=3000, seed=0, rates=(0.2, 0.8)):
    random = np.random.default_rng(seed)
    contexts, action = random.standard_normal((rows, 3)), random.integers(3, size=rows)
    reward = random.random(rows) < np.take(rates, action == best_arm(contexts))
    log = {"context": contexts, "action": ARMS[action], "reward": reward.astype(float)}
    return log | {"propensity": np.full(rows, 1 / 3)}


def accuracy(policy):
    contexts = arms(2000, seed=99)["context"]
    return policy.probabilities(contexts)[np.arange(2000), best_arm(contexts)].mean()


def chances(policy, table, **options):
    listed = fastope.predict(policy, table, **options)["probabilities"]
    return np.array(listed.to_pylist())


@pytest.fixture(scope="module")
def shop():
    return world("non-linear", 20_000, test_rows=1000)


@pytest.fixture(scope="module")
def recommender(shop):
    items = shop.catalogue(LOGGED_ITEMS)
    return learn(shop.log(), context="user", candidates="offered", items=items, explore=0.1)


@pytest.fixture(params=["reward-model", "advantage"])
def objective(request, monkeypatch):
    monkeypatch.setattr(trees, "_beats", lambda *_: request.param == "advantage")
    return request.param


def test_either_objective_learns_what_no_linear_policy_can(objective, tmp_path):
    fit = learn(arms())
    assert fit.objective == objective
    assert (share := accuracy(fit.policy)) > 0.75
    assert 0.5 < fit.certified < 0.2 + 0.6 * share
    fit.policy.save(tmp_path / "policy")
    assert accuracy(fastope.load_policy(tmp_path / "policy")) == share


def test_weights_are_chosen_where_a_reward_model_is_misled():
    """The logger sees who will buy anyway, and shows them the worse action."""
    random = np.random.default_rng(0)
    keen = random.random(6000) < 0.5
    first = np.where(keen, 0.85, 0.15)
    action = (random.random(6000) > first).astype(int)
    log = {"action": action, "propensity": np.where(action, 1 - first, first)}
    log |= {"reward": random.random(6000) < 0.1 + 0.6 * keen + 0.2 * action}
    fit = learn(log | {"context": random.standard_normal((6000, 1))})
    assert fit.objective == "advantage"
    assert fit.policy.probabilities(random.standard_normal((500, 1)))[:, 1].mean() > 0.9


def test_costs_in_any_unit_are_minimised(objective):
    log = arms()
    cost = 1e9 - 1e3 * (log.pop("reward") + np.random.default_rng(1).normal(0, 0.1, 3000))
    assert accuracy(learn(log | {"cost": cost}, cost="cost", range=(0, np.inf)).policy) > 0.85


def test_only_offered_arms_are_played(objective):
    log, random = arms(), np.random.default_rng(1)
    others = [random.choice(ARMS[arm != ARMS], random.integers(3), False) for arm in log["action"]]
    offered = [sorted([arm, *rest]) for arm, rest in zip(log["action"], others, strict=True)]
    log |= {"offered": offered, "propensity": [1 / len(each) for each in offered]}
    policy = learn(log, candidates="offered").policy
    assert policy.act([1, 1, 0], ["left", "new", "middle"]) == ("middle", 1)
    assert policy.act([1, -1, 0], ["new", "right"]) == ("right", 1)


def test_features_in_the_row_rank_ids_never_seen(objective):
    random = np.random.default_rng(0)
    sizes, place = random.random((2000, 3)), random.integers(3, size=2000)
    offered = [
        [{"id": 3 * i + k, "size": size} for k, size in enumerate(row)]
        for i, row in enumerate(sizes)
    ]
    reward = random.random(2000) < 0.1 + 0.7 * (np.abs(sizes[np.arange(2000), place] - 0.5) < 0.15)
    log = {"offered": offered, "action": 3 * np.arange(2000) + place, "reward": reward}
    policy = learn(pa.table(log), context=[], candidates="offered", propensity=1 / 3).policy
    entries = [{"id": f"new {size}", "size": size} for size in (0.1, 0.5, 0.9)]
    assert policy.act(None, entries) == ("new 0.5", 1)


def test_counts_stand_for_their_events(objective):
    log = {"shop": list("aabb"), "action": [0, 1, 0, 1], "propensity": [0.5] * 4}
    log |= {"clicks": [1000, 1300, 3000, 2400], "shown": [10_000] * 4}
    fit = learn(log, context="shop", trials="shown", successes="clicks")
    assert [fit.policy.act({"shop": name})[0] for name in "ab"] == [1, 0]
    assert fit.certified > 0.17


def test_sampling_weights_undo_downsampling(objective):
    """Among the rows that were kept, the worse action has the higher mean."""
    random = np.random.default_rng(0)
    action = random.integers(2, size=8000)
    reward = random.random(8000) < 0.3 - 0.1 * action
    weight = np.where(~reward & (action == 1), 10.0, 1.0)
    kept = random.random(8000) < 1 / weight
    log = {"action": action[kept], "reward": reward[kept], "weight": weight[kept]}
    assert learn(log, context=[], propensity=0.5, weight="weight").policy.act() == (0, 1)


def test_a_recommender_ranks_new_items_and_explores(shop, recommender):
    played = chances(recommender.policy, shop.test.table(), items=shop.catalogue())
    assert played.min() == pytest.approx(0.1 / OFFERED)
    assert shop.test.share_of_gain(played) > 0.3
    assert played[shop.test.offered >= LOGGED_ITEMS].sum() > 0.1 * len(played)


def test_act_from_threads_agrees_with_predict(shop, recommender):
    policy = recommender.policy.with_items(shop.catalogue())
    played = chances(policy, shop.test.table())
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(policy.act, shop.test.users[:200], shop.test.offered))
    for (action, propensity), offered, row in zip(answers, shop.test.offered, played, strict=False):
        assert propensity == pytest.approx(row[offered == action].item(), rel=1e-9)


def test_evaluate_weighs_by_the_policys_probabilities(recommender):
    fresh = world("non-linear", 3000, test_rows=10)
    policy, log = recommender.policy, fresh.log().slice(0)
    log = log.set_column(
        0, "user", pa.FixedSizeListArray.from_arrays(-fresh.logged.users.ravel(), 6)
    )
    weights = chances(policy, log)[np.arange(3000), fresh.place] / fresh.propensity
    report = fastope.evaluate(log, target={"trees": policy}, candidates="offered")
    estimate = report.to_dict()["targets"]["trees"]["estimates"]["ips"]["value"]
    assert estimate == pytest.approx((weights * fresh.reward).mean())


def test_trees_learn_from_ranked_lists():
    fit = learn(make_lists(3000, 2), slate="independent", holdout=0.5)
    assert fit.certified_better
    assert fit.certified < served_value(fit.policy, 2)


def test_a_seed_decides_the_policy_whatever_the_threads():
    log = arms(1000)
    digests = [learn(log, seed=s, threads=t).policy.digest for s, t in ((1, 1), (1, 2), (2, 1))]
    assert digests[0] == digests[1] != digests[2]


def test_held_out_rewards_do_not_reach_the_policy(monkeypatch):
    log, held = arms(1000), []
    sampled = trees.read_sample

    def noting(*arguments, **options):
        held.append(sampled(*arguments, **options))
        return held[-1]

    monkeypatch.setattr(trees, "read_sample", noting)
    log["propensity"] = 1 / 3 + 1e-9 * np.arange(1000)
    fit = learn(log)
    unseen = ~np.isin(log["propensity"], held[0].propensity)
    assert unseen.sum() == fit.to_dict()["certifying_rows"]
    flipped = log | {"reward": np.where(unseen, 1 - log["reward"], log["reward"])}
    assert learn(flipped).policy.digest == fit.policy.digest


def test_the_sample_has_the_stated_size():
    fit = learn(arms(10_000), model_rows=1500)
    assert 1300 < fit.to_dict()["sampled_rows"] < 1700
    assert f"sampled rows {fit.to_dict()['sampled_rows']:,}" in str(fit)


@pytest.mark.parametrize(("rows", "rates"), [(4, (0.5, 0.5)), (12, (0.5, 0.5)), (200, (0, 0))])
def test_logs_with_nothing_to_learn_give_a_policy(rows, rates):
    for seed in range(4):
        fit = learn(arms(rows, seed, rates))
        assert not fit.certified_better
        assert fit.policy.probabilities([[0, 0, 0]]).sum() == pytest.approx(1)


@pytest.mark.parametrize(
    "options",
    [
        {"certificate": "pac-bayes"},
        {"objective": "ls"},
        {"prior": fastope.GaussianPolicy(np.zeros((3, 3)))},
    ],
)
def test_options_of_linear_policies_are_refused(options):
    with pytest.raises(InputError, match=f"trees takes no --{next(iter(options))}"):
        learn(arms(50), **options)


def test_a_damaged_file_is_refused(recommender, tmp_path):
    recommender.policy.save(path := tmp_path / "policy")
    with read_archive(path, "policy", 2) as (header, arrays):
        model = header["model"]
    changes = [
        ({"model": model | {key: value}}, {})
        for key in ("width", "outputs", "sharpness")
        for value in (-1, 10**13, "1", None, [1])
    ]
    for name, array in arrays.items():
        if name.startswith("model/"):
            changes += [({}, {name: each}) for each in (array[1:], array[None], array > 0)]
    for name in ("model/columns", "model/children"):
        changes += [({}, {name: arrays[name] + np.int32(shift)}) for shift in (-99, 99)]
    for in_header, in_arrays in changes:
        write_archive(path, "policy", 2, header | in_header, arrays | in_arrays)
        with pytest.raises(InputError, match="is damaged"):
            fastope.load_policy(path)


def test_the_command_learns_and_predicts_without_lightgbm(tmp_path):
    pq.write_table(
        pa.table(arms(1500) | {"context": arms(1500)["context"].tolist()}), tmp_path / "log.parquet"
    )
    script = """
import sys
from fastope.cli import main
assert not main("learn log.parquet --policy trees --out policy.npz --json".split())
sys.modules["lightgbm"] = None
assert not main("predict policy.npz log.parquet --out next.parquet".split())
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True
    )
    assert json.JSONDecoder().raw_decode(done.stdout.decode())[0]["policy"] == "trees"
    assert set(pq.read_table(tmp_path / "next.parquet")["action"].to_pylist()) == set(ARMS)
