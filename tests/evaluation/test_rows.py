"""Segments, several metrics, and rows that are not one event each."""

import datetime

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastope
from tests.evaluation import oracle
from tests.evaluation.oracle import assert_same, full_log, scalar_log, sliced


def evaluate(log, **options):
    return fastope.evaluate(log, **options).to_dict()


@pytest.mark.usefixtures("unshared")
def test_each_segment_equals_its_own_rows():
    log = full_log(900)
    log |= {"other": log["propensity"], "country": ["FR", None, "DE"] * 300}
    log["day"] = [datetime.date(2026, 1, 1 + row % 2) for row in range(900)]
    options = {"target": ["target", "other"], "predicted": "q"}
    report = evaluate(log, by=["country", "day"], **options)
    keys = [tuple(group["key"].values()) for group in report["groups"]]
    assert keys == [(c, f"2026-01-0{d}") for c in ("DE", "FR", None) for d in (1, 2)]
    del log["country"], log["day"]
    assert_same(report | {"groups": []}, evaluate(log, **options))
    for group, first in zip(report["groups"], (2, 5, 0, 3, 4, 1), strict=True):
        alone = evaluate(sliced(log, slice(first, None, 6)), **options)
        assert_same(
            group, {"key": group["key"]} | {k: alone[k] for k in ("rows", "logging", "targets")}
        )


@pytest.mark.parametrize(
    ("values", "kind", "keys"),
    [
        ([3, -1, 10**15], pa.int64(), [-1, 3, 10**15]),
        ([127, -128, 0], pa.int8(), [-128, 0, 127]),
        ([2.0, float("nan"), None, 0.5], pa.float64(), [0.5, 2, None]),
        ([True, None, False], pa.bool_(), [False, True, None]),
        (["b", "", None], pa.dictionary(pa.int8(), pa.string()), ["", "b", None]),
        (["7", "07"], pa.string_view(), ["07", "7"]),
        ([None, None], pa.null(), [None]),
    ],
)
def test_segment_columns_of_any_type(values, kind, keys):
    log = scalar_log(len(values)) | {"key": pa.array(values, kind)}
    assert [group["key"]["key"] for group in evaluate(pa.table(log), by="key")["groups"]] == keys


@pytest.mark.parametrize(
    "twice",
    [
        pa.array([1.0, None, float("nan")] * 200),
        pa.DictionaryArray.from_arrays([0, 1, 2] * 200, ["1", None, None]),
    ],
)
def test_two_spellings_of_a_segment_lose_no_row(twice):
    log = scalar_log(600) | {"other": scalar_log(600, seed=1)["target"]}
    options = {"by": "key", "target": ["target", "other"], "predicted": "q", "expected": ["m"] * 2}
    once = [twice[0].as_py(), None, None] * 200
    assert_same(*(evaluate(log | {"key": key}, **options) for key in (twice, once)))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.booleans(), min_size=1, max_size=12).filter(any), st.booleans())
def test_skipping_leaves_the_other_rows(good, segmented):
    log = scalar_log(len(good)) | {"part": np.arange(len(good)) % 3}
    options = {"estimator": ["ips"], "by": "part" if segmented else None}
    spoiled = log | {"target": np.where(good, log["target"], 2.0)}
    found = evaluate(spoiled, on_invalid="skip", **options)
    assert found["skipped"] == good.count(False)
    assert found["logging"]["value"] == pytest.approx(log["reward"].mean())
    clean = evaluate(sliced(log, np.array(good)), **options)
    for one, other in zip([found, *found["groups"]], [clean, *clean["groups"]], strict=True):
        assert_same([one["rows"], one["targets"]], [other["rows"], other["targets"]])


def test_a_csv_and_a_table_share_their_segments(tmp_path):
    table = pa.table(scalar_log(60) | {"position": np.arange(60) % 12})
    pyarrow.csv.write_csv(table, tmp_path / "log.csv")
    text, typed = (fastope.summarize(log, by="position") for log in (tmp_path / "log.csv", table))
    assert_same(text.report().to_dict(), typed.report().to_dict())
    assert len((text + typed).report().to_dict()["groups"]) == 12


def test_too_many_segments_are_refused():
    with pytest.raises(fastope.InputError, match="10,000 segments"):
        evaluate(scalar_log(10_001) | {"user": np.arange(10_001)}, by="user")


def test_several_metrics_equal_separate_passes():
    log = scalar_log()
    log["spend"] = np.where(log["q"] < 0.1, np.nan, 50 * log["m"])
    spend = {"range": (0, 40), "cap": 40, "missing_reward": 0}
    model = {"predicted": "q", "expected": "m"}
    options = {key: {"spend": value} for key, value in spend.items()}
    options |= {key: {"reward": value} for key, value in model.items()}
    both = evaluate(log, reward="reward", cost="spend", **options)["metrics"]
    assert_same(both["reward"], evaluate(log, **model))
    clean = log | {"spend": np.minimum(np.nan_to_num(log["spend"]), 40)}
    assert_same(both["spend"], evaluate(clean, cost="spend", range=(0, 40)))


def test_counts_equal_repeated_rows():
    log = full_log(300)
    log |= {"n": np.arange(300) % 4, "part": np.arange(300) % 8}
    options = {"predicted": "q", "by": "part"}
    repeated = evaluate(sliced(log, np.repeat(np.arange(300), log["n"])), **options)
    assert_same(evaluate(log, count="n", exact_rewards=True, **options), repeated)
    with pytest.raises(fastope.InputError, match=r"average.*--trials"):
        evaluate(log, count="n", on_invalid="skip")


@pytest.mark.parametrize("more", [{}, {"predicted": "q"}, {"weight": "s"}, {"cluster": "user"}])
def test_trials_equal_their_successes_and_failures(more):
    log, rng = full_log(300), np.random.default_rng(0)
    log |= {"shown": rng.integers(0, 6, 300), "part": np.arange(300) % 2}
    log |= {"s": rng.uniform(1, 5, 300), "user": np.arange(300) // 4}
    log["clicks"] = rng.binomial(log["shown"], 0.3) * log["part"]
    events = sliced(log, np.repeat(np.arange(300), log["shown"]))
    events["clicks"] = np.concatenate(
        [np.arange(n) < k for n, k in zip(log["shown"], log["clicks"], strict=True)]
    )
    options = {"trials": "shown", "successes": "clicks", "by": "part"} | more
    assert_same(evaluate(log, **options), evaluate(events, reward="clicks", by="part", **more))
    with pytest.raises(fastope.InputError, match="not a rate"):
        evaluate(log | {"clicks": log["clicks"] / 7}, **options)


def test_counts_stay_exact_past_32_bits():
    log = scalar_log(3, rewards="binary") | {"n": [2**40, 2**32, 1]}
    assert evaluate(log, count="n")["rows"] == 2**40 + 2**32 + 1


def test_cluster_errors_come_from_cluster_sums():
    log = scalar_log(600) | {"user": np.arange(600) % 20}
    params = {"smoothed": 0.8, "clipped": 1.7, "ls": 0.1, "harmonic": 1, "shrunk_dr": 3}
    summary = fastope.summarize(log, cluster="user", predicted="q", expected="m", params=params)
    target = summary.report().to_dict()["targets"]["target"]
    found = target["estimates"] | {"lift_dr": target["lift_dr"]}
    columns = [log[name] for name in ("propensity", "target", "reward", "q", "m")]
    for name in (*params, "ips", "snips", "dm", "dr", "sndr", "lift_dr"):
        expected = oracle.estimate(name, params.get(name), *columns, cluster=log["user"])
        assert (found[name]["value"], found[name]["stderr"]) == pytest.approx(expected), name
    reach = found["ips"]["ci"][1] - found["ips"]["value"]
    assert 2.09 < reach / found["ips"]["stderr"] < 2.3  # Student's t, with at most 19 degrees
    assert found["power"]["stderr"] is None
    assert "before the log is read" in target["absent"]["power.stderr"]


def test_cluster_ids_mean_the_same_as_text():
    log = scalar_log(600) | {"user": np.arange(600) // 3 - 50}
    as_text = log | {"user": [str(user) for user in log["user"]]}
    assert evaluate(as_text, cluster="user") == evaluate(log, cluster="user")


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({}, "--max-sampling-weight"),
        ({"cluster": "column", "max_sampling_weight": 500}, "--independent-draws"),
    ],
)
def test_a_guarantee_under_sampling_weights_needs_declarations(options, remedy):
    log = full_log() | {"column": 1 + np.arange(2000) // 2 % 500}
    report = evaluate(log, weight="column", **options)
    target = report["targets"]["target"]
    assert [target["interval"], target["lift"]["interval"], target["pac_bayes"]] == [None] * 3
    assert remedy in target["absent"]["interval"]
    assert (target["verdict"], report["recommended"]) == ("likely better", None)
