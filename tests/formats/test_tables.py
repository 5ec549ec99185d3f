"""Each form of a table gives the result of the clean one."""

import io
import sys

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastope
from tests.formats.forms import (
    ACTION,
    ACTIONS,
    IPS,
    LOGGER,
    REWARD,
    ROWS,
    TARGET,
    P,
    assert_clean,
    full,
    ips,
    scalar,
)

LISTS = [pa.list_(pa.float32()), pa.large_list(pa.float64()), pa.list_(pa.float64(), ACTIONS)]
TYPED = {
    "float32": lambda: scalar(propensity=P.astype("f4"), reward=REWARD.astype("f4")),
    "integer": lambda: full(reward=REWARD.astype("i1"), action=ACTION.astype("u2")),
    "boolean": lambda: scalar(reward=REWARD > 0),
    "decimal": lambda: scalar(propensity=pa.array(P).cast(pa.decimal128(5, 4))),
    "dictionary": lambda: full(
        reward=pa.array(REWARD).dictionary_encode(),
        action=pa.array(ACTION.astype(str)).dictionary_encode(),
    ),
    "sliced": lambda: pa.concat_tables([full()[:3], full()]).combine_chunks()[3:],
    **{str(kind): lambda kind=kind: full(target=pa.array(TARGET.tolist(), kind)) for kind in LISTS},
    "spread": lambda: pa.table(
        full().drop_columns("target").to_pydict()
        | {f"target_{k}": TARGET[:, k] for k in range(ACTIONS)}
    ),
}


def saved(table, path):
    fastope.convert(table, path)
    return path


@pytest.mark.parametrize("form", TYPED)
@pytest.mark.parametrize("suffix", [None, "parquet", "arrow", "csv", "jsonl"])
def test_column_types(tmp_path, form, suffix):
    table = TYPED[form]()
    assert_clean(saved(table, tmp_path / f"log.{suffix}") if suffix else table)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl"])
@pytest.mark.parametrize("codec", ["gz", "bz2", "zst", "lz4"])
def test_compressed_text(tmp_path, suffix, codec):
    assert_clean(saved(full(), tmp_path / f"log.{suffix}.{codec}"))


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "parquet"])
def test_standard_input(tmp_path, monkeypatch, suffix):
    data = saved(full(), tmp_path / f"log.{suffix}").read_bytes()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    assert_clean("-")


def test_long_standard_input_whose_types_must_be_found(tmp_path, monkeypatch):
    data = b"id,x\n" + b"1,1\n" * 50_000 + b"007,0.5\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    assert fastope.convert("-", tmp_path / "out.parquet").rows == 50_001
    assert pq.read_table(tmp_path / "out.parquet")[-1:].to_pylist() == [{"id": "007", "x": 0.5}]


WRITERS = {
    "pandas, arrays.csv": lambda table, path: table.to_pandas().to_csv(path),
    "pandas, lists.csv": lambda table, path: (
        table.to_pandas().map(lambda x: list(x) if np.ndim(x) else x).to_csv(path)
    ),
    "pandas, German.csv": lambda _, path: scalar().to_pandas().to_csv(path, sep=";", decimal=","),
    "pandas.jsonl": lambda t, path: t.to_pandas().to_json(path, orient="records", lines=True),
    "polars.jsonl": lambda table, path: pl.from_arrow(table).write_ndjson(path),
    "duckdb.csv": lambda table, path: duckdb.from_arrow(table).write_csv(str(path)),
}


@pytest.mark.parametrize("name", WRITERS)
def test_text_as_other_tools_write_it(tmp_path, name):
    ids = np.array(["a", "b c", "007", "NA"])
    WRITERS[name](full(action=ids[ACTION], ids=[ids.tolist()] * ROWS), tmp_path / name)
    assert_clean(tmp_path / name, candidates=None if "German" in name else "ids")


def test_a_duckdb_relation():
    assert_clean(duckdb.from_arrow(full()))


def test_a_csv_file_with_every_quirk(tmp_path):
    rows = scalar().to_pandas().to_csv(sep=";", decimal=",", header=False).splitlines()
    lines = ["\ufeffClicks, March", "", ";Action; REWARD ;Propensity;Target", *rows, ";;;;", ""]
    (tmp_path / "log.csv").write_bytes("\r\n\r\n".join(lines).encode())
    assert_clean(tmp_path / "log.csv")


@pytest.mark.parametrize(
    ("name", "head", "line"),
    [
        ("log.csv", "reward,propensity\n", "%s,1\n"),
        ("log.jsonl", "", '{"reward":%s,"propensity":1}\n'),
    ],
)
def test_a_first_fraction_after_a_million_zeros(tmp_path, name, head, line):
    (tmp_path / name).write_text(head + line % 0 * 10**6 + line % 0.5)
    assert ips(fastope.evaluate(tmp_path / name, target_uniform=2)) == pytest.approx(0.25 / 1000001)


def test_a_folder_as_spark_writes_it(tmp_path):
    for folder in ("day=1", "day=2", "_temporary/0"):
        (tmp_path / folder).mkdir(parents=True)
    other = scalar(reward=REWARD > 0, propensity=P.astype("f4"))
    pq.write_table(scalar()[:100], tmp_path / "day=1/000000_0")
    pq.write_table(scalar()[:0], tmp_path / "day=1/part-1.parquet")
    with pq.ParquetWriter(
        tmp_path / "day=2/part-0.parquet", other.select([3, 2, 1]).schema
    ) as writer:
        for rows in (other[:0], other[100:]):
            writer.write_table(rows.select([3, 2, 1]))
    pq.write_table(scalar(), tmp_path / "_temporary/0/part-0.parquet")
    (tmp_path / "day=2/.part-0.parquet.crc").write_bytes(b"crc\0")
    for empty in ("_SUCCESS", "day=2/empty.parquet"):
        (tmp_path / empty).touch()
    assert_clean(tmp_path)
    groups = fastope.evaluate(tmp_path, by="day").to_dict()["groups"]
    assert {str(group["key"]["day"]): group["rows"] for group in groups} == {"1": 100, "2": 300}


def test_distributions_rounded_in_storage():
    rounded = full(propensity=(LOGGER * 0.9991).tolist(), target=(TARGET * 1.0009).tolist())
    assert_clean(rounded, tolerance=2e-3)
    just_over = pa.table({"reward": [1.0], "propensity": [1.0000001], "target": [1.0000001]})
    assert ips(fastope.evaluate(just_over)) == 1


def test_spread_columns_by_pattern():
    table = full().to_pydict() | {f"p_{k}": LOGGER[:, k] for k in range(ACTIONS)}
    assert_clean(pa.table(table), propensity="p_*")


@pytest.mark.parametrize(
    ("table", "option"),
    [
        (scalar(propensity=np.log(P)), "log_propensity"),
        (full(propensity=np.log(LOGGER).tolist()), "log_propensity"),
        (scalar(propensity=1 / P), "inverse_propensity"),
        (full(action=ACTION + 1), "one_based"),
    ],
)
def test_other_conventions_are_declared_and_never_guessed(table, option):
    assert_clean(table, **{option: True})
    with pytest.raises(fastope.InputError, match="--" + option.replace("_", "-")):
        fastope.evaluate(table)


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_a_converted_log_gives_the_same_report(tmp_path, suffix):
    source = saved(full(), tmp_path / f"log.{suffix}")
    fastope.convert(source, tmp_path / "out.parquet")
    report = fastope.evaluate(tmp_path / "out.parquet")
    assert report.to_dict() == fastope.evaluate(source).to_dict()
    assert ips(report) == pytest.approx(IPS)
