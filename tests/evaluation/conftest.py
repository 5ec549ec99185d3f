import pytest

from fastope.stats.peers import Peers


@pytest.fixture
def unshared(monkeypatch):
    """Each segment's verdict has all of δ, as if it were a log of its own."""
    monkeypatch.setattr(
        "fastope.stats.analysis.Peers", lambda sums, whole=None, segments=1: Peers(sums, whole)
    )
