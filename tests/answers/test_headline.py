"""The headline estimate, its lift, and their normal intervals."""

import math

import numpy as np
import pytest

import fastope
from bench import answers, worlds
from bench.worlds import SOUND, UNSUPPORTED, World
from tests.evaluation.oracle import sliced


def random_log(seed, rows=4000, surplus=1.0):
    rng = np.random.default_rng(seed)
    logger, target = worlds.softmax(rng.normal(size=(2, rows, 4)) * [[[0.5]], [[1]]])
    action = (logger.cumsum(1)[:, :-1] < rng.random((rows, 1))).sum(1)
    means, at = 0.1 + 0.5 * target + 0.3 * rng.random((rows, 1)), (np.arange(rows), action)
    return {
        "reward": means[at] + rng.uniform(-0.1, 0.1, rows),
        "propensity": logger[at] / surplus,
        "target": target[at],
        "q": means[at],
        "m": (means * target).sum(1),
        "m_logger": (means * logger).sum(1),
        "s": rng.choice([1.0, 3.0], rows),
        "user": np.arange(rows) // 4,
    }


def target_of(log, **options):
    return fastope.evaluate(log, **options).to_dict()["targets"]["target"]


def row_terms(w, r, s):
    """The headline's terms, from the formula in docs/methods.md."""
    coefficient = np.average(r, weights=(s * w) ** 2)
    if np.average(w, weights=s) < 1:
        heavy = np.average(w**2, weights=s**2) * w.size / w.max() ** 2
        coefficient = (heavy * coefficient + 10 * np.average(r, weights=s * w)) / (heavy + 10)
    return w * (r - coefficient) + coefficient


def mean_and_stderr(terms, s):
    mean = np.average(terms, weights=s)
    return mean, math.sqrt(np.sum((s * (terms - mean)) ** 2) * s.size / (s.size - 1)) / s.sum()


@pytest.mark.parametrize("surplus", [0.98, 1.02])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("model", [False, True])
def test_the_headline_and_its_lift_follow_their_formulas(surplus, weighted, model):
    log = random_log(0, surplus=surplus)
    options = {"weight": "s"} if weighted else {}
    found = target_of(log, **options, **{"predicted": "q", "expected": "m"} if model else {})
    w, r = log["target"] / log["propensity"], log["reward"]
    s = log["s"] if weighted else np.ones(r.size)
    terms = log["m"] + row_terms(w, r - log["q"], s) if model else row_terms(w, r, s)
    assert found["estimator"] == ("control_variate_dr" if model else "control_variate")
    assert (found["value"], found["stderr"]) == pytest.approx(mean_and_stderr(terms, s), rel=1e-9)
    lift, logger = found["lift"], np.average(r, weights=s)
    assert (lift["value"], lift["stderr"]) == pytest.approx(mean_and_stderr(terms - r, s), rel=1e-9)
    share = lift["value"] / logger
    radius = 1.959964 * mean_and_stderr(terms - r - share * r, s)[1] / logger
    assert lift["relative"]["value"] == pytest.approx(share)
    assert lift["relative"]["ci"] == pytest.approx([share - radius, share + radius], rel=1e-6)


@pytest.mark.parametrize("model", [{}, {"predicted": "q", "expected": "m"}])
def test_under_clusters_its_errors_are_those_of_cluster_sums(model):
    log = random_log(1, rows=2000)
    doubled = {name: values.repeat(4) for name, values in log.items()}
    doubled["user"] = np.arange(2000).repeat(4)
    found, expected = target_of(doubled, cluster="user", **model), target_of(log, **model)
    assert found["stderr"] == pytest.approx(expected["stderr"], rel=0.1)
    assert found["lift"]["stderr"] == pytest.approx(expected["lift"]["stderr"], rel=0.1)


@pytest.mark.parametrize("name", [name for name in SOUND if name.endswith(("light", "/heavy"))])
def test_its_squared_error_is_near_the_best_rivals(name):
    assert answers.error_ratios(SOUND[name], 120)["headline"] <= 1.25


@pytest.mark.parametrize("good", [True, False])
def test_it_takes_a_good_reward_model_and_leaves_a_bad_one(good):
    ratios = answers.error_ratios(worlds.with_model(SOUND["ratings/light"], good), 120)
    assert ratios["headline"] <= 1.25
    assert ratios["snips" if good else "dr"] > 1.25


def test_a_model_that_was_fitted_to_these_rows_is_left_out():
    log = random_log(4)
    found = target_of(log | {"q": log["reward"], "m": log["m"] + 0.05}, predicted="q", expected="m")
    assert found["estimates"]["dr"]["stderr"] < found["stderr"]
    assert (found["estimator"], found["value"]) == ("control_variate", target_of(log)["value"])


def leaky_log(seed, leak, rows=3000):
    """The prediction for the logged action has moved this share of the way to its reward."""
    rng, means = np.random.default_rng(seed), np.array([0.3, 0.35, 0.45, 0.3])
    target, action = np.array([0.1, 0.2, 0.6, 0.1]), rng.integers(4, size=rows)
    reward, q = rng.random(rows) < means[action], means + 0.03 * (target > 0.25)
    q = q + leak * np.eye(4)[action] * (reward[:, None] - q)
    lists = {"propensity": np.full((rows, 4), 0.25), "target": np.tile(target, (rows, 1)), "q": q}
    return {"action": action, "reward": reward} | lists


@pytest.mark.parametrize("leak", [0.2, 0.9])
def test_a_model_that_has_learnt_these_rewards_is_left_out_even_if_its_mean_is_close(leak):
    for seed in range(5):
        log = leaky_log(seed, leak)
        found, plain = target_of(log, predicted="q"), target_of(log)
        assert (found["value"], found["lift"]["ci"]) == (plain["value"], plain["lift"]["ci"])
        assert np.ptp(found["interval"]) >= np.ptp(plain["interval"])


def test_a_leak_that_no_test_shows_moves_no_guarantee_inside_the_normal_interval():
    log = leaky_log(0, 0.0)
    log["reward"] = log["reward"][::-1]  # so that there is no lift for the model to hide
    log["q"] = np.tile(0.01 + 0.95 * log["reward"][:, None], 4)
    found, plain = target_of(log, predicted="q"), target_of(log)
    assert found["estimator"] == "control_variate_dr"
    for sure, normal in (found, plain), (found["lift"], plain["lift"]):
        assert sure["interval"][0] - 1e-9 <= normal["ci"][0] < normal["ci"][1]
        assert normal["ci"][1] <= sure["interval"][1] + 1e-9
        assert np.ptp(sure["interval"]) < np.ptp(normal["interval"])


@pytest.mark.parametrize("leak", [0.5, 0.95])
@pytest.mark.parametrize("paired", [{}, {"target": ["target", "current"], "baseline": "current"}])
def test_the_normal_interval_allows_for_a_leak_that_no_test_shows(leak, paired):
    rng, rows, runs, lift = np.random.default_rng(0), 500, 60, 0.05 if paired else 0.03
    action = rng.integers(2, size=rows * runs)
    reward = 1.0 * (rng.random(action.size) < 0.45 + 0.1 * action)
    lists = {"propensity": [0.5, 0.5], "target": [0.2, 0.8], "current": [0.7, 0.3]}
    log = {name: np.tile(chances, (action.size, 1)) for name, chances in lists.items()}
    log |= {"action": action, "reward": reward, "q": np.tile(leak * reward[:, None], 2)}
    found = [
        target_of(sliced(log, slice(start, start + rows)), predicted="q", **paired)
        for start in range(0, action.size, rows)
    ]
    assert answers.share(each["estimator"] == "control_variate_dr" for each in found) > 0.7
    assert answers.share(answers.misses(each["lift"]["ci"], lift) for each in found) <= 0.12


@pytest.mark.parametrize("shift", [4, -1000, 1e6])
@pytest.mark.parametrize("surplus", [0.98, 1.02])
def test_it_moves_exactly_with_a_shift_of_the_rewards(shift, surplus):
    log = random_log(2, surplus=surplus)
    before = target_of(log)
    after = target_of(log | {"reward": log["reward"] + shift}, range=(shift, shift + 1))
    assert after["value"] - shift == pytest.approx(before["value"], abs=1e-9)
    assert after["lift"]["value"] == pytest.approx(before["lift"]["value"], abs=1e-9)
    assert after["lift"]["ci"] == pytest.approx(before["lift"]["ci"], rel=1e-3)
    assert after["verdict"] == before["verdict"]


def test_an_offset_that_swamps_the_sums_leaves_the_lifts_error_about_right():
    log = random_log(2)
    before = target_of(log)["lift"]
    after = target_of(log | {"reward": log["reward"] + 1e9}, range=(1e9, 1e9 + 1))["lift"]
    assert after["value"] == pytest.approx(before["value"], abs=1e-6)
    assert after["stderr"] == pytest.approx(before["stderr"], rel=0.3)


@pytest.mark.parametrize("name", ["high/heavy", "ratings/very heavy", "rare/heavy, worse"])
@pytest.mark.parametrize("rows", [8, 500])
def test_estimates_lie_inside_their_intervals(name, rows):
    for target in SOUND[name].but(rows=rows).targets(60):
        for each in (target, target["lift"]):
            assert not answers.misses(each["interval"], each["value"])
            assert not answers.misses(each["ci"], each["value"])


def test_high_rewards_give_the_lift_its_right_sign():
    world = SOUND["high/light"].but(rows=5000)
    assert world.lift > 0
    assert answers.share(each["lift"]["value"] < 0 for each in world.targets(100)) <= 0.02


def test_one_unrewarded_row_of_huge_weight_does_not_drag_it_down():
    log = random_log(3)
    before = target_of(log)["value"]
    log["reward"][0], log["propensity"][0], log["target"][0] = 0.0, 1e-6, 1.0
    after = target_of(log)
    assert after["estimates"]["snips"]["value"] < 0.02 * before
    assert after["value"] == pytest.approx(before, rel=0.05)


def test_with_skipped_rows_each_estimate_is_of_what_its_interval_is_of():
    world = World(20_000, [0.48, 0.48, 0.04], [0.1, 0.9, 0], [0.05, 0.1, 1], stored=[0.48, 0.48, 0])
    log = world.log()
    report = world.evaluate(on_invalid="skip").to_dict()
    logger, target = report["logging"], report["targets"]["target"]
    assert logger["value"] == pytest.approx(np.average(log["reward"], weights=log["n"]))
    assert target["lift"]["value"] == pytest.approx(target["value"] - logger["value"])
    for each, truth in ((logger, 0.112), (target, 0.095), (target["lift"], -0.017)):
        for low, high in (each["interval"], each["ci"]):
            assert low <= min(each["value"], truth) <= max(each["value"], truth) <= high


def test_skipped_rows_count_with_their_sampling_weights():
    log = {"reward": [0, 1, 0, 1], "propensity": [0.5, 0.5, 0, 0], "target": [0.5] * 4}
    log |= {"s": [2, 1, 10, 1], "n": [30_000, 20_000, 1500, 5000]}
    report = fastope.evaluate(log, count="n", weight="s", max_sampling_weight=10, on_invalid="skip")
    assert report.logging.value == pytest.approx(0.25)
    assert report.logging.interval[0] < report.logging.value < report.logging.interval[1]


def test_the_first_screen_shows_no_smoothed_estimate_of_a_small_cost():
    world = World(200_000, [0.9, 0.1], [0.3, 0.7], [0.0012, 0.0022])
    report = world.evaluate(cost="reward", range=(0, 1))
    assert report.to_dict()["targets"]["target"]["value"] == pytest.approx(0.0019, rel=0.25)
    assert "smoothed" not in report.to_text()


@pytest.mark.parametrize("name", ["rare/light", "high/heavy", "ratings/close"])
def test_normal_intervals_are_given_and_cover(name):
    rates = answers.normal_misses(SOUND[name].but(rows=100_000), 200)
    assert rates.pop("given") > 0.9
    assert max(rates.values()) <= 0.09


@pytest.mark.parametrize("name", ["high/very heavy", "ratings/very heavy"])
def test_ips_allows_for_the_heavy_rows_that_most_logs_lack(name):
    world = SOUND[name].but(rows=2000)
    cis = [each["estimates"]["ips"]["ci"] for each in world.targets(200)]
    assert answers.share(cis) > 0.4
    assert answers.share(answers.misses(ci, world.value) for ci in cis) <= 0.05


@pytest.mark.parametrize("world", UNSUPPORTED.values(), ids=UNSUPPORTED)
def test_normal_intervals_allow_for_weight_that_the_log_lacks(world):
    rates = answers.normal_misses(world, 60)
    assert rates.pop("given") == 1
    assert max(rates.values()) <= 0.05


def test_a_full_log_shows_its_unsupported_actions_under_an_open_range_too():
    world = World(20_000, [0.5, 0.5, 0], [0.1, 0.89, 0.01], [0.3, 0.3, 1], full=True)
    target = world.evaluate(range=(0, math.inf)).targets["target"]
    assert target.diagnostics.unsupported_mass == pytest.approx(0.01)
    assert np.ptp(target.cap.lift.ci) > 0.01 + 3.9 * target.cap.lift.stderr


def test_with_an_open_range_missing_weight_leaves_no_normal_interval():
    report = UNSUPPORTED["unsupported action"].evaluate(range=(0, math.inf)).to_dict()
    target = report["targets"]["target"]
    assert target["ci"] is target["lift"]["ci"] is target["lift"]["relative"]["ci"] is None
    assert "rarely or never" in target["absent"]["lift.ci"]


@pytest.mark.parametrize(("sigma", "given"), [(0.5, 1), (2, 0)])
def test_a_long_tail_leaves_no_normal_interval(sigma, given):
    rates = answers.on_revenue(20_000, sigma, 1, 20)
    assert rates.pop("ci given") == given
    assert max(rates.values()) <= 0.15
