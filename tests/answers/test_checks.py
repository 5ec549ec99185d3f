"""Checks of the propensities, and what a failed one withholds."""

import numpy as np
import pytest

import fastope
from bench import answers, worlds
from bench.worlds import BROKEN, FOR_ALARMS, World


@pytest.mark.parametrize("name", BROKEN)
def test_wrong_propensities_lead_to_no_false_claim(name):
    rates = answers.under_broken_propensities(BROKEN[name], 20)
    assert rates.pop("check fails") >= (0.2 if "small" in name else 0.9)
    assert max(rates.values()) <= 0.05


def test_a_failed_check_withholds_every_claim_and_says_why():
    world = BROKEN["P(treated)"].but(chances=[0.1, 0.5], others={"most": [0.05, 0.95]})
    result = world.evaluate(runs=2, by="run")
    report = result.to_dict()
    assert report["checks"] == {"mean_weight": "failed", "action_counts": None}
    assert report["recommended"] is report["likely_best"] is None
    assert result.meeting("likely better") == []
    for part in (report, *report["groups"]):
        assert part["logging"]["interval"]
        for target in part["targets"].values():
            assert target["verdict"] == "undecided"
            assert target["interval"] is target["ci"] is target["estimates"]["ips"]["ci"] is None
            assert target["lift"]["interval"] is target["lift"]["ci"] is None
            assert "if(treated, e, 1 - e)" in target["absent"]["interval"]
    assert "if(treated, e, 1 - e)" in " ".join(result.to_text().split())


def test_one_wrong_target_leaves_a_target_whose_weights_look_right():
    world = World(20_000, [0.5, 0.5], [0.2, 0.8], [0.1, 0.3], others={"wrong": [1, 1]})
    report = world.evaluate()
    assert (report.checks.mean_weight, report.recommended) == ("failed", "target")
    assert report.targets["wrong"].interval is None
    assert world.evaluate(baseline="wrong").targets["target"].lift.interval is None


def test_a_failure_takes_with_it_a_target_whose_weights_only_lean_the_same_way():
    world = BROKEN["3% too low"].but(rows=16_000, others={"near": np.full(10, 0.1)})
    assert world.but(others={}).evaluate().checks.mean_weight == "passed"
    assert "weight of near" in world.evaluate().targets["target"].absent["interval"]


def test_action_counts_are_tested_only_if_the_column_is_read_or_named():
    world = BROKEN["pinned item, full log"].but(full=False)
    assert world.evaluate().to_dict()["checks"]["action_counts"] is None
    report = world.evaluate(action="action").to_dict()
    assert report["checks"] == {"mean_weight": "passed", "action_counts": "failed"}
    assert "Action 0 " in report["targets"]["target"]["absent"]["interval"]


@pytest.mark.parametrize(
    "ids", [lambda a: a * 10**9 + 7, lambda a: np.char.add("sku", a.astype(str))]
)
@pytest.mark.parametrize("pinned", [False, True])
def test_action_counts_take_any_ids(ids, pinned):
    world = BROKEN["pinned item, named action"]
    log = (world if pinned else world.but(stored=None)).log()
    report = fastope.evaluate(log | {"action": ids(log["action"])}, count="n", action="action")
    assert report.to_dict()["checks"]["action_counts"] == ("failed" if pinned else "passed")


def test_a_catalogue_larger_than_the_table_of_counts_raises_no_alarm():
    items = np.full(20_000, 1 / 20_000)
    report = World(10**8, items, items, 0.0).evaluate(action="action").to_dict()
    assert report["checks"]["action_counts"] == "passed"


@pytest.mark.parametrize("pinned", [0.0, 0.03])
def test_a_pinned_item_is_found_among_shuffled_candidates(pinned):
    rng, rows = np.random.default_rng(0), 30_000
    offered = rng.random((rows, 12)).argsort(1)[:, :4] + 100
    place = rng.integers(4, size=rows)
    forced = (offered == 105).any(1) & (rng.random(rows) < 3 * pinned)
    action = np.where(forced, 105, offered[np.arange(rows), place])
    even = np.full((rows, 4), 0.25)
    log = {"reward": place == 0, "propensity": even, "target": even}
    report = fastope.evaluate(log | {"action": action, "ids": offered}, candidates="ids").to_dict()
    assert report["checks"]["action_counts"] == ("failed" if pinned else "passed")


def test_the_counts_survive_saving_and_merging(tmp_path):
    world = BROKEN["pinned item, full log"].but(rows=4000)
    parts = [fastope.summarize(world.log(seed), count="n") for seed in range(12)]
    assert parts[0].report().to_dict()["checks"]["action_counts"] == "passed"
    sum(parts[1:]).save(tmp_path / "rest.summary")
    whole = parts[0] + fastope.load(tmp_path / "rest.summary")
    assert whole.report().to_dict()["checks"]["action_counts"] == "failed"


def test_a_loaded_summary_goes_on_counting_its_named_actions(tmp_path):
    world = BROKEN["pinned item, named action"]
    logs = world.but(rows=1000).log(), world.log()
    first, second = (log | {"item": log["action"]} for log in logs)
    fastope.summarize(first, count="n", action="item").save(tmp_path / "first.summary")
    report = fastope.load(tmp_path / "first.summary").update(second).report()
    assert report.checks.action_counts == "failed"


@pytest.mark.parametrize("world", FOR_ALARMS.values(), ids=FOR_ALARMS)
@pytest.mark.parametrize(
    ("rows", "form"),
    [(100, "float64"), (10**9, "float32"), (10**9, "six digits"), (5 * 10**9, "six decimals")],
)
def test_sound_logs_raise_no_alarm(world, rows, form):
    assert answers.false_alarms(worlds.stored_as(world.but(rows=rows), form), 4) == 0


@pytest.mark.parametrize("form", ["six digits", "six decimals"])
def test_rounding_that_the_checks_allow_fakes_no_lift(form):
    world = worlds.stored_as(FOR_ALARMS["the logger itself"].but(rows=10**10), form)
    target = world.evaluate().to_dict()["targets"]["target"]
    assert target["verdict"] == "undecided"
    assert target["lift"]["interval"][0] <= 0 <= target["lift"]["interval"][1]


@pytest.mark.parametrize("full", [False, True])
def test_one_draw_for_each_user_raises_no_alarm(full):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        visits = np.ceil(rng.lognormal(3, 1.5, 2000)).astype(int)
        action = (rng.random(2000) < 0.1).astype(int)
        log = {"reward": np.zeros(2000), "action": action, "n": visits, "user": np.arange(2000)}
        for name, policy in {"propensity": [0.9, 0.1], "target": [0.5, 0.5]}.items():
            log[name] = np.tile(policy, (2000, 1)) if full else np.take(policy, action)
        report = fastope.evaluate(log, count="n", cluster="user", action="action").to_dict()
        assert set(report["checks"].values()) == {"passed"}


@pytest.mark.parametrize("full", [False, True])
def test_downsampling_raises_an_alarm_only_without_its_weights(full):
    log = World(10**6, [0.5, 0.5], [0.1, 0.9], [0.01, 0.05], full=full).log()
    log["s"] = np.where(log["reward"] > 0, 1.0, 20.0)
    log["n"] = np.random.default_rng(0).binomial(log["n"], 1 / log["s"])
    for options, outcome in (({"weight": "s"}, "passed"), ({}, "failed")):
        report = fastope.evaluate(log, count="n", action="action", **options).to_dict()
        assert set(report["checks"].values()) == {outcome}


@pytest.mark.parametrize("options", [{"time": "day"}, {"by": "day"}], ids=["time", "by"])
def test_a_failure_on_one_small_day_fails_the_whole_log(options):
    """On the last day the logger tossed a coin, but still wrote down its old propensities."""
    day, action, reward = np.array(list(np.ndindex(2, 2, 2))).T
    chances = np.array([[0.9, 0.1], [0.5, 0.5]])[day, action] * np.where(reward == action, 0.8, 0.2)
    log = {"day": day.astype("M8[D]"), "reward": reward, "propensity": 0.9 - 0.8 * action}
    log |= {"target": 0.1 + 0.8 * action, "n": np.round(chances * np.where(day, 200, 100_000))}
    assert fastope.evaluate(log, count="n").recommended == "target"
    report = fastope.evaluate(log, count="n", **options)
    assert (report.recommended, report.checks.mean_weight) == (None, "failed")
    assert "fail a check in a" in report.targets["target"].absent["interval"]
    assert (report.periods or report.groups)[0].targets["target"].verdict == "better"


def test_a_segment_that_depends_on_the_action_fails_alone():
    report = World(20_000, [0.5, 0.5], [0.2, 0.8], [0.1, 0.3]).evaluate(by="action").to_dict()
    assert report["recommended"] == "target"
    favoured = report["groups"][1]["targets"]["target"]
    assert (favoured["interval"], favoured["verdict"]) == (None, "undecided")
    assert "segment" in favoured["absent"]["interval"]
