import numpy as np
import pytest

import fastope
from tests.evaluation.oracle import assert_same, full_log

GROUPS = np.array([0, 1, 0, 2, 1, 0])
ITEMS = {"action": np.arange(6), "kind": np.array(["shoe", "hat", "bag"])[GROUPS]}
GROUPED = {"items": ITEMS, "item_group": "kind"}


def test_the_report_is_that_of_a_log_of_groups():
    log = full_log(900, actions=6) | {"day": np.arange(900) % 2}
    members = np.eye(3)[GROUPS]
    by_hand = {name: log[name] @ members for name in ("propensity", "target")}
    expected = fastope.evaluate(log | by_hand | {"action": GROUPS[log["action"]]}, by="day")
    found = fastope.evaluate(log, by="day", **GROUPED)
    assert_same(found.to_dict()["groups"], expected.to_dict()["groups"])
    assert "only through its 'kind'" in found.assumption


def test_candidates_in_any_order_with_a_model_of_each_item():
    log, rng = full_log(900, actions=4), np.random.default_rng(0)
    offered = np.array([rng.permutation(6)[:4] for _ in range(900)])
    rows, groups = np.arange(900), GROUPS[offered]
    same = groups == groups[rows, log["action"], None]
    w = (log["target"] * same).sum(1) / (log["propensity"] * same).sum(1)
    terms = w * (log["reward"] - log["q"][rows, log["action"]]) + (log["target"] * log["q"]).sum(1)
    log |= {"offered": offered, "action": offered[rows, log["action"]]}
    report = fastope.evaluate(log, candidates="offered", predicted="q", **GROUPED)
    assert report.targets["target"].estimates["dr"].value == pytest.approx(terms.mean(), 1e-10)


def test_summaries_merge_only_over_the_same_groups(tmp_path):
    log = full_log(90, actions=6)
    fastope.summarize(log, **GROUPED).save(tmp_path / "s")
    assert (fastope.load(tmp_path / "s") + fastope.summarize(log, **GROUPED)).rows == 180
    other = fastope.summarize(log, items=ITEMS | {"kind": np.arange(6) % 2}, item_group="kind")
    with pytest.raises(fastope.InputError, match="different settings"):
        fastope.load(tmp_path / "s") + other
    with pytest.raises(fastope.InputError, match="--items"):
        fastope.load(tmp_path / "s").update(log)


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        ({}, {"items": {name: ITEMS[name][:5] for name in ITEMS}}, "row 1.*place 5 has no 'kind'"),
        ({}, {"items": ITEMS | {"kind": ["a", None, *"bcde"]}}, "place 1 has no 'kind'"),
        ({}, {"items": None}, "--items"),
        ({}, {"item_group": "colour"}, "colour"),
        ({"propensity": np.full(9, 0.2)}, {}, "'propensity' must be a list"),
        ({"target": np.full(9, 0.2)}, {}, "must give them all"),
    ],
)
def test_bad_input_is_named(change, options, cause):
    with pytest.raises(fastope.InputError, match=cause):
        fastope.evaluate(full_log(9, actions=6) | change, **GROUPED | options)


def counted_log(counts, logger, target, **columns):
    """`counts` is by reward, then by action."""
    actions = np.tile(np.arange(len(logger)), 2)
    log = {"action": actions, "reward": np.repeat([0, 1], len(logger)), "n": np.ravel(counts)}
    lists = {"propensity": logger, "target": target, **columns}
    return log | {name: np.tile(values, (actions.size, 1)) for name, values in lists.items()}


@pytest.mark.parametrize("ends", [(0, 1), (0, np.inf)])
def test_with_a_model_nothing_rests_on_the_groups_weights_alone(ends):
    means, target = np.array([0.1, 0.5, 0.9, 0.5, 0.5, 0.5]), np.array([0, 1, 3, 1, 1, 0]) / 6
    counts = np.round(10_000 * np.array([1 - means, means]))
    log = counted_log(counts, np.full(6, 1 / 6), target, q=means - 0.05 * GROUPS)
    options = {"count": "n", "exact_rewards": True, "predicted": "q", "range": ends}
    found = fastope.evaluate(log, **options, **GROUPED).targets["target"]
    assert found.estimates["ips"].value == pytest.approx(0.5)
    assert (found.value, found.lift.value) == pytest.approx((0.7, 0.2))
    assert found.ci[0] < 0.7 < found.ci[1]
    assert found.estimates["ips"].ci is found.pac_bayes is (found.cap and found.cap.lift.ci) is None


def test_large_groups_raise_no_false_alarm_on_action_counts():
    rng, uniform = np.random.default_rng(0), np.full(100, 0.01)
    items = {"action": range(100), "kind": np.arange(100) < 90}
    for _ in range(5):
        log = counted_log(rng.multinomial(10**5, np.full(200, 0.005)), uniform, uniform)
        report = fastope.evaluate(log, count="n", items=items, item_group="kind")
        assert report.checks.action_counts == "passed"
