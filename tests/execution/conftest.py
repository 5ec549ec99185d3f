import shutil

import pytest

from tests.execution.engines import write_log


@pytest.fixture(scope="session")
def log(tmp_path_factory):
    return write_log(tmp_path_factory.mktemp("log"))


@pytest.fixture
def own_log(log, tmp_path):
    """A copy that a test may change."""
    return shutil.copytree(log, tmp_path / "log")
