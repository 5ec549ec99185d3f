import math

import pytest

from fastope.logs.text.fields import INTERPRETED
from fastope.logs.text.spans import SMALL_TEXT


@pytest.fixture(scope="module", params=["small", "large"])
def either_way(request):
    """Read as a process reads its first text, and with the kernels that large files get."""
    with pytest.MonkeyPatch.context() as patch:
        for allowance in (INTERPRETED, SMALL_TEXT):
            for field in ("size", "left"):
                patch.setattr(allowance, field, math.inf if request.param == "small" else -1)
        yield
