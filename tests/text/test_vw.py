import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastope import InputError
from tests.text.reading import SHARED, columns, in_blocks, needs_shared, refused_at, report

ADF = "shared |u a\n|a x\n7:-1:0.25 |a y\n|a z\n\n|a x\n|a y\n\n\n0:0:0.5 |a x\n|a y"


def events(text, format="vw"):
    found = columns(text, format)
    return list(zip(found["cost"], found["propensity"], found["action"], strict=True))


def ignored(text, format):
    return report(text, format, target_uniform=2)["ignored"]


def contexts(text, format):
    seen = []

    def target(batch):
        seen.extend(batch["context"].to_pylist())
        return [1.0] * len(batch)

    report(text, format, context="context", target=target)
    return np.array(seen)


@pytest.mark.parametrize(
    "line",
    ["2:-1:0.5 | a", "1 2:-1:0.5 3:0.5 | a", "1:1:0 2:-1:0.5 | a", "2:-1:0.5 'tag | a|b",
     "2:-1:0.5 17|a", "2:-1:0.5|a", " 2:-1e0:.5\t|a\r", "2:-1:0.5"],
)  # fmt: skip
def test_the_observed_label_of_a_cb_line(line):
    assert events(f"1:0:1 | b\n{line}\n") == [(0, 1, 0), (-1, 0.5, 1)]


def test_cb_lines_without_a_label_are_counted():
    text = "1:0:0.5 | a\n| b\n\n2:0:0.5 | c\n1 2 | d\n2:0:0.5 | e\n1:0:0.5 | f\n"
    assert [action for *_, action in events(text)] == [0, 1, 1, 0]
    assert ignored(text, "vw") == {"examples without a label": 2}


def test_blank_lines_alone_do_not_make_cb_adf():
    assert events("2:0:0.5 | a\n\n| b\n\n3:0:0.5 | c\n") == [(0, 0.5, 1), (0, 0.5, 2)]


def test_a_logged_probability_of_zero_is_handed_on_to_be_refused():
    assert events("1:-1:0 | a\n") == [(-1, 0, 0)]


def test_eval_labels_give_the_target():
    values = columns("2 1:1:0.5 | a\n2 2:0:0.5 | b\n", "vw")
    assert (values["target_action"], values["target"]) == ([1, 1], [0, 1])
    assert "target" not in columns("1 2:1:0.5 | a\n1:0:0.5 2 | b\n", "vw")


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", " \n"])
def test_adf_blocks(end):
    text = ADF.replace("\n", end)
    with in_blocks(5):
        values = columns(text, "vw")
        assert refused_at(text, "vw", target_uniform=2, range=(-1, -0.5)) == "line 10"
        assert ignored(text, "vw") == {"examples without a label": 1}
    assert (values["action"], values["actions"], values["cost"]) == ([1, 0], [3, 2], [-1, 0])
    assert values["features"] == ["|u a", None]
    assert values["action_features"] == [["|a x", "|a y", "|a z"], ["|a x", "|a y"]]


def test_predictions_follow_every_block_and_are_put_in_order():
    predictions = "2:0.7,0:0.1,1:0.2\n\n0:0.5,1:0.5 tag\n\n1:0.9,0:0.1\n\n"
    with in_blocks(5):
        assert columns(ADF, "vw", predictions)["target"] == [[0.1, 0.2, 0.7], [0.1, 0.9]]


@pytest.mark.parametrize(
    ("predictions", "message"),
    [
        ("0:1,1:0,2:0\n\n0:1,1:0\n", "ends after 2 predictions.*line 10"),
        ("0:1,1:0,2:0\n" + "0:1,1:0\n" * 3, "more predictions than the 3"),
        ("0:1,1:0\n" * 3, "line 1: this example has 3 actions"),
        ("0:1,0:0,2:0\n", "predictions, line 1.*exactly once"),
        ("1:1,2:0,3:0\n", "from 0"),
        ("\n0.5 0.5\n", "predictions, line 2.*index:probability"),
    ],
)
def test_predictions_out_of_step_are_refused(predictions, message):
    with pytest.raises(InputError, match=message):
        columns(ADF, "vw", predictions)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("shared | s\n0:1:0.5 | a\n0:0:0.5 | b\n", "line 3.*second label"),
        ("shared | s\n0:1:0.5 | a\nshared | t\n| b\n", "line 3.*blank line missing"),
        ("1:1:0.5 2:1:0.5 | a\n", "two labels"),
        ("1:1:0.5:2 | a\n", "line 1.*action:cost:probability"),
        ("reward,propensity\n1,0.5\n", "line 1.*action:cost:probability"),
        ("x:1:0.5 | a\n", "whole number from 1"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(InputError, match=message):
        columns(text, "vw")


def test_features_hash_to_a_context():
    text = "1:0:1 |u a b:2\n1:0:1 |u:2 b a:0.5\n1:0:1 |v a b:2\n"
    first, same, other = contexts(text, "vw").tolist()
    assert first == same != other
    assert sorted(np.abs(first))[-3:] == [0, 1, 2]


EXAMPLE = st.tuples(st.booleans(), st.integers(1, 4), st.integers(0, 4), st.floats(-9, 9))


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(st.lists(EXAMPLE, max_size=12), st.integers(1, 100))
def test_adf_is_read_alike_in_any_blocks(examples, block):
    examples = [(True, 1, 0, 0.0), *examples]
    text = "\n".join(
        "shared |s a\n" * shared
        + "".join(f"0:{cost}:0.5 " * (k == chosen) + "|a x:1\n" for k in range(count))
        for shared, count, chosen, cost in examples
    )
    with in_blocks(block):
        assert events(text) == [(cost, 0.5, k) for _, count, k, cost in examples if k < count]


def decision(**changes):
    line = {"_label_cost": -1, "_label_probability": 0.5, "_labelIndex": 2, "a": [3, 1, 2]}
    line |= {"c": {"u": {"x": 2}, "_multi": [{"pdrop": 0.5}]}, "p": [0.5, 0.2, 0.3], **changes}
    return json.dumps({key: value for key, value in line.items() if value is not None}) + "\n"


def test_dsjson_columns():
    text = decision(EventId="007") + decision(pdrop=0.75, _labelIndex=None, _label_Action=3)
    values = columns(text, "dsjson")
    assert (values["action"], values["weight"]) == ([2, 2], [1, 4])
    assert (values["logger"][0], values["EventId"]) == ([0.2, 0.3, 0.5], ["007", None])
    assert sorted(np.abs(contexts(text, "dsjson")[0]))[-2:] == [0, 2]


def test_dsjson_lines_that_are_not_events_are_counted():
    others = '[{"Offset": 1}]\n{"RewardValue": 1, "EventId": "a"}\n' + decision(_skipLearn=True)
    text = others + decision(_skipLearn=False) + others
    with in_blocks():
        assert events(text, "dsjson") == [(-1, 0.5, 2)]
        assert refused_at(text, "dsjson", target_uniform=2, range=(0, 1)) == "line 4"
        assert list(ignored(text, "dsjson").values()) == [2, 2, 2]
        assert columns(text, "dsjson", "1:1,0:0,2:0\n")["target"] == [[0, 1, 0]]


@pytest.mark.parametrize("nan", [float("nan"), "NaN"])
def test_dsjson_nan_is_handed_on(nan):
    assert np.isnan(columns(decision(_label_cost=nan) + decision(), "dsjson")["cost"][0])


@pytest.mark.parametrize("pdrop", [1, -0.5, float("nan")])
def test_an_impossible_pdrop_gives_no_weight(pdrop):
    assert np.isnan(columns(decision(pdrop=pdrop), "dsjson")["weight"][0])


def test_an_unreadable_pdrop_is_refused():
    with pytest.raises(InputError, match="line 2: 'pdrop' holds 'half'"):
        columns(decision(pdrop=0.5) + decision(pdrop="half"), "dsjson")


@needs_shared
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("cb_multi_cost.dat", [(1, 1, 0), (2, 1, 1), (3, 1, 2), (4, 1, 3), (2, 0.7, 1)]),
        ("cb_test.ldf", [(1, 0.5, 0), (0, 0.5, 1)]),
        ("cb_test_nonewline.ldf", [(1, 0.5, 0), (0, 0.5, 1)]),
    ],
)
def test_small_samples(name, expected):
    assert events((SHARED / "vw" / name).read_bytes()) == expected


@needs_shared
def test_the_adf_sample_against_a_plain_loop():
    text = (SHARED / "vw" / "explore_eval_egreedy.dat").read_text()
    expected = [
        (*map(float, line.split()[0].split(":")[1:]), place)
        for block in text.strip().split("\n\n")
        for place, line in enumerate(block.strip().splitlines()[1:])
        if not line.startswith("|")
    ]
    assert len(expected) == 50
    assert events(text) == expected


@needs_shared
@pytest.mark.parametrize("name", ["dsjson_cb.json", "cb_simple_pdrop.json"])
def test_dsjson_samples_against_a_plain_loop(name):
    text = (SHARED / "vw" / name).read_text()
    keys = ("_label_cost", "_label_probability", "_labelIndex")
    lines = [json.loads(line) for line in text.splitlines()]
    assert events(text, "dsjson") == [tuple(line[key] for key in keys) for line in lines]
