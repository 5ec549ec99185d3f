"""The benchmarks' peers are a second implementation: every form must give fastope's answers."""

import sys

import polars as pl
import pytest

from bench import harness
from bench.evaluate import SPEED
from bench.peers import MODEL_PARAMS, peers, report_answers


@pytest.mark.parametrize("name", SPEED)
def test_every_peer_agrees_with_fastope(name, tmp_path):
    case, _ = SPEED[name]
    log = case.source(tmp_path, 5000)
    params = MODEL_PARAMS if "predicted" in case.options else None
    expected = report_answers(case.evaluate(log, params=params))
    for peer in peers(case.options, case.log.full, pl.thread_pool_size()):
        harness.check(str(peer), peer.evaluate(log, case.options, case.log.full), expected)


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
