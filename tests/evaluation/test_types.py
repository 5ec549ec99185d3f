"""Columns that reach the kernels in their own types, checked only there."""

import numba
import numpy as np
import pytest
from numba.core.caching import FunctionCache

import fastope
from fastope.kernels.jit import _CheckedCache
from tests.evaluation.oracle import assert_same, scalar_log


def evaluate(log, **options):
    return fastope.evaluate(log, estimator=["ips", "snips"], **options).to_dict()


def narrow_log(reward=np.int64, chance=np.float32):
    log = scalar_log(700, rewards="binary")
    types = {"reward": reward, "propensity": chance, "target": chance}
    return {name: log[name].astype(kind) for name, kind in types.items()}


@pytest.mark.parametrize("options", [{}, {"by": "part"}, {"count": "n"}])
def test_narrow_types_give_what_their_values_do(options):
    log = narrow_log() | {"part": (np.arange(700) % 5).astype(np.int8), "n": 1 + np.arange(700) % 3}
    wide = {name: values.astype(float) for name, values in log.items()}
    assert_same(evaluate(log, **options), evaluate(wide, **options))


@pytest.mark.parametrize("types", [(np.int64, np.float32), (float, float)])
@pytest.mark.parametrize("row", [0, 300, 699])
@pytest.mark.parametrize("column", ["propensity", "target"])
@pytest.mark.parametrize("value", [np.nan, -np.nan, np.inf, -np.inf, -1e-30, 1.001])
def test_no_bad_probability_gets_past_the_kernel(types, row, column, value):
    log = narrow_log(*types)
    log[column][row] = value
    with pytest.raises(fastope.InputError, match=f"row {row + 1}: column '{column}'"):
        evaluate(log)


def test_minus_zero_is_a_target_and_no_propensity():
    log = narrow_log(float, float)
    assert evaluate(log | {"target": np.where(log["target"], log["target"], -0.0)}) == evaluate(log)
    log["propensity"][5] = -0.0
    with pytest.raises(fastope.InputError, match=r"row 6.*no chance"):
        evaluate(log)


def test_code_cached_under_another_signature_is_not_run(monkeypatch):
    def double(value):
        return 2 * value

    compiled = numba.njit("float64(float64)")(double).overloads[numba.float64,]
    monkeypatch.setattr(FunctionCache, "load_overload", lambda *_: compiled)
    cache = _CheckedCache(double)
    assert cache.load_overload((numba.float64,), None) is compiled
    assert cache.load_overload((numba.int64,), None) is None
