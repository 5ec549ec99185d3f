"""`where`, `derive`, a constant propensity and nested fields, through the public calls."""

import datetime as dt
import json
import re
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import fastope
from fastope import InputError
from fastope.cli import main

ROWS = 600
rng = np.random.default_rng(0)
HOURS = np.arange(ROWS)
LOG = {
    "reward": (rng.random(ROWS) < 0.4).astype(np.int64),
    "propensity": rng.uniform(0.3, 0.9, ROWS),
    "action": rng.integers(0, 12, ROWS),
    "pick": rng.integers(0, 12, ROWS),
    "country": rng.choice(["FR", "DE", "007"], ROWS),
    "treated": rng.random(ROWS) < 0.5,
    "ts": np.datetime64("2025-03-01T00:00:00") + HOURS.astype("m8[h]"),
    "day": HOURS // 50,
    "late": np.ma.masked_array(HOURS, HOURS < 300),
}
TABLE = pa.table(LOG)
CONDITIONS = {
    "country = 'FR'": LOG["country"] == "FR",
    "country IN ('007', 'DE') AND NOT treated": (LOG["country"] != "FR") & ~LOG["treated"],
    "action > pick": LOG["action"] > LOG["pick"],
    "day > 8 OR Reward = 1": (LOG["day"] > 8) | (LOG["reward"] == 1),
    "ts BETWEEN '2025-03-02' AND '2025-03-05 10:00'": (HOURS >= 24) & (HOURS <= 106),
    "hour(ts) < 6 AND ts < DATE '2025-03-09' AND day != 1": (
        (HOURS % 24 < 6) & (HOURS < 192) & (LOG["day"] != 1)
    ),
    "late * 2 > 900": HOURS > 450,
}


def ips(source, **options):
    report = fastope.evaluate(source, **options).to_dict()
    (target,) = report["targets"].values()
    return report["rows"], pytest.approx(target["estimates"]["ips"]["value"])


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    pq.write_table(TABLE, folder / "log.parquet")
    with (folder / "log.jsonl").open("w") as file:
        for row in TABLE.to_pylist():
            print(json.dumps(row, default=dt.datetime.isoformat), file=file)
    for day in range(12):
        (folder / f"csv/day={day}").mkdir(parents=True)
        part = TABLE.slice(50 * day, 50).drop_columns("day")
        pyarrow.csv.write_csv(part, folder / f"csv/day={day}/part.csv")
    frame = pl.from_arrow(TABLE)
    found = {name: folder / name for name in ("log.parquet", "log.jsonl", "csv")}
    return found | {"polars": frame, "lazy": frame.lazy(), "pandas": TABLE.to_pandas()}


@pytest.mark.parametrize("source", ["log.parquet", "log.jsonl", "csv", "polars", "lazy", "pandas"])
def test_every_source_gives_the_same_rows(sources, source):
    derive = {"agrees": "action = pick", "new": "if(agrees, 0.9, 0.1)"}
    terms = LOG["reward"] * np.where(LOG["action"] == LOG["pick"], 0.9, 0.1) / LOG["propensity"]
    for where, kept in CONDITIONS.items():
        found = ips(sources[source], where=where, derive=derive, target="new", by="country")
        assert found == (kept.sum(), terms[kept].mean()), where


def test_rows_left_out_are_counted_and_not_checked():
    log = {"kind": ["organic", "bandit", "bandit"], "reward": [None, 1, 0], "p": [0, 0.5, 0.2]}
    derive = {"propensity": "exp(ln(p))", "target": "0.25"}
    report = fastope.evaluate(log, where="kind = 'bandit'", derive=derive).to_dict()
    assert (report["rows"], report["ignored"]) == (2, {"rows that `where` excludes": 1})
    with pytest.raises(InputError, match=r"no rows.*`where`"):
        fastope.evaluate(log, where="kind = 'other'", derive=derive)


@pytest.mark.parametrize(
    ("where", "is_guaranteed"),
    [
        ("propensity IS NOT NULL AND day > 0", True),
        ("Action < 6", False),
        ("propensity > 0.5", False),
        ("late < 500", False),  # the reward is made of it
    ],
)
def test_choosing_rows_by_what_came_of_them_voids_the_guarantee(where, is_guaranteed):
    options = {"derive": {"reward": "coalesce(late % 2, 0)"}, "target_uniform": 12}
    report = fastope.evaluate(TABLE, where=where, **options)
    assert (report.targets["uniform"].interval is not None) == is_guaranteed


def test_a_derived_column_hides_the_logs_own_and_may_be_a_list():
    log = {"reward": [50, 100], "t": [0.2, 0.6], "T": [0.5, 0.5], "action": [0, 1]}
    derive = {"reward": "reward / 100", "target": "[x * 1 FOR x IN [t, 1 - t]]", "propensity": "T"}
    assert ips(log, derive=derive, where="reward <= 1") == (2, (0.5 * 0.4 + 0.8) / 2)


def test_narrow_integers_do_not_overflow():
    log = {"a": np.array([3, 1], np.uint8), "b": np.array([1, 2], np.uint8)}
    options = {"propensity": 0.5, "target_uniform": 2, "range": (-5, 5)}
    assert ips(log, derive={"reward": "a - b"}, **options) == (2, 0.5)


def test_messages_give_the_row_in_the_file(tmp_path):
    pq.write_table(TABLE, path := tmp_path / "log.parquet")
    options = {"where": "day >= 2", "target_uniform": 12}
    with pytest.raises(InputError, match=r"log.parquet, row 401: column 'r' is 2"):
        fastope.evaluate(path, reward="r", derive={"r": "if(late = 400, 2, 0)"}, **options)
    with pytest.raises(InputError, match=r'log.parquet, row 451: derive r="if.*: too late'):
        fastope.evaluate(
            path, reward="r", derive={"r": "if(day < 9, 0, error('too late'))"}, **options
        )


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("day >", "syntax error"),
        ("", "where takes SQL"),
        ("day > 1; SELECT 1", "one SQL expression"),
        ("true FROM range(3)", "one SQL expression"),
        ("day > 1, day > 2", "one SQL expression"),
        ("true) OR (true", "syntax error"),
        ("dey > 1", "has no column 'dey'. Did you mean 'day'"),
        ('country = "FR"', "single quotes"),
        ("nosuch(day)", "nosuch does not exist"),
        ("country + 1 > 0", "No function matches"),
        ("country::INTEGER > 0", r"row \d+: .*Could not convert"),
        ("reward > avg(reward)", r"avg\(\) does not give one value for each row"),
        ("geomean(propensity) > 0", "other rows"),
        ("unnest([true, true])", "one value for each row"),
        ("row_number() OVER () < 9", "other rows"),
        ("day IN (SELECT day FROM batch)", "other rows"),
        ("COLUMNS('day') > 1", "no one column"),
        ("random() < 0.5", "chance"),
        ("list_apply([1], lambda x: main.RANDOM())[1] < 0.5", "chance"),
        ("ts > now() - INTERVAL 7 DAY", "the clock"),
        ("ts > current_date", "the clock"),
        ("ts > current_localtimestamp()", "the clock"),
        ("age(ts) < INTERVAL 7 DAY", "the clock"),
        ("(" * 3000 + "true" + ")" * 3000 + " +", "where"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_expression_gets_one_line(where, message):
    with pytest.raises(InputError, match=message) as error:
        fastope.evaluate(TABLE, where=where, target_uniform=12)
    assert "\n" not in str(error.value)
    assert "where" in str(error.value)


def test_sql_reaches_no_file(tmp_path):
    from fastope.logs.duck import QueryError, query

    (path := tmp_path / "other.csv").write_text("day\n1\n")
    with pytest.raises(InputError, match="subquery"):
        fastope.evaluate(TABLE, where=f"day IN (FROM '{path}')", target_uniform=12)
    with pytest.raises(QueryError, match="disabled by configuration"):
        query(f"FROM read_csv('{path}')", {"day": pa.array([1])})


def test_only_the_columns_that_are_used_are_decoded():
    log = {"reward": [1], "keep": [True], "unreadable": [object()], "deep": np.zeros((1, 2, 2))}
    options = {"propensity": 0.5, "target_uniform": 4, "derive": {"unused": "unreadable"}}
    assert ips(log, where="keep", **options) == (1, 0.5)


def test_sql_is_saved_and_works_in_other_processes(sources, tmp_path):
    options = {"where": "day < 5", "derive": {"target": "propensity / 2"}}
    expected = 250, LOG["reward"][:250].mean() / 2
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert ips(sources["csv"], executor=pool, checkpoint=tmp_path / "c", **options) == expected
    with pytest.raises(InputError, match=r"other settings \(where\)"):
        ips(sources["csv"], checkpoint=tmp_path / "c", **options | {"where": "day < 6"})
    fastope.summarize(TABLE[:100], **options).save(tmp_path / "a.summary")
    assert ips(fastope.load(tmp_path / "a.summary").update(TABLE[100:])) == expected
    other = fastope.summarize(TABLE, **options | {"where": "day < 6"})
    with pytest.raises(InputError, match="where is 'day < 5' in one and 'day < 6'"):
        fastope.load(tmp_path / "a.summary") + other


def test_duckdb_is_imported_only_for_sql_and_ignores_the_time_zone(sources):
    program = f"""
import os, sys, fastope
os.environ["TZ"] = "Asia/Tokyo"
log = {str(sources["log.parquet"])!r}
fastope.evaluate(log, propensity=0.5, target_uniform=12)
assert "duckdb" not in sys.modules
early = "ts < '2025-03-01 05:00'::TIMESTAMPTZ AND hour((ts || 'Z')::TIMESTAMPTZ) < 5"
assert fastope.summarize(log, where=early, target_uniform=12).rows == 5
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_convert_learn_and_predict_take_sql(sources, tmp_path):
    sql = {"where": "Day < 6", "derive": {"x": "pick - 5.5", "reward": "1 - reward"}}
    assert fastope.convert(sources["log.parquet"], tmp_path / "out.parquet", **sql).rows == 300
    written = pq.read_table(tmp_path / "out.parquet")
    assert written.column_names == [*LOG, "x"]
    assert written["reward"].to_pylist() == (1 - LOG["reward"][:300]).tolist()
    fit = fastope.learn(TABLE, context="x", **sql)
    plain = fastope.learn(written, context="x")
    chances = fastope.predict(fit.policy, TABLE, **sql)["probabilities"].to_pylist()
    np.testing.assert_allclose(
        chances, fastope.predict(plain.policy, written)["probabilities"].to_pylist(), atol=1e-6
    )


def test_a_constant_propensity(tmp_path, capsys):
    (path := tmp_path / "log.csv").write_text("video,click,pick\n10,1,10\n11,0,12\n")
    options = ["--reward", "click", "--action", "video", "--target-action", "pick", "--json"]
    assert not main(["evaluate", str(path), "--propensity=0.25", "--derive", "a=pick=1", *options])
    assert json.loads(capsys.readouterr().out)["targets"]["pick"]["estimates"]["ips"]["value"] == 2
    log = {"reward": [1], "target": [0.5], "0.25": [0.5]}
    assert ips(log, propensity=0.25) == (1, 1)
    with pytest.raises(InputError, match="column '25' is 25"):
        ips(log, propensity=25)


@pytest.fixture(params=["struct", "map", "jsonl", "text"])
def nested(request, tmp_path):
    users = [{"age": 20.5 + i, "plan": {"tier": "ab"[i % 3 == 0]}} for i in range(60)]
    rows = [{"user": user, "action": i % 2, "reward": i % 2} for i, user in enumerate(users)]
    if request.param == "jsonl":
        (path := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return path
    table = pa.Table.from_pylist(rows)
    if request.param == "text":
        table = table.set_column(0, "user", pa.array(map(json.dumps, users)))
    if request.param == "map":
        plan = pa.map_(pa.string(), pa.string())
        kind = pa.struct({"age": pa.float64(), "plan": plan})
        table = table.set_column(0, "user", pa.array(users, kind))
    pq.write_table(table, tmp_path / "log.parquet")
    return tmp_path / "log.parquet"


def test_a_field_goes_by_its_dotted_name(nested):
    options = {"propensity": 0.5, "target_uniform": 2, "where": "user.age > 50"}
    groups = fastope.evaluate(nested, by="user.plan.tier", **options).to_dict()["groups"]
    assert {g["key"]["user.plan.tier"]: g["rows"] for g in groups} == {"a": 20, "b": 10}


def test_other_fields_of_a_struct_are_not_decoded(tmp_path):
    damaged = pa.array([b"\xff"]).view(pa.string())
    user = pa.StructArray.from_arrays([pa.array([1]), damaged], ["click", "name"])
    pq.write_table(pa.table({"user": user}), path := tmp_path / "log.parquet")
    options = {"propensity": 0.5, "target_uniform": 4, "where": "user.click >= 0"}
    assert ips(path, reward="user.CLICK", **options) == (1, 0.5)
    with pytest.raises(InputError, match="Cannot read"):
        ips(path, reward="user.click", by="user.name", **options)


@pytest.mark.parametrize("kind", ["map", "text"])
def test_a_key_may_come_late_but_a_misspelt_one_is_refused(kind, tmp_path):
    early, late = {"gone": None}, {"click": 1.0}
    for number, cells in enumerate([[early] * 3, [early, late]]):
        as_map = pa.array(cells, pa.map_(pa.string(), pa.float64()))
        events = as_map if kind == "map" else pa.array(map(json.dumps, cells))
        pq.write_table(pa.table({"event": events}), tmp_path / f"{number}.parquet")
    options = {"propensity": 0.5, "target_uniform": 2, "missing_reward": 0}
    assert ips(tmp_path, reward="event.click", **options) == (5, pytest.approx(0.2))
    assert ips(tmp_path, reward="event.gone", by="event.click", **options) == (5, 0)
    derive = {"event.rare": "event.rare"}
    assert ips(tmp_path, reward="event.rare", derive=derive, **options) == (5, 0)
    for misspelt in ({"reward": "event.clik"}, {"reward": "event.click", "by": "event.clik"}):
        with pytest.raises(InputError, match=r"No row of .* has the field 'event\.clik'"):
            ips(tmp_path, **misspelt, **options)


def test_a_hold_out_need_not_have_a_rare_key():
    events = pa.array([{"click": 1.0}] + [{}] * 199, pa.map_(pa.string(), pa.float64()))
    log = pa.table({"event": events, "action": [0, 1] * 100, "x": np.arange(200.0)})
    options = {"reward": "event.click", "missing_reward": 0, "propensity": 0.5, "context": "x"}
    for seed in range(3):
        assert len(fastope.learn(log, seed=seed, **options).policy.actions) == 2


def test_a_key_that_the_first_rows_lack_keeps_its_type():
    kind = pa.map_(pa.string(), pa.string())
    rows = {"action": [0, 1] * 100, "reward": [1, 0] * 100}
    log = [pa.table(rows | {"u": pa.array([u] * 200, kind)}) for u in ({}, {"tier": "gold"})]
    policy = fastope.learn(log, context="u.tier", propensity=0.5).policy
    assert len(fastope.predict(policy, log)) == 400


def test_a_missing_field_is_named():
    with pytest.raises(InputError, match=r"'user' has no field 'agee'. Its fields are 'age'"):
        ips({"user": [{"age": 1}], "reward": [1]}, propensity=1, target="user.agee")


@pytest.mark.parametrize(
    ("log", "rows"),
    [
        ({"propensity": [None, 0.5], "reward": [None, 1]}, 1),
        ({"propensity": [50, 50], "reward": [1, 1]}, 2),
        ({"propensity": [0.5], "reward": [[1]]}, 1),
    ],
)
def test_the_way_on_that_a_refusal_shows_works(log, rows):
    with pytest.raises(InputError) as error:
        ips(log, target_uniform=2)
    option, sql = re.search(r"--(where|derive) '(.*?)'", str(error.value)).groups()
    way_on = {option: sql if option == "where" else dict([sql.split("=")])}
    assert ips(log, target_uniform=2, **way_on) == (rows, 1)
