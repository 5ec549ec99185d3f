"""Reading text through the public calls, whole or in tiny blocks."""

import re
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import pyarrow.parquet as pq
import pytest

import fastope

SHARED = Path(__file__).parents[3] / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the sample logs are absent")
# Every row has the weight 1, so that any column of numbers can be the reward.
UNWEIGHTED = {"propensity": "p", "target": "p", "range": (-1e9, 1e9), "estimator": ["ips"]}


@contextmanager
def saved(text, predictions=None):
    """The log's path, and the options that go with it."""
    with tempfile.TemporaryDirectory() as folder:
        for name, content in {"log": text, "predictions": predictions or ""}.items():
            Path(folder, name).write_bytes(content if type(content) is bytes else content.encode())
        options = {} if predictions is None else {"predictions": Path(folder, "predictions")}
        yield Path(folder, "log"), options


def table(text, format="csv", predictions=None):
    """The log as `convert` writes it."""
    with saved(text, predictions) as (path, options):
        fastope.convert(path, path.with_name("out.parquet"), format=format, threads=1, **options)
        return pq.read_table(path.with_name("out.parquet"))


def columns(text, format="csv", predictions=None):
    return table(text, format, predictions).to_pydict()


def report(text, format="csv", predictions=None, **options):
    with saved(text, predictions) as (path, more):
        return fastope.evaluate(path, format=format, **options, **more).to_dict()


def ips(text, format="csv", predictions=None, **options):
    (target,) = report(text, format, predictions, **options)["targets"].values()
    return target["estimates"]["ips"]["value"]


def means(text, format="csv", by="id", reward="r", **options):
    """The mean reward for each id."""
    groups = report(text, format, by=by, reward=reward, **UNWEIGHTED | options)["groups"]
    return {group["key"][by]: group["logging"]["value"] for group in groups}


def refused_at(text, format="csv", **options):
    """The place that the refusal names."""
    with pytest.raises(fastope.InputError) as refusal:
        report(text, format, **options)
    return re.search("log, (.*?):", str(refusal.value))[1]


def in_blocks(size=40):
    return patch.multiple("fastope.logs.text.blocks", HEAD_BYTES=16, BLOCK_BYTES=size)
