import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastope
from fastope import formatting
from fastope.cli import main
from tests.evaluation.oracle import assert_same, scalar_log

SAMPLE = Path(__file__).parents[2] / "data" / "sample.parquet"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(("a", "b")):
        log = scalar_log(seed=seed) | {"day": np.arange(2000) % 30}
        pq.write_table(pa.table(log | {"cost": -log["reward"]}), f"{name}.parquet")

    def run(line, *more):
        status = main([*line.split(), *map(str, more)])
        return status, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("", {}),
        ("--cost cost --range -inf 0", {"cost": "cost", "range": (-np.inf, 0)}),
        ("--target q --target-uniform 3", {"target": "q", "target_uniform": 3}),
        ("--alpha 0 --param clipped=2", {"alpha": 0, "params": {"clipped": 2}}),
        (
            "--predicted q --expected m --estimator dr",
            {"predicted": "q", "expected": "m", "estimator": "dr"},
        ),
        (
            "--reward q --cost cost --range 0 2 --range -3 0 --cap q=0.5 --missing-reward 0",
            {"reward": "q", "cost": "cost", "range": {"q": (0, 2), "cost": (-3, 0)}}
            | {"cap": {"q": 0.5}, "missing_reward": 0},
        ),
    ],
)
def test_json_is_what_the_library_gives(run, line, options):
    status, out, err = run(f"evaluate a.parquet --json {line}")
    assert (status, err) == (0, "")
    assert json.loads(out) == fastope.evaluate("a.parquet", **options).to_dict()


def test_summaries_of_shards_merge_into_the_whole(run):
    for name in "ab":
        assert run(f"evaluate {name}.parquet --save {name}.summary")[0] == 0
    assert run("merge *.summary a.summary --out all.total")[0] == 0
    whole = fastope.evaluate("*.parquet").to_dict()
    for sources in ("all.total", "a.summary b.summary", "a.summary b.parquet"):
        assert_same(json.loads(run(f"evaluate {sources} --json")[1]), whole)
    status, _, err = run("merge all.total a.summary --out twice.summary")
    assert (status, "count twice" in err, Path("twice.summary").exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("evaluate a.parquet --reward rewrd", "reward"),
        ("evaluate nothing*.parquet", "nothing"),
        ("evaluate a.parquet --no-such-option", "no-such-option"),
        ("evaluate a.parquet --param clipped", "NAME=VALUE"),
        ("evaluate a.parquet --save b.parquet", "not a summary"),
        ("evaluate a.parquet --html a.parquet", "not a web page"),
        ("evaluate a.parquet --save no/such.summary", "no folder"),
        ("merge a.parquet --out x", "not a saved summary"),
        ("evaluate", "SOURCE"),
        ("simulate --rows 9 --out new/", "names a folder"),
        ("evaluate a.parquet --target-action day", "the logged action with --action"),
    ],
)
def test_bad_input_exits_with_2_and_loses_nothing(run, line, cause):
    status, out, err = run(line)
    assert (status, out) == (2, "")
    assert cause in err
    assert fastope.summarize("*.parquet").rows == 4000


def test_a_pipeline_can_require_a_verdict(run):
    assert run("evaluate --require better", SAMPLE)[0] == 0
    assert run("evaluate --require likely-better", SAMPLE)[0] == 0
    status, out, err = run("evaluate --require better --target propensity", SAMPLE)
    assert (status, "undecided" in out, "no target is better" in err) == (3, True, True)


def test_the_text_leads_with_the_answer_and_fits_a_screen(run):
    lines = run("evaluate", SAMPLE)[1].splitlines()
    assert lines[3].startswith("target")
    assert lines[3].endswith("better")
    assert max(map(len, lines)) <= 80
    segmented = run("evaluate a.parquet --by day")[1]
    assert len(segmented.splitlines()) <= 24
    assert "24 more segments" in segmented
    assert "harmonic" in run("evaluate a.parquet --details")[1]


def test_names_are_neither_markup_nor_terminal_commands():
    name = "[red]\x1b[2J:smile:"
    text = str(fastope.evaluate(scalar_log(), target={name: "target"}))
    assert "[red]\\x1b[2J:smile:" in text
    assert "\x1b" not in text


def test_printed_intervals_are_rounded_outwards():
    assert formatting.interval([0.12399, 0.98701]) == "[0.123, 0.988]"
    assert formatting.interval([-0.12301, None], signed=True) == "[-0.124, ∞]"
    assert formatting.interval([1e9 + 0.26, 1e9 + 0.74]) == "[1,000,000,000.26, 1,000,000,000.74]"


def test_the_report_is_a_table_for_arrow_pandas_and_polars():
    log = scalar_log() | {"rows": ["x", None] * 1000}
    report = fastope.evaluate(log, by="rows", target=["target", "q"])
    table = report.to_arrow()
    assert table["by_rows"].to_pylist() == [None, None, "x", "x", None, None]
    assert table["overall"].to_pylist() == [True] * 2 + [False] * 4
    segment = report.to_dict()["groups"][0]["targets"]["target"]
    row = report.to_pandas().iloc[2]
    assert [row.interval_low, row.interval_high] == segment["interval"]
    assert row.smoothed_alpha == segment["estimates"]["smoothed"]["alpha"]
    assert isinstance(report.to_pandas(), pd.DataFrame)
    assert report.to_polars().equals(pl.DataFrame(report))


@pytest.mark.parametrize(
    ("line", "heavy"),
    [
        ("--help", "numba"),
        ("merge a.summary --out b.summary", "numba"),
        ("merge a.summary --out b.summary", "fastope.stats"),
        ("evaluate a.parquet", "pandas"),
    ],
)
def test_commands_import_only_what_they_need(run, line, heavy):
    run("evaluate a.parquet --save a.summary")
    script = "import sys; from fastope.cli import main; assert not main(); print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script, *line.split()], capture_output=True, check=True
    )
    assert heavy.encode() not in done.stdout.split()
