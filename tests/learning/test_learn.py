import json

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import fastope
from fastope import InputError
from fastope.cli import main
from fastope.events.faults import Faults
from fastope.learning import learner
from fastope.learning.cache import Cache
from fastope.learning.objectives import BOUNDS
from tests.learning import oracle

LOG = oracle.make_log(4000)
PRIOR = fastope.GaussianPolicy(oracle.HABIT)
BEST = oracle.QUALITY.max(axis=1).mean()


def table_of(log):
    return pa.table({n: v.tolist() if v.ndim > 1 else v for n, v in log.items()})


@pytest.mark.parametrize("policy", ["gaussian", "mixed-logit", "softmax"])
@pytest.mark.parametrize("objective", ["advantage", *BOUNDS])
def test_every_policy_and_objective_beats_the_logger(policy, objective):
    fit = fastope.learn(
        oracle.make_log(9000, full=True), policy=policy, objective=objective, holdout=0.5, explore=0
    )
    value = oracle.true_value(fit.policy)
    assert fit.policy.family == policy
    assert value > BEST - (0.02 if objective == "advantage" else 0.1)
    assert 0 < fit.certified_lift < value - oracle.true_value()
    assert "is certified better" in str(fit)


def test_it_says_when_nothing_is_gained():
    assert "NOT certified" in str(fastope.learn(oracle.make_log(3000, quality=oracle.NOISE)))


@pytest.mark.parametrize("certificate", ["holdout", "pac-bayes"])
def test_a_cost_is_certified_in_its_own_units(certificate):
    plain = fastope.learn(LOG, certificate=certificate)
    log = LOG | {"wait": 30 - 20 * LOG["reward"]}
    cost = fastope.learn(log, cost="wait", range=(10, 30), certificate=certificate)
    assert cost.certified == pytest.approx(30 - 20 * plain.certified)
    assert cost.certified_better == plain.certified_better
    assert "at most" in str(cost)


def test_an_open_range_gets_what_can_be_certified():
    log = oracle.make_log(30_000)
    log["reward"] *= 1e6
    half, whole = (fastope.learn(log, range=(low, np.inf), explore=0) for low in (0, -np.inf))
    assert 0.5e6 < half.certified < 1e6 * oracle.true_value(half.policy)
    assert (half.certified_lift, whole.certified) == (None, None)
    assert half.certified_better
    assert "with values capped at" in str(half)
    cap, lift = half.to_dict()["cap"], oracle.true_value(half.policy) - oracle.true_value()
    assert 0 < cap["certified_lift"] < min(cap["value"], 1e6) * lift
    assert oracle.true_value(whole.policy) > BEST - 0.02


def mixed(rows, seed=0):
    random = np.random.default_rng(seed)
    log = {
        "income": 1e9 + 1e6 * random.standard_normal(rows),
        "tiny": 1e-9 * random.standard_normal(rows),
        "member": random.random(rows) < 0.3,
        "shop": random.choice(["007", "north", "south"], rows),
        "constant": np.full(rows, 7),
        "action": random.choice(["mail", "call", "wait"], rows),
        "propensity": np.full(rows, 1 / 3),
    }
    scores = [(log["income"] - 1e9) / 1e6 + log["member"], 1e9 * log["tiny"], log["shop"] == "007"]
    best = np.argmax(scores, axis=0)
    log["reward"] = log["action"] == np.array(["call", "mail", "wait"])[best]
    return log, best


MIXED = ["income", "tiny", "member", "shop", "constant"]


def test_plain_columns_of_any_scale_and_named_actions():
    (log, _), (fresh, best) = mixed(6000), mixed(2000, 1)
    log["income"][5] = 1e30
    policy = fastope.learn(log, context=MIXED, explore=0).policy
    assert policy.actions == ("call", "mail", "wait")
    assert {"shop=007", "member", "intercept"} < set(policy.feature_names)
    assert policy.probabilities(fresh)[np.arange(2000), best].mean() > 0.93
    unseen = policy.probabilities(fresh | {"shop": ["east", None] * 1000})
    np.testing.assert_allclose(unseen.sum(axis=1), 1)


def test_the_same_rows_give_the_same_policy_from_any_source(tmp_path):
    table = table_of(mixed(3000)[0])
    expected = fastope.learn(table, context=MIXED)
    pa.csv.write_csv(table, tmp_path / "log.csv")
    pq.write_table(table, tmp_path / "log.parquet", row_group_size=700)
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, table.to_pylist())))
    for source in (*tmp_path.iterdir(), iter(table.to_batches(100)), table.to_pandas()):
        fit = fastope.learn(source, context=MIXED)
        assert fit.policy.feature_names == expected.policy.feature_names
        assert fit.to_dict()["certifying_rows"] == expected.to_dict()["certifying_rows"]
        assert fit.certified == pytest.approx(expected.certified, abs=0.01)


def test_a_stray_word_among_numbers_is_an_error_not_a_category(tmp_path):
    lines = [f"{'oops' if i == 40 else i / 7},{i % 2},0.5,1" for i in range(99)]
    (tmp_path / "log.csv").write_text("\n".join(["x,action,propensity,reward", *lines]))
    with pytest.raises(InputError, match=r"oops.*not a number"):
        fastope.learn(tmp_path / "log.csv", context="x")


@pytest.mark.parametrize("context", [[], "zeros"])
def test_without_a_telling_context_it_learns_the_best_action(context):
    log = LOG | {"zeros": np.zeros((4000, 2)), "reward": LOG["action"] == 2}
    assert fastope.learn(log, context=context).policy.probabilities(log)[:, 2].min() > 0.96


def test_candidates_in_any_order_and_one_based_actions_are_the_same_log():
    log = oracle.make_log(1000, full=True)
    options = {"prior": PRIOR, "objective": "smoothed", "certificate": "pac-bayes"}
    expected = fastope.learn(log, **options).certified
    order = np.random.default_rng(0).permuted(np.tile(np.arange(4), (1000, 1)), axis=1)
    names = np.array(list("wxyz"))
    named = log | {"action": names[log["action"]], "offered": names[order].tolist()}
    named["propensity"] = np.take_along_axis(log["propensity"], order, axis=1)
    by_name = fastope.learn(named, candidates="offered", actions=names, **options)
    from_one = fastope.learn(log | {"action": log["action"] + 1}, one_based=True, **options)
    assert [by_name.certified, from_one.certified] == pytest.approx([expected] * 2, abs=1e-5)
    assert from_one.policy.actions == (1, 2, 3, 4)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("log")
    for seed in range(3):
        fastope.simulate(
            12_000, folder / f"{seed}.parquet", seed=seed, actions=3, population=20_000
        )
    return folder


@pytest.mark.parametrize("options", [{"holdout": 0.2}, {"certificate": "pac-bayes"}])
def test_threads_and_the_memory_budget_change_no_bit(files, options, monkeypatch):
    monkeypatch.setattr("fastope.learning.setup.TUNING_ROWS", 15_000)
    options = options | {"prior": fastope.GaussianPolicy(np.zeros((3, 8)))}
    fits = [
        fastope.learn(files, threads=threads, memory_mb=budget, **options)
        for threads, budget in ((1, 1000), (2, 0), (2, 0.1), (16, 0.7))
    ]
    assert len({(fit.policy.digest, fit.certified) for fit in fits}) == 1


def test_a_large_log_is_tuned_on_a_part_and_then_fitted_whole(monkeypatch):
    monkeypatch.setattr("fastope.learning.setup.TUNING_ROWS", 500)
    fit = fastope.learn(oracle.make_log(30_000), explore=0)
    assert oracle.true_value(fit.policy) > BEST - 0.005


@pytest.mark.parametrize("spills", [False, True])
def test_the_cache_keeps_to_its_budget(spills):
    cache, reads = Cache(2000, spills), []

    def read(key):
        reads.append(key)
        return iter([np.full(50, key)] * 2)

    for key in [0, 1, 2, 3] * 2:
        assert sum(block.sum() for block in cache.blocks(key, lambda k=key: read(k))) == 100 * key
    assert (reads, cache.used) == (([0, 1, 2, 3], 2000) if spills else ([0, 1, 2, 3, 2, 3], 1600))


def test_a_log_that_grows_while_it_is_read_is_refused(tmp_path, monkeypatch):
    batches, tune = table_of(LOG).to_batches(), learner.tune

    def grow(setup):
        setup.log.numbered[0].inner.pieces.append(setup.log.numbered[0].inner.pieces[0])
        return tune(setup)

    monkeypatch.setattr(learner, "tune", grow)
    with pytest.raises(InputError, match="changed between two passes"):
        fastope.learn(batches)


def spoiled(row):
    contexts = LOG["context"].tolist()
    contexts[2500] = row
    return LOG | {"context": contexts}


@pytest.mark.parametrize("row", [[1, np.nan, 2], [1, None, 2], [1, np.inf, 2], [1, 2], None])
def test_a_bad_context_is_refused_by_row_or_skipped(row):
    with pytest.raises(InputError, match="row 2501: column 'context'"):
        fastope.learn(iter([spoiled(row)]))
    found = fastope.learn(spoiled(row), on_invalid="skip", holdout=0.9).to_dict()
    assert found["certified"] > 0.6
    assert (found["rows"], found["skipped"]) == (3999, 1)


def test_of_the_skipped_rows_in_many_splits_only_the_first_is_located(tmp_path, monkeypatch):
    log = {name: column for name, column in oracle.make_log(90_000).items() if column.ndim == 1}
    log["propensity"][[40_000, 40_001, 60_000, 89_999]] = 2
    pa.csv.write_csv(pa.table(log), path := tmp_path / "log.csv")
    monkeypatch.setattr("fastope.logs.file_log.split_bytes", lambda _: 2**19)
    located, message = [], Faults._message
    monkeypatch.setattr(Faults, "_message", lambda *a: located.append(message(*a)) or located[-1])
    found = fastope.learn(path, context="user", on_invalid="skip", holdout=0.9).to_dict()
    (first,) = located
    assert "row 40001 (line 40002): column 'propensity'" in first
    assert f"4 rows were skipped. The first: {first}" in found["warnings"]


def test_a_log_of_skipped_rows_alone_is_refused_by_its_first():
    with pytest.raises(InputError, match=r"no valid events.*row 1: column 'propensity'"):
        fastope.learn(LOG | {"propensity": np.zeros(4000)}, on_invalid="skip")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"objective": "smoothed"}, "whole distribution"),
        ({"objective": "lss"}, "Did you mean 'ls'"),
        ({"contexts": "x"}, "Did you mean 'context'"),
        ({"certificate": "pac-bayes", "policy": "softmax"}, "no finite KL"),
        ({"certificate": "pac-bayes", "cluster": "user"}, "clusters"),
        ({"certificate": "pac-bayes", "weight": "propensity"}, "sampling weights"),
        ({"certificate": "pac-bayes", "objective": "advantage"}, "no bound"),
        ({"certificate": "pac-bayes", "range": (0, np.inf)}, "two finite ends"),
        ({"objective": "london", "lam": 0.1}, "has no lam"),
        ({"context": ["context", "Reward"]}, "not known before"),
        ({"reward": ["reward", "user"]}, "one reward"),
        ({"prior": np.zeros((4, 3))}, "takes a policy"),
        ({"prior": fastope.GaussianPolicy(np.zeros((4, 5)))}, "length 3"),
        ({"prior": fastope.GaussianPolicy(np.zeros((3, 3)))}, "none of the policy's 3 actions"),
        ({"delta": 0}, "delta"),
        ({"seed": -1}, "seed"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        fastope.learn(LOG, **options)


@pytest.mark.parametrize(
    "columns",
    [
        {"action": np.arange(20_000), "context": np.ones(20_000)},
        {"action": np.arange(600), "context": np.ones((600, 10_000), np.float32)},
        {"action": np.arange(2), "context": np.ones((2, 100_001), np.float32)},
    ],
)
def test_too_many_actions_or_features_are_refused(columns):
    ones = np.ones(len(columns["action"]))
    with pytest.raises(InputError, match="limit"):
        fastope.learn(columns | {"reward": ones, "propensity": ones / 2})


@pytest.mark.parametrize("rows", [0, 1, 2, 3, 10, 40])
@pytest.mark.parametrize("certificate", ["holdout", "pac-bayes"])
@pytest.mark.parametrize("quality", [oracle.QUALITY, 0 * oracle.NOISE, 2 * oracle.NOISE])
def test_tiny_and_constant_logs_give_a_result_or_a_reason(rows, certificate, quality):
    try:
        fit = fastope.learn(oracle.make_log(rows, quality=quality), certificate=certificate)
    except InputError as error:
        assert rows < 40
        assert "too few" in str(error) or "no rows" in str(error)  # noqa: PT017
    else:
        assert json.dumps(fit.to_dict(), allow_nan=False)
        assert "NOT certified" in str(fit)


def test_the_command_saves_the_policy_that_the_library_learns(tmp_path, capsys):
    pq.write_table(table_of(mixed(1000)[0]), log := tmp_path / "log.parquet")
    options = ["--context", *MIXED, "--no-sharpen", "--seed", "3", "--json"]
    assert main(["learn", str(log), *options, "--out", str(tmp_path / "policy.npz")]) == 0
    expected = fastope.learn(log, context=MIXED, sharpen=False, seed=3)
    assert json.loads(capsys.readouterr().out) == expected.to_dict()
    assert fastope.load_policy(tmp_path / "policy.npz").digest == expected.policy.digest
    assert main(["learn", str(log), *options, "--out", str(log)]) == 2
    assert "not a policy" in capsys.readouterr().err
