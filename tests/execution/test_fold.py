import contextlib
import json
import multiprocessing
import operator
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastope
from fastope.cli import main
from fastope.execution.fold import fold
from fastope.logs.log import Log
from fastope.logs.sources import open_log
from fastope.parallel.pool import has_stragglers, map_in_order
from tests.execution.engines import assert_close, events, ips, ips_of, spoil
from tests.logs.reading import numbers


class Numbered(Log):
    """Splits that are only their numbers. Planning fails after them if `error` is given."""

    portable = True

    def __init__(self, count, error=None):
        self.count, self.error, self.planned = count, error, 0

    def splits(self):
        for index in range(self.count):
            self.planned = index
            yield SimpleNamespace(index=index, weight=1, files=tuple)
        if self.error:
            raise fastope.InputError(self.error)


@pytest.fixture(params=["one thread", "threads", "executor"])
def how(request):
    with ThreadPoolExecutor(3) as pool:
        options = {"one thread": {"threads": 1}, "threads": {"threads": 3}}
        yield options.get(request.param, {"executor": pool, "threads": 3})


def test_results_merge_in_order_through_a_bounded_window(how):
    log = Numbered(60)

    def work(split):
        time.sleep(0.003 * (split.index % 3 == 0))
        return [split.index]

    def merge(left, right):
        assert log.planned - right[-1] <= 8
        return left + right

    assert fold(work, log, merge, **how) == list(range(60))


def test_no_split_gives_none(how):
    assert fold(id, Numbered(0), operator.add, **how) is None


def test_the_first_error_in_order_wins(how):
    def work(split):
        time.sleep(0.05 * (split.index == 1))
        if split.index:
            raise fastope.InputError(f"split {split.index}")
        return 0

    with pytest.raises(fastope.InputError, match="split 1"):
        fold(work, Numbered(3, "planning"), operator.add, **how)
    with pytest.raises(fastope.InputError, match="planning"):
        fold(work, Numbered(1, "planning"), operator.add, **how)


def test_one_split_runs_on_the_callers_thread():
    assert fold(lambda _: threading.get_ident(), Numbered(1), max) == threading.get_ident()


@pytest.mark.parametrize(("threads", "splits", "share"), [(2, 1, 2), (8, 2, 4), (3, 6, 1)])
def test_few_splits_share_the_cores(threads, splits, share):
    log = Numbered(splits)
    log.weight = splits
    assert fold(lambda split: {split.threads}, log, operator.or_, threads=threads) == {share}


def test_no_more_threads_run_than_were_asked_for():
    used = {ident for _, ident in map_in_order(lambda _: threading.get_ident(), range(50), 3)}
    assert 1 <= len(used) <= 3


def test_an_error_stops_the_other_threads_at_their_next_batch():
    read, reading = [], threading.Event()

    def work(split):
        if split.index == 0:
            reading.wait(30)
            raise ZeroDivisionError
        for batch in split.batches(numbers("reward", batch_rows=100)):
            read.append(batch.rows)
            reading.set()
            time.sleep(0.01)

    with pytest.raises(ZeroDivisionError):
        fold(work, open_log(events(600_000)), max, threads=2)
    assert not has_stragglers()
    assert 0 < len(read) < 1000


@pytest.mark.parametrize("options", [{"threads": 0}, {"threads": 1.5}, {"executor": "dask"}])
def test_bad_ways_to_run_are_refused(options):
    with pytest.raises(fastope.InputError, match=f"{next(iter(options))} must be"):
        fastope.evaluate(events(10), **options)


def test_the_thread_count_changes_no_bit(log):
    reports = [fastope.evaluate(log, by="day", threads=threads) for threads in (1, 2, 7)]
    assert reports[0].to_dict() == reports[1].to_dict() == reports[2].to_dict()
    assert ips(reports[0]) == ips_of(pq.read_table(log))


def test_one_large_row_group_is_read_ahead_with_the_same_result(tmp_path):
    pq.write_table(events(700_000), tmp_path / "a.parquet")
    alone, ahead = (fastope.evaluate(tmp_path, threads=threads) for threads in (1, 2))
    assert alone.to_dict() == ahead.to_dict()
    spoil(tmp_path / "a.parquet", 400_000)
    with pytest.raises(fastope.InputError, match=r"row 400,?000"):
        fastope.evaluate(tmp_path, threads=4)
    assert not has_stragglers()


def test_a_process_pool(log, own_log):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        assert_close(fastope.evaluate(log, executor=pool), fastope.evaluate(log))
        assert ips(fastope.evaluate(events(50), executor=pool)) == ips_of(events(50))
        spoil(own_log / "day=2/007.parquet", 17)
        with pytest.raises(fastope.InputError, match=r"007\.parquet, row 17"):
            fastope.evaluate(own_log, executor=pool)


def test_a_file_matched_by_two_patterns_counts_once(log):
    twice = fastope.evaluate([log, log / "*/00*.parquet"])
    assert twice.to_dict() == fastope.evaluate(log).to_dict()


def test_an_array_job_merges_to_the_whole_and_refuses_a_shard_twice(log, tmp_path, capsys):
    for day in (1, 2):
        assert main(["evaluate", f"{log}/day={day}", "--save", f"{tmp_path}/{day}.summary"]) == 0
    assert main(["merge", f"{tmp_path}/*.summary", "--out", f"{tmp_path}/all"]) == 0
    capsys.readouterr()
    assert main(["evaluate", f"{tmp_path}/all", "--json"]) == 0
    assert_close(json.loads(capsys.readouterr().out), fastope.evaluate(log).to_dict())

    shutil.copy(tmp_path / "2.summary", tmp_path / "retried.summary")
    assert main(["merge", f"{tmp_path}/*.summary", "--out", f"{tmp_path}/twice"]) == 2
    assert "would count twice" in capsys.readouterr().err
    with pytest.raises(fastope.InputError, match="would count twice"):
        fastope.load(tmp_path / "all").update(log / "day=2/001.parquet")


def test_counts_stay_exact_past_32_bits():
    rows = events(3).append_column("count", pa.array([2**31, 1, 2]))
    first, second = (fastope.summarize(rows, count="count") for _ in range(2))
    assert (first.rows, (first + second).rows) == (2**31 + 3, 2**32 + 6)


SLOW_JOB = """
import sys, time, fastope

def target(batch):
    print("working", flush=True)
    time.sleep(0.5)
    return batch["target"]

fastope.evaluate(sys.argv[1], target={"slow": target})
"""


@pytest.mark.skipif(os.name != "posix", reason="sends a POSIX signal")
def test_ctrl_c_stops_a_long_job(tmp_path):
    one = pa.repeat(1.0, 2**24)
    table = pa.table({"reward": one, "propensity": one, "target": one})
    for name in "ab":  # a minute of work or more in each split
        pq.write_table(table, tmp_path / f"{name}.parquet", row_group_size=2**24)
    command = [sys.executable, "-c", SLOW_JOB, tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as job:
        assert job.stdout.readline().startswith(b"working")
        job.send_signal(signal.SIGINT)
        output, errors = job.communicate(timeout=60)
    assert b"KeyboardInterrupt" in errors
    assert output.count(b"working") <= 4


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_the_bar_shows_on_a_terminal_only(monkeypatch, capsys):
    def run():
        fold(lambda _: time.sleep(0.35) or 0, Numbered(2), max, threads=1, progress="Reading")

    run()
    assert capsys.readouterr() == ("", "")
    screen, terminal = os.openpty()
    monkeypatch.setenv("TERM", "xterm")
    with open(terminal, "w") as stderr, contextlib.redirect_stderr(stderr):
        run()
    with open(screen, "rb", buffering=0) as shown:
        assert b"Reading" in shown.read(4096)
