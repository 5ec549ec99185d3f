"""Reward and propensity models that `evaluate` cross-fits."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastope
from fastope import InputError

pytest.importorskip("lightgbm")
base = pytest.importorskip("sklearn.base")
linear = pytest.importorskip("sklearn.linear_model")
neighbors = pytest.importorskip("sklearn.neighbors")

NAMES = np.array(["red", "green", "blue"])


def world(rows, seed=0):
    """The logger favours action 0 where x is high, and so confounds it with the reward."""
    rng = np.random.default_rng(seed)
    x, every = rng.uniform(-1, 1, rows), np.arange(rows)
    logger = np.exp(np.outer(x, [1.0, 0.0, -1.0]))
    logger /= logger.sum(1, keepdims=True)
    action = (rng.random((rows, 1)) > logger.cumsum(1)).sum(1)
    means = 0.1 + 0.6 * (x[:, None] > 0) + np.array([0.0, 0.1, 0.2])
    log = {"x": x, "side": (x > 0) * 1, "action": action, "pick": np.where(x > 0, 2, 0)}
    log |= {"propensity": logger[every, action], "reward": rng.random(rows) < means[every, action]}
    return log, logger


def only(report):
    (target,) = report.targets.values()
    return target


class Known(base.BaseEstimator):
    """It finds a reward that is exactly linear, so every prediction is known."""

    def fit(self, features, labels):
        self.weights_ = np.linalg.lstsq(features, labels)[0]
        return self

    def predict(self, features):
        return features @ self.weights_


def forms():
    log, logger = world(600)
    x, pick = log["x"], log["pick"]
    means = 0.4 + 0.2 * x[:, None] + np.array([0.0, 0.1, 0.3])
    log["reward"] = means[np.arange(600), log["action"]]
    chosen, table = np.eye(3)[pick], np.array([[0.2, 0.8, 0], [0, 0.5, 0.5]])
    softmax = np.exp(np.outer(x, [1, 2, 3]))
    softmax /= softmax.sum(1, keepdims=True)
    named = log | {"action": NAMES[log["action"]], "pick": NAMES[pick]}
    offered = named | {"offered": [list(NAMES[::-1])] * 600, "t": softmax[:, ::-1]}
    from_one = log | {"action": log["action"] + 1, "t": softmax}
    by_side = {"side": [0, 0, 1, 1], "action": NAMES[[0, 1, 1, 2]], "prob": [0.2, 0.8, 0.5, 0.5]}
    policy = fastope.SoftmaxPolicy(np.array([[1.0], [2.0], [3.0]]))
    played = policy.probabilities(x[:, None])
    cases = {
        "list": (log | {"t": softmax}, {"target": "t"}, softmax),
        "candidates": (offered, {"target": "t", "candidates": "offered"}, softmax),
        "one-based": (from_one, {"target": "t", "one_based": True}, softmax),
        "scores": (log | {"s": np.outer(x, [1, 2, 3])}, {"target_scores": "s"}, softmax),
        "choice": (named, {"target_action": "pick"}, chosen),
        "epsilon": (
            named,
            {"target_action": "pick", "epsilon": 0.3, "actions": 3},
            0.7 * chosen + 0.1,
        ),
        "uniform": (named, {"target_uniform": 3}, 1 / 3),
        "full": (log | {"propensity": logger}, {"target_uniform": 3}, 1 / 3),
        "table": (named, {"target_table": by_side}, table[log["side"]]),
        "policy": (log, {"target": policy}, played),
        "function": (
            log,
            {"target": lambda batch: np.eye(3)[(batch["x"].to_numpy() > 0) * 2]},
            chosen,
        ),
    }
    return {name: (*case[:2], (case[2] * means).sum(1).mean()) for name, case in cases.items()}


FORMS = forms()


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_target_gets_its_mean_prediction(form):
    log, options, truth = FORMS[form]
    target = only(fastope.evaluate(log, reward_model=Known(), context="x", **options))
    assert target.estimates["dm"].value == pytest.approx(truth, abs=1e-9)
    assert target.estimates["dr"].value == pytest.approx(truth, abs=1e-9)


def test_items_tell_a_model_of_actions_that_were_never_logged():
    rng = np.random.default_rng(0)
    sizes, action = np.linspace(0, 1, 400), rng.permutation(300)
    log = {
        "action": action,
        "reward": sizes[action],
        "pick": np.full(300, 350),
        "x": rng.random(300),
    }
    options = {"propensity": 1 / 300, "target_action": "pick", "context": "x"}
    options["reward_model"] = linear.LinearRegression()
    report = fastope.evaluate(log, items={"action": np.arange(400), "size": sizes}, **options)
    assert only(report).estimates["dm"].value == pytest.approx(sizes[350])
    log["offered"] = [[{"id": a, "size": sizes[a]} for a in (350, k)] for k in action]
    report = fastope.evaluate(log, candidates="offered", **options)
    assert only(report).estimates["dm"].value == pytest.approx(sizes[350])


@pytest.mark.parametrize("unit", ["row", "copies", "cluster"])
def test_no_row_is_predicted_by_a_model_that_saw_it(unit):
    """The nearest neighbour would give noise back exactly. The target repeats the logged action."""
    rng, repeats = np.random.default_rng(0), 1 if unit == "row" else 6
    user = np.tile(np.arange(500), repeats)
    log = {"x": rng.random(500)[user], "reward": (rng.random(500) < 0.5)[user], "user": user}
    log |= {"action": user % 2, "x": log["x"] + (unit == "cluster") * 1e-9 * rng.random(len(user))}
    report = fastope.evaluate(
        log,
        propensity=0.5,
        target_action="action",
        context="x",
        reward_model=neighbors.KNeighborsClassifier(1),
        cluster="user" if unit == "cluster" else None,
        by="reward",
    )
    assert [group.targets["action"].estimates["dm"].value for group in report.groups] == [
        pytest.approx(0.5, abs=0.15)
    ] * 2


def test_trees_narrow_the_headline_and_leave_the_guarantee_alone(tmp_path):
    log, logger = world(20_000)
    pq.write_table(pa.table(log).append_column("p", [list(logger)]), path := tmp_path / "a.parquet")
    options = {"target_action": "pick", "propensity": "p", "where": "x != 0.5"}
    plain = only(fastope.evaluate(path, **options))
    options |= {"reward_model": "trees", "context": "side", "model_rows": 5000}
    report = fastope.evaluate(path, **options)
    target = only(report)
    assert target.estimator == "control_variate_dr"
    assert target.stderr < 0.8 * plain.stderr
    assert target.ci[0] < 0.5 < target.ci[1]
    assert target.estimates["dm"].value == pytest.approx(0.5, abs=0.03)
    assert target.interval == pytest.approx(plain.interval)
    assert target.lift.interval == pytest.approx(plain.lift.interval)
    assert fastope.evaluate(path, threads=1, **options).to_dict() == report.to_dict()
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert only(fastope.evaluate(path, executor=pool, **options)).ci == pytest.approx(target.ci)


def test_a_stream_several_metrics_and_skipped_rows():
    log, _ = world(3000)
    log |= {"spend": 50 + 10 * log["side"], "x": np.where(np.arange(3000) == 7, np.nan, log["x"])}
    options = {"reward": ["reward", "spend"], "range": {"spend": (0, 100)}, "context": "x"}
    options |= {
        "target_action": "pick",
        "reward_model": "trees",
        "where": "side + pick < 9 AND n > 0",
    }
    table = pa.table(log | {"n": np.arange(3000)})
    report = fastope.evaluate(iter(table.to_batches(500)), on_invalid="skip", **options)
    spend = report.metrics["spend"]
    assert (spend.rows, spend.skipped, sum(spend.ignored.values())) == (2998, 1, 1)
    assert only(spend).estimates["dm"].value == pytest.approx(55, abs=0.3)
    with pytest.raises(InputError, match="row 8: column 'x' is nan"):
        fastope.evaluate(table, **options)


@pytest.mark.parametrize("model", ["trees", linear.LogisticRegression(C=1e4)], ids=str)
def test_trials_are_fitted_as_their_events(model):
    rng = np.random.default_rng(0)
    action = np.arange(400) % 2
    log = {"x": np.arange(400) // 2, "action": action, "n": np.full(400, 500), "pick": action * 0}
    log["won"] = rng.binomial(500, 0.1 + 0.3 * action)
    options = {"trials": "n", "successes": "won", "propensity": 0.5, "target_action": "pick"}
    report = fastope.evaluate(log, reward_model=model, context="x", **options)
    assert only(report).estimates["dm"].value == pytest.approx(0.1, abs=0.005)


@pytest.mark.parametrize("offered", [False, True])
@pytest.mark.parametrize("model", ["trees", linear.LogisticRegression()], ids=str)
def test_fitted_propensities_remove_confounding_but_guarantee_nothing(model, offered):
    log, _ = world(12_000)
    del log["propensity"]
    assert log["reward"][log["action"] == 0].mean() > 0.48  # against a true 0.4
    options = {"target_action": "first", "derive": {"first": "0"}, "context": "x"}
    if offered:
        log["all"] = [[{"id": k, "fit": x * (1 - k)} for k in (2, 0, 1)] for x in log["x"]]
        options["candidates"] = "all"
    report = fastope.evaluate(log, propensity_model=model, reward_model="trees", **options)
    target = only(report)
    assert target.estimates["snips"].value == pytest.approx(0.4, abs=0.03)
    assert target.ci[0] < 0.4 < target.ci[1]
    assert (target.interval, target.lift.interval, report.recommended) == (None, None, None)
    assert target.verdict == "likely worse"
    assert target.diagnostics.low_overlap_mass == 0
    assert str(report).index("assum") < str(report).index("Recommended")


def test_rows_beyond_the_sample_do_not_narrow_an_interval_on_fitted_propensities():
    options = {"target_action": "pick", "context": "x", "reward_model": linear.Ridge()}
    options |= {"propensity_model": linear.LogisticRegression(), "model_rows": 2000}
    small, large = (fastope.summarize(world(n, n)[0], **options) for n in (2000, 30_000))
    expected = pytest.approx(only(small.report()).stderr, rel=0.1)
    assert only(large.report()).stderr == expected
    assert only((small + large).report()).stderr == expected


def test_an_overconfident_classifier_is_calibrated():
    log, _ = world(12_000)
    model = linear.LogisticRegression(class_weight={0: 20, 1: 1, 2: 1})
    report = fastope.evaluate(log, propensity_model=model, context="x", target_uniform=3)
    assert only(report).diagnostics.mean_weight == pytest.approx(1, abs=0.03)
    assert (only(report).ci, only(report).verdict) == (None, "undecided")  # with no reward model


@pytest.mark.parametrize("listed", [False, True])
def test_overlap_is_measured(listed):
    log, _ = world(9000)
    log["action"] = np.where(log["x"] > 0.5, 0, log["action"])  # a rule, on a quarter of the rows
    target = {"target": "t"} if listed else {"target_action": "pick"}
    log["t"] = (log["action"] == log["pick"]) * 1.0
    target = only(fastope.evaluate(log, propensity_model="trees", context="x", **target))
    assert target.diagnostics.low_overlap_mass == pytest.approx(0.25, abs=0.04)
    assert any("hardly ever" in warning for warning in target.warnings)


def test_summaries_say_how_they_were_fitted_and_merge_only_alike(tmp_path):
    options = {"target_action": "pick", "context": "x", "reward_model": linear.Ridge()}
    one, other = (fastope.summarize(world(500, seed)[0], **options) for seed in (1, 2))
    one.save(tmp_path / "one.summary")
    merged = (fastope.load(tmp_path / "one.summary") + other).report().to_dict()
    assert merged["rows"] == 1000
    assert merged["fitted"] == {
        "reward_model": "Ridge",
        "propensity_model": None,
        "context": ["x"],
        "items": False,
        "sample_rows": 200_000,
    }
    with pytest.raises(InputError, match="Summarize the new rows"):
        one.update(world(500)[0])
    with pytest.raises(InputError, match="reward_model is 'Ridge' in one and 'trees'"):
        one + fastope.summarize(world(500)[0], **options | {"reward_model": "trees"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reward_model": "tree"}, "Did you mean 'trees'"),
        ({"reward_model": linear.Ridge}, "scikit-learn estimator"),
        ({"propensity_model": linear.Ridge()}, "predict_proba"),
        ({"reward_model": linear.Ridge(alpha=-1)}, "estimator in reward_model failed"),
        ({"reward_model": linear.LogisticRegression(), "reward": "propensity"}, "regressor"),
        ({"reward_model": "trees", "target": "propensity"}, "what target 'propensity' would play"),
        ({"reward_model": "trees", "context": ["x", "Reward"]}, "not known before"),
        ({"reward_model": "trees", "context": None}, "--context"),
        ({"reward_model": "trees", "predicted": "x"}, "not both"),
        ({"reward_model": "trees", "checkpoint": "unused"}, "checkpoint"),
        (
            {"reward_model": "trees", "items": {"action": [0, 1], "size": [1, 2]}},
            "not among --items",
        ),
        ({"propensity_model": "trees", "propensity": "propensity"}, "not both"),
        ({"propensity_model": "trees", "count": "side"}, "--count, not both"),
        ({"propensity_model": "trees", "cluster": "side"}, "too few clusters"),
        ({"model_rows": 1000}, "applies to"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(InputError, match=message):
        fastope.evaluate(world(300)[0], **{"target_action": "pick", "context": "x"} | options)


def test_a_target_over_many_actions_does_not_make_a_batch_large(monkeypatch):
    from fastope.fitting.kind import _Rows

    sizes, rewards = [], _Rows.rewards

    def counted(self, actions):
        sizes.append(actions.values.size)
        return rewards(self, actions)

    monkeypatch.setattr(_Rows, "rewards", counted)
    log = world(3000)[0] | {"action": np.arange(3000) % 500, "propensity": np.full(3000, 1 / 500)}
    fastope.evaluate(log, target_uniform=500, reward_model="trees", context="x")
    assert sum(sizes) == 3000 * 500
    assert max(sizes) <= 2**19
