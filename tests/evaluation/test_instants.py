"""One instant is one key, however it is stored."""

from datetime import UTC, date, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastope
from fastope.events.instants import nanoseconds

MOMENTS = [datetime(2025, 3, 1, tzinfo=UTC), datetime(2025, 3, 1, 10, 30, 0, 500_000, tzinfo=UTC)]
FORMS = {
    "microseconds": pa.array(MOMENTS, pa.timestamp("us", "UTC")),
    "int96": pa.array(MOMENTS, pa.timestamp("ns")),
    "paris": pa.array(MOMENTS, pa.timestamp("ms", "Europe/Paris")),
    "text": pa.array(["2025-03-01", "2025-03-01 10:30:00.5"]),
    "iso": pa.array(["2025-03-01T00:00:00Z", "2025-03-01T05:30:00.500-05:00"]),
}


def log(times):
    return pa.table({"reward": [1, 1], "propensity": [1, 1], "target": [0.2, 0.4], "at": times})


def test_segments_join(tmp_path):
    for name, times in FORMS.items():
        pq.write_table(log(times), tmp_path / name, use_deprecated_int96_timestamps=name == "int96")
    merged = sum(fastope.summarize(tmp_path / name, by="at") for name in FORMS).report()
    for report in (fastope.evaluate(tmp_path, by="at"), merged):
        assert [group["rows"] for group in report.to_dict()["groups"]] == [5, 5]


def table_value(times, keys):
    table = pa.table({"at": keys, "probability": [0.2, 0.4]})
    report = fastope.evaluate(log(times), target_table={"t": table}, estimator="ips")
    return report.targets["t"].estimates["ips"].value


@pytest.mark.parametrize("in_log", FORMS)
@pytest.mark.parametrize("in_table", ["microseconds", "text"])
def test_a_target_table_matches(in_log, in_table):
    assert table_value(FORMS[in_log], FORMS[in_table]) == pytest.approx(0.3)


def test_dates_match_their_text_and_other_text_stays_a_key():
    days = pa.array([date(2025, 3, 1), date(9999, 12, 31)])
    assert table_value(days, ["2025-03-01", "9999-12-31"]) == pytest.approx(0.3)
    assert table_value(["never", "2025-03-01 00:00"], ["2025-03-01", "never"]) == pytest.approx(0.3)
    with pytest.raises(fastope.InputError, match="has no row for"):
        table_value(["ever", "2025-03-01"], ["2025-03-01", "never"])


@pytest.mark.parametrize("text", ["2025-13-01", "2025-03-01-05", "2025-03-01.5", "20250301", ""])
def test_other_text_is_no_instant(text):
    assert nanoseconds(text) is None
