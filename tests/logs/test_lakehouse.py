"""Tables that keep dead files, as their own libraries write them."""

import base64
import json
import shutil
import struct

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastope
from fastope import InputError


def rows(reward, day, count=10, **more):
    columns = {"reward": [float(reward)] * count, "propensity": [0.5] * count}
    columns |= {"target": [0.5] * count, "user": list(range(count)), "day": [day] * count}
    return pa.table(columns | {name: [value] * count for name, value in more.items()})


def counted(source, **options):
    """The number of rows, and their total reward."""
    report = fastope.evaluate(source, **options).to_dict()
    return report["rows"], round(report["rows"] * report["logging"]["value"])


def write_delta(path, **options):
    deltalake = pytest.importorskip("deltalake")
    deltalake.write_deltalake(path, pa.concat_tables([rows(0, 1), rows(0, 2)]), **options)
    fresh = pa.concat_tables([rows(1, 1), rows(1, 2, 20)])
    deltalake.write_deltalake(path, fresh, mode="overwrite")
    deltalake.DeltaTable(path).delete('"user" < 3')
    return deltalake.DeltaTable(path)


@pytest.fixture(scope="module")
def delta(tmp_path_factory):
    path = tmp_path_factory.mktemp("lake") / "my table"
    write_delta(path, partition_by=["day"])
    return path


def write_iceberg(folder):
    sql = pytest.importorskip("pyiceberg.catalog.sql")
    catalog = sql.SqlCatalog("lake", uri="sqlite:///:memory:", warehouse=folder.as_uri())
    catalog.create_namespace("logs")
    table = catalog.create_table("logs.events", rows(0, 1).schema)
    with table.update_spec() as spec:
        spec.add_identity("day")
    table.append(pa.concat_tables([rows(0, 1), rows(0, 2)]))
    table.overwrite(pa.concat_tables([rows(1, 1), rows(1, 2, 20)]))
    table.delete("user < 3")
    return table, folder / "logs" / "events"


@pytest.fixture(scope="module")
def iceberg(tmp_path_factory):
    return write_iceberg(tmp_path_factory.mktemp("lake"))[1]


@pytest.mark.parametrize(
    ("inside", "live"), [("", 24), ("day=1", 7), ("day=*/*.parquet", 24), ("..", 24)]
)
def test_a_path_in_a_delta_table_gives_its_live_rows(delta, inside, live):
    assert counted(delta / inside) == (live, live)


@pytest.mark.parametrize(("inside", "live"), [("", 24), ("data", 24), ("data/day=2", 17)])
def test_a_path_in_an_iceberg_table_gives_its_live_rows(iceberg, inside, live):
    assert counted(iceberg / inside) == (live, live)


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_partitions_are_columns_and_a_job_can_be_checkpointed(kind, request, tmp_path):
    path = request.getfixturevalue(kind)
    groups = fastope.evaluate(path, by="day", checkpoint=tmp_path).to_dict()["groups"]
    assert [(group["key"], group["rows"]) for group in groups] == [
        ({"day": 1}, 7),
        ({"day": 2}, 17),
    ]
    assert counted(path, where="day > 1") == (17, 17)


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_a_dead_file_is_refused_by_name(kind, request):
    files = sorted(request.getfixturevalue(kind).rglob("*.parquet"))  # as a shell would list them
    with pytest.raises(InputError, match="is no live file of the"):
        fastope.evaluate(files)


def test_a_link_into_a_table_gives_its_live_rows(delta, tmp_path):
    (tmp_path / "latest").symlink_to(delta / "day=2")
    assert counted(tmp_path / "latest", by="day") == (17, 17)


def test_a_missing_live_file_is_an_error(tmp_path):
    table = write_delta(tmp_path, partition_by=["day"])
    shutil.rmtree(tmp_path / "day=1")
    with pytest.raises(InputError, match=r"day=1.* which is missing"):
        fastope.evaluate(tmp_path)
    table.delete()
    with pytest.raises(InputError, match="no rows"):
        fastope.evaluate(tmp_path)


def test_a_column_that_was_added_is_null_in_older_files(tmp_path):
    deltalake = pytest.importorskip("deltalake")
    deltalake.write_deltalake(tmp_path, rows(0, 1))
    deltalake.write_deltalake(tmp_path, rows(1, 2, 4, model=7), mode="append", schema_mode="merge")
    assert counted(tmp_path, where="model > 5") == (4, 4)
    assert counted(deltalake.DeltaTable(tmp_path, version=0)) == (10, 0)


def test_a_delta_table_with_mapped_columns(tmp_path):
    write_delta(tmp_path, configuration={"delta.columnMapping.mode": "name"})
    assert counted(tmp_path) == (24, 24)


def test_rows_in_a_deletion_vector_are_left_out(tmp_path):
    """The library reads these but does not write them, so this follows Delta's protocol."""
    deltalake = pytest.importorskip("deltalake")
    log = pa.concat_tables([rows(0, 1, 2), rows(1, 1, 5)]).combine_chunks()  # in this order
    deltalake.write_deltalake(tmp_path, log, configuration={"delta.enableDeletionVectors": "true"})
    assert counted(tmp_path / "*.parquet") == (7, 5)
    (first,) = (tmp_path / "_delta_log").glob("*.json")
    (add,) = (a["add"] for a in map(json.loads, first.read_text().splitlines()) if "add" in a)
    bitmap = struct.pack("<IQIIIHHIHH", 1681511377, 1, 0, 12346, 1, 0, 1, 16, 0, 1)  # rows 0 and 1
    signs = str.maketrans("!#$%&()*+-;<=>?@^_`{|}~", ".-:+=^!/*?&<>()[]{}@%$#")
    z85 = base64.b85encode(bitmap).decode().swapcase().translate(signs)
    vector = {"storageType": "i", "pathOrInlineDv": z85, "sizeInBytes": 36, "cardinality": 2}
    actions = [
        {"remove": {"path": add["path"], "dataChange": True}},
        {"add": add | {"deletionVector": vector}},
    ]
    first.with_name(f"{1:020}.json").write_text("\n".join(map(json.dumps, actions)))
    assert counted(tmp_path) == (5, 5)
    with pytest.raises(InputError, match="Name the table's folder and nothing else"):
        fastope.evaluate(tmp_path / "*.parquet")


def test_an_iceberg_table_whose_columns_swapped_names(tmp_path):
    table, path = write_iceberg(tmp_path)
    for old, new in [("reward", "spare"), ("target", "reward"), ("spare", "target")]:
        with table.update_schema() as schema:
            schema.rename_column(old, new)
    assert counted(path) == counted(table) == (24, 12)
    with pytest.raises(InputError, match="--where"):
        fastope.evaluate(path / "data")


def test_an_iceberg_table_with_two_last_versions_is_refused(tmp_path):
    _, path = write_iceberg(tmp_path)
    last = max((path / "metadata").glob("*.metadata.json"))
    shutil.copy(last, last.with_name(last.name[:6] + "failed.metadata.json"))
    with pytest.raises(InputError, match="Only its catalogue knows"):
        fastope.evaluate(path)


def test_spark_streaming_output_leaves_out_a_replayed_batch(tmp_path):
    (tmp_path / "_spark_metadata").mkdir()
    (tmp_path / "day=1").mkdir()
    for name, reward in [("expired", 0), ("a", 1), ("lost", 0), ("b", 1)]:
        pq.write_table(rows(reward, 1), tmp_path / f"day=1/part-{name}.parquet")
    for log, name in [("8", "expired"), ("9.compact", "a"), ("10", "b")]:
        action = {"path": f"hdfs://cluster/out/day=1/part-{name}.parquet", "action": "add"}
        (tmp_path / "_spark_metadata" / log).write_text(f"v1\n{json.dumps(action)}")
    assert counted(tmp_path) == counted(tmp_path / "day=1") == (20, 20)


def test_a_path_in_a_hudi_table_is_refused(tmp_path):
    (tmp_path / ".hoodie").mkdir()
    (tmp_path / "day=1").mkdir()
    pq.write_table(rows(1, 1), tmp_path / "day=1/a.parquet")
    for path in (tmp_path, tmp_path / "day=1", tmp_path / "day=1/a.parquet"):
        with pytest.raises(InputError, match="is a Hudi table"):
            fastope.evaluate(path)
