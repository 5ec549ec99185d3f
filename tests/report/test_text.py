"""The words on the first screen say what the numbers do."""

import math

import numpy as np
import pytest

import fastope
from bench import worlds


def test_a_jackpot_does_not_stand_beside_the_capped_lifts_interval():
    log = worlds.revenue(1, 20_000, 0.5)
    assert "(capped)" not in fastope.evaluate(log, range=(0, math.inf)).to_text()
    log["reward"][np.flatnonzero(log["target"] > 0.5)[0]] = 30_000
    report = fastope.evaluate(log, range=(0, math.inf))
    target = report.targets["target"]
    assert target.lift.value > target.cap.lift.interval[1]
    assert f"{target.cap.lift.value:+.3g} (capped)" in report.to_text()


@pytest.mark.parametrize(("kind", "claim"), [("reward", "it."), ("cost", "that it is worse.")])
def test_the_rows_needed_say_which_verdict_they_would_give(kind, claim):
    log = {"reward": [0, 1, 0, 1], "propensity": [0.5] * 4, "target": [0.2, 0.2, 0.8, 0.8]}
    log["n"] = [1010, 990, 990, 1010]
    report = fastope.evaluate(log, count="n", range=(0, 1), **{kind: "reward"})
    assert f"rows would guarantee {claim}" in report.to_text()
