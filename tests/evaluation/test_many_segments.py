"""Very many segments, with several targets and metrics."""

import io
import json

import numpy as np
import pyarrow as pa
import pytest

import fastope
from fastope.kernels.scratch import LIST_CELLS


def log(rows, segments):
    rng = np.random.default_rng(0)
    columns = {name: rng.uniform(0.1, 1, rows) for name in ("propensity", "a", "b", "x", "y")}
    return pa.table(columns | {"segment": np.arange(rows) % segments})


OPTIONS = {"by": "segment", "target": ["a", "b"], "reward": ["x", "y"]}


def test_each_segment_keeps_its_own_sketch_through_a_file(tmp_path):
    table = log(6000, 1200)
    fastope.summarize(table, estimator="smoothed", **OPTIONS).save(tmp_path / "s")
    groups = fastope.load(tmp_path / "s").report(alpha=0.5).metrics["y"].groups
    p, t, r = (table[name].to_numpy() for name in ("propensity", "b", "y"))
    expected = (r * t / np.sqrt(p)).reshape(-1, 1200).mean(0)
    found = [group.targets["b"].estimates["smoothed"].value for group in groups]
    assert found == pytest.approx(expected, rel=1e-9)


def test_cells_that_overflow_one_list_are_all_kept():
    table = log(60_000, 1500)
    whole = fastope.summarize(table, **OPTIONS)
    assert whole._state.sums["reward_sketch/cells"].keys.size > 2 * LIST_CELLS
    groups = whole.report(alpha=0.5).metrics["x"].groups
    p, t, r = (table[name].to_numpy() for name in ("propensity", "b", "x"))
    found = [group.targets["b"].estimates["smoothed"].value for group in groups]
    assert found == pytest.approx((r * t / np.sqrt(p)).reshape(-1, 1500).mean(0), rel=1e-9)


def test_too_many_results_are_refused_from_the_first_batch(monkeypatch):
    monkeypatch.setattr("fastope.accumulators.state.MAX_RESULTS", 100)

    def batches():
        yield log(250_000, 26)
        raise AssertionError

    with pytest.raises(fastope.InputError, match="26 segments, each with 4 pairs"):
        fastope.evaluate(batches(), threads=1, **OPTIONS)
    summary = fastope.summarize(log(50, 25), **OPTIONS)
    with pytest.raises(fastope.InputError, match="limit of 100 results"):
        summary.update(log(50, 26).slice(25, 1))


def test_json_is_the_same_whole_or_in_pieces():
    report, file = fastope.evaluate(log(50, 3), **OPTIONS), io.StringIO()
    report.write_json(file)
    assert file.getvalue() == report.to_json() + "\n" == json.dumps(report.to_dict()) + "\n"
