from dataclasses import replace

import numpy as np
import pytest

import fastope
from fastope.learning import pac_bayes
from fastope.learning.objectives import BOUNDS, Advantage, Hyperparameters, Imitation
from fastope.learning.optimiser import Point
from fastope.policies.linear import FAMILIES
from tests.learning import oracle

PRIOR = fastope.GaussianPolicy(oracle.HABIT, 0.8)
LOG = oracle.make_log(3000, full=True)


def certify(log=LOG, **options):
    return fastope.learn(
        log, **{"prior": PRIOR, "certificate": "pac-bayes", "explore": 0} | options
    )


def with_candidates(log):
    """Odd rows offer three of the actions, in another order."""
    offered, random = [[0, 1, 2, 3], [3, 0, 2]] * 1500, np.random.default_rng(0)
    odds = [each[ids] for each, ids in zip(log["propensity"], offered, strict=True)]
    chances = [each / each.sum() for each in odds]
    action = np.array([random.choice(ids, p=p) for ids, p in zip(offered, chances, strict=True)])
    reward = 1.0 * (random.random(3000) < oracle.QUALITY[log["user"], action])
    return log | {"offered": offered, "propensity": chances, "action": action, "reward": reward}


@pytest.fixture(scope="module", params=["actions", "candidates"])
def problem(request):
    """The problem that `learn` hands to its optimiser, with a category among the numbers."""
    log, caught = LOG | {"shop": LOG["user"] % 3}, []
    options = {"context": ["context", "shop"], "categorical": "shop", "prior": None}
    if request.param == "candidates":
        log, options = with_candidates(log), options | {"candidates": "offered"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            pac_bayes, "maximise", lambda *given, **_: caught.append(given[0]) or given[1]
        )
        certify(log, objective="smoothed", **options)
    return caught[0]


OBJECTIVES = [kind(3000, 0.05) for kind in BOUNDS.values()]
OBJECTIVES += [Advantage(3000, 0.3, 0.5, 0.2), Imitation(3000)]


@pytest.mark.parametrize("objective", OBJECTIVES, ids=lambda each: each.name)
@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_gradients_match_finite_differences(problem, family, objective):
    prior = family(problem.prior.mean, 0.8, encoding=problem.prior.encoding)
    problem = replace(problem, objective=objective, prior=prior, penalty=0.7)
    random = np.random.default_rng(0)
    mean, direction = prior.mean + random.normal(0, 0.3, (4, 7)), random.normal(size=(4, 7))

    def at(step):
        hyper = Hyperparameters(0.8 + step[2], 0.1 * np.exp(step[3]))
        return problem.evaluate(Point(mean + step[0] * direction, 0.7 * np.exp(step[1]), hyper))

    slopes = at(np.zeros(4))[1]
    differences = [(at(step)[0] - at(-step)[0]) / 0.004 for step in 0.002 * np.eye(4)]
    expected = [(slopes.mean * direction).sum(), *slopes[1:]]
    np.testing.assert_allclose(differences, expected, rtol=2e-3, atol=2e-5)


def _recomputed(name, fit, log=LOG, **more):
    found, target = fit.to_dict(), fit.policy.probabilities(log["context"])
    kl = oracle.kl(fit.policy, fit.prior)
    assert found["kl"] == pytest.approx(kl)
    return oracle.bound(name, log, target, kl, found["alpha"], found["lam"], **more)


@pytest.mark.parametrize("name", BOUNDS)
@pytest.mark.parametrize("policy", ["gaussian", "mixed-logit"])
def test_certificates_follow_their_formulas_from_below(policy, name):
    fit = certify(objective=name, policy=policy, delta=0.01)
    objective, certified = _recomputed(name, fit, delta=0.01)
    assert certified - 1e-7 < fit.certified <= certified < oracle.true_value(fit.policy)
    assert fit.to_dict()["bound"] == pytest.approx(objective, abs=1e-7)
    assert fit.certified_lift is None


@pytest.mark.parametrize("name", ["smoothed", "ls", "bernstein"])
def test_no_nearby_posterior_or_grid_point_has_a_better_bound(name):
    fit, random = certify(objective=name), np.random.default_rng(0)
    found, policy = fit.to_dict(), fit.policy
    assert found["lam"] in 2.0 ** (-np.arange(64) / 2)
    assert name != "smoothed" or round(found["alpha"], 2) == pytest.approx(
        found["alpha"], abs=1e-15
    )
    for _ in range(25):
        moved = policy.mean + random.normal(0, 0.05, (4, 3))
        other = policy.with_mean(moved, policy.sigma * np.exp(random.normal(0, 0.05)))
        alpha = min((found["alpha"] or 1) + random.choice([-0.05, 0, 0.05]), 1)
        lam = found["lam"] * random.choice([0.5, 1, 2])
        target, kl = other.probabilities(LOG["context"]), oracle.kl(other, PRIOR)
        assert oracle.bound(name, LOG, target, kl, alpha, lam)[0] < found["bound"] + 5e-4


@pytest.mark.parametrize("name", ["smoothed", "ls"])
def test_a_certificate_follows_its_formula_over_each_rows_candidates(name):
    log = with_candidates(LOG)
    fit, by_id = certify(log, objective=name, candidates="offered"), np.zeros((2, 3000, 4))
    played = fastope.predict(fit.policy, log)["probabilities"].to_pylist()
    for row, ids in enumerate(log["offered"]):
        by_id[:, row, ids] = log["propensity"][row], played[row]
    found, dense = fit.to_dict(), log | {"propensity": by_id[0]}
    expected = oracle.bound(name, dense, by_id[1], found["kl"], found["alpha"], found["lam"])[1]
    assert fit.certified == pytest.approx(expected, abs=1e-7)


def test_fixed_knobs_are_kept_and_not_paid_for():
    fit = certify(objective="smoothed", alpha=0.835, lam=0.07)
    assert (fit.to_dict()["alpha"], fit.to_dict()["lam"]) == (0.835, 0.07)
    assert fit.certified == pytest.approx(
        _recomputed("smoothed", fit, alphas=1, lams=1)[1], abs=1e-7
    )


@pytest.mark.parametrize("chance", [0.0, 1e-40])
def test_an_action_that_the_logger_shuns_costs_bias_or_variance(chance):
    log = {name: values[LOG["action"] < 3] for name, values in LOG.items()}
    log["propensity"][:, 3] = chance
    log["propensity"] /= log["propensity"].sum(axis=1, keepdims=True)
    fit = certify(log, objective="smoothed")
    objective, certified = _recomputed("smoothed", fit, log)
    assert fit.to_dict()["bound"] == pytest.approx(objective, abs=1e-7)
    assert fit.certified == pytest.approx(certified, abs=1e-7)
    assert fit.certified > 0.2


def test_evaluate_gives_the_same_bound_when_told_the_kl():
    fit = certify(objective="smoothed")
    report = fastope.evaluate(LOG, target=fit.policy, kl=fit.to_dict()["kl"]).to_dict()
    assert report["targets"]["policy"]["pac_bayes"]["interval"][0] == pytest.approx(fit.certified)
