"""Columns of any number type, whose ranges only the first kernel checks."""

import numpy as np
import pytest

import fastope
from fastope.kernels.checks import all_within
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


def test_each_cached_function_has_one_signature():
    for kind in (np.float64, np.int64):
        assert all_within(np.ones(3, kind), 0.0, 1.0)
    assert len(all_within._by_name) >= 2
    assert {len(compiled.signatures) for compiled in all_within._by_name.values()} == {1}
