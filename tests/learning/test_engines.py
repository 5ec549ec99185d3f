"""Each pass is the fold of evaluation, so learning runs wherever that does."""

import numpy as np
import pytest

import fastope
from tests.execution.test_dask import client  # noqa: F401
from tests.execution.test_spark import spark  # noqa: F401
from tests.learning.test_learn import files  # noqa: F401

PAC_BAYES = {"certificate": "pac-bayes", "prior": fastope.GaussianPolicy(np.zeros((3, 8)))}


@pytest.mark.parametrize(
    ("engine", "options"),
    [("client", PAC_BAYES), ("client", {"prior": PAC_BAYES["prior"]}), ("spark", PAC_BAYES)],
)
def test_workers_learn_what_threads_do(request, engine, options):
    log = request.getfixturevalue("files")
    found = fastope.learn(log, executor=request.getfixturevalue(engine), **options)
    expected = fastope.learn(log, **options)
    assert found.certified == pytest.approx(expected.certified, abs=1e-6)
    np.testing.assert_allclose(found.policy.mean, expected.policy.mean, atol=1e-3)
