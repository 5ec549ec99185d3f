import gzip
import io
import json
import os
import threading
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastope
from fastope import InputError
from fastope.cli import main
from tests.text.reading import in_blocks

ROWS = {
    "id": ["007", 'a,"b"\né', "NA"],
    "count": [1, -2, None],
    "x": [0.1, -1e-300, 2.0],
    "flag": [True, False, None],
    "p": [[0.25, 0.75], [1.0], None],
    "names": [["a", "b, c"], [], ["007"]],
}


def converted(source, folder, **options):
    fastope.convert(source, folder / "out.parquet", **options)
    return pq.read_table(folder / "out.parquet")


@pytest.mark.parametrize(
    "suffix", ["parquet", "arrow", "csv", "tsv", "jsonl", "csv.gz", "jsonl.zst"]
)
def test_what_is_written_converts_back(tmp_path, suffix):
    batch = pa.record_batch(ROWS)
    assert fastope.convert([batch[:1], batch[1:]], tmp_path / f"log.{suffix}").rows == 3
    assert converted(tmp_path / f"log.{suffix}", tmp_path).equals(pa.table(ROWS))


@pytest.mark.parametrize(
    "column", [{"a": ["x", "=1+1"]}, {"a": [" @x"]}, {"a": ["-1+1"]}, {"=a": [1]}]
)
def test_csv_that_a_spreadsheet_would_run_is_refused(tmp_path, column):
    with pytest.raises(InputError, match="formula"):
        fastope.convert(pa.table(column), tmp_path / "out.csv")
    assert not list(tmp_path.iterdir())


def test_a_failure_keeps_the_earlier_file(tmp_path):
    (tmp_path / "log.csv").write_text("a,b\n1,2\n3\n")
    (tmp_path / "out.parquet").write_text("earlier")
    with pytest.raises(InputError, match="line 3"):
        converted(tmp_path / "log.csv", tmp_path)
    assert (tmp_path / "out.parquet").read_text() == "earlier"


def test_files_of_different_types_and_columns_are_widened(tmp_path):
    (tmp_path / "logs/day=01").mkdir(parents=True)
    (tmp_path / "logs/day=01/a.csv").write_text("id,r,p,empty\n7,1,[1],\n")
    (tmp_path / "logs/day=01/b.jsonl").write_text(
        '{"r": 0.5, "id": "007", "p": [0.5], "empty": 2, "x": 1}'
    )
    assert converted(tmp_path / "logs", tmp_path).to_pydict() == {
        "id": ["7", "007"],
        "r": [1, 0.5],
        "p": [[1], [0.5]],
        "empty": [None, 2],
        "day": ["01", "01"],
        "x": [None, 1],
    }


LATE = {
    "a fraction": (1, 0.5, 1.0),
    "a word": (1.25, "none", "1.25"),
    "a leading zero": (7, "007", "7"),
    "a long id": (7, 2**55 + 1, 7),
    "a first value": (None, 3, None),
    "a fraction in a list": ([1], [0.5], [1.0]),
    "nothing new": (0.5, 2, 0.5),
}


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "csv.gz"])
@pytest.mark.parametrize("case", LATE)
def test_a_type_that_shows_late_holds_for_all_rows(tmp_path, suffix, case):
    early, late, widened = LATE[case]
    values, source = [early] * 9000 + [late, early], tmp_path / f"log.{suffix}"
    if suffix == "jsonl":
        rows = ({"n": n} | ({"x": x} if x else {}) for n, x in enumerate(values))
        lines = list(map(json.dumps, rows))
    else:
        lines = ["n,x", *(f"{n},{x or ''}" for n, x in enumerate(values))]
    with pa.output_stream(source) as stream:
        stream.write("\n".join(lines).encode())
    files = set()
    for threads in (1, 3):
        with in_blocks(2**15):
            table = converted(source, tmp_path, threads=threads)
        assert table.to_pydict() == {
            "n": list(range(9002)),
            "x": [widened] * 9000 + [late, widened],
        }
        files.add((tmp_path / "out.parquet").read_bytes())
    assert len(files) == 1


@pytest.mark.parametrize("name", ["a.tab", "a.arrows", "a.csv.gzip", "a.JSON.ZSTD", "a.parquet.gz"])
def test_every_suffix_is_written_as_it_is_read(name, tmp_path):
    fastope.convert({"x": [1, 2], "y": [3, 4]}, tmp_path / name)
    assert converted(tmp_path / name, tmp_path).to_pydict() == {"x": [1, 2], "y": [3, 4]}


@pytest.mark.parametrize("name", ["a.vw", "a.dsjson", "a.gz"])
def test_a_suffix_that_could_not_be_read_back_is_refused(name, tmp_path):
    with pytest.raises(InputError, match="Cannot write"):
        fastope.convert({"x": [1]}, tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_a_pipe_gets_a_type_that_shows_late(tmp_path, monkeypatch):
    text = b"n,x\n" + b"1,7\n" * 50_000 + b"2,007\n"
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(text))))
    assert converted("-", tmp_path)["x"].to_pylist() == ["7"] * 50_000 + ["007"]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_compressed_pipe_is_known_by_its_text(tmp_path):
    os.mkfifo(pipe := tmp_path / "log.gz")
    text = gzip.compress(b'{"x": 7}\n' * 50_000 + b'{"x": "007"}\n')
    threading.Thread(target=pipe.write_bytes, args=[text], daemon=True).start()
    assert converted(pipe, tmp_path)["x"].to_pylist() == ["7"] * 50_000 + ["007"]


@pytest.mark.parametrize("failing", [0, 1, 2])
def test_a_failure_of_the_writing_thread_leaves_no_file(tmp_path, failing):
    outcomes = [OSError("disk full") if k == failing else None for k in range(3)]
    batches = [pa.record_batch({"a": np.zeros(2**18)})] * 3
    with (
        patch.object(pq.ParquetWriter, "write_table", side_effect=outcomes),
        pytest.raises(InputError, match="disk full"),
    ):
        fastope.convert(batches, tmp_path / "out.parquet", threads=2)
    assert not list(tmp_path.iterdir())


def test_only_columns_that_repeat_get_a_dictionary(tmp_path):
    distinct = np.arange(1000) / 7
    columns = [distinct, distinct // 9]
    columns += [list(values.reshape(-1, 1)) for values in columns]
    columns.append([{"x": x, "y": 1} for x in distinct])
    batch = pa.record_batch(columns, list("abcde"))
    fastope.convert([batch[:1], batch[1:]], tmp_path / "out.parquet")
    group = pq.read_metadata(tmp_path / "out.parquet").row_group(0)
    assert [group.column(k).has_dictionary_page for k in range(6)] == [False, True] * 3


def test_digits_that_a_float_would_lose_are_refused(tmp_path):
    with pytest.raises(InputError, match="without loss"):
        converted([pa.table({"a": [2**60 + 1]}), pa.table({"a": [0.5]})], tmp_path)


def test_a_source_is_never_overwritten(tmp_path):
    source = tmp_path / "log.parquet"
    pq.write_table(pa.table(ROWS), source)
    (tmp_path / "link.parquet").symlink_to(source)
    before = source.read_bytes()
    for given, out in [(source, source), (tmp_path / "lo*", tmp_path / "link.parquet")]:
        with pytest.raises(InputError, match="is a source"):
            fastope.convert(given, out)
    with pytest.raises(InputError, match="part of that log"):
        fastope.convert(tmp_path, tmp_path / "all.parquet")
    assert source.read_bytes() == before


def test_the_command_says_what_it_left_out(tmp_path, capsys):
    (tmp_path / "log.vw").write_text("0:-1:0.5 | a\n| b\n\n| a\n| b\n")
    assert main(["convert", str(tmp_path / "log.vw"), "--out", str(tmp_path / "out")]) == 0
    assert "Left out 1 examples without a label" in capsys.readouterr().out
    assert pq.read_table(tmp_path / "out")["cost"].to_pylist() == [-1]


def test_a_converted_log_keeps_its_sampling_weights(tmp_path):
    lines = [{"_label_cost": -k, "_label_probability": 0.5, "pdrop": 0.75 * k} for k in (0, 1)]
    (tmp_path / "log.dsjson").write_text("\n".join(map(json.dumps, lines)))
    converted(tmp_path / "log.dsjson", tmp_path)
    report = fastope.evaluate(tmp_path / "out.parquet", target_uniform=2).to_dict()
    assert report["logging"]["value"] == pytest.approx(-0.8)


@pytest.mark.parametrize("suffix", ["parquet", "arrow", "csv"])
def test_polars_categories_are_written(tmp_path, suffix):
    pl = pytest.importorskip("polars")
    names, out = ["a", "b", None], tmp_path / f"out.{suffix}"
    frame = pl.DataFrame({"name": pl.Series(names, dtype=pl.Categorical), "x": [1, 2, 3]})
    fastope.convert(frame.with_columns(listed=pl.concat_list("name"), text=pl.lit("a")), out)
    read = {"parquet": pl.read_parquet, "arrow": pl.read_ipc, "csv": pl.read_csv}[suffix]
    assert read(out)["name"].to_list() == names


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_one_late_cell_widens_a_column_on_any_number_of_threads(tmp_path, suffix, threads):
    whole, ids = [*range(300), 0.5], [*map(str, range(150)), "007", *map(str, range(150))]
    if suffix == "csv":
        lines = ["x,id", *(f"{x},{key}" for x, key in zip(whole, ids, strict=True))]
    else:
        lines = [json.dumps({"x": x, "id": key}) for x, key in zip(whole, ids, strict=True)]
    (tmp_path / f"log.{suffix}").write_text("\n".join(lines))
    with in_blocks(200):
        table = converted(tmp_path / f"log.{suffix}", tmp_path, threads=threads)
    assert table.equals(pa.table({"x": whole, "id": ids}))


def test_a_predictions_file_is_refused_beside_piped_parquet(tmp_path, monkeypatch):
    pq.write_table(pa.table(ROWS), tmp_path / "log.parquet")
    (tmp_path / "predictions").write_text("1\n1\n1\n")
    piped = io.BufferedReader(io.BytesIO((tmp_path / "log.parquet").read_bytes()))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(piped))
    with pytest.raises(InputError, match="goes with --format vw or dsjson, not parquet"):
        converted("-", tmp_path, predictions=tmp_path / "predictions")
