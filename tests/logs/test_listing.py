import os
import shutil

import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
import pytest

from fastope import InputError
from fastope.logs.batch import Kind, Request
from fastope.logs.files.copies import shared_files
from fastope.logs.files.uris import public_name
from fastope.logs.sources import open_log
from tests.logs.reading import batches_of, counting, numbers, rows_in, values_of


def write(path, start, stop=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(counting(start, start + 1 if stop is None else stop), path)
    return path


def identities(source):
    splits = list(open_log(source).splits())
    for split in splits:
        list(split.batches(numbers("x")))
    return [file for split in splits for file in split.files()]


@pytest.fixture
def folder(tmp_path):
    """As Spark, Hive and Athena leave one."""
    write(tmp_path / "day=1/part-0.snappy.parquet", 0)
    write(tmp_path / "day=1/part-1.snappy.parquet", 0, 0)
    write(tmp_path / "day=2/000000_0", 1)
    write(tmp_path / "day=a%2Fb%20c/x.parquet", 2)
    write(tmp_path / "day=b/hour=3/x.parquet", 3)
    write(tmp_path / "day=__HIVE_DEFAULT_PARTITION__/x.parquet", 4)
    write(tmp_path / "_temporary/0/part-0.parquet", 99)
    (tmp_path / "day=2/000001_0").touch()
    for name in ["_SUCCESS", "day=1/.part-0.crc", "day=1_$folder$", "README.md", "_metadata"]:
        (tmp_path / name).write_text("not a log")
    return tmp_path


def test_a_folder_gives_its_data_files_and_their_partitions(folder):
    found = values_of(folder, Request({"x": Kind.NUMBER, "Day": Kind.ID}))
    assert dict(zip(found["x"], found["Day"], strict=True)) == {
        0: "1",
        1: "2",
        2: "a/b c",
        3: "b",
        4: None,
    }


def test_partitions_are_untyped_and_yield_to_the_file(tmp_path):
    path = write(tmp_path / "x=9/day=007/a.parquet", 5)
    (batch,) = batches_of(path, Request({}, everything=True))
    assert batch.untyped == {"day"}
    assert {name: column.to_pylist() for name, column in batch.columns.items()} == {
        "x": [5],
        "day": ["007"],
    }


def test_text_files_have_partitions_too(tmp_path):
    (tmp_path / "day=1").mkdir()
    (tmp_path / "day=1/a.csv").write_text("x\n4\n")
    assert values_of(tmp_path, Request({"x": Kind.NUMBER, "day": Kind.ID})) == {
        "x": [4],
        "day": ["1"],
    }


@pytest.mark.parametrize(
    ("pattern", "rows"),
    [
        ("*", [0, 1, 2, 3, 4]),
        ("**", [0, 1, 2, 3, 4]),
        ("**/*.parquet", [0, 2, 3, 4]),
        ("day=?", [0, 1, 3]),
        ("day=[12]/*", [0, 1]),
        ("*/x.parquet", [2, 4]),
        ("_temporary", [99]),
    ],
)
def test_patterns(folder, pattern, rows, monkeypatch):
    assert sorted(rows_in(folder / pattern)) == rows
    monkeypatch.chdir(folder)
    assert sorted(rows_in(pattern)) == rows


def test_a_name_with_brackets_is_taken_as_it_stands(tmp_path):
    write(tmp_path / "a1.parquet", 1)
    assert rows_in(write(tmp_path / "a[1].parquet", 2)).tolist() == [2]


def test_a_file_reached_in_many_ways_is_read_once(tmp_path):
    path = write(tmp_path / "logs/a.parquet", 7)
    (tmp_path / "logs/link.parquet").symlink_to(path)
    (tmp_path / "logs/up").symlink_to(tmp_path / "logs")
    ways = [path, tmp_path, tmp_path / "*/*.parquet", f"{tmp_path}/logs/../logs", path.as_uri()]
    assert rows_in(ways).tolist() == [7]


def test_paths_keep_their_order_from_any_iterable(tmp_path):
    paths = [write(tmp_path / f"{name}.parquet", row) for row, name in enumerate("cab")]
    assert rows_in(iter(paths)).tolist() == [0, 1, 2]
    assert [file.name for file in open_log(tmp_path).files] == sorted(map(str, paths))


def test_a_given_filesystem(folder):
    subtree = pa.fs.SubTreeFileSystem(str(folder), pa.fs.LocalFileSystem())
    assert rows_in("day=[12]", filesystem=subtree).tolist() == [0, 1]
    with pytest.raises(InputError, match="filesystem must come from"):
        open_log("a", filesystem="s3")


def test_an_fsspec_filesystem(tmp_path):
    memory = pytest.importorskip("fsspec").filesystem("memory")
    pq.write_table(counting(0, 50_000).append_column("p", [[[1]] * 50_000]), tmp_path / "a")
    memory.pipe(f"{tmp_path}/logs/a.parquet", (tmp_path / "a").read_bytes())
    found = values_of(f"{tmp_path}/logs", numbers("x", "p"), filesystem=memory)
    assert found == {"x": list(range(50_000)), "p": [[1]] * 50_000}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("none.parquet", "none.parquet: no such file"),
        ("*.csv", r"No file matches .*\*.csv"),
        ("none/*.csv", "No file matches"),
        ("empty", "holds no log files"),
        ("broken", "broken link"),
    ],
)
def test_refusals(tmp_path, name, message):
    for made in ["empty", "broken"]:
        (tmp_path / made).mkdir(parents=True)
    (tmp_path / "broken/a.parquet").symlink_to(tmp_path / "gone")
    with pytest.raises(InputError, match=message):
        open_log(tmp_path / name)


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("s3://key:se/cr+et@bucket/a", "s3://bucket/a"),
        ("s3://key:12/34@bucket/a", "s3://bucket/a"),
        ("s3://key:secret@bucket/a@b?session_token=t", "s3://bucket/a@b"),
        ("s3://bucket/t=10:00/a@b/part-?.parquet", "s3://bucket/t=10:00/a@b/part-?.parquet"),
        ("s3:/key:secret@bucket/a", "s3://bucket/a"),
        ("hdfs://host:8020/a@b", "hdfs://host:8020/a@b"),
        ("logs/a:b@c", "logs/a:b@c"),
    ],
)
def test_names_hold_no_credentials(given, shown):
    assert public_name(given) == shown


def test_the_same_file_or_a_copy_on_another_mount_is_shared(tmp_path):
    path = write(tmp_path / "here/day=1/a.parquet", 0, 5000)
    shutil.copytree(tmp_path / "here", tmp_path / "there")
    before = identities(path)
    os.utime(path, (1, 1))
    assert shared_files(before, identities(tmp_path / "here")) == [str(path)]
    assert shared_files(before, identities(tmp_path / "there"))


def test_distinct_shards_are_not_shared(tmp_path):
    first = identities(write(tmp_path / "day=1/a.parquet", 0, 5000))
    assert not shared_files(first, identities(write(tmp_path / "day=2/a.parquet", 2, 5002)))
    assert not shared_files(first, identities(write(tmp_path / "day=1/a.parquet", 1, 5001)))
    empty = identities(write(tmp_path / "empty.parquet", 0, 0))
    assert not shared_files(empty, empty)


@pytest.mark.parametrize("rows", [3, 100, 50_000])
def test_a_text_file_that_has_grown_is_shared_and_a_new_one_is_not(tmp_path, rows):
    def written(start, stop):
        (tmp_path / "a.csv").write_text("x\n" + "".join(f"{row}\n" for row in range(start, stop)))
        return identities(tmp_path / "a.csv")

    before = written(0, rows)
    assert shared_files(before, written(0, 2 * rows))
    assert shared_files(written(0, 2 * rows), before)
    assert not shared_files(before, written(rows, 3 * rows))
