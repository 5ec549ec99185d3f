"""Learning from ranked lists, with a certificate for the lists that the policy serves."""

import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import binom

import fastope
from fastope import InputError
from tests.learning import catalogue, oracle

EXAMINATION = np.array([1, 0.6, 0.3, 0.2])
POSITION = {"slate": "position", "examination": list(EXAMINATION)}


def make_lists(rows, slots, seed=0, quality=oracle.QUALITY):
    """The logger shuffles the four actions, and shows the first few."""
    random = np.random.default_rng(seed)
    who, shown = random.integers(400, size=rows), random.random((rows, 4)).argsort()[:, :slots]
    means = quality[who[:, None], shown] * EXAMINATION[:slots]
    return {
        "context": random.normal(oracle.POPULATION[who], 1e-3),
        "action": shown,
        "propensity": np.full(shown.shape, 0.25),
        "reward": 1.0 * (random.random(shown.shape) < means),
    }


def served_value(policy, slots, quality=oracle.QUALITY):
    who = np.arange(20_000) % 400
    served = fastope.predict(policy, oracle.POPULATION[who], k=slots, seed=0)["action"]
    return (quality[who[:, None], served.to_pylist()] @ EXAMINATION[:slots]).mean()


@pytest.mark.parametrize(("slots", "options"), [(3, {"slate": "independent"}), (4, POSITION)])
@pytest.mark.parametrize("explore", [0.05, 0.6])
def test_the_certificate_is_for_the_lists_that_are_served(slots, options, explore):
    log = make_lists(20_000, slots)
    fit = fastope.learn(log, explore=explore, holdout=0.5, **options)
    found, truth = fit.to_dict(), served_value(fit.policy, slots)
    logger = oracle.QUALITY.mean() * EXAMINATION[:slots].sum()
    best = (np.sort(oracle.QUALITY)[:, ::-1][:, :slots] @ EXAMINATION[:slots]).mean()
    assert truth - logger > 0.85 * (1 - explore) * (best - logger)
    assert found["value"]["value"] == pytest.approx(truth, abs=3.5 * found["value"]["stderr"])
    assert truth - 0.15 < fit.certified < truth
    assert fit.certified_lift < truth - logger
    assert fit.certified_better or explore > 0.5
    assert found["rows"] == 20_000 == found["training_rows"] + found["certifying_rows"]
    again = fastope.evaluate(log, target=fit.policy, slate="cascade").targets["policy"]
    assert "was trained on rows" in again.absent["interval"]


def test_trees_are_fitted_to_no_more_slots_than_model_rows():
    pytest.importorskip("lightgbm")
    fit = fastope.learn(make_lists(3000, 3), slate="independent", policy="trees", model_rows=1500)
    assert fit.to_dict()["sampled_rows"] < 1800


@pytest.mark.parametrize(("slots", "options"), [(2, {"slate": "independent"}), (4, POSITION)])
def test_certificates_cover_on_noise(slots, options):
    misses, truth = np.zeros(2), 0.5 * EXAMINATION[:slots].sum()
    for seed in range(15):
        log = make_lists(600, slots, seed, oracle.NOISE)
        fit = fastope.learn(log, delta=0.2, holdout=0.5, **options)
        misses += fit.certified > truth, fit.certified_better
    assert misses.max() <= binom.ppf(0.99, 15, 0.2)


def test_the_position_model_certifies_only_another_order_of_what_was_shown():
    log = make_lists(12_000, 3)
    del log["propensity"]
    fit = fastope.learn(log, **POSITION)
    assert (fit.certified, fit.to_dict()["value"]) == (None, None)
    assert "chooses among more" in str(fit)
    assert served_value(fit.policy, 3) > log["reward"].sum(axis=1).mean() + 0.1
    assert fastope.learn(log, candidates="action", holdout=0.5, **POSITION).certified_better


def test_a_row_for_each_slot_gives_the_policy_of_list_columns():
    log = make_lists(3000, 2)
    rows = {name: values.ravel() for name, values in log.items()}
    rows |= {"context": log["context"].repeat(2, axis=0), "page": np.arange(6000) // 2}
    lists, slots = (
        fastope.learn(source, slate="independent", **more)
        for source, more in ((log, {}), (rows, {"impression": "page"}))
    )
    assert slots.to_dict()["certifying_rows"] == lists.to_dict()["certifying_rows"]
    np.testing.assert_allclose(slots.policy.mean, lists.policy.mean, rtol=0.02, atol=0.5)


@pytest.mark.parametrize("in_rows", [False, True])
def test_lists_of_items_and_of_unequal_length(in_rows):
    (log, quality), random = catalogue.make_log(5000), np.random.default_rng(1)
    places, lengths = random.random((5000, 5)).argsort(), random.integers(1, 4, size=5000)
    by_slot = {
        "action": np.take_along_axis(log["offered"], places, 1),
        "reward": 1.0 * (random.random((5000, 5)) < np.take_along_axis(quality, places, 1)),
        "propensity": np.full((5000, 5), 0.2),
    }
    log |= {
        k: [row[:n] for row, n in zip(v.tolist(), lengths, strict=True)] for k, v in by_slot.items()
    }
    log, items = (catalogue.with_structs(log), None) if in_rows else (log, catalogue.TABLE)
    fit = fastope.learn(log, slate="independent", candidates="offered", items=items, holdout=0.5)
    assert (fit.policy.family, fit.certified_better) == ("bilinear", True)
    assert "brand=a" in fit.policy.item_encoding.feature_names()


@pytest.mark.parametrize(
    ("column", "row", "message"),
    [
        ("action", [1, 1], "stands twice"),
        ("action", [1], "equal length"),
        ("propensity", [0.25, 0], "slot 2.*no chance"),
        ("context", [1, np.nan, 2], "finite"),
    ],
)
def test_a_bad_list_is_refused_or_skipped_whole(column, row, message):
    log = {name: values.tolist() for name, values in make_lists(400, 2).items()}
    log[column][7] = row
    with pytest.raises(InputError, match=f"row 8.*{message}"):
        fastope.learn(pa.table(log), slate="independent")
    found = fastope.learn(pa.table(log), slate="independent", on_invalid="skip", holdout=0.9)
    assert (found.rows, found.skipped) == (399, 1)
    assert "row 8" in found.warnings[0]
    assert found.certified is not None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "--slate"),
        ({"slate": "cascade"}, "independent or position"),
        ({"slate": "position"}, "go together"),
        ({"slate": "position", "examination": [1]}, "fewer slots"),
        ({"slate": "independent", "certificate": "pac-bayes"}, "PAC-Bayes"),
        ({"slate": "independent", "candidates": "action"}, "all that the logger chose among"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        fastope.learn(make_lists(200, 2), **options)


def test_trees_learn_from_lists():
    pytest.importorskip("lightgbm")
    fit = fastope.learn(make_lists(6000, 4), policy="trees", holdout=0.5, **POSITION)
    assert fit.certified_better
    assert fit.certified < served_value(fit.policy, 4)


@pytest.mark.parametrize("slate", [None, "independent"])
def test_text_that_polars_holds_as_views_is_read_as_any_other(slate):
    pl, log = pytest.importorskip("polars"), make_lists(600, 2)
    log = {name: values if slate else values[:, 0] for name, values in log.items()}
    log |= {"action": np.char.add("item ", log["action"].astype(str))}
    log |= {"context": np.array(["new", "old"] * 300), "user": np.arange(600).astype(str)}
    log |= {"offered": np.tile([f"item {k}" for k in range(4)], (600, 1))}
    plain = {name: values.tolist() for name, values in log.items()}
    frame = pl.DataFrame(plain)
    fit, expected = (
        fastope.learn(source, slate=slate, cluster="user", candidates="offered")
        for source in (frame, plain)
    )
    assert fit.to_dict() == expected.to_dict()
    assert {"context=new", "context=old"} <= set(fit.policy.feature_names)
    drawn = [fastope.predict(fit.policy, each, seed=0)["action"] for each in (frame, plain)]
    assert drawn[0].to_pylist() == drawn[1].to_pylist()
