import json
from pathlib import Path

import numpy as np
import pytest

import fastope
from fastope.accumulators.sketches import ActionSketch, ModelSketch, RewardSketch
from fastope.stats.estimators import ESTIMATORS, Estimator
from tests.evaluation import oracle
from tests.evaluation.oracle import full_log, scalar_log

SHARED = Path(__file__).parents[3] / "shared" / "data"
MODEL = {"predicted": "q", "expected": "m"}
GIVEN = {"smoothed": 0.37, "power": 0.5, "clipped": 3, "ix": 0.01, "ls": 0.2, "harmonic": 1}
GIVEN |= {"smoothed_dr": 0.9, "switch_dr": 2.5, "shrunk_dr": 10, "harmonic_dr": 0.1}


def result(log, **options):
    return fastope.evaluate(log, **options).to_dict()["targets"]["target"]


def columns(log):
    return [log[name] for name in ("propensity", "target", "reward", "q", "m")]


def assert_matches_the_formulas(target, log, **extra):
    found = target["estimates"] | {"lift_dr": target["lift_dr"]}
    for name, each in found.items():
        if each is not None:
            expected = oracle.estimate(name, oracle.parameter(each), *columns(log), **extra)
            assert (each["value"], each["stderr"]) == pytest.approx(expected, rel=5e-8, abs=0), name


@pytest.mark.parametrize("params", [{}, GIVEN])
@pytest.mark.parametrize("rewards", ["continuous", "binary", "sparse"])
@pytest.mark.parametrize("smallest", [0.5, 1e-30])
def test_every_estimator_matches_direct_summation(params, rewards, smallest):
    log = scalar_log(rewards=rewards, smallest=smallest)
    target = result(log, params=params, **MODEL)
    assert len(target["estimates"]) == 15
    assert_matches_the_formulas(target, log)
    for name, value in params.items():
        assert oracle.parameter(target["estimates"][name]) == value


@pytest.mark.parametrize("exponent", [-30, 160, 320])
def test_huge_and_tiny_weights_match_direct_summation(exponent):
    log, rng = scalar_log(), np.random.default_rng(1)
    log["propensity" if exponent < 0 else "target"] *= 10.0 ** (-abs(exponent) * rng.random(2000))
    target = result(log, params=GIVEN | {"power": 0.01}, **MODEL)
    assert_matches_the_formulas(target, log)


@pytest.mark.parametrize(
    ("kind", "ends", "worst", "unit"),
    [
        ("reward", (-3, 5), -3, 8),
        ("cost", (-3, 5), 5, -8),
        ("reward", (-3, np.inf), -3, 1),
        ("cost", (-np.inf, 5), 5, -1),
        ("cost", (-3, np.inf), 0, 1),
        ("reward", (-np.inf, np.inf), 0, 1),
    ],
)
def test_smoothing_acts_on_the_distance_from_the_worst_end(kind, ends, worst, unit):
    log = scalar_log()
    log["reward"] = np.round(8 * log["reward"] - 3)
    target = result(log, **{kind: "reward"}, range=ends, **MODEL)
    assert (target["estimates"]["ls"] is None) == np.isinf(ends).any()
    assert_matches_the_formulas(target, log, worst=worst, unit=unit)


def test_sampling_weights_match_the_delta_method():
    log = scalar_log(rewards="sparse")
    log["s"] = np.where(log["reward"] > 0, 1.0, 7.0) * (1 + log["q"])
    assert_matches_the_formulas(result(log, weight="s", params=GIVEN, **MODEL), log, s=log["s"])


@pytest.mark.parametrize("weight", [None, "s"])
@pytest.mark.parametrize("worst", [0.0, -3.0, 1e6])
def test_a_long_batch_whose_rows_drift_matches_direct_summation(weight, worst):
    log, rng = scalar_log(20_011), np.random.default_rng(1)
    drift = np.linspace(0, 1, 20_011)  # from no rewarded row to no other
    log["reward"] = worst + log["reward"] * (rng.random(20_011) < 2 * drift - 0.5)
    log["target"] *= 1e-6**drift
    log["s"] = 1 + 9 * rng.random(20_011)
    options = {"range": (worst, worst + 1), "weight": weight, "params": GIVEN}
    extra = {"worst": worst} | ({"s": log["s"]} if weight else {})
    assert_matches_the_formulas(result(log, **options, **MODEL), log, **extra)


def test_a_log_in_the_order_of_its_weights_keeps_its_standard_error():
    w, r = np.geomspace(1e-12, 1, 2**18), np.random.default_rng(0).random(2**18)
    r[2**14 :] += 1e8
    log = {"propensity": np.ones(w.size), "target": w, "reward": r}
    found = result(log, range=(0, np.inf), estimator="snips")["estimates"]["snips"]["stderr"]
    _, expected = oracle.estimate("snips", None, log["propensity"], w, r - 1e8)
    assert found == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("rows", [100, 5000])
@pytest.mark.parametrize("reward", [0.1, 0.7, 1.0])
def test_equal_rows_have_no_standard_error(rows, reward):
    row = {"propensity": 0.7, "target": 0.7 * 0.3, "reward": reward}
    assert result({name: np.full(rows, value) for name, value in row.items()})["stderr"] == 0


def test_an_impossible_action_is_named_before_the_weight_that_it_breaks():
    log = {"propensity": [[0.5, 0.5], [0.0, 1.0]], "target": [[0.5, 0.5]] * 2, "action": [0, 0]}
    with pytest.raises(fastope.InputError, match=r"row 2.*cannot have had no chance"):
        result(log | {"reward": [0, 1]}, max_weight=10)


def test_counts_past_the_limit_are_refused():
    log = scalar_log(rewards="binary") | {"n": np.full(2000, 2.0**53)}
    with pytest.raises(fastope.InputError, match="limit is 9,007,199,254,740,992 events"):
        result(log, count="n")


@pytest.mark.parametrize("sketch", [RewardSketch, ModelSketch, ActionSketch])
def test_a_new_estimator_gets_the_sketch_that_it_needs(sketch, monkeypatch):
    monkeypatch.setitem(ESTIMATORS, "new", Estimator((sketch,), None))
    named, whole = (
        fastope.summarize(full_log(), predicted="q", **options)._state.sums[sketch.cells.name]
        for options in ({"estimator": "new"}, {})
    )
    np.testing.assert_array_equal(named.moments, whole.moments)


def test_a_steady_weight_keeps_its_tiny_error_where_no_row_is_rewarded():
    w = 0.3 + 1e-9 * np.random.default_rng(0).random(5000)
    log = {"propensity": np.ones(5000), "target": w, "reward": np.full(5000, 2.0)}
    found = result(log, range=(2, 3))["estimates"]["ips"]["stderr"]
    assert found == pytest.approx(2 * w.std(ddof=1) / 5000**0.5, rel=1e-6, abs=0)


@pytest.mark.parametrize("options", [{}, {"estimator": "ips", "cluster": "user"}])
@pytest.mark.parametrize("column", ["reward", "propensity", "target", "q", "m"])
def test_a_bad_value_deep_in_a_batch_is_named_and_leaves_no_trace(column, options):
    log = scalar_log(9000) | {"user": np.arange(9000)}
    clean = result(log, **MODEL, **options)
    broken = np.where(np.arange(9000) == 7000, np.nan, log[column])
    with pytest.raises(fastope.InputError, match=f"row 7001: column '{column}' is nan"):
        result(log | {column: broken}, **MODEL, **options)
    assert result(log, **MODEL, **options) == clean


def test_unsmoothed_results_survive_a_large_offset():
    log = scalar_log()
    small = np.round(2 * log["reward"] - 1, 3) + 1e9 - 1e9
    pieces = [oracle.sliced(log | {"reward": small + 1e9}, slice(k, None, 7)) for k in range(7)]
    report = sum(fastope.summarize(piece, range=(0, 2e9)) for piece in pieces).report().to_dict()
    value, stderr = oracle.estimate("snips", None, log["propensity"], log["target"], small)
    snips = report["targets"]["target"]["estimates"]["snips"]
    assert snips["value"] - 1e9 == pytest.approx(value, abs=3e-7)
    assert snips["stderr"] == pytest.approx(stderr, rel=1e-10)
    assert report["logging"]["stderr"] == pytest.approx(small.std(ddof=1) / 2000**0.5, rel=1e-10)


def test_the_curve_and_the_automatic_choices_follow_their_rule():
    log = scalar_log(smallest=0.001)
    log["target"] = np.full(2000, 0.01)
    target = result(log, **MODEL)
    hundredths, powers = np.arange(101) / 100, 2.0 ** np.arange(81)
    grids = {"smoothed": hundredths, "power": hundredths[1:], "smoothed_dr": hundredths}
    grids |= {"harmonic_dr": hundredths, "shrunk_dr": powers}
    for name, grid in grids.items():
        curve = np.array([oracle.estimate(name, x, *columns(log)) for x in grid])
        reference = target["estimates"]["dr" if name.endswith("dr") else "ips"]["value"]
        best = grid[np.argmin((curve[:, 0] - reference) ** 2 + curve[:, 1] ** 2)]
        assert oracle.parameter(target["estimates"][name]) == best
        if name == "smoothed":
            found = [(point["value"], point["stderr"]) for point in target["curve"]]
            np.testing.assert_allclose(found, curve, rtol=5e-8)


def test_slope_smooths_for_as_long_as_all_intervals_meet():
    log = scalar_log()
    alphas = np.arange(100, -1, -1) / 100
    values, errors = np.array([oracle.estimate("smoothed", a, *columns(log)) for a in alphas]).T
    radii = 2 * 1.959963984540054 * errors
    meet = [(values - radii)[: k + 1].max() <= (values + radii)[: k + 1].min() for k in range(101)]
    chosen = result(log, selection="slope")["estimates"]["smoothed"]["alpha"]
    assert chosen == alphas[meet.index(False) - 1] < 1


@pytest.mark.parametrize("rows", [1, 500])
def test_ties_and_single_rows_get_no_smoothing(rows):
    log = scalar_log(rows) | {"propensity": np.ones(rows), "target": np.ones(rows)}
    estimates = result(log, **MODEL)["estimates"]
    chosen = [oracle.parameter(estimates[name]) for name in ("smoothed", "power", "smoothed_dr")]
    assert chosen == [1, 1, 1]
    assert estimates["harmonic_dr"]["lam"] == 0
    assert (estimates["ips"]["stderr"] is None) == (rows == 1)


@pytest.mark.parametrize("tau", [0.3, 1, 2, 2.71, 100, 1e9])
def test_thresholds_are_exact_at_the_tau_reported(tau):
    log = scalar_log()
    log["target"][:100] = np.minimum(2 * log["propensity"][:100], 1)  # weights right on an edge
    target = result(log, params={"clipped": tau, "switch_dr": tau}, **MODEL)
    assert_matches_the_formulas(target, log)
    assert target["estimates"]["clipped"]["tau"] == pytest.approx(
        tau, rel=0.008 if tau > 1 else 0.3
    )


@pytest.mark.parametrize("sharpness", [1, 25])
@pytest.mark.parametrize("alpha", [0, 0.333, 0.8, 1])
def test_the_pac_bayes_bound_matches_its_formula(alpha, sharpness):
    log = full_log(sharpness=sharpness)
    log["propensity"][::3, 0] = 0
    log["propensity"] /= log["propensity"].sum(1, keepdims=True)
    log["action"] = np.random.default_rng(1).multinomial(1, log["propensity"]).argmax(1)
    rounded = log | {"target": log["target"] * 1.0005}
    bound = result(rounded, alpha=alpha, lam=0.05, kl=3, delta=0.1)["pac_bayes"]
    terms = oracle.pac_bayes_terms(log, alpha)
    rho = np.sqrt((3 + np.log(40 * 2000**0.5)) / 4000) + (3 + np.log(40)) / 100
    rho += 0.025 * terms["variance"]
    terms["radius"] = rho + terms["bias"]
    assert {key: bound[key] for key in terms} == pytest.approx(terms, rel=5e-8)
    ends = np.clip(terms["estimate"] + np.array([-rho, terms["radius"]]), 0, 1)
    assert bound["interval"] == pytest.approx(ends, abs=1e-7)


def test_the_adaptive_bound_pays_for_its_search():
    log = full_log(sharpness=2)
    lams, best = 2.0 ** (-np.arange(64) / 2), (-np.inf,)
    for alpha in np.arange(101) / 100:
        terms = oracle.pac_bayes_terms(log, alpha)
        rho = np.sqrt(np.log(80 * 2000**0.5) / 4000) + np.log(80 * 6464) / (2000 * lams)
        radius = rho + lams * terms["variance"] / 2 + terms["bias"]
        best = max(best, (terms["estimate"] - radius.min(), alpha, lams[radius.argmin()]))
    bound = result(log)["pac_bayes"]
    assert (bound["estimate"] - bound["radius"], bound["alpha"], bound["lam"]) == pytest.approx(
        best
    )


def test_a_scalar_log_says_why_it_has_no_pac_bayes_bound():
    target = result(scalar_log())
    assert target["pac_bayes"] is None
    assert "full log" in target["absent"]["pac_bayes"]


def test_named_estimators_come_alone_and_unchanged():
    log = scalar_log()
    whole = result(log, **MODEL)["estimates"]
    for name in whole:
        alone = result(log, estimator=[name], **MODEL)
        assert list(alone["estimates"]) == [name]
        assert alone["estimates"][name]["value"] == whole[name]["value"]
        assert (alone["interval"], alone["lift"], alone["curve"]) == (None, None, None)


@pytest.mark.parametrize("rewards", ["binary", "continuous"])
def test_diagnostics_and_the_histogram_describe_the_weights(rewards):
    log = scalar_log(rewards=rewards)
    log["target"][:20] *= 1e-40
    log["target"][20:30] = -0.0
    w, target = log["target"] / log["propensity"], result(log)
    expected = {"ess": w.sum() ** 2 / (w @ w), "mean_weight": w.mean(), "max_weight": w.max()}
    expected |= {"max_weight_share": w.max() / w.sum(), "overlapping_rows": (w > 0).sum()}
    assert {key: target["diagnostics"][key] for key in expected} == pytest.approx(expected)
    assert sum(each["rows"] for each in target["weights"]) == 2000
    for each in target["weights"][1:]:
        inside = w[(w > each["low"]) & (w <= each["high"])]
        assert (each["rows"], each["weight"]) == pytest.approx((inside.size, inside.sum()))


@pytest.mark.skipif(not SHARED.exists(), reason="the peers' values are not at hand")
class TestAgainstPeers:
    @pytest.fixture
    def values(self):
        return list(json.loads((SHARED / "reference/peer_values.json").read_text()).values())

    def check(self, summary, expected):
        for label, value in expected.items():
            name, _, given = label.partition(" ")
            params = {name: float(given.partition("=")[2])} if given else {}
            (target,) = summary.report(params=params).to_dict()["targets"].values()
            assert target["estimates"][name]["value"] == pytest.approx(value, rel=5e-8), label
        return target

    def test_open_bandit_dataset(self, values):
        options = {"reward": "click", "propensity": "propensity_score", "target_uniform": 34}
        summary = fastope.summarize(SHARED / "obd/bts_men.csv", **options)
        target = self.check(summary, values[0]["Open Bandit Pipeline"] | values[0]["offpolicy_ls"])
        low, high = target["interval"]
        assert 0.0012 < low < 0.0046 < high < 0.17  # 0.0046 is the rate measured online
        assert target["estimates"]["ips"]["ci"] is None
        assert target["verdict"] == "undecided"

    def test_five_actions(self, values):
        summary = fastope.summarize(
            SHARED / "reference/five_actions.parquet", predicted="predicted"
        )
        self.check(summary, values[1]["Open Bandit Pipeline"])
        for label, terms in values[1]["code of Aouali et al."].items():
            bound = summary.report(alpha=float(label[6:])).to_dict()["targets"]["target"][
                "pac_bayes"
            ]
            assert {key: bound[key] for key in terms} == pytest.approx(terms, rel=5e-8)
