import shutil

import pytest

from fastope.logs import splits
from tests.execution.engines import SMALL_SPLITS, write_log


@pytest.fixture(autouse=True)
def small_splits(monkeypatch):
    monkeypatch.setattr(splits, "_SPLIT_BYTES", SMALL_SPLITS)


@pytest.fixture(scope="session")
def log(tmp_path_factory):
    return write_log(tmp_path_factory.mktemp("log"))


@pytest.fixture
def own_log(log, tmp_path):
    """A copy that a test may change."""
    return shutil.copytree(log, tmp_path / "log")
