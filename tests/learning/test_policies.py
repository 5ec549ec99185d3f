import io
import json
import zipfile

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax

import fastope
from fastope import GaussianPolicy, InputError, MixedLogitPolicy, SoftmaxPolicy
from fastope.features import inputs
from fastope.policies.fingerprint import HashedColumns
from fastope.policies.noise import RELATIVE_ERROR, SMALLEST
from tests.learning import oracle

FAMILIES = (GaussianPolicy, MixedLogitPolicy, SoftmaxPolicy)


@pytest.mark.parametrize("family", FAMILIES)
def test_probabilities_match_sampled_weights(family):
    random, draws = np.random.default_rng(0), 200_000
    policy, context = family(random.standard_normal((6, 3)), 0.7), np.array([3.0, -4.0, 12.0])
    weights = policy.mean + (family is not SoftmaxPolicy) * random.normal(0, 0.7, (draws, 6, 3))
    scores = weights @ context / 13 + (family is not GaussianPolicy) * random.gumbel(
        size=(draws, 6)
    )
    sampled = np.bincount(scores.argmax(axis=1)) / draws
    assert policy.probabilities([context])[0] == pytest.approx(sampled, abs=0.004)


@pytest.mark.parametrize("actions", [2, 12, 13, 100, 1000, 10_000])
@pytest.mark.parametrize(
    ("family", "sigma"),
    [(GaussianPolicy, 0.5), (MixedLogitPolicy, 0.05), (MixedLogitPolicy, 3.0)],
)
def test_even_tiny_probabilities_keep_their_digits(family, sigma, actions):
    gumbel = family is MixedLogitPolicy
    for gap in np.array([0.31, -3.1, 9.77, -20.3, 20.3, 31.5]) * (8 if gumbel else sigma):
        scores = np.r_[-gap, np.zeros(actions - 1)]
        found = family(scores[:, None], sigma).probabilities([[1.0]])[0]
        expected = oracle.chances(scores, sigma, gumbel)
        np.testing.assert_allclose(found, expected, rtol=RELATIVE_ERROR, atol=SMALLEST)


@pytest.mark.parametrize("family", FAMILIES[:2])
@pytest.mark.parametrize("actions", [1, 10, 100, 1000])
def test_the_quadrature_sums_to_one_before_it_is_normalised(family, actions):
    from fastope.kernels.choice import fill_probabilities

    scores = (
        np.random.default_rng(1).normal(size=(40, actions)) * np.geomspace(0.01, 99, 40)[:, None]
    )
    chances = np.empty_like(scores)
    fill_probabilities(scores, family.integration(actions, 1.0, fine=True)[0], chances)
    np.testing.assert_allclose(chances.sum(axis=1), 1, rtol=0, atol=1e-10)


@pytest.mark.parametrize("family", FAMILIES)
def test_contexts_count_by_direction_and_zeros_give_a_uniform_choice(family):
    found = family(oracle.HABIT).probabilities([[1, 2, 3], [1e30, 2e30, 3e30], [0, 0, 0]])
    np.testing.assert_allclose(found[0], found[1], rtol=1e-12)
    np.testing.assert_allclose(found[2], 0.25, rtol=1e-12)


@pytest.mark.parametrize("actions", [1, 3, 300])
def test_a_softmax_keeps_every_digit_of_even_tiny_probabilities(actions):
    random = np.random.default_rng(2)
    for spread in (1e-9, 1, 30, 299):
        scores = random.uniform(-spread, spread, (actions, 200))
        found = SoftmaxPolicy(scores).probabilities(np.eye(200))
        np.testing.assert_allclose(found, softmax(scores.T, axis=1), rtol=1e-14)
    assert 0 < SoftmaxPolicy([[1e12], [-1e12]]).probabilities([[1]])[0, 1] < 1e-250


def mixed_log(rows, seed):
    log, random = oracle.make_log(rows, seed), np.random.default_rng(seed)
    log["context"] = log["context"].astype(np.float32)
    return log | {
        "price": random.standard_cauchy(rows),
        "shop": random.integers(5 + seed, size=rows),
    }


@pytest.mark.parametrize("family", ["softmax", "gaussian"])
def test_a_learned_policy_is_evaluated_by_its_formula(family):
    options = {"context": ["price", "shop", "context"], "categorical": "shop", "sharpen": False}
    policy, log = (
        fastope.learn(mixed_log(2000, 0), policy=family, **options).policy,
        mixed_log(60_001, 1),
    )
    price, shops, context = policy.encoding.tables
    parts = [
        (log["price"][:, None] - price[0]) / price[1],
        log["shop"][:, None] == shops,
        (log["context"] - context[0]) / context[1],
        np.ones((60_001, 1)),
    ]
    features = oracle.unit(np.hstack(parts).clip(-4, 4))
    if family == "softmax":
        expected = softmax(features @ policy.mean.T, axis=1)
    else:
        expected = GaussianPolicy(policy.mean, policy.sigma).probabilities(features)
    expected = 0.95 * expected + 0.05 / 4
    np.testing.assert_allclose(policy.probabilities(log), expected, rtol=1e-9)
    log["action"][::7] = np.resize([-1, 4, 2**40], 8572)  # which the policy never plays
    chances = (expected * (log["action"][:, None] == np.arange(4))).sum(axis=1)
    report = fastope.evaluate(log, target=policy, estimator="ips").to_dict()
    ips = report["targets"]["policy"]["estimates"]["ips"]["value"]
    assert ips == pytest.approx(np.mean(chances / log["propensity"] * log["reward"]), rel=1e-9)


def test_a_batch_is_read_and_hashed_once_however_many_logs_a_policy_remembers(monkeypatch):
    prior = fastope.learn(oracle.make_log(500)).policy
    policy, calls = fastope.learn(oracle.make_log(500, 1), prior=prior).policy, []
    for home, name in [(inputs, "read_contexts"), (HashedColumns, "hashes")]:
        real = getattr(home, name)
        monkeypatch.setattr(home, name, lambda *a, real=real: calls.append(real) or real(*a))
    targets = {"learned": policy, "plain": SoftmaxPolicy(oracle.HABIT)}
    found = fastope.evaluate(oracle.make_log(500), target=targets).to_dict()["targets"]
    assert [call.__name__ for call in calls] == ["read_contexts", "hashes", "read_contexts"]
    assert "trained on rows" in found["learned"]["absent"]["interval"]
    assert found["plain"]["interval"]


def test_contexts_come_in_any_form():
    policy, contexts = GaussianPolicy(oracle.HABIT), oracle.POPULATION[:9]
    expected, plain = policy.probabilities(contexts), dict(zip("abc", contexts.T, strict=True))
    sliced = pa.table({"context": oracle.POPULATION[::-1].tolist()}).slice(391)
    np.testing.assert_allclose(policy.probabilities(sliced)[::-1], expected, rtol=1e-12)
    np.testing.assert_allclose(policy.probabilities(plain, context=list("abc")), expected)
    assert policy.probabilities(np.empty((0, 3))).shape == (0, 4)


@pytest.mark.parametrize(
    ("contexts", "message"),
    [
        ([[1, 2, 3], [1, np.nan, 3]], "row 2.*finite"),
        ([[1, 2, 3], [1, 2]], "row 2.*length is 2"),
        (np.ones(3), r"\(rows, 3\)"),
        ({"contexts": np.ones((1, 3))}, "Did you mean"),
    ],
)
def test_bad_contexts_are_refused(contexts, message):
    with pytest.raises(InputError, match=message):
        GaussianPolicy(oracle.HABIT).probabilities(contexts)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"mean": [1, 2]}, "matrix"),
        ({"mean": [[np.inf]]}, "finite"),
        ({"mean": [[1.0]], "sigma": 0}, "sigma"),
        ({"mean": [[1.0], [2.0]], "actions": ["a"]}, "actions, features"),
        ({"mean": [[1.0], [2.0]], "actions": ["a", "a"]}, "twice"),
        ({"mean": np.zeros((10_001, 1))}, "limits"),
    ],
)
def test_bad_policies_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        GaussianPolicy(**arguments)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    log = oracle.make_log(300) | {"shop": np.array(["a", "b", "c"] * 100)}
    policy = fastope.learn(log, context=["context", "user", "shop"], policy="mixed-logit").policy
    policy.save(path := tmp_path_factory.mktemp("policy") / "policy.npz")
    return policy, path, log


def test_a_saved_policy_is_the_same_policy(saved):
    policy, path, log = saved
    loaded = fastope.load_policy(path)
    assert (type(loaded), loaded.digest) == (MixedLogitPolicy, policy.digest)
    assert loaded.feature_names == policy.feature_names
    np.testing.assert_array_equal(loaded.probabilities(log), policy.probabilities(log))
    assert loaded.digest != loaded.with_mean(loaded.mean + 1e-9).digest


@pytest.fixture(scope="module")
def saved_with_items(tmp_path_factory):
    log = oracle.make_log(300)
    log["action"] = np.array(list("wxyz"))[log["action"]]
    items = {"id": list("wxyz"), "price": [1, 2, 3, 4], "brand": list("aabb")}
    fastope.learn(log, items=items).policy.save(path := tmp_path_factory.mktemp("policy") / "items")
    return None, path, log


def _works_or_is_refused(path, log):
    try:
        policy = fastope.load_policy(path)
        chances = policy.probabilities(log)
        fastope.evaluate(log, target=policy, estimator="ips")
    except InputError:
        return
    assert len(policy.feature_names) == policy.encoding.width
    np.testing.assert_allclose(chances.sum(axis=1), 1)


def _places(value):
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield value, key
        yield from _places(value[key])


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=3,
) | st.sampled_from(
    ["list", "number", "category", "gaussian", "\ud800", 10**30, ["\ud800", *"abc"]]
)
DAMAGE = (
    lambda a: a[:-1],
    lambda a: a[None],
    lambda a: a.ravel()[0] if a.size else a,
    lambda a: a.astype(np.int8 if a.dtype.kind == "i" else ">f8"),
    *(lambda a, x=x: np.full(a.shape, x) for x in (np.nan, 0.0, -1, 1e-150, 1e49, -(2**63))),
)


@settings(max_examples=600, deadline=None, derandomize=True)
@given(data=st.data())
def test_any_archive_loads_or_is_refused(saved, saved_with_items, data):
    _, path, log = saved_with_items if data.draw(st.booleans()) else saved
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    name = data.draw(st.just("header.json") | st.sampled_from(list(members)))
    if name == "header.json":
        header = json.loads(members[name])
        holder, key = data.draw(st.sampled_from(list(_places(header))))
        holder[key] = data.draw(JSON)
        members[name] = json.dumps(header).encode()
    else:
        damage, stream = data.draw(st.sampled_from(DAMAGE)), io.BytesIO()
        np.save(stream, damage(np.load(io.BytesIO(members[name]))))
        members[name] = stream.getvalue()
    with zipfile.ZipFile(damaged := path.with_name("damaged.npz"), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    _works_or_is_refused(damaged, log)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    place=st.floats(0, 1), dropped=st.sampled_from([0, 1, 4, 10**6]), added=st.binary(max_size=4)
)
def test_any_bytes_load_or_are_refused(saved, place, dropped, added):
    _, path, log = saved
    content = path.read_bytes()
    at = int(place * len(content))
    (damaged := path.with_name("bytes.npz")).write_bytes(
        content[:at] + added + content[at + dropped :]
    )
    _works_or_is_refused(damaged, log)
