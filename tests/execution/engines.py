"""What the tests of the fold share: a log, and engines that CI may not skip."""

import importlib
import math
import os
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastope

# In bytes: a small log then has many splits.
SMALL_SPLITS = range(2**19, 2**20)


def require(module, program=None):
    if os.environ.get("FASTOPE_REQUIRE_ENGINES") == "1":
        return importlib.import_module(module)
    if program and not shutil.which(program):
        pytest.skip(f"needs {program}")
    return pytest.importorskip(module)


def events(rows, seed=0):
    rng = np.random.default_rng(seed)
    propensity = rng.uniform(0.05, 1, rows)
    reward = (rng.random(rows) < 0.2).astype(float)
    return pa.table({"reward": reward, "propensity": propensity, "target": rng.random(rows)})


def write_log(folder, files=40, rows=3000, large=600_000):
    """Small files in two partitions, after one that is cut into several splits."""
    for day in (1, 2):
        (folder / f"day={day}").mkdir(parents=True)
    pq.write_table(events(large, 10**6), folder / "day=1/0.parquet", row_group_size=50_000)
    for number in range(1, files):
        pq.write_table(events(rows, number), folder / f"day={1 + number % 2}/{number:03}.parquet")
    return folder


def spoil(path, row):
    table = pq.ParquetFile(path).read()
    propensity = table["propensity"].to_numpy().copy()
    propensity[row - 1] = -1
    pq.write_table(table.set_column(1, "propensity", [propensity]), path, row_group_size=50_000)


def ips_of(table):
    reward, propensity, target = (table[n].to_numpy() for n in ("reward", "propensity", "target"))
    return pytest.approx(np.mean(reward * target / propensity), rel=1e-10)


def ips(report):
    return report.to_dict()["targets"]["target"]["estimates"]["ips"]["value"]


def assert_close(found, expected, where="report"):
    if hasattr(expected, "to_dict"):
        found, expected = found.to_dict(), expected.to_dict()
    if isinstance(expected, list):
        found, expected = dict(enumerate(found)), dict(enumerate(expected))
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), where
        for key in expected:
            assert_close(found[key], expected[key], f"{where}.{key}")
    elif isinstance(expected, float):
        assert math.isclose(found, expected, rel_tol=1e-10, abs_tol=1e-13), where
    else:
        assert found == expected, where


def write_lists(folder):
    """The longest lists are in the last file, which makes the pass start again."""
    for slots in (2, 3):
        fastope.simulate(40_000, folder / f"{slots}.parquet", slate="cascade", slots=slots)
    return folder
