import pytest

from fastope.stats.sums import Batch


@pytest.fixture
def unshared(monkeypatch):
    """Each segment's verdict has all of δ, as if it were a log of its own."""
    monkeypatch.setattr(Batch, "sharing", 1)
