"""Vowpal Wabbit's ccb, slates and ca logs, with predictions as version 9.11 writes them."""

import io
import json

import pyarrow.parquet as pq
import pytest

import fastope
from fastope import InputError
from tests.text.reading import SHARED, columns, in_blocks, ips, needs_shared, report

ACTIONS = "ccb shared |u a\nccb action |a x\nccb action 'tag|a y\nccb action |a z\n"
SHARED_JSON = {"u": "a", "_multi": [{"f": "x"}, {"f": "y"}, {"f": "z"}]}
OUTCOMES = [
    {"_label_cost": -1, "_a": [1, 2], "_p": [0.8, 0.2]},
    {"_label_cost": 0, "_a": 0, "_p": 0.5},
]
SLOTS = [{"_inc": [1, 2]}, {"s": 2}]


def json_lines(*lines):
    return "".join(json.dumps(line) + "\n" for line in lines)


# Each has an example without a label, and then one with.
CCB = {
    "text": f"{ACTIONS}ccb slot 1,2 |s 1\nccb slot |s 2\n\n"
    f"{ACTIONS}ccb slot 1:-1:0.8,2:0.2 1,2 |s 1\nccb slot 0:0:0.5 top|s 2\n",
    "dsjson": json_lines(
        {"c": SHARED_JSON | {"_slots": SLOTS}},
        {"c": SHARED_JSON | {"_slots": SLOTS}, "_outcomes": OUTCOMES},
    ),
    "json": json_lines(
        SHARED_JSON | {"_slots": SLOTS},
        SHARED_JSON | {"_slots": [a | b for a, b in zip(SLOTS, OUTCOMES, strict=True)]},
    ),
}
CCB_PREDICTIONS = "2:0.5,1:0.5\n0:0.5,1:0.5\n\n1:0.1,2:0.9\n0:0.3,2:0.7\n\n"
SLATE_ACTIONS = "".join(f"slates action {slot} | a\n" for slot in (0, 0, 0, 1, 1))
SLATE_JSON = {"_multi": [{"_slot_id": slot} for slot in (0, 0, 0, 1, 1)], "_slots": [{}, {}]}
SLATES = {
    "text": f"slates shared | u\n{SLATE_ACTIONS}slates slot | s\nslates slot | t\n\n"
    f"slates shared -0.5 | u\n{SLATE_ACTIONS}slates slot 1:0.8,0:0.1 | s\nslates slot 1:0.6 | t\n",
    "dsjson": json_lines(
        {"c": SLATE_JSON},
        {
            "_label_cost": -0.5,
            "_outcomes": [{"_a": [1, 0, 2], "_p": [0.8, 0.1, 0.1]}, {"_a": 1, "_p": 0.6}],
            "c": SLATE_JSON,
        },
    ),
}
SLATE_PREDICTIONS = "0:1,1:0,2:0\n0:1,1:0\n\n2:0.7,1:0.2,0:0.1\n1:0.9,0:0.1\n\n"
CA = {
    "text": "| a\nca 2.5:-1:0.125 'tag| b\n",
    "json": json_lines(
        {"c": {"a": 1}}, {"_label_ca": {"action": 2.5, "cost": -1, "pdf_value": 0.125}, "c": {}}
    ),
}


def only_row(text, predictions, names):
    with in_blocks(30):
        found = columns(text, "vw", predictions)
    assert len(found["cost"]) == 1
    return [found[name][0] for name in names.split()]


@pytest.mark.parametrize("form", CCB)
def test_ccb_gives_lists_by_slot(form):
    found = only_row(CCB[form], CCB_PREDICTIONS, "action cost propensity actions target")
    assert found == [[1, 0], [-1, 0], [0.8, 0.5], [2, 2], [0.1, 0.3]]


@pytest.mark.parametrize("form", SLATES)
def test_slates_give_lists_by_slot_and_one_cost(form):
    found = only_row(SLATES[form], SLATE_PREDICTIONS, "action cost propensity actions target")
    assert found == [[1, 1], -0.5, [0.8, 0.6], [3, 2], [0.2, 0.9]]


@pytest.mark.parametrize("form", CA)
def test_ca_gives_an_action_and_its_density(form):
    found = only_row(CA[form], "1,0.5\n3.25,0.5\n", "action cost propensity target_action")
    assert found == [2.5, -1, 0.125, 3.25]
    densities = "-4-4:0.125\n\n-4--1e-01:0.01,-1e-01-3:0.3,3-4:0.01\n\n"
    assert only_row(CA[form], densities, "target") == [0.3]


@pytest.mark.parametrize("form", CCB)
def test_ccb_is_evaluated_as_a_cascade(form):
    text = CCB[form].replace("0:0:0.5", "0:-1:0.5").replace('"_label_cost": 0', '"_label_cost": -1')
    assert ips(text, "vw", CCB_PREDICTIONS) == pytest.approx(-(0.1 / 0.8) * (1 + 0.3 / 0.5))
    for uniform in ({"target": "uniform"}, {"target_uniform": "actions"}):
        assert ips(text, "vw", **uniform) == pytest.approx(-(0.5 / 0.8) * (1 + 0.5 / 0.5))


def test_a_slot_line_is_no_action():
    example = "ccb shared |u\nccb action |tea\nccb action |soup\nccb slot %d:%d:0.5 |top\n\n"
    text = "".join(example % (k % 2, -(k < 4)) for k in range(10))
    (target,) = report(text, "vw", target="uniform")["targets"].values()
    assert target["estimates"]["ips"]["value"] == pytest.approx(-0.4)
    assert target["lift"]["value"] == pytest.approx(0)


@pytest.mark.parametrize("form", SLATES)
def test_slates_are_evaluated_by_the_pseudoinverse(form):
    expected = -0.5 * (0.2 / 0.8 + 0.9 / 0.6 - 1)
    assert ips(SLATES[form], "vw", SLATE_PREDICTIONS) == pytest.approx(expected)


@pytest.mark.parametrize("form", CA)
def test_ca_is_evaluated_with_densities(form):
    assert ips(CA[form], "vw", "1,0.5\n3,0.5\n", bandwidth=2) == pytest.approx(-0.25 / 0.125)
    assert ips(CA[form], "vw", "0-4:0.25\n\n2-2.8:1.25\n\n") == pytest.approx(-1.25 / 0.125)


def test_a_converted_log_keeps_its_kind(tmp_path):
    (tmp_path / "log.vw").write_text(SLATES["text"])
    fastope.convert(tmp_path / "log.vw", tmp_path / "log.parquet")
    found = fastope.evaluate(tmp_path / "log.parquet", target_uniform="actions")
    assert (
        found.to_dict()["targets"]
        == report(SLATES["text"], "vw", target_uniform="actions")["targets"]
    )


def test_ccb_predictions_must_follow_the_logged_slots_while_they_have_weight():
    first = "2:0.5,1:0.5\n0:0.5,1:0.5\n\n"
    with pytest.raises(InputError, match=r"line 8: .*slot 2 follows the model's own.*-l 0"):
        columns(CCB["text"], "vw", first + "2:0.9,1:0.1\n0:0.3,1:0.7\n\n")
    assert only_row(CCB["text"], first + "2:1,1:0\n1:1,0:0\n\n", "target")[0][0] == 0


@pytest.mark.parametrize("last", ["1:0.1,2:0.9\n", "1:0.1,2:0.9,0:0\n0:1,2:0\n", "0:1,2:0\n0:1\n"])
def test_slot_predictions_out_of_step_are_refused(last):
    with pytest.raises(InputError, match=r"line 8: .*this same log"):
        columns(CCB["text"], "vw", "2:0.5,1:0.5\n0:0.5,1:0.5\n\n" + last)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ACTIONS + "ccb slot 1:0:0.5 |\nccb slot 1:0:0.5 |\n", "1 was not on offer in slot 2"),
        (ACTIONS + "ccb slot 3:0:0.5 |\n", "3 was not on offer"),
        (ACTIONS + "ccb slot 0:0:0.5 1,2 |\n", "0 was not on offer"),
        (ACTIONS + "ccb slot 0:0.5 |\n", "action:cost:probability"),
        (ACTIONS + "ccb slott 0:0:0.5 |\n", "'ccb slott 0:0:0.5' is not the label"),
        (ACTIONS + "ccb slot 0:0:0.5 |\n" + ACTIONS, "blank line missing"),
        (ACTIONS, "no slot"),
        (SLATES["text"].replace("1:0.6", "2:0.6"), "line 10: .*2 was not on offer in slot 2"),
        (CA["text"] + "1:0:0.5 | a\n", "line 3: .*ca action:cost:density"),
        (CA["json"].replace("pdf_value", "p"), "line 2: .*lacks the key 'pdf_value'"),
        (CCB["dsjson"] + CA["json"], "line 4: .*one of ca"),
        ('{"_label_probability": 0.5}\n' + CCB["dsjson"], "line 3: .*ccb or slates"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(InputError, match=message):
        columns(text, "vw")


def test_kinds_of_log_do_not_mix(tmp_path):
    (tmp_path / "a.vw").write_text("1:-1:0.5 | a\n")
    (tmp_path / "b.vw").write_text(CA["text"])
    with pytest.raises(InputError, match=r"b\.vw holds ca examples"):
        fastope.evaluate(tmp_path, target_uniform=2)


def test_a_pipe_shows_its_kind(tmp_path, monkeypatch):
    text = "\n".join([CCB["text"]] * 2000).encode()
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(text))))
    assert fastope.convert("-", tmp_path / "out.parquet", format="vw").rows == 2000
    assert b"cascade" in pq.read_schema(tmp_path / "out.parquet").metadata[b"fastope.defaults"]


@needs_shared
@pytest.mark.parametrize(
    ("name", "rows", "actions"),
    [
        ("ccb_test.dat", 15, [5, 4, 3]),
        ("ccb_reuse_medium.dsjson", 4, [4, 3, 2]),
        ("ccb_simple_pdrop.json", 1, [3, 2]),
        ("slates_simple.txt", 2, [3, 2]),
        ("cats.acpx", 57, None),
        ("cats_train.json", 10, None),
    ],
)
def test_samples(name, rows, actions):
    found = columns((SHARED / "vw_other" / name).read_bytes(), "vw")
    assert (len(found["cost"]), found.get("actions", [None])[0]) == (rows, actions)
