"""Segments and targets are reported in batches, and none may feel the others."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastope
from fastope.stats.bins import Atoms
from fastope.stats.bounds.betting import SHARES_PRIOR, free_bets, lower_bound
from tests.evaluation.oracle import assert_same, betting_bound, full_log, logged, scalar_log, sliced

SIZES = [1, 2, 5, 40, 300, 300, 300, 300, 3000]
PART = np.repeat(np.arange(len(SIZES)), SIZES)
MODEL = {"predicted": "q", "expected": "m"}
CASES = {
    "clicks": ("binary", {}),
    "cost": ("sparse", {"cost": "reward", "range": (-1, 2), "selection": "slope"}),
    "open range": ("continuous", {"range": (0, np.inf)}),
    "model": ("sparse", MODEL | {"params": {"clipped": 1.23, "switch_dr": 0.7}}),
    "weights": ("sparse", MODEL | {"weight": "s", "max_sampling_weight": 4}),
    "clusters": (
        "continuous",
        MODEL | {"cluster": "user", "independent_draws": True, "alpha": 0.5},
    ),
    "largest weight": ("binary", {"max_weight": 20}),
    "several": ("sparse", {"reward": ["reward", "q"], "target": ["target", "propensity"]}),
    "named": ("sparse", {"estimator": ["snips", "ls"]}),
    "full": ("full", {"predicted": "q"}),
    "full with weights": ("full", {"weight": "s", "alpha": 0.3}),
}


def uneven_log(kind):
    """Besides its tiny parts, one has no reward, one no overlap and one wrong propensities."""
    log = full_log(PART.size) if kind == "full" else scalar_log(PART.size, rewards=kind)
    log["reward"] = log["reward"] * (PART != 4)
    if kind != "full":
        log["target"] = log["target"] * (PART != 5)
        log["propensity"] = log["propensity"] / np.where(PART == 6, 2, 1)
    rows = np.arange(PART.size)
    return log | {"part": PART, "user": rows // 3, "s": 2.0 + PART % 2 * (rows % 3)}


def metric_reports(log, **options):
    result = fastope.evaluate(log, **options).to_dict()
    return list(result.get("metrics", {"": result}).values())


@pytest.mark.parametrize(("kind", "options"), CASES.values(), ids=CASES)
def test_a_segment_equals_its_rows_alone(kind, options, monkeypatch, unshared):
    monkeypatch.setattr("fastope.stats.checks._LEVEL", 1e-300)  # a failure would spread
    monkeypatch.setattr("fastope.stats.analysis._ENTRIES_AT_ONCE", 7)
    log = uneven_log(kind)
    together = metric_reports(log, by="part", **options)
    for part in range(len(SIZES)):
        alone = metric_reports(sliced(log, part == PART), **options)
        for report, expected in zip(together, alone, strict=True):
            group = report["groups"][part]
            assert group.pop("key") == {"part": part}
            assert_same(group, {key: expected[key] for key in group})


@pytest.mark.parametrize(
    "options", [{}, {"max_weight": 400}, {"baseline": "even", "predicted": "q"}]
)
def test_a_target_has_the_same_results_beside_others(options):
    log = full_log(900) | {"part": np.arange(900) % 3, "even": np.full((900, 4), 0.25)}
    log["near"] = (log["propensity"] + log["target"]) / 2
    log["scalar"] = logged(log, "near")
    names = ["target", *["scalar"] * ("predicted" not in options), "near"]
    together = fastope.evaluate(log, target=[*names, "even"], by="part", **options).to_dict()
    for name in names:
        alone = fastope.evaluate(log, target=[name, "even"], by="part", **options).to_dict()
        both = ([each, *each["groups"]] for each in (together, alone))
        for one, other in zip(*both, strict=True):
            for key in ("value", "ci", "interval", "lift", "estimates", "pac_bayes", "weights"):
                assert_same(one["targets"][name][key], other["targets"][name][key])


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.sampled_from([20, 100, 2000]), min_size=1, max_size=3),
    st.sampled_from([0, 0.01, 1, 3, 10]),
    st.sampled_from([0.002, 0.05, 0.5, 0.99, 1]),
    st.sampled_from([1e-7, 1e-4, 0.025, 0.1]),
)
def test_a_window_of_bets_stays_just_under_the_bound_of_all(sizes, tail, rate, delta):
    rng, owners = np.random.default_rng(sum(sizes)), np.repeat(np.arange(len(sizes)), sizes)
    y = rng.lognormal(0, tail, owners.size) * (rng.random(owners.size) < rate)
    atoms, n = Atoms(owners, y, np.ones(y.size)), np.array(sizes, float)
    with np.errstate(all="ignore"):
        bounds = np.maximum(lower_bound(free_bets(atoms, n, SHARES_PRIOR), n, delta), 0)
    for at, bound in enumerate(bounds):
        exact, mean = betting_bound(y[owners == at], delta), y[owners == at].mean()
        assert -1e-11 * exact <= exact - bound <= 0.03 * (mean - exact) + mean / sizes[at]


def test_vanishing_weights_spoil_no_report():
    log = {"reward": [1, 0] * 2, "propensity": [0.1] * 4, "target": [1e-162, 1e-162, 0.2, 0.1]}
    tiny, _ = fastope.evaluate(log | {"g": [0, 0, 1, 1]}, by="g").to_dict()["groups"]
    assert tiny["targets"]["target"]["estimates"]["ips"]["value"] == pytest.approx(5e-162, 1e-9, 0)
    log = {"reward": [1, 0], "propensity": [0.5] * 2, "target": [1e-207] * 2, "n": [10**6] * 2}
    report = fastope.evaluate(log, count="n", selection="slope", estimator="power").to_dict()
    assert report["targets"]["target"]["estimates"]["power"]["value"] < 1e-5
