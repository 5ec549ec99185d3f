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

# The two ways to get p^-α.
FORMS = {"pow": "pow(p, -{}D)", "exp": "exp(-{}D * log_p)"}


@contextmanager
def dask_client(workers: int) -> Iterator[Any]:
    from distributed import Client, LocalCluster

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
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
    frame = session.read.parquet(str(path)).selectExpr(
        "target * reward AS gain", "propensity AS p", "ln(propensity) AS log_p"
    )
    terms = [f"gain * {FORMS[form].format(alpha)} AS x{j}" for j, alpha in enumerate(ALPHAS)]
    sums = [text for j in range(len(ALPHAS)) for text in (f"sum(x{j})", f"sum(x{j} * x{j})")]
    n, *totals = frame.selectExpr(*terms).selectExpr("count(*)", *sums).first()
    answers = {}
    for alpha, total, squares in zip(ALPHAS, totals[::2], totals[1::2], strict=True):
        error = math.sqrt((squares - total**2 / n) / (n - 1) / n)
        answers["reward", None, "target", str(alpha)] = total / n
        answers["reward", None, "target", f"{alpha} stderr"] = error
    return answers
