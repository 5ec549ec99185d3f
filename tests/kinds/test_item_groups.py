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
