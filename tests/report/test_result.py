import json
from dataclasses import replace

import numpy as np
import pytest

import fastope
from fastope.kernels import layout
from tests.evaluation.oracle import full_log, scalar_log


def containers(node):
    if isinstance(node, dict | list):
        yield node
        for child in node.values() if isinstance(node, dict) else node:
            yield from containers(child)


@pytest.mark.parametrize("estimator", [None, "ips"])
def test_each_dict_is_a_copy_that_shares_nothing(estimator):
    log = full_log(90) | {"day": np.arange(90) % 3, "other": np.ones(90)}
    report = fastope.evaluate(log, by="day", reward=["reward", "other"], estimator=estimator)
    before = report.to_json(), report.to_text()
    for _ in range(2):
        result = report.to_dict()
        assert result == json.loads(before[0])
        found = list(containers(result))
        assert len(set(map(id, found))) == len(found)
        for container in found:
            container.clear()
    assert (report.to_json(), report.to_text()) == before


def test_names_of_any_string_type_come_back_as_plain_text():
    log = scalar_log(20) | {"day": np.arange(20) % 2}
    names = {"reward": "reward", "target": "target", "by": "day"}
    report = fastope.evaluate(log, **{key: np.str_(name) for key, name in names.items()})
    assert report.to_dict() == report.to_dict() == fastope.evaluate(log, **names).to_dict()


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_no_damaged_sum_puts_nan_or_infinity_in_a_report(bad):
    summary = fastope.summarize(
        full_log(200) | {"day": np.arange(200) % 2}, by="day", predicted="q"
    )
    state, refused = summary._state, 0
    first_cells = np.unique(state.keys >> layout.PANEL_BITS, return_index=True)[1]
    places = {
        "records": range(0, state.records[0].size, 5),
        "tallies": range(layout.OVERLAPPING, layout.TALLIES),
        "lanes": first_cells[: first_cells.size // 2] * layout.LANES,
    }
    for name, listed in places.items():
        for place in listed:
            damaged = getattr(state, name).copy()
            damaged.flat[place] = bad
            changed = fastope.Summary(summary._settings, replace(state, **{name: damaged}), None)
            try:
                json.dumps(changed.report().to_dict(), allow_nan=False)
            except fastope.InputError:
                refused += 1
    assert refused > 20


def test_a_key_that_is_no_number_is_refused():
    summary = fastope.summarize(scalar_log(20) | {"day": np.arange(20) % 2}, by="day")
    state = replace(summary._state, segments=((0,), (np.nan,)))
    with pytest.raises(fastope.InputError, match="damaged"):
        fastope.Summary(summary._settings, state, None).report()
