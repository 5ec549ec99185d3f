"""Every row counts once: no blend of two versions of a file, no copy, and no lost update."""

import gzip
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import fastope
from fastope import InputError
from fastope.logs.files.uris import Locator
from fastope.logs.sources import open_log
from tests.execution.engines import events, ips, ips_of
from tests.logs.reading import numbers, values_of


def write(path, table, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".csv":
        pyarrow.csv.write_csv(table, path)
    elif path.suffix == ".arrow":
        pyarrow.feather.write_feather(table, path, "uncompressed", chunksize=50_000)
    else:
        pq.write_table(table, path, **{"row_group_size": 50_000, **options})
    return path


def earning(reward, rows=600_000):
    return events(rows).set_column(0, "reward", pa.repeat(reward, rows))


def evaluate_while(change, path):
    """Calls `change` once the first batch has been read."""
    pending = [change]

    def target(batch):
        while pending:
            pending.pop()()
        return batch["target"]

    return fastope.evaluate(path, target=target, threads=1)


@pytest.mark.parametrize("suffix", ["parquet", "arrow", "csv"])
@pytest.mark.parametrize("replace", [os.replace, shutil.copyfile])
def test_a_file_replaced_during_a_run_is_refused(tmp_path, suffix, replace):
    rows = 150_000 if suffix == "csv" else 600_000
    path, new = (write(tmp_path / f"{r}.{suffix}", earning(r, rows)) for r in (0.9, 0.1))
    with pytest.raises(InputError, match=f"0.9.{suffix} changed while it was being read"):
        evaluate_while(lambda: replace(new, path), path)


def test_text_that_is_appended_to_gives_the_rows_that_were_listed(tmp_path):
    path = write(tmp_path / "a.csv", table := events(150_000))

    def append():
        with path.open("a") as file:
            file.write("1,1,1\n")

    assert ips(evaluate_while(append, path)) == ips_of(table)


def test_a_small_file_replaced_between_passes_is_refused(tmp_path):
    log = open_log(write(tmp_path / "a.arrow", earning(0.9, 100)))
    assert values_of(log, numbers("reward")) == {"reward": [0.9] * 100}
    write(tmp_path / "a.arrow", earning(0.1, 100))
    with pytest.raises(InputError, match="changed while it was being read"):
        values_of(log, numbers("reward"))


@pytest.mark.parametrize("files", [2, 40])
def test_each_small_file_keeps_its_own_metadata(tmp_path, files):
    plain = events(5).append_column("w", pa.repeat(2.0, 5))
    for number in range(files):
        write(tmp_path / f"weights/{number:02}.parquet", plain)
        unit = "s" if number else "ms"
        waited = pa.table({"waited": pa.array([timedelta(seconds=30)], pa.duration(unit))})
        write(tmp_path / f"units/{number:02}.parquet", waited)
    declaring = plain.replace_schema_metadata({"fastope.defaults": '{"weight": "w"}'})
    write(tmp_path / "weights/01.parquet", declaring)
    with pytest.raises(InputError, match=r"01\.parquet holds sampling weights"):
        fastope.evaluate(tmp_path / "weights")
    fastope.convert(tmp_path / "units", tmp_path / "out.parquet")
    waited = pq.read_table(tmp_path / "out.parquet")["waited"].to_pylist()
    assert waited == [timedelta(seconds=30)] * files


JOBS = {
    "evaluate": lambda logs, _: fastope.evaluate(logs),
    "checkpoint": lambda logs, out: fastope.evaluate(logs, checkpoint=out),
    "convert": lambda logs, out: fastope.convert(logs, out, threads=2),
    "convert alone": lambda logs, out: fastope.convert(logs, out, threads=1),
}


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("copy", [shutil.copy, os.link])
def test_a_copy_in_one_job_is_refused_by_both_names(tmp_path, job, copy):
    path = write(tmp_path / "logs/day=1/a.parquet", events(1000))
    (tmp_path / "logs/day=2").mkdir()
    copy(path, tmp_path / "logs/day=2/b.parquet")
    with pytest.raises(InputError, match=r"b\.parquet is a .*a\.parquet, so its rows would count"):
        JOBS[job](tmp_path / "logs", tmp_path / "out")


def test_a_copy_that_arrives_after_a_checkpoint_is_refused(tmp_path):
    path = write(tmp_path / "logs/a.parquet", events(1000))
    fastope.evaluate(path.parent, checkpoint=tmp_path / "progress")
    shutil.copy(path, path.with_name("b.parquet"))
    with pytest.raises(InputError, match=r"b\.parquet is a copy of .*a\.parquet"):
        fastope.evaluate(path.parent, checkpoint=tmp_path / "progress")


def test_files_that_are_only_alike_all_count(tmp_path):
    for number in range(2):
        write(tmp_path / f"tiny-{number}.csv", events(3))
        rewards = np.zeros(10_000)
        rewards[2000 + number] = 1  # between the bytes that a digest samples
        write(tmp_path / f"{number}.arrow", events(10_000).set_column(0, "reward", [rewards]))
    (tmp_path / "tiny-0.csv.gz").write_bytes(gzip.compress(b"reward,propensity,target\n1,1,1\n"))
    assert fastope.summarize(tmp_path).rows == 20_007


def renamed(path):
    return path.rename(path.with_name("b.csv"))


def rewritten(path):
    return write(path, events(1000).take(np.arange(1000)[::-1]))


def compressed(path):
    path.with_name("a.csv.gz").write_bytes(gzip.compress(path.read_bytes()))
    return path.with_name("a.csv.gz")


def grown(path):
    return write(path, pa.concat_tables([events(1000), events(10, 1)]))


@pytest.mark.parametrize("change", [renamed, rewritten, compressed, grown])
def test_a_merge_refuses_another_version_of_a_file(tmp_path, change):
    first = fastope.summarize(path := write(tmp_path / "a.csv", events(1000)))
    later = change(path)
    for merge in (lambda: first + fastope.summarize(later), lambda: first.update(later)):
        with pytest.raises(InputError, match="would count twice") as refusal:
            merge()
        assert str(path) in str(refusal.value)
        assert str(later) in str(refusal.value)
    assert first.rows == 1000


def test_updates_from_many_threads_lose_no_row():
    summary, table = fastope.summarize(events(10)), events(1000)
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda _: summary.update(table).rows, range(200)))
    finally:
        sys.setswitchinterval(before)
    assert summary.rows == 200_010


def test_sums_of_one_summary_do_not_know_each_others_files(tmp_path):
    a, b, c, d = (fastope.summarize(write(tmp_path / f"{n}.csv", events(5, n))) for n in range(4))
    both = a + b
    with_c, with_d = both + c, both + d
    assert (with_c + d).rows == (with_d + c).rows == 20
    assert (both + c).rows == 15
    with pytest.raises(InputError, match=r"Both summaries hold .*2\.csv"):
        with_c + c


@pytest.mark.parametrize("name", ["0.summary", "z.summary", "0", "z"])
def test_a_summary_saved_among_the_logs_is_named(tmp_path, name):
    fastope.summarize(write(tmp_path / "a.parquet", events(10))).save(tmp_path / name)
    with pytest.raises(InputError, match=f"{name} is a summary or policy that fastope saved"):
        fastope.evaluate(tmp_path)


@pytest.mark.parametrize("start", ["file:", "file://", "file://localhost"])
def test_file_uris(tmp_path, start):
    path = write(tmp_path / "a b.parquet", events(10))
    assert fastope.summarize(start + path.as_uri().removeprefix("file://")).rows == 10


def test_a_file_uri_keeps_its_drive_on_windows(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert Locator().locate("file:///C:/logs/a")[1] == "C:/logs/a"
