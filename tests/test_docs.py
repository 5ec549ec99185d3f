"""Every Python and shell example runs as it stands, in order, in a folder that holds only data/."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^( *)```(python|sh)\n(.*?)^\1```", re.M | re.S)
NOT_RUN = re.compile(
    r"pip3? install|-m venv|\buvx? |apt(-get)? |git clone|\bbench[./]|pytest|\.ci/"
)

# One process for a page, so that later blocks see what earlier ones defined.
RUNNER = """
import subprocess
for where, language, code in {blocks!r}:
    if language == "sh":
        subprocess.run(["sh", "-e"], input=code, text=True, check=True)
    else:
        exec(compile(code, where, "exec"))
"""


def examples(page):
    text = page.read_text(encoding="utf-8")
    for block in BLOCK.finditer(text):
        indent, language, code = block.groups()
        if not (language == "sh" and NOT_RUN.search(code)):
            line = text.count("\n", 0, block.start()) + 1
            yield f"{page.name}:{line}", language, re.sub(f"(?m)^{indent}", "", code)


def name(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.skipif(shutil.which("sh") is None, reason="needs a POSIX shell")
@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))], ids=name)
def test_the_examples_run(page, tmp_path):
    shutil.copytree(ROOT / "data", tmp_path / "data")
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    done = subprocess.run(
        [sys.executable, "-c", RUNNER.format(blocks=list(examples(page)))],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    missing = re.search(r"No module named '(dask|distributed|pyspark)", done.stderr)
    if done.returncode and missing:
        pytest.skip(f"needs {missing[1]}")
    assert done.returncode == 0, f"{done.stdout[-2000:]}\n{done.stderr[-4000:]}"


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"), flags=re.S)
    links = re.findall(r"\]\((?!\w+:|#)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []
