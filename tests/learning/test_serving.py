"""One request at a time, and lists of distinct candidates."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from itertools import permutations

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import softmax

import fastope
from fastope import InputError
from tests.learning import oracle
from tests.learning.test_learn import MIXED, mixed

POLICY = fastope.SoftmaxPolicy(oracle.HABIT, actions=list("wxyz"), explore=0.2)
CONTEXT = oracle.POPULATION[0]


@pytest.mark.parametrize("family", ["softmax", "gaussian"])
def test_a_request_gets_the_probabilities_of_its_row(family):
    log, _ = mixed(600)
    log["vector"] = oracle.make_log(600)["context"]
    names = [*MIXED, "vector"]
    policy = fastope.learn(log, context=names, policy=family, sharpen=False).policy
    log["shop"], log["income"][2] = [None, "east", *log["shop"][2:]], 1e12
    for row, expected in enumerate(policy.probabilities(log)[:20]):
        named = {name: log[name][row] for name in reversed(names)}
        in_order = [*(named[name] for name in MIXED), *named["vector"]]
        action, propensity = policy.act(named, seed=row)
        assert policy.act(in_order, seed=row) == (action, propensity)
        assert propensity == pytest.approx(expected[policy.actions.index(action)], rel=1e-9)


DAYS = [datetime(2024, 1, 1), datetime(2024, 1, 2)]
PARIS = pa.timestamp("ms", "+01:00")


@pytest.mark.parametrize("policy", ["softmax", "trees"])
@pytest.mark.parametrize(
    ("trained", "stored_otherwise"),
    [
        (pa.array(DAYS, pa.timestamp("ns")), pa.array(DAYS, pa.timestamp("ms", "UTC"))),
        (pa.array(DAYS, PARIS), pa.array(DAYS, PARIS).cast(pa.timestamp("ns", "+01:00"))),
        (pa.array([day.date() for day in DAYS]), pa.array(DAYS)),
        (pa.array([1e-5, 2e17]), pa.array(["1e-05", "2e+17"])),
        (pa.array([0.1, 0.2], pa.float32()), pa.array([0.1, 0.2])),
        (pa.array([b"\xff", b"\xfe"]), pa.array([b"\xff", b"\xfe"], pa.binary(1))),
    ],
)
def test_a_category_is_known_however_it_is_stored_or_asked_for(trained, stored_otherwise, policy):
    kind, action = np.random.default_rng(0).integers(2, size=(2, 400))
    log = {"kind": trained.take(kind), "action": action, "reward": kind == action}
    options = {"context": "kind", "categorical": "kind", "propensity": 0.5, "explore": 0}
    learned = fastope.learn(pa.table(log), policy=policy, **options).policy
    for values in (trained, stored_otherwise):
        np.testing.assert_allclose(learned.probabilities({"kind": values}), np.eye(2), atol=1e-3)
        for place, value in enumerate(values.to_pylist()):
            assert learned.act({"kind": value}) == (place, pytest.approx(1, abs=1e-3))


def test_threads_draw_with_the_propensities_that_they_report():
    with ThreadPoolExecutor(8) as pool:
        drawn = Counter(pool.map(lambda _: POLICY.act(CONTEXT), range(8000)))
    assert len(drawn) == 4
    for (_, propensity), count in drawn.items():
        assert count / 8000 == pytest.approx(propensity, abs=0.03)


def test_each_call_draws_afresh_whatever_the_program_has_seeded():
    even, served, predicted = fastope.SoftmaxPolicy(np.zeros((2, 1))), set(), set()
    for _ in range(40):
        random.seed(0)
        served.add(even.act([1.0]))
        predicted.add(fastope.predict(even, [[1.0]])["action"][0].as_py())
    assert (served, predicted) == ({(0, 0.5), (1, 0.5)}, {0, 1})


def conditionals(slate, offered):
    scores = dict(zip("wxyz", oracle.HABIT @ CONTEXT / np.linalg.norm(CONTEXT), strict=True))
    found = []
    for slot, action in enumerate(slate):
        left = [each for each in offered if each not in slate[:slot]]
        chances = 0.8 * softmax([scores[each] for each in left]) + 0.2 / len(left)
        found.append(chances[left.index(action)])
    return found


@pytest.mark.parametrize("offered", [None, ["z", "w", "x"]])
def test_lists_are_drawn_with_their_conditional_propensities(offered):
    rows = {"context": np.tile(CONTEXT, (6000, 1)), "ids": [offered] * 6000}
    table = fastope.predict(POLICY, rows, candidates=offered and "ids", k=2, seed=0).to_pydict()
    predicted = zip(table["action"], table["propensity"], strict=True)
    served = (POLICY.act(CONTEXT, offered, k=2, seed=seed) for seed in range(6000))
    for drawn in (predicted, served):
        counts = Counter((tuple(slate), tuple(np.round(p, 12))) for slate, p in drawn)
        assert sorted(slate for slate, _ in counts) == sorted(permutations(offered or "wxyz", 2))
        for (slate, propensities), count in counts.items():
            assert propensities == pytest.approx(conditionals(slate, offered or "wxyz"))
            assert count / 6000 == pytest.approx(np.prod(propensities), abs=0.02)


@pytest.mark.parametrize("family", [fastope.SoftmaxPolicy, fastope.GaussianPolicy])
def test_a_sharp_policy_ranks_all_the_way_down_and_stops_when_candidates_run_out(family):
    policy = family([[1e4], [3e4], [2e4], [0]])
    assert policy.act([1], k=9) == ([1, 2, 0, 3], [1.0] * 4)
    rows = {"context": [[1], [1]], "ids": [[3, 0, 2, 1], [0, 2]]}
    table = fastope.predict(policy, rows, candidates="ids", k=3)
    assert table["action"].to_pylist() == [[1, 2, 0], [2, 0]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"context": [1, 2]}, r"context \(3 finite"),
        ({"context": [1, np.nan, 2]}, "finite"),
        ({"context": {"contexts": [1, 2, 3]}}, "takes context"),
        ({"context": None}, "takes context"),
        ({"candidates": []}, "distinct ids"),
        ({"candidates": ["w", "w"]}, "distinct ids"),
        ({"candidates": [["w"], ["x"]]}, "distinct ids"),
        ({"candidates": "wx"}, "distinct ids"),
        ({"candidates": 4}, "distinct ids"),
        ({"seed": 0.5}, "seed"),
        ({"k": 0}, "k "),
    ],
)
def test_a_bad_request_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        POLICY.act(**{"context": CONTEXT} | arguments)
