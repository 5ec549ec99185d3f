"""Verdicts, gates and the first sentence."""

import math

import numpy as np
import pytest

import fastope
from bench import answers, worlds
from bench.worlds import SOUND, World
from tests.evaluation.oracle import assert_same


def screen(report):
    return " ".join(report.to_text().split())


def test_gates_share_delta_among_targets():
    assert answers.gate_passes(20, 15) <= 1 / 15


def test_segments_share_delta_among_themselves():
    assert answers.some_segment_wins(200, 5) == 0


def test_a_verdict_that_sharing_takes_away_leaves_its_reason():
    world = worlds.tied(20).but(chances=0.3 + 0.05 * worlds.tied(20).target)
    for seed in range(10):
        alone = world.but(others={}).evaluate(seed).to_dict()["targets"]["target"]
        among = world.evaluate(seed).to_dict()["targets"]["target"]
        assert_same(among["lift"], alone["lift"], rel=1e-13)
        if (alone["verdict"], among["verdict"]) == ("likely better", "undecided"):
            assert "20 comparisons" in among["absent"]["likely verdict"]
            return
    pytest.fail("No run fell between the two levels.")


def test_the_sentence_says_over_what_time_and_names_losing_segments():
    # The logger improved late in the log, and the target is worse than it is now.
    early = World(90_000, [0.9, 0.1], [0.3, 0.7], [0.1, 0.2]).log()
    late = World(30_000, [0.1, 0.9], [0.3, 0.7], [0.1, 0.2]).log()
    log = {name: np.append(early[name], late[name]) for name in early}
    log["month"] = np.repeat(["May", "June"], [early["n"].size, late["n"].size])
    text = screen(fastope.evaluate(log, count="n", by="month"))
    assert "than the logger earned over this log" in text
    assert "worse where month is June" in text


def test_a_reward_model_decides_what_the_rewards_alone_cannot():
    rng, rows = np.random.default_rng(0), 20_000
    base, second = rng.normal(50, 10, rows), rng.random(rows) < 0.5
    log = {
        "reward": base + 0.1 * second + rng.normal(0, 0.25, rows),
        "propensity": np.full(rows, 0.5),
        "target": np.where(second, 0.9, 0.1),
        "q": base + 0.1 * second,
        "m": base + 0.09,
    }
    assert fastope.evaluate(log, range=(0, 100)).to_dict()["likely_best"] is None
    report = fastope.evaluate(log, range=(0, 100), predicted="q", expected="m")
    assert report.to_dict()["likely_best"] == "target"
    assert "does not show" not in screen(report)


@pytest.mark.parametrize("option", [{"cluster": "user"}, {"weight": "s"}])
def test_a_clear_lift_is_named_under_clusters_and_sampling_weights(option):
    rng, rows = np.random.default_rng(0), 20_000
    second = rng.random(rows) < 0.5
    log = {
        "reward": rng.random(rows) < 0.1 + 0.1 * second,
        "propensity": np.full(rows, 0.5),
        "target": np.where(second, 0.9, 0.1),
        "user": np.arange(rows) // 50,
        "s": rng.choice([1.0, 2.0], rows),
    }
    report = fastope.evaluate(log, **option)
    found = report.to_dict()
    assert found["likely_best"] == "target"
    assert ("Recommended: target" if found["recommended"] else "Likely best: target") in screen(
        report
    )


def test_the_sentence_asks_for_max_weight_when_an_end_is_useless():
    world = World(40_000, [0.5, 0.5], [0.9, 0.1], [0.004, 0.01])
    assert "--max-weight" in screen(world.evaluate())
    assert "--max-weight" not in screen(world.evaluate(max_weight=2))


def test_a_verdict_on_revenue_is_about_a_cap_and_says_so():
    log = worlds.revenue(0, 10_000, 2)
    log["reward"] *= np.where(log["target"] > 0.5, 2, 1)
    report = fastope.evaluate(log | {"u": np.arange(10_000) // 3}, range=(0, math.inf), cluster="u")
    target = report.targets["target"]
    assert (target.verdict, target.lift.ci) == ("likely better", None)
    assert target.cap.lift.ci[0] > 0
    assert f"capped at {target.cap.value:g}, which cuts off" in screen(report)


def test_a_tie_is_called_one():
    report = SOUND["even/light"].but(chances=0.5).evaluate()
    assert report.to_dict()["likely_best"] is None
    assert "does not show" in screen(report)
