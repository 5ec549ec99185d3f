"""The command as a process: odd encodings, a full disk and signals."""

import io
import os
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest

import fastope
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


def test_a_report_shows_in_any_encoding(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    fastope.evaluate(SAMPLE).show(details=True)
    assert b"alpha=" in sys.stdout.buffer.getvalue()


def test_the_package_works_from_a_zip(tmp_path):
    """As Spark's --py-files ships it. Reporting needs the options' source and the templates."""
    package = Path(fastope.__file__).parent
    with zipfile.ZipFile(tmp_path / "fastope.zip", "w") as archive:
        for path in package.rglob("*"):
            if path.is_file() and "__pycache__" not in path.parts:
                archive.write(path, path.relative_to(package.parent))
    fastope.summarize(SAMPLE).save(tmp_path / "log.summary")
    script = (
        "import sys; sys.path.insert(0, 'fastope.zip'); import fastope; "
        "assert 'fastope.zip' in fastope.__file__; print(fastope.evaluate.__doc__); "
        "print(ascii(fastope.evaluate('log.summary').to_html()))"
    )
    done = subprocess.run(
        [sys.executable, "-X", "utf8", "-c", script], cwd=tmp_path, capture_output=True
    )
    assert b"Threads to use" in done.stdout
    assert b"Recommended: target" in done.stdout, done.stderr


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
