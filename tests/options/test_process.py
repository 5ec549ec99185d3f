"""The command as a process: odd encodings, a full disk and signals."""

import io
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from fastope.cli import main

SAMPLE = str(Path(__file__).parents[2] / "data" / "sample.parquet")
COMMAND = [sys.executable, "-m", "fastope"]


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
@pytest.mark.parametrize(
    ("line", "word"),
    [("--help", "lambda"), ("--details --range 0 inf", "inf]"), ("--reward 語", r"\u8a9e")],
)
def test_output_prints_in_any_encoding(encoding, line, word, monkeypatch):
    stream = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
    monkeypatch.setattr(sys, "stdout", stream)
    monkeypatch.setattr(sys, "stderr", stream)
    main(["evaluate", SAMPLE, *line.split()])
    assert word in stream.buffer.getvalue().decode(encoding)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_on_standard_output_gives_one_line():
    with open("/dev/full", "w") as full:
        done = subprocess.run([*COMMAND, "--help"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2
    assert done.stderr == "fastope: Cannot write the output: No space left on device.\n"


@pytest.mark.skipif(os.name != "posix", reason="sends a POSIX signal")
def test_sigterm_leaves_no_temporary_file(tmp_path):
    line = ["simulate", "--rows", str(10**9), "--out", tmp_path / "log.parquet"]
    with subprocess.Popen([*COMMAND, *line], stderr=subprocess.PIPE) as job:
        while job.poll() is None and not any(path.stat().st_size for path in tmp_path.iterdir()):
            time.sleep(0.01)
        job.send_signal(signal.SIGTERM)
        assert (job.communicate()[1], job.returncode) == (b"", 143)
    assert not list(tmp_path.iterdir())
