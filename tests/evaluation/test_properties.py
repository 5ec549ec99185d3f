import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastope
from tests.evaluation.oracle import assert_same, full_log, scalar_log, sliced

quick = settings(max_examples=25, deadline=None, derandomize=True, database=None)


@quick
@given(st.data(), st.sampled_from(["binary", "sparse", "full"]), st.integers(2, 400))
def test_batching_row_order_and_merge_order_agree(data, kind, rows):
    log = full_log(rows, rows) if kind == "full" else scalar_log(rows, rows, kind, 1e-8)
    log["segment"] = np.arange(rows) % 3
    options = {"by": "segment", "predicted": "q", "expected": None if kind == "full" else "m"}
    order = np.random.default_rng(data.draw(st.integers(0, 99))).permutation(rows)
    cuts = sorted(data.draw(st.sets(st.integers(1, rows - 1), max_size=5)))
    parts = [fastope.summarize(sliced(log, piece), **options) for piece in np.split(order, cuts)]
    while len(parts) > 1:
        one, other = (parts.pop(data.draw(st.integers(0, len(parts) - 1))) for _ in range(2))
        parts.append(one + other)
    assert_same(parts[0].report().to_dict(), fastope.evaluate(log, **options).to_dict())


def test_any_thread_count_gives_the_same_bits(tmp_path):
    log = scalar_log(700_000, rewards="sparse")
    pq.write_table(pa.table(log), tmp_path / "log.parquet", row_group_size=50_000)
    reports = [
        fastope.evaluate(tmp_path / "log.parquet", threads=n).to_json() for n in (1, 2, 2, 4)
    ]
    assert len(set(reports)) == 1
    assert_same(json.loads(reports[0]), fastope.evaluate(log).to_dict())


_chances = st.one_of(st.sampled_from([1e-100, 1e-30, 0.5, 1.0]), st.floats(1e-100, 1))
_ranges = [(0, 1), (-1e40, 1e40), (0, np.inf), (-np.inf, 1), (-np.inf, np.inf)]


@settings(quick, max_examples=150)
@given(
    st.lists(
        st.tuples(_chances, _chances | st.floats(0, 1), st.floats(0, 1), st.floats(-1e40, 1e40)),
        min_size=1,
        max_size=8,
    ),
    st.sampled_from(_ranges),
    st.sampled_from(["reward", "cost"]),
    st.sampled_from([{}, {"cluster": "user"}, {"count": "count", "exact_rewards": True}]),
)
def test_extreme_values_give_finite_results(rows, ends, kind, options):
    p, t, r, q = np.array(rows).T
    r = np.clip(q, *ends) if ends[1] - ends[0] > 1 else r
    log = {"propensity": p, "target": t, "r": r, "q": q, "m": -q}
    log |= {"user": np.arange(p.size) % 3, "count": np.full(p.size, 10**12)}
    report = fastope.evaluate(
        log, **{kind: "r"}, range=ends, predicted="q", expected="m", **options
    )
    assert json.loads(report.to_json()) == report.to_dict()  # to_json refuses NaN and infinity
    assert "nan" not in report.to_text(details=True).lower()


@pytest.mark.parametrize("rows", [1, 64, 65, 129])
def test_updates_equal_one_pass(rows):
    log = full_log(3 * rows)
    summary = fastope.summarize(sliced(log, slice(rows)))
    for start in (rows, 2 * rows):
        summary.update(sliced(log, slice(start, start + rows)))
    assert_same(summary.report().to_dict(), fastope.evaluate(log).to_dict())
