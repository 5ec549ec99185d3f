"""Dask and Spark on loopback, and the report's sums as a Spark SQL query."""

import math
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bench.peers import ALPHAS, Answers

# Whether Spark SQL sums the terms over rewarded rows alone.
FORMS = {"all rows": False, "rewarded rows": True}


@contextmanager
def dask_client(workers: int) -> Iterator[Any]:
    import dask
    from distributed import Client, LocalCluster

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    allocator = {"MALLOC_MMAP_THRESHOLD_": 2**25, "MALLOC_TRIM_THRESHOLD_": 2**26}  # as in the docs
    key = "distributed.nanny.pre-spawn-environ"
    with dask.config.set({key: dask.config.get(key) | allocator}):
        cluster = LocalCluster(n_workers=workers, threads_per_worker=1, **loopback)
    with cluster, Client(cluster) as client:
        yield client


def empty_tasks(client: Any, result: bytes, count: int) -> None:
    for future in [client.submit(bytes, result, pure=False) for _ in range(count)]:
        future.result()


@contextmanager
def spark_session(cores: int) -> Iterator[Any]:
    from pyspark.sql import SparkSession

    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    with tempfile.TemporaryDirectory() as warehouse:
        settings = {
            "spark.driver.host": "127.0.0.1",
            "spark.driver.memory": "2g",
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.log.level": "ERROR",
            "spark.sql.warehouse.dir": warehouse,
        }
        builder = SparkSession.builder.master(f"local[{cores}]").config(map=settings)
        with builder.getOrCreate() as session:
            yield session


def spark_sql(session: Any, path: Path, form: str) -> Answers:
    """The 21 smoothed estimates with their standard errors, and nothing else."""
    frame = session.read.parquet(str(path))
    n = frame.count()
    frame = (frame.where("reward <> 0") if FORMS[form] else frame).selectExpr(
        "target * reward AS x0", f"exp(-{ALPHAS[1]}D * ln(propensity)) AS step"
    )
    for j in range(1, len(ALPHAS)):  # each term comes from the last by one product
        frame = frame.selectExpr("*", f"x{j - 1} * step AS x{j}")
    sums = [text for j in range(len(ALPHAS)) for text in (f"sum(x{j})", f"sum(x{j} * x{j})")]
    totals = frame.selectExpr(*sums).first()
    answers = {}
    for alpha, total, squares in zip(ALPHAS, totals[::2], totals[1::2], strict=True):
        error = math.sqrt((squares - total**2 / n) / (n - 1) / n)
        answers["reward", None, "target", str(alpha)] = total / n
        answers["reward", None, "target", f"{alpha} stderr"] = error
    return answers
