import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastope import InputError
from tests.text.reading import SHARED, columns, in_blocks, ips, needs_shared, refused_at, report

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
        ("0:1,1:0\n" * 3, "line 3: this example has 3 actions"),
        ("0:1,0:0,2:0\n", "predictions, line 1.*exactly once"),
        ("1:1,2:0,3:0\n", "from 0"),
        ("0:1,1:0,2:0\n0.5 0.5\n", "predictions, line 2.*index:probability"),
        ("0\n\n0\n\n2\n\n", "line 10: this example has 2 actions"),
        ("0:-1,1:0,2:0\n" * 200 + "0:1,1:0\n", "line 201.*lowest first"),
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
        ("1:1:0.5 | a\nccb slot 1:1:0.5 | a\n", "line 2.*a word before its first bar"),
        ("shared | s\nitem 0:1:0.5 | a\n| b\n", "line 2.*a word before its first bar"),
        ("shared | s\n0:1:0.5 | a\nslot:1 | b\n", "line 3.*a word before its first bar"),
        ("shared 0:1:0.5 | s\n| a\n| b\n", "line 1.*a word before its first bar"),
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


@pytest.mark.parametrize("pdrop", [1.5, -0.5, float("nan")])
def test_an_impossible_pdrop_gives_no_weight(pdrop):
    assert np.isnan(columns(decision(pdrop=pdrop), "dsjson")["weight"][0])


def test_an_unreadable_pdrop_is_refused():
    with pytest.raises(InputError, match="line 2: 'pdrop' holds 'half'"):
        columns(decision(pdrop=0.5) + decision(pdrop="half"), "dsjson")


CB = "1:-1:0.5 | a\n| b\n2:-0.5:0.25 | c\n"
CB_ADF = "0:-1:0.5 | a\n| b\n\n| a\n| b\n\n| a\n0:-0.5:0.25 | b\n"


@pytest.mark.parametrize(
    ("log", "predictions", "first", "second"),
    [
        (CB, "0 tag\n\n0\n\n1\n\n", 1, 1),  # --cb
        (CB, "1 17\n1\n1.000000\n", 1, 0),  # --cb --cb_force_legacy
        (CB, "0.900000 0.100000  17\n0.5 0.5 \n0.8 0.2 tag\n", 0.9, 0.2),  # legacy --cb_explore
        (CB, "0:0.9,1:0.1\n\n0:0.5,1:0.5\n\n0:0.8,1:0.2\n\n", 0.9, 0.2),  # --cb_explore
        (CB_ADF, "1 tag\n\n0\n\n1\n\n", 0, 1),  # --cb_adf
        (CB_ADF, "0\n0\n0\n", 1, 0),
        (CB_ADF, "0:0,1:0\n\n0:-0.3,1:0\n\n1:-0.4,0:0.1\n\n", 1, 1),  # --rank_all
        (CB_ADF, "1:0.2,0:0.9\n\n0:0.3,1:0.7\n\n0:0.1,1:0.4\n\n", 0, 0),
        (CB_ADF, "0:0.2,1:0.8\n" * 3, 0.2, 0.8),
    ],
)
def test_each_form_of_predictions(log, predictions, first, second):
    assert ips(log, "vw", predictions) == pytest.approx((-2 * first - 2 * second) / 2)


def test_ranked_costs_that_sum_to_one_are_not_probabilities():
    predictions = "0:0.1,1:0.9\n\n0:0.5,1:0.5\n\n1:0.3,0:0.7\n\n" * 10
    assert ips("\n".join([CB_ADF] * 10), "vw", predictions) == pytest.approx(-2)


def test_legacy_choices_count_from_one():
    with pytest.raises(InputError, match=r"predictions, line 2.*count from 1"):
        ips(CB, "vw", "1\n0\n1\n")


MULTI = '{"u": "a", "_multi": [{"f": "x"}, {"f": "y"%s}]%s}\n'


@pytest.mark.parametrize("format", ["vw", "dsjson"])
@pytest.mark.parametrize(
    "line",
    [
        MULTI % (', "_label": "0:-1:0.25"', ""),
        MULTI % (', "_label": {"Action": 0, "Cost": -1, "Probability": 0.25}', ""),
        MULTI % ("", ', "_labelIndex": 1, "_label_Cost": -1, "_label_Probability": 0.25'),
        MULTI % ("", ', "_label_Action": 2, "_label_cost": -1, "_label_probability": 0.25'),
        '{"_label": "2:-1:0.25", "x": 1}\n',
    ],
)
def test_vw_json(line, format):
    unlabelled = MULTI % ("", "") if "_multi" in line else '{"x": 2}\n'
    assert events(unlabelled + line, format) == [(-1, 0.25, 1)]
    assert ips(unlabelled + line, format, "0:0.5,1:0.5\n\n1:0.9,0:0.1\n\n") == pytest.approx(-3.6)


def test_vw_json_as_json_lines_names_its_format():
    with pytest.raises(InputError, match="--format dsjson"):
        ips(MULTI % (', "_label": "0:-1:0.25"', ""), "jsonl")


def test_dsjson_whose_ids_count_from_zero():
    text = decision(a=[0, 1], p=[0.8, 0.2], _labelIndex=0, _label_Action=1)
    text += decision(a=[1, 0], p=[0.2, 0.8], _labelIndex=None, _label_Action=1)
    assert ips(text, "dsjson", propensity="logger", target_uniform=2) == pytest.approx(-1.5625)


def test_a_cut_line_is_refused_or_skipped_and_counted():
    text = decision() + decision()[:60] + "\n" + decision(_label_cost=0)
    with pytest.raises(InputError, match=r"line 2: .*cut short.*--on-invalid skip"):
        ips(text, "dsjson", target_uniform=2)
    found = report(text, "dsjson", "2:1,0:0,1:0\n" * 2, on_invalid="skip", missing_reward=0)
    assert (found["rows"], found["skipped"]) == (2, 1)
    assert found["targets"]["target"]["estimates"]["ips"]["value"] == -1
    assert found["targets"]["target"]["interval"] is None  # the line's cost is lost


def test_predictions_stay_in_step_past_lines_that_vowpal_wabbit_drops():
    text = decision() + decision(pdrop=1) + decision(a=[]) + decision(a=None) + decision()
    found = report(text, "dsjson", "2:1,0:0,1:0\n\n2:0.5,0:0.5,1:0\n\n", on_invalid="skip")
    assert found["targets"]["target"]["estimates"]["ips"]["value"] == -1.5
    assert found["ignored"] == {"lines with pdrop 1": 1, "lines without actions": 1}
    assert found["skipped"] == 1


@pytest.mark.parametrize(
    ("text", "format"),
    [
        ("shared |u a\n|a x:2\n0:-1:0.5 |a y\n|a x:2\n", "vw"),
        (decision(c={"_multi": [{"x": 2}, {"_tag": "t", "y": 1}, {"x": 2}]}), "dsjson"),
        ('{"_multi": [{"x": 2}, {"y": 1, "_label": "0:-1:0.5"}, {"x": 2}]}', "vw"),
    ],
)
def test_each_action_has_its_hashed_features(text, format):
    seen = []

    def target(batch):
        seen.extend(batch["candidates"].to_pylist()[0])
        return [1.0]

    report(text, format, context="candidates", target=target)
    first, second, third = (item["features"] for item in seen)
    assert [item["id"] for item in seen] == [0, 1, 2]
    assert first == third
    assert (np.abs(first).sum(), np.abs(second).sum(), len(first)) == (2, 1, 256)
    assert "candidates" not in columns(text, format)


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
