import pytest

from fastope.logs.text import fields


@pytest.fixture(scope="module", params=["interpreted", "compiled"])
def scanner(request):
    """Run the JSON scanner each way."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fields, "_interprets", lambda _: request.param == "interpreted")
        yield
