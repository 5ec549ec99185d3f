import datetime as dt

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

import fastope
from fastope.cli import main
from tests.evaluation.oracle import assert_same, scalar_log

ROWS = 2000
# Fourteen days from Wednesday 31 December 2025, in no order.
SECONDS = 1_767_139_200 + np.random.default_rng(0).integers(14 * 86_400, size=ROWS)
SECONDS[:2] = 1_767_139_200 + 86_400 - 1, 1_767_139_200 + 86_400
STAMPS = SECONDS.astype("M8[s]")
DAYS = np.datetime_as_string(STAMPS, "D")
ISO = np.datetime_as_string(STAMPS)
FORMS = {
    "seconds": (STAMPS, None),
    "nanoseconds": (
        pa.array(SECONDS * 10**9 + 999_999_999, pa.timestamp("ns", "Asia/Tokyo")),
        None,
    ),
    "dates": (STAMPS.astype("M8[D]"), None),
    "date64": (pa.array(STAMPS.astype("M8[D]")).cast(pa.date64()), None),
    "date text": (pa.array(DAYS).dictionary_encode(), None),
    "ISO text": (ISO, None),
    "BigQuery's text": ([f"{text.replace('T', ' ')}.9 UTC" for text in ISO], None),
    "zones": ([f"{text}-05:00" for text in np.datetime_as_string(STAMPS - 5 * 3600)], None),
    "spaced zones": ([f" {text} +0100 " for text in np.datetime_as_string(STAMPS + 3600)], None),
    "epoch": (SECONDS, "s"),
    "epoch floats": (SECONDS + 0.75, "s"),
    "epoch nanoseconds": (SECONDS * 10**9 + 999_999_999, "ns"),
    "epoch text": ((SECONDS * 1000).astype(str), "ms"),
}


def ips_by_start(report):
    return {each.start: each.targets["target"].estimates["ips"].value for each in report.periods}


def expected_by(keys, log):
    terms = log["reward"] * log["target"] / log["propensity"]
    return {key: pytest.approx(terms[keys == key].mean()) for key in np.unique(keys).tolist()}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_time_gives_the_same_days_in_order(form, tmp_path):
    (times, unit), log = FORMS[form], scalar_log(ROWS)
    table = pa.table(log | {"ts": times})
    pyarrow.csv.write_csv(table, tmp_path / "log.csv")
    for source in (table, tmp_path / "log.csv"):
        found = ips_by_start(fastope.evaluate(source, time="ts", time_unit=unit, estimator="ips"))
        assert list(found.items()) == list(expected_by(DAYS, log).items())


@pytest.mark.parametrize(
    ("every", "starts"),
    [
        ("1w", ["2025-12-29", "2026-01-05", "2026-01-12"]),
        ("1mo", ["2025-12-01", "2026-01-01"]),
        ("12h", ["2025-12-31T00:00:00Z", "2025-12-31T12:00:00Z", "2026-01-01T00:00:00Z"]),
    ],
)
def test_periods_follow_the_calendar(every, starts):
    report = fastope.evaluate(scalar_log(ROWS) | {"ts": STAMPS}, time="ts", every=every)
    assert [period.start for period in report.periods[:3]] == starts
    assert report.to_dict()["periods"][0]["key"] == {"start": starts[0]}
    assert sum(period.rows for period in report.periods) == ROWS


def test_periods_and_segments_pass_through_save_and_merge(tmp_path):
    table = pa.table(scalar_log(ROWS) | {"ts": STAMPS, "day": DAYS, "part": np.arange(ROWS) % 3})
    for name, half in {"a": table[:900], "b": table[900:]}.items():
        fastope.summarize(half, time="ts", by="part").save(tmp_path / f"{name}.summary")
    both = fastope.merge(tmp_path).report()
    assert ips_by_start(both) == expected_by(DAYS, scalar_log(ROWS))
    assert_same(both.to_dict()["groups"], fastope.evaluate(table, by="part").to_dict()["groups"])
    with pytest.raises(fastope.InputError, match="every is"):
        fastope.load(tmp_path / "a.summary") + fastope.summarize(
            table, time="ts", by="part", every="1w"
        )


@pytest.mark.parametrize(
    ("time", "options", "cause"),
    [
        ("01/02/2026", {"on_invalid": "skip"}, "ambiguous.*strptime"),
        ("01-02-03", {}, "ambiguous"),
        (20260131, {"on_invalid": "skip"}, "--time-unit.*%Y%m%d"),
        (1_767_139_200_000, {"time_unit": "s"}, "Is --time-unit s right"),
        (np.nan, {"time_unit": "s"}, "row 1.*A time from"),
        (None, {}, "row 1.*A time from"),
        ("infinity", {}, "A time from"),
        ("2026-02-30", {}, "A time from"),
        (dt.time(8), {}, "needs times"),
        ("2026-01-01", {"every": "1m"}, "15min"),
        ("2026-01-01", {"time": None, "every": "1h"}, "--time, which is not given"),
    ],
)
def test_what_is_no_time_is_refused(time, options, cause):
    with pytest.raises(fastope.InputError, match=cause):
        fastope.evaluate(scalar_log(1) | {"ts": pa.array([time])}, **{"time": "ts"} | options)


@pytest.mark.parametrize(
    ("time", "derived"),
    [
        ("01/02/2026", "strptime(ts::VARCHAR, '%d/%m/%Y')"),
        (20260201, "strptime(ts::VARCHAR, '%Y%m%d')"),
        (dt.datetime(2026, 1, 31, 23, 30, tzinfo=dt.UTC), "timezone('Europe/Paris', ts)"),
    ],
)
def test_derive_reads_other_forms_and_zones(time, derived):
    log = scalar_log(1) | {"ts": pa.array([time])}
    assert fastope.evaluate(log, derive={"t": derived}, time="t").periods[0].start == "2026-02-01"


def test_a_skipped_row_without_a_time_makes_no_period():
    log = scalar_log(3) | {"ts": ["1969-12-31 23:59:59", None, "soon"]}
    report = fastope.evaluate(log, time="ts", on_invalid="skip")
    assert (report.skipped, [period.start for period in report.periods]) == (2, ["1969-12-31"])


def improving_logger(seed, stragglers=0):
    """The target earns 0.24, and the logger 0.14 for nine days and 0.28 on the tenth."""
    rng, day = np.random.default_rng(seed), np.r_[np.arange(40_000) // 4000, [10] * stragglers]
    good = np.where(day < 9, 0.2, 0.9)
    plays_good = rng.random(day.size) < good
    return {
        "reward": rng.random(day.size) < np.where(plays_good, 0.3, 0.1),
        "propensity": np.where(plays_good, good, 1 - good),
        "target": np.where(plays_good, 0.7, 0.3),
        "day": (20_454 + day).astype("M8[D]"),
    }


@pytest.mark.parametrize("stragglers", [0, 5])
def test_the_latest_period_vetoes_a_target_that_only_beat_an_older_logger(stragglers, tmp_path):
    log = improving_logger(0, stragglers)
    assert fastope.evaluate(log).recommended == "target"
    summary = fastope.summarize(log, time="day")
    report = summary.report()
    assert (report.recommended, report.meeting("likely better")) == (None, [])
    assert report.targets["target"].vetoed_by == "2026-01-10"
    summary.save(tmp_path / "log.summary")
    assert main(["evaluate", str(tmp_path / "log.summary"), "--require", "better"]) == 3
    earlier = {name: values[:36_000] for name, values in log.items()}
    assert fastope.evaluate(earlier, time="day").recommended == "target"
