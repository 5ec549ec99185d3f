"""The Open Bandit Dataset's and Vowpal Wabbit's own samples, from file to report."""

import json

import pandas as pd
import pytest

import fastope
from fastope.cli import main
from tests.formats.forms import ips
from tests.text.reading import SHARED, needs_shared

VW = SHARED / "vw"


@needs_shared
def test_open_bandit_dataset_with_a_table_by_item_and_position(tmp_path):
    log = pd.read_csv(SHARED / "obd" / "bts_men.csv")
    rows = [(item, position, (item + 1) / 595) for item in range(34) for position in (1, 2, 3)]
    table = pd.DataFrame(rows, columns=["item_id", "position", "probability"])
    table.to_csv(tmp_path / "target.csv", index=False)
    report = fastope.evaluate(
        SHARED / "obd" / "bts_men.csv",
        reward="click",
        propensity="propensity_score",
        action="item_id",
        target_table=tmp_path / "target.csv",
    )
    expected = log.click * (log.item_id + 1) / 595 / log.propensity_score
    assert ips(report) == pytest.approx(expected.mean())


@needs_shared
@pytest.mark.parametrize("options", [{}, {"target_action": "target_action"}])
def test_eval_labels(options):
    report = fastope.evaluate(VW / "rcv1_cb_eval", format="vw", range=(0, 1), **options).to_dict()
    (target,) = report["targets"].values()
    assert not report["higher_is_better"]
    assert report["logging"]["value"] == pytest.approx(0.477)
    assert target["estimates"]["ips"]["value"] == pytest.approx(0.506)
    assert target["estimates"]["snips"]["value"] == pytest.approx(253 / 496)


@needs_shared
def test_dsjson_with_its_whole_distribution():
    lines = [json.loads(line) for line in (VW / "dsjson_cb.json").read_text().splitlines()]
    expected = sum(line["_label_cost"] / 4 / line["_label_probability"] for line in lines) / 23
    for options in ({"target": "uniform"}, {"propensity": "logger", "target_uniform": 4}):
        report = fastope.evaluate(VW / "dsjson_cb.json", format="dsjson", **options)
        assert ips(report) == pytest.approx(expected)
        assert report.to_dict()["logging"]["interval"] is not None


def test_a_late_pdrop_weighs_its_event_and_ends_the_guarantees(tmp_path):
    line = '{"_label_cost": %s, "_label_probability": 0.5%s}\n'
    text = line % (0, "") * 99_990 + "[]\n" + line % (-1, ', "pdrop": 0.9')
    (tmp_path / "log.dsjson").write_text(text)
    report = fastope.evaluate(tmp_path / "log.dsjson", target_uniform=2).to_dict()
    assert report["logging"]["value"] == pytest.approx(-1e-4)
    assert report["logging"]["interval"] is None
    assert report["ignored"] == {"checkpoint lines": 1}


def test_the_command_takes_a_predictions_file(tmp_path, capsys):
    (tmp_path / "log.vw").write_text("| a\n0:-1:0.5 | b\n\n| a\n| b\n\n0:-0.5:0.25 | a\n| b\n")
    (tmp_path / "p.txt").write_text("1:0.9,0:0.1\n\n0:0.5,1:0.5\n\n1:0.8,0:0.2\n\n")
    arguments = [str(tmp_path / "log.vw"), "--predictions", str(tmp_path / "p.txt"), "--json"]
    assert main(["evaluate", *arguments]) == 0
    estimates = json.loads(capsys.readouterr().out)["targets"]["target"]["estimates"]
    assert estimates["ips"]["value"] == pytest.approx((-0.9 / 0.5 - 0.5 * 0.2 / 0.25) / 2)


def test_positive_costs_need_their_range(tmp_path):
    (tmp_path / "log.vw").write_text("1:0:0.5 | a\n2:1:0.5 | a\n")
    with pytest.raises(fastope.InputError, match=r"log\.vw, line 2: column 'cost'.*--range"):
        fastope.evaluate(tmp_path / "log.vw", target_uniform=2)
