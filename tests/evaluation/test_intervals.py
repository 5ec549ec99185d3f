import numpy as np
import pytest

import fastope
from tests.evaluation.oracle import betting_bound, full_log, scalar_log


def report(log, **options):
    result = fastope.evaluate(log, **options).to_dict()
    return result["targets"]["target"], result["logging"]


def assert_safe_and_close(found, exact, centre):
    """Never inside the interval that the rows themselves give, and hardly wider."""
    for end, true_end, side in zip(found, exact, (-1, 1), strict=True):
        assert -1e-12 <= side * (end - true_end) <= 0.03 * abs(true_end - centre) + 1e-6


@pytest.mark.parametrize("rows", [20, 60, 3000])
@pytest.mark.parametrize("rewards", ["continuous", "binary", "sparse"])
def test_intervals_match_betting_on_the_rows(rows, rewards):
    log = scalar_log(rows, rewards=rewards, smallest=0.001)
    w, r = log["target"] / log["propensity"], log["reward"]
    target, logging = report(log, delta=0.1)

    def ends(gains, misses):
        return betting_bound(gains, 0.05), 1 - betting_bound(misses, 0.05)

    assert_safe_and_close(target["interval"], ends(w * r, w * (1 - r)), np.mean(w * r))
    assert_safe_and_close(logging["interval"], ends(r, 1 - r), r.mean())
    low, high = (betting_bound((w - 1) * gain, 0.05, floor=-1) for gain in (r, 1 - r))
    assert_safe_and_close(target["lift"]["interval"], (low, -high), np.mean((w - 1) * r))


@pytest.mark.parametrize("kind", ["reward", "cost"])
@pytest.mark.parametrize("ends", [(-2, 3), (-2, np.inf), (-np.inf, 3)])
def test_each_finite_end_of_the_range_gives_one_end_of_the_interval(kind, ends):
    log = scalar_log()
    x = log["reward"] = np.round(5 * log["reward"] - 2)
    target, logging = report(log, **{kind: "reward"}, range=ends)
    for found, w in (
        (target["interval"], log["target"] / log["propensity"]),
        (logging["interval"], 1),
    ):
        width = 5 if ends == (-2, 3) else 1
        low, high = (
            end + sign * width * betting_bound(w * abs(x - end) / width, 0.025, bounded=width > 1)
            for end, sign in ((-2, 1), (3, -1))
        )
        expected = [low if ends[0] == -2 else None, high if ends[1] == 3 else None]
        assert found == pytest.approx(expected, abs=1e-3)
    assert (target["lift"]["interval"] is None) == np.isinf(ends).any()


def test_a_cost_mirrors_a_reward():
    log = full_log()
    reward, _ = report(log)
    cost, _ = report(log | {"cost": -log["reward"]}, cost="cost")
    assert cost["verdict"] == reward["verdict"] == "better"
    for part in (lambda x: x, lambda x: x["lift"], lambda x: x["pac_bayes"]):
        assert part(cost)["interval"] == pytest.approx(
            [-end for end in part(reward)["interval"]][::-1]
        )


def test_max_weight_tightens_the_upper_ends_on_clicks():
    rng = np.random.default_rng(0)
    w, r = rng.choice([0.0, 4.0], 4000, p=[0.75, 0.25]), 1.0 * (rng.random(4000) < 0.01)
    log = {"reward": r, "propensity": np.full(4000, 0.25), "target": w / 4}
    loose, tight = report(log)[0], report(log, max_weight=4)[0]
    assert tight["interval"][1] < loose["interval"][1] / 2
    # A third of the prior is on the terms whose centre is a reward of 0.
    for found, terms in (tight["interval"], w * r), (tight["lift"]["interval"], (w - 1) * r):
        expected = -betting_bound(-terms, 0.025 / 3, floor=-4)
        assert found[1] - terms.mean() == pytest.approx(expected - terms.mean(), rel=0.1)
    assert any("assumes" in warning for warning in tight["warnings"])


@pytest.mark.parametrize("on_invalid", ["error", "skip"])
def test_a_log_that_breaks_max_weight_is_refused(on_invalid):
    log = {"reward": [1.0], "action": [0], "propensity": [[0.9, 0.1]], "target": [[0.5, 0.5]]}
    assert report(log, max_weight=5)[0]["diagnostics"]["max_weight"] < 1
    with pytest.raises(fastope.InputError, match=r"row 1.*--max-weight 4.*5 times"):
        report(log, max_weight=4, on_invalid=on_invalid)
    with pytest.raises(fastope.InputError, match="max-weight"):
        report(log | {"propensity": [[1.0, 0.0]]}, max_weight=1e9)


@pytest.mark.parametrize("stored", [np.float64, np.float32])
def test_twenty_billion_rows_certify_no_lift_between_equal_policies(stored):
    log = scalar_log(5000, rewards="binary")
    log["propensity"] = np.where(log["q"] < 0.5, 0.1, 0.3)
    summary = fastope.summarize(log | {"target": log["propensity"].astype(stored)})
    while summary.rows < 2e10:
        summary += summary
        target = summary.report().to_dict()["targets"]["target"]
        assert target["lift"]["interval"][0] < 0 < target["lift"]["interval"][1]
        assert target["verdict"] == "undecided"
    assert summary.rows == 5000 * 2**22
    assert np.ptp(target["lift"]["interval"]) < 1e-6


def test_crossing_ends_give_no_interval_and_no_verdict(monkeypatch):
    monkeypatch.setattr("fastope.stats.checks._LEVEL", 1e-300)  # else the check comes first
    log = scalar_log()
    target, _ = report(log | {"propensity": log["propensity"] / 2})
    assert (target["interval"], target["lift"]["interval"]) == (None, None)
    assert target["verdict"] == "undecided"
    assert "cross" in target["absent"]["interval"]
    assert any("cross" in warning for warning in target["warnings"])


def test_without_overlap_the_interval_is_the_whole_range():
    target, _ = report(scalar_log() | {"target": np.zeros(2000)})
    assert target["interval"] == [0, 1]
    assert (target["estimates"]["snips"], target["lift"]["ci"]) == (None, None)
    assert target["verdict"] == "undecided"


def test_skipping_rows_for_their_metric_voids_the_guarantee():
    log = full_log()
    log["propensity"][5] = np.nan
    assert report(log, on_invalid="skip")[0]["verdict"] == "better"
    log["reward"][9] = np.nan
    target, logging = report(log, on_invalid="skip")
    assert (target["interval"], target["pac_bayes"], logging["interval"]) == (None, None, None)
    assert target["verdict"] == "undecided"


def test_targets_are_ranked_with_delta_shared():
    log = full_log()
    log |= {"same": log["propensity"], "mild": (log["propensity"] + log["target"]) / 2}
    names = ["same", "target", "mild"]
    result = fastope.evaluate(log, target=names, delta=0.06).to_dict()
    assert (result["ranking"], result["recommended"]) == (["target", "mild", "same"], "target")
    alone, _ = report(log, delta=0.02)
    shared = {"value": alone["interval"][0], "lift": alone["lift"]["interval"][0]}
    assert result["shared_bounds"]["target"] == pytest.approx(shared)
    assert fastope.evaluate(log, target=["same"]).to_dict()["recommended"] is None


def test_bounds_take_skipped_rows_for_rows_of_weight_zero():
    log = scalar_log(rewards="binary") | {"n": 1 + np.arange(2000) % 3, "part": np.arange(2000) % 7}
    bad = (np.arange(2000) % 50 == 0) | (log["part"] == 6)
    options = {"count": "n", "by": "part"}
    skipped = log | {"propensity": np.where(bad, np.nan, log["propensity"])}
    found = fastope.evaluate(skipped, on_invalid="skip", **options).to_dict()
    zeroed = fastope.evaluate(log | {"target": log["target"] * ~bad}, **options).to_dict()
    assert (found["rows"], found["skipped"]) == (log["n"][~bad].sum(), bad.sum())
    assert len(found["groups"]) == 6
    for one, other in zip([found, *found["groups"]], [zeroed, *zeroed["groups"][:6]], strict=True):
        assert one["logging"]["interval"] == pytest.approx(other["logging"]["interval"])
        one, other = one["targets"]["target"], other["targets"]["target"]
        assert one["interval"] == pytest.approx(other["interval"])
        assert one["lift"]["interval"] == pytest.approx(other["lift"]["interval"])


def test_a_known_unsupported_action_widens_or_withholds_normal_intervals():
    log = full_log()
    log["propensity"] = np.column_stack([log["propensity"], np.zeros(2000)])
    log["target"] = np.column_stack([0.8 * log["target"], np.full(2000, 0.2)])
    target, _ = report(log)
    assert target["diagnostics"]["unsupported_mass"] == pytest.approx(0.2)
    assert target["estimates"]["ips"]["ci"] is None
    assert 0.2 < np.ptp(target["lift"]["ci"]) < 0.25
