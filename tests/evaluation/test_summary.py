import io
import json
import pickle
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastope
from tests.evaluation.oracle import full_log, scalar_log, softmax

fuzz = settings(max_examples=200, deadline=None, derandomize=True, database=None)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "log.summary"
    log = full_log(40) | {"day": np.arange(40) % 2}
    fastope.summarize(log, by="day", predicted="q").save(path)
    return path


def rewritten(path, change):
    """A copy of a saved file, with `change` applied to its header and arrays."""
    with zipfile.ZipFile(path) as archive:
        header = json.loads(archive.read("header.json"))
        arrays = {n: np.load(io.BytesIO(archive.read(n))) for n in archive.namelist()[1:]}
    change(header, arrays)
    copy = path.with_name("changed.summary")
    with zipfile.ZipFile(copy, "w") as archive:
        archive.writestr("header.json", json.dumps(header))
        for name, array in arrays.items():
            with archive.open(name, "w") as member:
                np.save(member, array)
    return copy


def test_a_saved_summary_answers_any_question_with_the_same_bits(tmp_path):
    log = full_log() | {"day": np.arange(2000) % 2}
    reading = {"by": "day", "predicted": "q", "target": "target", "target_uniform": 4}
    fastope.summarize(log, **reading).save(tmp_path / "s")
    for options in ({}, {"alpha": 0.123, "delta": 0.001, "lam": 0.3, "kl": 5}):
        expected = fastope.evaluate(log, **reading, **options).to_dict()
        assert fastope.load(tmp_path / "s").report(**options).to_dict() == expected
        assert fastope.evaluate(tmp_path / "s", **options).to_dict() == expected
    assert fastope.load(tmp_path / "s").update(log).rows == 4000


@pytest.mark.parametrize(
    ("digits", "options"), [(99.9, {}), (30, {"predicted": "q", "weight": "s", "cluster": "user"})]
)
def test_the_file_stays_under_a_megabyte_with_weights_of_every_size(tmp_path, digits, options):
    rng, rows = np.random.default_rng(0), 200_000
    log = full_log(rows, actions=2) | {"action": np.zeros(rows, int), "user": np.arange(rows)}
    for name, most in {"propensity": digits, "target": 300}.items():
        scale = most * rng.random(rows) ** 2
        log[name] = softmax(np.column_stack([-scale * np.log(10), np.zeros(rows)]))
    fastope.summarize(log | {"s": 1 + rng.random(rows)}, **options).save(tmp_path / "s")
    assert (tmp_path / "s").stat().st_size < 10**6


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"range": (0, 2)}, "high end of range is '1.0' in one and '2.0'"),
        ({"target": "q"}, "target name"),
        ({"target": ["target", "q"]}, "targets"),
        ({"reward": "q"}, "metric name"),
        ({"max_weight": 100}, "max_weight"),
        ({"estimator": ["ips"]}, "estimators"),
        ({"on_invalid": "skip"}, "on_invalid"),
    ],
)
def test_different_settings_refuse_to_merge(options, named):
    log = scalar_log(50)
    with pytest.raises(fastope.InputError, match=f"different settings.*{named}"):
        fastope.summarize(log) + fastope.summarize(log, **options)


def test_a_failed_update_loses_nothing(tmp_path):
    pq.write_table(pa.table(scalar_log(50)), tmp_path / "log.parquet")
    summary = fastope.summarize(tmp_path / "log.parquet")
    before = summary.report().to_dict()
    with pytest.raises(fastope.InputError, match="--range"):
        summary.update([pa.table(scalar_log(5)), pa.table(scalar_log(1) | {"reward": [2.0]})])
    with pytest.raises(fastope.InputError, match="count twice"):
        summary.update(tmp_path / "log.parquet")
    assert summary.report().to_dict() == before


def test_options_that_read_cannot_change_a_saved_summary(saved):
    assert fastope.evaluate(saved, by="day", predicted="q").to_dict()["rows"] == 40
    with pytest.raises(fastope.InputError, match="keeps the settings"):
        fastope.evaluate(saved, by="country")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"delta": 1}, "delta"),
        ({"alpha": 1.5}, "alpha"),
        ({"kl": -1}, "kl"),
        ({"lam": float("nan")}, "lam"),
        ({"params": {"cliped": 1}}, "Did you mean 'clipped'"),
        ({"estimator": ["dr"]}, "reward model"),
        ({"range": (1, 0)}, "low end below"),
        ({"rewards": "x"}, "Did you mean 'reward'"),
        ({"target_uniform": 0}, "target_uniform"),
        ({"target": ["q", "q"]}, "twice"),
        ({"epsilon": 0.1}, "--target-action"),
        ({"missing_reward": 2}, "missing_reward"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(fastope.InputError, match=cause):
        fastope.evaluate(scalar_log(5), **options)


def test_a_newer_format_and_a_pickle_are_refused(saved, tmp_path):
    with pytest.raises(fastope.InputError, match=r"version 3.*Upgrade"):
        fastope.load(rewritten(saved, lambda header, _: header.update(version=3)))
    pickled = rewritten(saved, lambda _, arrays: arrays.update({"keys.npy": np.array([{}])}))
    (tmp_path / "p").write_bytes(pickle.dumps({}))
    for path in (pickled, tmp_path / "p"):
        with pytest.raises(fastope.InputError, match="not a fastope summary"):
            fastope.load(path)


def test_a_file_that_unpacks_past_the_limit_is_refused(saved, monkeypatch):
    monkeypatch.setattr("fastope.storage.MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(fastope.InputError, match="limit"):
        fastope.load(saved)


def result_or_input_error(path):
    try:
        report = fastope.load(path).report()
        return bool(report.to_json() and report.to_text(details=True))
    except fastope.InputError as error:
        return bool(str(error))


@fuzz
@given(st.floats(0, 1), st.binary(max_size=8), st.integers(0, 9))
def test_damaged_bytes_give_a_result_or_an_input_error(saved, where, inserted, removed):
    data = saved.read_bytes()
    at = int(where**3 * len(data)) if removed % 2 else len(data) - int(where * 400)
    path = saved.with_name("damaged.summary")
    path.write_bytes(data[:at] + inserted + data[at + removed :])
    assert result_or_input_error(path)


@fuzz
@given(st.data(), st.sampled_from([None, -1, 1e300, "x", "", [], [[]], {}, True, [None]]))
def test_any_header_gives_a_result_or_an_input_error(saved, data, value):
    def change(node, _):
        while True:
            key = data.draw(
                st.sampled_from(list(node) if isinstance(node, dict) else range(len(node)))
            )
            if not (
                node[key] and isinstance(node[key], dict | list) and data.draw(st.integers(0, 5))
            ):
                node[key] = value
                return
            node = node[key]

    assert result_or_input_error(rewritten(saved, change))


@fuzz
@given(st.integers(0, 99), st.integers(0, 10**6), st.floats())
def test_any_sums_give_a_result_or_an_input_error(saved, which, place, value):
    def change(_, arrays):
        name = list(arrays)[which % len(arrays)]
        array = arrays[name].reshape(-1)
        array[place % array.size] = (
            array[place % array.size] + place % 9000 if "keys" in name else value
        )

    assert result_or_input_error(rewritten(saved, change))


def test_a_key_that_is_no_number_is_refused(saved):
    with pytest.raises(fastope.InputError, match="damaged"):
        fastope.load(rewritten(saved, lambda header, _: header.update(segments=[[0], [np.nan]])))


def test_an_unknown_accumulator_is_left_out_and_a_lacking_one_is_named(saved):
    def change(header, arrays):
        header["accumulators"] = [*set(header["accumulators"]) - {"model_sketch"}, "later"]
        arrays["later/totals.npy"] = np.ones(3)

    log = full_log(40, seed=1) | {"day": np.arange(40) % 2}
    both = fastope.load(rewritten(saved, change)) + fastope.summarize(log, by="day", predicted="q")
    target = both.report().targets["target"]
    assert target.estimates["dr"]
    assert target.estimates["switch_dr"] is None
    assert "this summary lacks" in target.absent["switch_dr"]


def test_no_file_of_another_kind_is_replaced(tmp_path):
    log, kept = tmp_path / "log.parquet", tmp_path / "kept"
    fastope.simulate(50, out=log)
    summary = fastope.summarize(log)
    summary.save(kept)
    before = log.read_bytes(), kept.read_bytes()
    policy = fastope.SoftmaxPolicy(np.zeros((2, 1)))
    for write in (
        lambda: summary.save(log),
        lambda: summary.report().save_html(log),
        lambda: policy.save(kept),
        lambda: fastope.convert(log, kept),
        lambda: fastope.predict(policy, pyarrow.dataset.dataset(log), context="reward", out=log),
    ):
        with pytest.raises(fastope.InputError, match=r"is not a|is a source"):
            write()
    assert (log.read_bytes(), kept.read_bytes()) == before


def test_options_that_report_are_the_summary_s_defaults():
    summary = fastope.summarize(scalar_log(), alpha=0.3, delta=0.01)
    report = (summary + summary).report(delta=0.2).to_dict()
    assert (report["targets"]["target"]["estimates"]["smoothed"]["alpha"], report["delta"]) == (
        0.3,
        0.2,
    )


def test_a_whole_summary_can_report_one_estimator_and_stays_whole(saved):
    summary = fastope.load(saved)
    assert list(
        fastope.evaluate(summary, estimator="dr").to_dict()["targets"]["target"]["estimates"]
    ) == ["dr"]
    assert summary.report().to_dict()["targets"]["target"]["interval"]


def test_merge_takes_one_path_or_several_but_not_none(saved):
    assert fastope.merge(str(saved)).rows == fastope.merge([saved, saved]).rows == 40
    with pytest.raises(fastope.InputError, match="at least one"):
        fastope.merge([])
