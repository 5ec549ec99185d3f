"""No certificate may exceed the truth more often than δ, whatever was fitted on the way."""

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from scipy.stats import binom

import fastope
from fastope.folds.assignment import FoldAssigner
from fastope.learning.dataset import Role
from fastope.learning.objectives import BOUNDS
from tests.learning import oracle

PRIOR = fastope.GaussianPolicy(oracle.HABIT)
# A large δ leaves the bounds tight enough for a leak to show.
DELTA = 0.2


def at_most_delta(misses):
    return sum(misses) <= binom.ppf(0.999, len(misses), DELTA)


@pytest.mark.parametrize("quality", [oracle.QUALITY, oracle.NOISE], ids=["signal", "noise"])
def test_holdout_certificates_cover(quality):
    values, lifts = [], []
    for seed in range(60):
        # A category for each user lets the policy memorise its training rows.
        log = oracle.make_log(800, seed, quality=quality, population=100)
        options = {"context": "user", "categorical": "user", "policy": "softmax", "holdout": 0.3}
        fit = fastope.learn(log, delta=DELTA, **options)
        truth = (fit.policy.probabilities({"user": np.arange(100)}) * quality[:100]).sum() / 100
        values.append(fit.certified > truth)
        lifts.append(fit.certified_lift > truth - oracle.true_value(None, quality, 100))
    assert at_most_delta(values)
    assert at_most_delta(lifts)


@pytest.mark.parametrize("objective", BOUNDS)
@pytest.mark.parametrize("quality", [oracle.QUALITY, oracle.NOISE], ids=["signal", "noise"])
def test_pac_bayes_certificates_cover(quality, objective):
    misses = []
    for seed in range(30):
        log = oracle.make_log(1000, seed, full=True, quality=quality)
        options = {"prior": PRIOR if seed % 2 else None, "certificate": "pac-bayes"}
        fit = fastope.learn(log, objective=objective, delta=DELTA, **options)
        misses.append(fit.certified > oracle.true_value(fit.policy, quality))
    assert at_most_delta(misses)


@pytest.fixture
def held_out(monkeypatch):
    """The rows that `learn` set aside."""
    rows, assigned = set(), FoldAssigner.assign

    def watched(self, part):
        rows.clear()  # of any earlier pass over this one split
        for each in assigned(self, part):
            rows.update(each.first + each.subset(Role.HOLDOUT).rows)
            yield each

    monkeypatch.setattr(FoldAssigner, "assign", watched)
    return lambda: np.array(sorted(rows))


def test_the_holdout_shapes_nothing_and_alone_gives_the_certificate(held_out):
    log, other = oracle.make_log(3000), oracle.make_log(3000, 1)
    options = {"context": ["context", "user"], "categorical": "user"}
    fit, held = fastope.learn(log, **options), held_out()
    rows = {name: values[held] for name, values in log.items()}
    rows["target"] = fit.policy.probabilities(rows)[np.arange(len(held)), rows["action"]]
    report = fastope.evaluate(rows, delta=0.1).to_dict()["targets"]["target"]
    assert fit.certified == pytest.approx(report["interval"][0])
    assert fit.certified_lift == pytest.approx(report["lift"]["interval"][0])
    other["action"] += 2
    for name in ("action", "propensity", "reward"):
        log[name][held] = other[name][held]
    assert fastope.learn(log, **options).policy.digest == fit.policy.digest
    # Where contexts decide no role, the held-out ones shape nothing either.
    log["id"], options["cluster"] = np.arange(3000), "id"
    fit, held = fastope.learn(log, **options), held_out()
    log["context"][held], log["user"][held] = 100 * other["context"][held], 1000
    assert fastope.learn(log, **options).policy.digest == fit.policy.digest


SAMPLED = {"weight": "weight", "max_sampling_weight": 3}


@pytest.mark.parametrize(
    ("full", "options"),
    [
        (True, {}),
        (False, SAMPLED),
        (False, {"cluster": "visitor"}),
        (True, SAMPLED | {"cluster": "visitor", "independent_draws": True}),
    ],
)
def test_the_certificate_is_what_evaluate_guarantees_of_the_held_out_rows(held_out, full, options):
    log = oracle.make_log(6000, full=full) | {"visitor": np.arange(6000) // 3}
    if "weight" in options:
        log["weight"] = np.where(log["reward"] == 1, 1.0, 3.0)
        log = picked(log, np.random.default_rng(1).random(6000) < 1 / log["weight"])
    fit = fastope.learn(log, holdout=0.4, **options)
    rows = picked(log, held_out())
    rows["target"] = fit.policy.probabilities(rows)
    if not full:
        rows["target"] = rows["target"][np.arange(len(rows["action"])), rows["action"]]
    found = fastope.evaluate(rows, delta=0.1, **options).targets["target"]
    assert 0.4 < fit.certified < oracle.true_value(fit.policy)
    assert (fit.certified, fit.certified_lift) == pytest.approx(
        (found.interval[0], found.lift.interval[0])
    )


def test_a_fitted_prior_owes_nothing_to_the_rows_of_the_bound(held_out):
    log, other = oracle.make_log(3000, full=True), oracle.make_log(3000, 1, full=True)
    options = {"context": ["context", "user"], "categorical": "user", "certificate": "pac-bayes"}
    fit, kept = fastope.learn(log, **options), held_out()
    rest = {name: np.delete(values, kept, axis=0) for name, values in log.items()}
    found, target = fit.to_dict(), fit.policy.probabilities(rest)
    expected = oracle.bound(
        "ls", rest, target, oracle.kl(fit.policy, fit.prior), None, found["lam"]
    )
    assert fit.certified == pytest.approx(expected[1], abs=1e-7)
    for name, values in other.items():
        values[kept] = log[name][kept]
    assert fastope.learn(other, **options).prior.digest == fit.prior.digest


def test_a_cluster_is_held_out_whole_and_is_certified_as_one(held_out):
    log = oracle.make_log(8000)
    found = fastope.learn(log, cluster="user").to_dict()
    assert not set(log["user"][held_out()]) & set(np.delete(log["user"], held_out()))
    assert 0 < found["certified"] < found["value"]["ci"][0]
    assert found["lift"]["ci"][0] > 0


def test_sampling_weights_undo_downsampling():
    log = oracle.make_log(30_000)
    # Thinning the successes of two actions would, unweighted, make the others look best.
    rate = np.where((log["action"] < 2) & (log["reward"] == 1), 0.1, 1.0)
    kept = np.random.default_rng(5).random(30_000) < rate
    log = {name: values[kept] for name, values in (log | {"weight": 1 / rate}).items()}
    fit, naive = fastope.learn(log, weight="weight"), fastope.learn(log)
    low, high = fit.to_dict()["value"]["ci"]
    assert fit.certified is None
    assert low < oracle.true_value(fit.policy) < high
    assert oracle.true_value(fit.policy) > oracle.true_value(naive.policy) + 0.03


def aggregated(seed, quality=oracle.QUALITY):
    random, (who, action) = np.random.default_rng(seed), np.indices((20, 4)).reshape(2, -1)
    trials = random.multinomial(100_000, oracle.LOGGER[who, action] / 20)
    return {
        "context": oracle.POPULATION[who],
        "action": action,
        "propensity": oracle.LOGGER[who, action],
        "trials": trials,
        "clicks": random.binomial(trials, quality[who, action]),
    }


@pytest.mark.parametrize("certificate", ["holdout", "pac-bayes"])
def test_counted_rows_are_dealt_as_events(certificate):
    misses = []
    for seed in range(30):
        options = {"trials": "trials", "successes": "clicks", "certificate": certificate}
        fit = fastope.learn(aggregated(seed), delta=DELTA, **options)
        truth, found = oracle.true_value(fit.policy, population=20), fit.to_dict()
        assert found["rows"] == 100_000
        assert (
            abs(found["certifying_rows"] - (15_000 if certificate == "holdout" else 90_000)) < 500
        )
        assert fit.certified > truth - 0.06 > oracle.true_value(population=20)
        misses.append(fit.certified > truth)
    assert at_most_delta(misses)


def test_counts_give_the_bound_of_the_repeated_rows():
    log, count = oracle.make_log(500, full=True), np.arange(500) % 4
    repeated = {name: values.repeat(count, axis=0) for name, values in log.items()}
    options = {"prior": PRIOR, "certificate": "pac-bayes", "objective": "smoothed"}
    counted = fastope.learn(log | {"n": count}, count="n", **options)
    copied = fastope.learn(repeated, **options)
    assert counted.to_dict()["bound"] == pytest.approx(copied.to_dict()["bound"], abs=1e-4)
    assert counted.absent == copied.absent


@pytest.mark.parametrize("certificate", ["holdout", "pac-bayes"])
def test_no_certificate_with_a_prior_from_the_same_rows_or_rows_skipped_for_reward(certificate):
    log = distinct(oracle.make_log(2000), 0)
    prior = fastope.learn(log).policy
    again = fastope.learn(log, prior=prior, certificate=certificate)
    assert again.certified is None
    assert "prior was fitted" in str(again)
    fresh = fastope.learn(
        distinct(oracle.make_log(2000, 1), 1), prior=prior, certificate=certificate
    )
    assert fresh.certified > 0.3
    assert recognised(fresh.policy, log)
    log["reward"][7] = np.nan
    assert fastope.learn(log, on_invalid="skip", certificate=certificate).certified is None


def distinct(log, seed):
    return log | {"context": np.random.default_rng(seed).normal(log["context"], 1e-3)}


def picked(log, rows):
    return {name: values[rows] for name, values in log.items()}


def test_a_prior_of_few_contexts_is_known_in_any_order_or_else_doubted():
    log, order = oracle.make_log(5000, population=30), np.random.default_rng(0).permutation(5000)
    prior = fastope.learn(log).policy
    assert "prior was fitted" in str(fastope.learn(picked(log, order), prior=prior, fresh=True))
    part = fastope.learn(picked(log, order[:4000]), prior=prior)
    assert part.certified is None
    assert "--fresh" in str(part)
    fresh = oracle.make_log(5000, 1, population=30)
    assert fastope.learn(fresh, prior=prior, fresh=True).certified > 0.5
    options = {"trials": "trials", "successes": "clicks"}
    prior = fastope.learn(aggregated(0), **options).policy
    reversed_log = picked(aggregated(0), slice(None, None, -1))
    assert fastope.learn(reversed_log, prior=prior, fresh=True, **options).certified is None


def test_a_reordered_part_of_a_priors_rows_is_found_over_many_small_batches(monkeypatch):
    log = distinct(oracle.make_log(3000), 0)
    prior = fastope.learn(log).policy
    monkeypatch.setattr(type(prior.history), "recognise", lambda *_: (False, 0))
    part = picked(log, np.random.default_rng(0).permutation(3000)[:500])
    assert "prior was fitted" in str(fastope.learn(part, prior=prior))


@pytest.mark.parametrize("counted", [False, True])
def test_skipping_the_rows_of_one_action_certifies_no_false_lift(counted):
    random, logger = np.random.default_rng(0), np.array([0.495, 0.495, 0.01])
    action = random.choice(3, 200_000, p=logger)
    reward = random.random(200_000) < np.array([0.01, 0.028, 1])[action]
    log, options = {"action": action, "reward": reward}, {}
    if counted:
        trials, clicks = np.bincount(action), np.bincount(action, reward)
        log = {"action": np.arange(3), "trials": trials, "clicks": clicks}
        options = {"trials": "trials", "successes": "clicks"}
    log["propensity"] = np.array([0.495, 0.495, 0.0])[log["action"]]  # rounded down
    options |= {"context": [], "on_invalid": "skip"}
    fit = fastope.learn(log, holdout=0.5, **options)
    assert fit.certified_lift < 0 < 0.02 < fit.certified < 0.028
    assert fastope.learn(log, certificate="pac-bayes", **options).certified is None


def recognised(policy, log, **options):
    report = fastope.evaluate(log, target=policy, **options).to_dict()["targets"]["policy"]
    return report["interval"] is None and "was trained" in report["absent"]["interval"]


def test_evaluate_recognises_training_rows_in_any_form(tmp_path):
    random = np.random.default_rng(0)
    log, fresh = (oracle.make_log(20_000, seed) for seed in (0, 1))
    table, fresh = (
        pa.table({"a": random.random(20_000), "b": each.pop("context")[:, 0], **each})
        for each in (log, fresh)
    )
    fastope.learn(table, context=["a", "b"], policy="softmax").policy.save(tmp_path / "policy.npz")
    policy = fastope.load_policy(tmp_path / "policy.npz")
    pa.csv.write_csv(table, tmp_path / "log.csv")
    pq.write_table(table.set_column(0, "a", table["a"].cast("float32")), tmp_path / "log.parquet")
    shuffled = table.take(random.permutation(20_000))
    forms = [tmp_path / "log.csv", tmp_path / "log.parquet", table.slice(777, 100)]
    forms += [shuffled.slice(0, 300), pa.concat_tables([fresh, shuffled.slice(0, 5000)])]
    assert all(recognised(policy, form) for form in forms)
    renamed = table.rename_columns({"a": "x", "action": "arm"})
    assert recognised(policy, renamed, context=["x", "b"], action="arm")
    assert not recognised(policy, fresh)


@pytest.mark.parametrize("population", [1, 5, 400])
@pytest.mark.parametrize("ordered", [False, True])
def test_fresh_logs_of_the_same_few_contexts_are_not_mistaken(population, ordered):
    def make(rows, seed):
        log = oracle.make_log(rows, seed, population=population)
        order = np.lexsort([log["action"], log["user"]]) if ordered else slice(None)
        return {name: values[order] for name, values in log.items()}

    policy = fastope.learn(make(1500, 0), policy="softmax").policy
    assert not any(recognised(policy, make(rows, rows)) for rows in (50, 1500, 1501, 50_000))
    assert ordered or recognised(policy, make(1500, 0))


def test_another_days_aggregates_are_not_mistaken():
    options = {"trials": "trials", "successes": "clicks"}
    policy = fastope.learn(aggregated(0), **options).policy
    assert recognised(policy, aggregated(0), **options)
    assert not recognised(policy, aggregated(1), **options)


@pytest.mark.parametrize("certificate", ["holdout", "pac-bayes"])
def test_an_impossible_bound_is_withheld(certificate):
    log = oracle.make_log(3000)
    fit = fastope.learn(log | {"propensity": log["propensity"] / 5}, certificate=certificate)
    assert fit.certified is None
    assert "assumption is broken" in str(fit)


def test_a_policy_that_favours_its_training_actions_casts_no_doubt_on_their_propensities():
    log = fastope.simulate(2000, seed=5, full=True, rate=0.3, actions=4, population=256)
    fit = fastope.learn(log.to_arrow(), delta=0.2, certificate="pac-bayes", objective="ls")
    assert 0 < fit.certified < log.true_value(fit.policy.probabilities)
