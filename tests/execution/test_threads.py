import multiprocessing
import os
import subprocess
import sys
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastope
from fastope.logs.batch import Kind, Request
from fastope.logs.sources import open_log
from fastope.parallel.pool import has_stragglers
from tests.execution.engines import events, ips, ips_of
from tests.logs.reading import batches_of, numbers


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_batches_read_ahead_keep_their_order_and_raise_in_turn(own_log, threads):
    expected = pq.read_table(own_log)["target"].to_numpy()
    (own_log / "day=2/999.parquet").write_bytes(b"PAR1" * 300_000)
    batches, found = open_log(own_log).batches(numbers("target"), threads), []
    with pytest.raises(fastope.InputError, match=r"999\.parquet"):
        found.extend(batch.columns["target"] for batch in batches)
    assert np.array_equal(np.concatenate(found), expected)
    assert not has_stragglers()


def test_columns_decoded_side_by_side_give_the_same_batches(tmp_path, monkeypatch):
    monkeypatch.setattr("fastope.logs.files.file._FETCH_BYTES", 0)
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


def test_batches_of_a_stream_give_the_same_bits_and_the_first_error_wins():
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
    answers = iter([np.ones(60_000)] * 2)
    with pytest.raises(RuntimeError, match="StopIteration"):
        fastope.evaluate(
            events(180_000).to_reader(60_000), target=lambda _: next(answers), threads=threads
        )


def test_a_bad_row_comes_before_a_later_failure_to_read():
    def failing():
        yield events(90_000).set_column(1, "propensity", pa.repeat(-1.0, 90_000))
        yield events(90_000)
        raise OSError

    with pytest.raises(fastope.InputError, match="row 1:"):
        fastope.evaluate(failing(), threads=2)


def test_a_function_may_itself_evaluate_a_log():
    def target(batch):
        assert fastope.summarize(table, threads=2).rows == len(table)
        return batch["target"]

    table = events(600_000)
    assert ips(fastope.evaluate(table, target=target, threads=2)) == ips_of(table)


LAST_JOB = """
import atexit, fastope, numpy as np

rows = dict.fromkeys(["reward", "propensity", "target"], np.ones(10**6))
atexit.register(lambda: print(fastope.summarize(rows, threads=2).rows))
"""


def test_a_job_runs_while_python_ends():
    job = subprocess.run([sys.executable, "-c", LAST_JOB], timeout=120, capture_output=True)
    assert job.stdout.split() == [b"1000000"]


def _value_on_two_threads(rows):
    return ips(fastope.evaluate(events(rows), threads=2))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_gets_threads_of_its_own():
    expected = _value_on_two_threads(9_000_000)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(_value_on_two_threads, [9_000_000]).get(60) == expected


def test_the_batches_of_a_lone_split_are_summed_side_by_side():
    both = threading.Barrier(2, timeout=60)

    def target(batch):
        both.wait()
        return batch["target"]

    table = events(400_000)
    assert ips(fastope.evaluate(table.to_reader(200_000), target=target, threads=2)) == ips_of(
        table
    )
