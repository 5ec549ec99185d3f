import json
import pickle

import numpy as np
import pytest

import fastope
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


def assert_mirrors(result, node):
    if isinstance(node, dict):
        for key, value in node.items():
            assert_mirrors(result[key] if isinstance(result, dict) else getattr(result, key), value)
    elif isinstance(node, list):
        for each, value in zip(result, node, strict=True):
            assert_mirrors(each, value)
    else:
        assert (type(result), result) == (type(node), node)


@pytest.mark.parametrize("rewards", ["reward", ["reward", "other"]])
def test_attributes_mirror_the_json(rewards):
    log = full_log(90) | {"day": np.arange(90) % 3, "other": np.ones(90)}
    report = fastope.evaluate(log, by="day", reward=rewards, predicted={"reward": "q"})
    assert_mirrors(report, report.to_dict())
    assert report.metrics["reward"].targets["target"].curve[50].alpha == 0.5
    assert pickle.loads(pickle.dumps(report)) == report


def test_a_report_of_several_metrics_says_where_its_targets_are():
    report = fastope.evaluate(scalar_log(9), reward=["reward", "q"])
    with pytest.raises(AttributeError, match=r"metrics\[NAME\].targets"):
        _ = report.targets


def test_a_fault_in_the_code_is_not_blamed_on_the_summary(monkeypatch):
    monkeypatch.setattr("fastope.stats.target.histograms", lambda _: [][0])
    with pytest.raises(IndexError):
        fastope.evaluate(scalar_log(9))
