import errno
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import fastope
from fastope.cli import main
from fastope.execution import checkpoint
from fastope.logs.splits import FileSplit
from tests.execution.engines import SMALL_SPLITS, assert_close, events, spoil


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "checkpoint"


@pytest.fixture
def reads(monkeypatch):
    """The splits that are read. Every split is followed by a save."""
    seen, batches = [], FileSplit.batches
    monkeypatch.setattr(FileSplit, "batches", lambda s, r: seen.append(s) or batches(s, r))
    monkeypatch.setattr(checkpoint, "SAVE_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "SAVE_SHARE", 1e9)
    return seen


KILLED_JOB = f"""
import os, sys, fastope
from fastope.execution import checkpoint
from fastope.logs import splits

splits._SPLIT_BYTES = {SMALL_SPLITS}
checkpoint.SAVE_SECONDS, checkpoint.SAVE_SHARE = 0, 1e9
fsync, saves = os.fsync, []

def die_while_saving(descriptor):
    saves.append(fsync(descriptor))
    if len(saves) == int(sys.argv[3]):
        os.kill(os.getpid(), 9)

os.fsync = die_while_saving
fastope.evaluate(sys.argv[1], by="day", checkpoint=sys.argv[2])
"""


@pytest.mark.skipif(os.name != "posix", reason="sends a POSIX signal")
def test_a_job_killed_twice_goes_on_and_gives_the_same_bits(log, folder, reads):
    expected = fastope.evaluate(log, by="day").to_dict()
    splits = len(reads)
    for fatal_save in (2, 4):  # the first dies inside the large file
        job = subprocess.run([sys.executable, "-c", KILLED_JOB, log, folder, str(fatal_save)])
        assert job.returncode == -signal.SIGKILL
    reads.clear()
    assert fastope.evaluate(log, by="day", checkpoint=folder).to_dict() == expected
    assert sorted(split.index for split in reads) == list(range(4, splits))


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize("saves", [0, 1, 2])
def test_a_full_disk_stops_the_job_and_loses_nothing(
    log, folder, reads, monkeypatch, saves, suffix
):
    if suffix == "csv":
        log = folder.with_name("log.csv")
        pyarrow.csv.write_csv(events(500_000), log)
    expected, room = fastope.evaluate(log).to_dict(), iter(range(saves))

    def fsync(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(fastope.InputError, match="No space left"):
            fastope.evaluate(log, checkpoint=folder)
    reads.clear()
    assert fastope.evaluate(log, checkpoint=folder).to_dict() == expected
    assert min(split.index for split in reads) == saves
    assert os.listdir(folder) == [checkpoint.STATE_FILE]


def test_a_second_run_reads_only_new_files(own_log, reads):
    inside = own_log / "progress"
    first = fastope.evaluate(own_log, checkpoint=inside)
    reads.clear()
    assert fastope.evaluate(own_log, checkpoint=inside).to_dict() == first.to_dict()
    assert fastope.evaluate(own_log, checkpoint=inside, delta=0.01).to_dict()["delta"] == 0.01
    assert not reads
    pq.write_table(events(100), own_log / "arrived.parquet")
    second = fastope.evaluate(own_log, checkpoint=inside)
    assert [p.file.name for split in reads for p in split.pieces] == [f"{own_log}/arrived.parquet"]
    assert_close(second, fastope.evaluate(own_log))


def test_a_resumed_summary_still_knows_its_files(log, folder):
    fastope.summarize(log, checkpoint=folder)
    with pytest.raises(fastope.InputError, match="would count twice"):
        fastope.summarize(log, checkpoint=folder).update(log / "day=1/0.parquet")


def test_a_job_goes_on_once_a_bad_file_is_mended(own_log, folder, reads):
    spoil(own_log / "day=2/039.parquet", 1)
    with pytest.raises(fastope.InputError, match="039"):
        fastope.evaluate(own_log, checkpoint=folder)
    pq.write_table(events(10), own_log / "day=2/039.parquet")
    reads.clear()
    resumed = fastope.evaluate(own_log, checkpoint=folder)
    assert len(reads) == 1
    assert_close(resumed, fastope.evaluate(own_log))


def test_a_large_file_mended_half_way_is_read_again_alone(own_log, folder, reads):
    last = own_log / "day=2/large.parquet"
    pq.write_table(events(600_000), last)
    spoil(last, 599_000)
    with pytest.raises(fastope.InputError, match="large"):
        fastope.evaluate(own_log, checkpoint=folder)
    pq.write_table(events(600_000, 5), last, row_group_size=50_000)
    reads.clear()
    resumed = fastope.evaluate(own_log, checkpoint=folder)
    assert {piece.file.name for split in reads for piece in split.pieces} == {str(last)}
    assert resumed.to_dict() == fastope.evaluate(own_log).to_dict()


def rewrite(path):
    pq.write_table(events(3000, 777), path)


def edit_in_place(path):
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 4)
        file.write(b"\1\2\3")


def edit_keeping_the_date(path):
    status = path.stat()
    path.write_bytes(path.read_bytes()[:100] + b"\1\2\3" + path.read_bytes()[103:])
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("change", [rewrite, edit_in_place, edit_keeping_the_date, os.remove])
def test_a_changed_or_removed_file_is_refused_and_the_checkpoint_kept(own_log, folder, change):
    fastope.evaluate(own_log, checkpoint=folder)
    saved = (folder / checkpoint.STATE_FILE).read_bytes()
    change(own_log / "day=2/005.parquet")
    with pytest.raises(fastope.InputError, match=r"005\.parquet, which (has changed|is no longer)"):
        fastope.evaluate(own_log, checkpoint=folder)
    assert (folder / checkpoint.STATE_FILE).read_bytes() == saved


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"range": (0, 2)}, "metrics"),
        ({"target": "propensity"}, "targets"),
        ({"by": "day"}, "by"),
        ({"on_invalid": "skip"}, "on_invalid"),
        ({"format": "parquet"}, "format"),
    ],
)
def test_changed_settings_are_refused(log, folder, options, named):
    fastope.evaluate(log, checkpoint=folder)
    with pytest.raises(fastope.InputError, match=rf"other settings \(.*{named}"):
        fastope.evaluate(log, checkpoint=folder, **options)


def test_jobs_that_share_a_checkpoint_all_get_the_answer(log, folder, reads):
    expected = fastope.evaluate(log).to_dict()
    with ThreadPoolExecutor(4) as pool:
        jobs = [pool.submit(fastope.evaluate, log, checkpoint=folder) for _ in range(4)]
    assert [job.result().to_dict() for job in jobs] == [expected] * 4
    assert fastope.evaluate(log, checkpoint=folder).to_dict() == expected


def test_ctrl_c_saves_what_was_done(log, folder, monkeypatch, capsys):
    batches, seen = FileSplit.batches, []

    def interrupted(split, request):
        seen.append(split.index)
        if seen == [0, 1, 2]:
            raise KeyboardInterrupt
        return batches(split, request)

    monkeypatch.setattr(FileSplit, "batches", interrupted)
    command = ["evaluate", str(log), "--checkpoint", str(folder), "--threads", "1", "--json"]
    assert (main(command), main(command)) == (130, 0)
    assert seen[:5] == [0, 1, 2, 2, 3]
    assert capsys.readouterr().out.strip() == fastope.evaluate(log).to_json()


def test_a_checkpoint_passes_between_an_executor_and_threads(own_log, folder):
    with ThreadPoolExecutor(2) as pool:
        fastope.evaluate(own_log / "day=1", checkpoint=folder, executor=pool)
    assert_close(fastope.evaluate(own_log, checkpoint=folder), fastope.evaluate(own_log))


def test_what_cannot_be_checkpointed(log, folder):
    with pytest.raises(fastope.InputError, match="needs a log in files"):
        fastope.evaluate(events(10), checkpoint=folder)
    with pytest.raises(fastope.InputError, match="Cannot make the checkpoint folder"):
        fastope.evaluate(log, checkpoint=log / "day=1/0.parquet")
    folder.mkdir()
    (folder / checkpoint.STATE_FILE).write_bytes(b"junk")
    with pytest.raises(fastope.InputError, match="damaged"):
        fastope.evaluate(log, checkpoint=folder)
