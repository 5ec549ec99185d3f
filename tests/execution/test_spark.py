import os
import sys

import pytest

import fastope
from fastope.logs.sources import open_log
from tests.execution.engines import assert_close, events, ips, ips_of, require, spoil, write_lists
from tests.logs.reading import numbers


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    sql = require("pyspark.sql", "java")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        settings = {
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.ui.enabled": "false",
            "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        }
        # Two attempts at each task, as on a cluster.
        with sql.SparkSession.builder.master("local[2,2]").config(map=settings).getOrCreate() as s:
            yield s


def test_a_session_takes_file_splits(spark, log, tmp_path):
    report = fastope.evaluate(log, by="day", executor=spark, checkpoint=tmp_path)
    assert_close(report, fastope.evaluate(log, by="day"))


def test_a_frame_is_a_source_and_so_is_the_folder_that_it_writes(spark, log, tmp_path):
    frame = spark.read.parquet(str(log)).selectExpr("*", "raise_error('unused') AS unused")
    expected = fastope.evaluate(log)
    assert_close(fastope.evaluate(frame), expected)
    frame.drop("unused").write.partitionBy("day").parquet(str(tmp_path / "out"))
    assert_close(fastope.evaluate(tmp_path / "out"), expected)


def test_sql_runs_on_a_frames_partitions(spark, log):
    frame = spark.read.parquet(str(log)).selectExpr("struct(day) AS at", "target AS t", "reward")
    options = {"where": "day = 2", "propensity": 0.5}
    expected = fastope.evaluate(log, derive={"target": "target / 2"}, **options)
    options["where"] = '"at".day = 2'
    assert_close(fastope.evaluate(frame, derive={"target": "t / 2"}, **options), expected)


def test_a_frame_may_have_empty_partitions_and_can_be_read_here(spark):
    frame = spark.createDataFrame(events(3)).repartition(5)
    assert ips(fastope.evaluate(frame)) == ips_of(events(3))
    (split,) = open_log(frame).splits()
    assert sum(batch.rows for batch in split.batches(numbers("reward"))) == 3
    with pytest.raises(fastope.InputError, match="no rows"):
        fastope.evaluate(frame.limit(0))


def test_an_input_error_on_a_worker_reaches_the_user(spark, own_log):
    spoil(own_log / "day=2/001.parquet", 9)
    with pytest.raises(fastope.InputError, match=r"001\.parquet, row 9"):
        fastope.evaluate(own_log, executor=spark)
    frame = spark.read.parquet(str(own_log / "day=2"))
    with pytest.raises(fastope.InputError, match=r"partition \d+ of the Spark frame, row"):
        fastope.evaluate(frame)
    with pytest.raises(fastope.InputError, match="Did you mean 'reward'"):
        fastope.evaluate(frame, reward="rewards")


def test_a_retried_task_counts_once(spark, log, tmp_path):
    marker = str(tmp_path / "failed")

    def target(batch):
        try:
            os.mkdir(marker)
        except FileExistsError:
            return batch["target"]
        raise RuntimeError("a passing fault")

    assert_close(
        fastope.evaluate(log, target={"target": target}, executor=spark), fastope.evaluate(log)
    )
    assert os.path.exists(marker)


def test_ranked_lists_run_as_files_and_as_a_frame(spark, tmp_path):
    expected = fastope.evaluate(write_lists(tmp_path), slate="cascade", slots=3)
    assert_close(fastope.evaluate(tmp_path, slate="cascade", executor=spark), expected)
    frames = [spark.read.parquet(str(tmp_path / f"{slots}.parquet")) for slots in (2, 3)]
    assert_close(fastope.evaluate(frames[0].union(frames[1]), slate="cascade"), expected)
