"""Worlds in which a learned policy could mislead, or do harm once launched."""

import numpy as np
import pyarrow.parquet as pq
import pytest

import fastope
from fastope.cli import main
from tests.learning import oracle
from tests.learning.test_certificates import distinct, held_out, picked  # noqa: F401
from tests.learning.test_learn import table_of


def noise(rows, context, seed):
    random = np.random.default_rng(seed)
    log = {"context": context, "action": random.integers(4, size=rows)}
    return log | {"propensity": np.full(rows, 0.25), "reward": random.random(rows) < 0.5}


def redelivered(log, share, seed):
    random, rows = np.random.default_rng(seed), np.arange(len(log["action"]))
    copies = np.resize(random.permutation(rows), int(share * len(rows)))
    return picked(log, random.permutation(np.r_[rows, copies]))


@pytest.mark.parametrize(("contexts", "share"), [("distinct", 0.2), ("distinct", 9), ("few", 0.2)])
def test_copies_of_rows_certify_no_lift_on_noise(contexts, share):
    rows, better = 1500 if contexts == "distinct" else 6000, 0
    for seed in range(8):
        random = np.random.default_rng(seed)
        if contexts == "distinct":
            log, options = noise(rows // (1 + int(share)), None, seed), {}
            log["context"] = random.standard_normal((len(log["action"]), 200))
        else:
            log, options = (
                noise(rows, random.integers(300, size=rows), seed),
                {"categorical": "context"},
            )
        fit = fastope.learn(redelivered(log, share, seed), holdout=0.3, **options)
        assert not fit.certified_better
        better += "delivered twice" in str(fit)
    assert better == (0 if (contexts, share) == ("distinct", 0.2) else 8)


def test_copies_share_a_role(held_out):  # noqa: F811
    log = distinct(oracle.make_log(2000), 0) | {"event": np.arange(2000)}
    log = redelivered(log, 0.5, 0)
    fastope.learn(log)
    assert not set(log["event"][held_out()]) & set(np.delete(log["event"], held_out()))


@pytest.mark.parametrize("population", [1, 30, 400])
def test_roles_ignore_actions_and_rewards_and_spread_a_common_context(held_out, population):  # noqa: F811
    log = oracle.make_log(3000, population=population)
    assert fastope.learn(log).certified is not None
    held, random = held_out(), np.random.default_rng(0)
    assert len(set(log["user"][held])) > population / 2
    fastope.learn(noise(3000, log["context"], 1) | {"propensity": random.uniform(0.2, 0.3, 3000)})
    np.testing.assert_array_equal(held_out(), held)


def test_a_pac_bayes_bound_does_not_count_copies_as_evidence():
    log = redelivered(distinct(oracle.make_log(1000), 0), 0.2, 0)
    assert "delivered twice" in fastope.learn(log, certificate="pac-bayes").absent["certified"]


def test_rounded_propensities_are_no_sign_of_copies():
    random = np.random.default_rng(0)
    log = {"action": random.integers(3, size=300_000), "reward": random.random(300_000) < 0.5}
    fit = fastope.learn(log | {"propensity": np.full(300_000, 0.3333)}, context=[])
    assert "delivered twice" not in str(fit)


def test_the_default_policy_writes_a_log_that_shows_a_better_successor():
    """The world changes, so the successor plays what the first policy thinks is bad."""
    first, changed = fastope.learn(oracle.make_log(4000)).policy, oracle.QUALITY[:, ::-1]
    assert first.probabilities(oracle.POPULATION).min() == pytest.approx(0.05 / 4)
    for seed in range(10):
        random = np.random.default_rng(seed)
        who = random.integers(400, size=30_000)
        served = fastope.predict(first, oracle.POPULATION[who], seed=seed)
        log = {name: served[name].to_numpy() for name in ("action", "propensity")}
        log["reward"] = random.random(30_000) < changed[who, log["action"]]
        log["target"] = log["action"] == changed.argmax(axis=1)[who]
        assert fastope.evaluate(log).targets["target"].verdict in ("better", "likely better")


@pytest.mark.parametrize("certificate", ["holdout", "pac-bayes"])
def test_the_certificate_is_for_the_policy_that_explores(certificate):
    fit = fastope.learn(oracle.make_log(20_000), explore=0.9, certificate=certificate)
    assert oracle.true_value(fit.policy) - 0.15 < fit.certified < oracle.true_value(fit.policy)
    assert fit.policy.probabilities(oracle.POPULATION).min() >= 0.9 / 4


@pytest.mark.parametrize("certificate", ["holdout", "pac-bayes"])
def test_a_policy_that_looks_worse_replaces_no_saved_one(certificate, tmp_path, capsys):
    random = np.random.default_rng(0)
    best = random.integers(2, size=3000)  # which the logger knows, and the context does not tell
    action = np.where(random.random(3000) < 0.9, best, 1 - best)
    log = {"context": random.random((3000, 2)), "action": action, "reward": 1.0 * (action == best)}
    log["propensity"] = np.where(action == best, 0.9, 0.1)
    pq.write_table(table_of(log), tmp_path / "log.parquet")
    fastope.SoftmaxPolicy(oracle.HABIT).save(out := tmp_path / "policy.npz")
    before = out.read_bytes()
    command = [
        "learn",
        str(tmp_path / "log.parquet"),
        "--out",
        str(out),
        "--certificate",
        certificate,
    ]
    assert (main(command), out.read_bytes()) == (3, before)
    printed = capsys.readouterr()
    assert ("looks worse" in printed.out, "Saved" in printed.out) == (True, False)
    assert "--require none" in printed.err
    assert main([*command, "--require", "none"]) == 0
    assert out.read_bytes() != before


def test_requiring_better_takes_a_certificate(tmp_path):
    for rows, status in ((600, 3), (20_000, 0)):
        pq.write_table(table_of(oracle.make_log(rows)), log := tmp_path / "log.parquet")
        command = ["learn", str(log), "--out", str(out := tmp_path / "policy.npz")]
        assert (main([*command, "--require", "better"]), out.exists()) == (status, not status)


def test_rows_chosen_by_their_reward_get_no_certificate():
    fit = fastope.learn(oracle.make_log(2000), where="reward > 0 or user > 100")
    assert "chose rows by their action or reward" in fit.absent["certified"]


def test_a_struct_stands_for_its_fields_and_cannot_hide_the_reward():
    log = oracle.make_log(1000)
    rows = zip(log["context"][:, 0].tolist(), log["reward"].tolist(), strict=True)
    log["visit"] = [{"age": age, "click": click} for age, click in rows]
    assert fastope.learn(log, context="visit").policy.feature_names[0] == "visit.age"
    with pytest.raises(fastope.InputError, match=r"'visit\.click' is not known before"):
        fastope.learn(log, context="visit", reward="visit.click")


def test_rows_that_cannot_be_told_from_training_rows_need_to_be_declared_fresh(tmp_path):
    for seed in range(6):
        random = np.random.default_rng(seed)
        log = noise(4000, random.integers(200, size=4000), seed + 100)
        policy = fastope.learn(log, categorical="context").policy
        part = picked(log, random.permutation(4000)[:3000])
        found = fastope.evaluate(part, target=policy).targets["policy"]
        assert (found.verdict, found.interval, found.lift.ci) == ("undecided", None, None)
        assert "--fresh" in found.absent["interval"]
    assert fastope.evaluate(log, target=policy, fresh=True).targets["policy"].interval is None
    new = noise(4000, log["context"], 0)
    assert fastope.summarize(new, target=policy).report(fresh=True).targets["policy"].interval
    fastope.summarize(new, target=policy, fresh=True).save(tmp_path / "summary")
    assert fastope.load(tmp_path / "summary").report().targets["policy"].interval


@pytest.mark.parametrize("events", [1, 200])
def test_copies_of_counted_rows_certify_no_lift_on_noise(events):
    for seed in range(5):
        random = np.random.default_rng(seed)
        trials = random.multinomial(events, [0.25] * 4, size=400)
        who, action = np.nonzero(trials)
        log = {"context": random.standard_normal((400, 200))[who], "action": action}
        log |= {"trials": trials[who, action], "clicks": random.binomial(trials[who, action], 0.5)}
        options = {"trials": "trials", "successes": "clicks", "propensity": 0.25, "holdout": 0.4}
        assert fastope.learn(log, **options).certified is not None
        fit = fastope.learn(redelivered(log, 2.5 if events == 1 else 0.2, seed), **options)
        assert (fit.certified_better, "delivered twice" in str(fit)) == (False, events > 1)


@pytest.mark.parametrize("certificate", ["holdout", "pac-bayes"])
def test_propensities_that_fail_a_check_give_no_certificate(certificate):
    log = noise(40_000, np.random.default_rng(1).standard_normal((40_000, 2)), 0)
    log["propensity"] *= 0.85
    fit = fastope.learn(log, certificate=certificate, holdout=0.5)
    assert (fit.certified, fit.certified_better) == (None, False)
    assert "propensities" in fit.absent["certified"]


def test_a_lucky_holdout_does_not_hide_a_worse_policy():
    lucky = 0
    for seed in range(12):
        random = np.random.default_rng(seed)
        best = random.integers(2, size=4000)
        action = np.where(random.random(4000) < 0.97, best, 1 - best)
        log = {"action": action, "propensity": np.where(action == best, 0.97, 0.03)}
        log["reward"] = random.random(4000) < np.where(action == best, 0.7, 0.3)
        fit = fastope.learn(log, context=[], holdout=0.02)
        assert fit.looks_worse
        lucky += "Even on its training rows" in str(fit)
    assert lucky
