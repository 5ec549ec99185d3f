"""Files that earlier versions saved still open whole. They are never made again.

Each summary holds `logged()`, so a fresh pass says what it must answer.
"""

from pathlib import Path

import numpy as np
import pytest

import fastope
from tests.evaluation.oracle import assert_same

HERE = Path(__file__).parent
OPTIONS = {"by": "part", "predicted": "q", "count": "n", "exact_rewards": True}


def logged():
    """Made without a generator, whose stream NumPy may change."""
    rows = np.arange(60)
    share = (rows * 0.618034 % 1)[:, None] * 0.9 + 0.05
    return {
        "reward": np.round(rows * 0.414214 % 1 * 4) / 4,
        "action": (rows * 0.732051 % 1 > share[:, 0]).astype(int),
        "propensity": np.hstack([share, 1 - share]),
        "target": np.tile([0.3, 0.7], (60, 1)),
        "q": np.hstack([share / 2, share]),
        "part": rows % 2,
        "n": 1 + rows % 3,
    }


@pytest.mark.parametrize("version", [1])
def test_a_saved_summary_still_answers_and_merges(version):
    saved, fresh = (
        fastope.load(HERE / f"v{version}.summary"),
        fastope.summarize(logged(), **OPTIONS),
    )
    old, new = (each.report().to_dict()["targets"]["target"] for each in (saved, fresh))
    for key in ("estimates", "pac_bayes", "curve", "diagnostics"):
        assert_same(old[key], new[key], rel=1e-9)
    assert old["interval"] == pytest.approx(new["interval"], abs=0.1)  # it lacks the centred sums
    assert (saved + fresh).rows == 240


@pytest.mark.parametrize("version", [1])
def test_a_saved_policy_still_acts_and_knows_its_log(version):
    policy = fastope.load_policy(HERE / f"v{version}.policy")
    assert policy.actions == (0, 1)
    assert policy.feature_names[0].startswith("q")
    report = fastope.evaluate(logged(), target=policy).to_dict()["targets"]["policy"]
    assert "trained on rows" in report["absent"]["interval"]
    # What version 1 computed when it saved the file.
    assert report["estimates"]["ips"]["value"] == pytest.approx(0.496308304, rel=1e-6)
