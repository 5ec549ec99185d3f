"""The benchmarks' peers are a second implementation: every form must give fastope's answers."""

import sys

import polars as pl
import pytest

from bench import harness, outputs, sweep
from bench.evaluate import SPEED
from bench.logs import Log, decoders
from bench.peers import MODEL_PARAMS, peers, report_answers

SWEPT = ["trials", "policy", "text-segments"]
CASES = {name: case for name, (case, _) in SPEED.items()} | {n: sweep.CASES[n] for n in SWEPT}


@pytest.mark.parametrize("name", CASES)
def test_every_peer_agrees_with_fastope(name, tmp_path):
    case = sweep.with_files(CASES[name], tmp_path)
    log = case.source(tmp_path, 5000)
    params = MODEL_PARAMS if "predicted" in case.options else None
    expected = report_answers(case.evaluate(log, params=params))
    for peer in peers(case.options, case.log.full, pl.thread_pool_size()):
        harness.check(str(peer), peer.evaluate(log, case.options, case.log.full), expected)


@pytest.mark.parametrize("case", outputs.CASES)
def test_every_peer_writes_what_fastope_does(case, tmp_path):
    tools, _ = outputs.contenders(case, tmp_path, 5000, pl.thread_pool_size())
    expected = tools["fastope"]()
    for name, run in tools.items():
        outputs.check(name, run(), expected)
    (tmp_path / "other").mkdir()
    other, _ = outputs.contenders(case, tmp_path / "other", 4000, pl.thread_pool_size())
    with pytest.raises(AssertionError):
        outputs.check("DuckDB", other["DuckDB"](), expected)


@pytest.mark.parametrize("group_rows", [700, 5000])
def test_each_floor_decodes_every_row_once(group_rows, tmp_path):
    path = Log(group_rows=group_rows).make(tmp_path, 5000)
    assert [decode() for decode in decoders(path, ["reward", "target"], 2).values()] == [5000, 5000]


@pytest.mark.parametrize("answers", [{}, {"ips": 1.001}, {"ips": float("nan")}, {"other": 1.0}])
def test_a_wrong_or_missing_answer_stops_a_benchmark(answers):
    with pytest.raises(AssertionError, match="peer"):
        harness.check("peer", answers, {"ips": 1.0})


@pytest.mark.skipif(sys.platform == "win32", reason="needs the resource module")
def test_peak_memory_is_the_childs_own():
    small = harness.run_child([sys.executable, "-c", "print('done')"])
    large = harness.run_child([sys.executable, "-c", "data = b'x' * 200_000_000"])
    assert small.stdout == "done\n"
    assert small.peak_mb < 50
    assert 200 < large.peak_mb < 250
