import itertools
import multiprocessing
import os
import subprocess
import sys
import threading
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numba.core.compiler_lock import global_compiler_lock

import fastope
from fastope.logs import parquet, splits
from fastope.logs.batch import Kind, Request
from fastope.logs.crew import Crew, read_ahead
from fastope.logs.pace import pace
from tests.execution.engines import events, ips, ips_of
from tests.logs.reading import batches_of


def crew_of(helpers):
    return Crew([None] * helpers, helpers)


@pytest.mark.parametrize("helpers", [0, 1, 5])
def test_streams_keep_their_order_and_raise_in_turn(helpers):
    def failing():
        yield from range(50)
        raise ZeroDivisionError

    with crew_of(helpers) as crew:
        sound, broken = read_ahead(crew, [iter(range(300)), failing()], abs)
        assert list(itertools.islice(broken, 50)) == list(range(50))
        assert list(sound) == list(range(300))
        with pytest.raises(ZeroDivisionError):
            next(broken)


def test_a_closed_stream_is_no_longer_read():
    begun, ended = [], []

    def slow():
        for number in itertools.count():
            begun.append(number)
            time.sleep(0.01)
            ended.append(number)
            yield number

    with crew_of(2) as crew:
        (stream,) = read_ahead(crew, [slow()], abs)
        assert next(stream) == 0
        stream.close()
        read = list(begun)
        assert ended == read
        time.sleep(0.05)
    assert begun == read
    assert len(read) <= 4


def test_the_waiting_thread_takes_tasks_too():
    both = threading.Barrier(2, timeout=30)
    with crew_of(1) as crew:
        tasks = [crew.submit(both.wait) for _ in range(2)]
        assert {task.result() for task in tasks} == {0, 1}


def test_ctrl_c_leaves_numba_free_for_the_helpers():
    def compiling():
        with global_compiler_lock:
            return "compiled"

    def interrupted():
        with crew_of(1) as crew:
            global_compiler_lock.acquire()  # as when Ctrl-C falls just after Numba takes it
            tasks.append(crew.submit(compiling))
            raise KeyboardInterrupt

    tasks = []
    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert not global_compiler_lock.is_locked()
    assert tasks[0].result() == "compiled"


def test_columns_decoded_side_by_side_give_the_same_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_READ_AHEAD_ROWS", 0)
    monkeypatch.setattr(splits, "_FETCH_BYTES", 0)
    rows = np.arange(5000)
    columns = {f"x{k}": rows * k for k in range(6)} | {"lists": [[k] * (k % 3) for k in rows]}
    columns["coded"] = pa.array((rows // 90).astype(str)).dictionary_encode()
    pq.write_table(pa.table(columns), tmp_path / "a.parquet", row_group_size=1700)
    request = Request(dict.fromkeys(columns, Kind.ANY), batch_rows=1000)
    alone, *shared = (
        [pa.record_batch(dict(b.columns)).to_pydict() for b in batches_of(tmp_path, request, n)]
        for n in (1, 2, 7)
    )
    assert shared == [alone, alone]
    assert [x for batch in alone for x in batch["x1"]] == rows.tolist()


def test_batches_of_a_stream_are_shared_and_the_first_error_wins():
    table = events(600_000)
    one, three = (fastope.evaluate(table.to_reader(50_000), threads=n) for n in (1, 3))
    assert one.to_dict() == three.to_dict()
    assert ips(three) == ips_of(table)

    def spoiled():
        yield from table.to_batches(100_000)
        yield table[:90_000].set_column(1, "propensity", pa.repeat(-1.0, 90_000))
        yield {"reward": [1]}

    with pytest.raises(fastope.InputError, match="row 600001"):
        fastope.evaluate(spoiled(), threads=3)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_function_that_runs_out_loses_no_row_quietly(threads):
    answers = iter([np.ones(50_000)] * 2)
    with pytest.raises(RuntimeError, match="StopIteration"):
        fastope.evaluate(
            events(200_000).to_reader(50_000), target=lambda _: next(answers), threads=threads
        )


def test_a_bad_row_comes_before_a_later_failure_to_read():
    def failing():
        yield events(90_000).set_column(1, "propensity", pa.repeat(-1.0, 90_000))
        yield events(90_000)
        raise OSError

    with pytest.raises(fastope.InputError, match="row 1:"):
        fastope.evaluate(failing(), threads=2)


def test_a_function_that_reads_a_log_is_not_entered_twice():
    def target(batch):
        assert pace.crew is None
        return batch["target"]

    report = fastope.evaluate(events(400_000).to_reader(50_000), target=target, threads=2)
    assert ips(report) == ips_of(events(400_000))


def test_large_items_are_not_read_far_ahead():
    read = []
    with crew_of(1) as crew:
        (stream,) = read_ahead(crew, [(read.append(n) or n for n in range(20))], lambda _: 2**30)
        for number in stream:
            time.sleep(0.002)
            assert len(read) <= number + 2


ENDLESS_JOB = """
import itertools, threading, fastope, numpy as np

begun, rows = threading.Event(), dict.fromkeys(["reward", "propensity", "target"], np.ones(10**5))
batches = (begun.set() or rows if n > 5 else rows for n in itertools.count())
threading.Thread(target=lambda: fastope.evaluate(batches, threads=2), daemon=True).start()
begun.wait()
"""


def test_helpers_do_not_keep_python_from_ending():
    assert subprocess.run([sys.executable, "-c", ENDLESS_JOB], timeout=120).returncode == 0


def _value_on_two_threads(rows):
    return ips(fastope.evaluate(events(rows), threads=2))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_gets_threads_of_its_own():
    expected = _value_on_two_threads(9_000_000)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(_value_on_two_threads, [9_000_000]).get(60) == expected
