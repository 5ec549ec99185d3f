"""Bad logs are refused by file, row, column, value and cause; doubtful ones get a warning."""

import math
import re

import numpy as np
import pyarrow as pa
import pytest

import fastope
from fastope import InputError
from tests.formats.forms import ACTION, REWARD, ROWS, TARGET, P, T, full, ips, scalar

SUFFIXES = ["parquet", "csv", "jsonl"]
BAD_CELLS = [
    (scalar, "reward", None, "null", "--missing-reward 0"),
    (scalar, "reward", math.nan, "nan", "--missing-reward 0"),
    (scalar, "reward", math.inf, "inf", "--on-invalid skip"),
    (scalar, "reward", 7.0, "7.0", "--range.*--cost"),
    (scalar, "reward", -1.0, "-1.0", "--range.*--cost"),
    (scalar, "propensity", None, "null", "--on-invalid skip"),
    (scalar, "target", math.nan, "nan", "--on-invalid skip"),
    (scalar, "propensity", math.inf, "inf", "--on-invalid skip"),
    (scalar, "propensity", 0.0, "0.0", "cannot have had no chance"),
    (scalar, "propensity", 1e-101, "1e-101", "cannot have had no chance"),
    (scalar, "propensity", -0.7, "-0.7", "log-probabilities"),
    (scalar, "propensity", 25.0, "25.0", "inverse propensities.*percentages"),
    (full, "action", 4, "'?4'?", "1-based"),
    (full, "target", [0.5, 0.5], r"\[0.5, 0.5\]", "equal length"),
    (full, "target", [2.5, 0.5, 1.5, 3.5], r"\[2.5, .*\]", "[Ss]cores"),
    (full, "target", [0.5, 0.5, 0.5, 0.5], r"\[0.5, .*\]", "[Ss]cores"),
]


def with_cell(table, column, value, path):
    columns = table.to_pydict()
    columns[column][6] = value
    fastope.convert(pa.table(columns), path)
    return path


@pytest.mark.parametrize(("log", "column", "value", "shown", "cause"), BAD_CELLS)
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_bad_cell_is_named_or_skipped(tmp_path, suffix, log, column, value, shown, cause):
    path = with_cell(log(), column, value, tmp_path / f"log.{suffix}")
    message = rf"{re.escape(str(path))}, (row|line) 7\b.*column '{column}' is {shown}\..*{cause}"
    with pytest.raises(InputError, match=message):
        fastope.evaluate(path)
    report = fastope.evaluate(path, on_invalid="skip")
    assert report.to_dict()["skipped"] == 1
    assert ips(report) == pytest.approx(np.delete(REWARD * T / P, 6).mean())
    guaranteed = report.to_dict()["targets"]["target"]["interval"] is not None
    assert guaranteed == (column != "reward")


@pytest.mark.parametrize("word", ["#DIV/0!", "12%", "about 1"])
def test_a_word_among_numbers_is_not_a_missing_reward(tmp_path, word):
    path = with_cell(scalar(reward=REWARD.astype(str)), "reward", word, tmp_path / "log.csv")
    with pytest.raises(InputError, match=rf"row 7 \(line 8\): column 'reward' is '{word}'"):
        fastope.evaluate(path, missing_reward=0)
    assert fastope.evaluate(path, on_invalid="skip").to_dict()["rows"] == ROWS - 1


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_missing_reward_can_be_declared(tmp_path, suffix):
    table = scalar(reward=[reward or None for reward in REWARD.tolist()])
    path = with_cell(table, "action", 0, tmp_path / f"log.{suffix}")
    assert ips(fastope.evaluate(path, missing_reward=0)) == ips(fastope.evaluate(scalar()))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_missing_column(tmp_path, suffix):
    path = with_cell(scalar(), "action", 0, tmp_path / f"log.{suffix}")
    with pytest.raises(InputError, match=r"log\..*'rewrd'. Did you mean 'reward'.*'propensity'"):
        fastope.evaluate(path, reward="rewrd", missing_reward=0)


@pytest.mark.parametrize(
    "suffix", [*SUFFIXES, "arrow", "csv.gz", "jsonl.zst", "csv.bz2", "csv.lz4"]
)
def test_a_truncated_file(tmp_path, suffix):
    path = with_cell(scalar(), "action", 0, tmp_path / f"log.{suffix}")
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(InputError, match=re.escape(str(path))):
        fastope.evaluate(path)


@pytest.mark.parametrize(
    "content", ["", "\n\n", "reward,propensity,target", "reward,propensity,target\n,,\n"]
)
def test_no_rows(tmp_path, content):
    (tmp_path / "log.csv").write_text(content)
    with pytest.raises(InputError, match=r"log\.csv.*no rows|no rows.*log\.csv"):
        fastope.evaluate(tmp_path / "log.csv")


def test_a_pattern_that_matches_nothing(tmp_path):
    with pytest.raises(InputError, match=r"day-\*\.csv"):
        fastope.evaluate(tmp_path / "day-*.csv")


FIRST = np.arange(ROWS) == 0
DOUBTFUL = {
    "effective sample size": scalar()[:10],
    "One row holds": scalar(propensity=np.where(FIRST, 1e-4, P)),
    "mean weight.*propensities": scalar(propensity=P / 2),
    "mean weight.*own choice": scalar(target=TARGET.max(1)),
    "Every propensity is 1": scalar(propensity=np.ones(ROWS)),
    "No overlap": scalar(target=np.zeros(ROWS)),
}


def warnings_of(table, **options):
    (target,) = fastope.evaluate(table, **options).to_dict()["targets"].values()
    return "\n".join(target["warnings"])


@pytest.mark.parametrize("warning", DOUBTFUL)
def test_warnings(warning):
    assert re.search(warning, warnings_of(DOUBTFUL[warning]))


def test_ids_that_are_off_by_one_get_a_warning():
    table = scalar(action=ACTION + 1, choice=np.where(np.arange(ROWS) % 2, 0, 1))
    assert "1-based" in warnings_of(table, target_action="choice")


def test_the_clean_log_gets_no_warning():
    assert warnings_of(full()) == ""
