import json
import operator
import os
import socket

import pytest

import fastope
from fastope.cli import main
from fastope.execution.dask import connect
from fastope.execution.fold import fold
from fastope.logs.sources import open_log
from tests.execution.engines import assert_close, require, spoil, write_lists


@pytest.fixture(scope="module")
def client():
    distributed = require("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    cluster = distributed.LocalCluster(n_workers=2, processes=True, **options)
    with cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client


def test_workers_read_the_splits(client, log):
    workers = fold(lambda _: {os.getpid()}, open_log(log), operator.or_, executor=client)
    assert workers <= set(client.run(os.getpid).values())
    assert_close(fastope.evaluate(log, by="day", executor=client), fastope.evaluate(log, by="day"))


def test_workers_run_the_sql(client, log):
    sql = {"where": "day = 2", "derive": {"target": "target / 2"}}
    assert_close(fastope.evaluate(log, executor=client, **sql), fastope.evaluate(log, **sql))


def test_the_command_takes_a_scheduler(client, log, tmp_path, capsys):
    options = ["--scheduler", client.scheduler.address, "--checkpoint", str(tmp_path), "--json"]
    assert main(["evaluate", str(log), *options]) == 0
    assert_close(json.loads(capsys.readouterr().out), fastope.evaluate(log).to_dict())


def test_an_input_error_on_a_worker_reaches_the_user(client, own_log):
    spoil(own_log / "day=1/0.parquet", 555)
    spoil(own_log / "day=2/001.parquet", 1)
    with pytest.raises(fastope.InputError, match=r"/0\.parquet, row 555"):
        fastope.evaluate(own_log, executor=client)


def test_a_killed_worker_changes_nothing(client, log, tmp_path):
    def run(marker):
        def target(batch):
            if batch.num_rows < 50_000 and not marker.exists():
                marker.touch()
                os._exit(1)
            return batch["target"]

        return fastope.evaluate(log, target={"target": target}, executor=client).to_dict()

    (tmp_path / "spared").touch()
    assert run(tmp_path / "spared") == run(tmp_path / "killed")
    assert (tmp_path / "killed").exists()


def test_a_scheduler_that_does_not_answer():
    require("distributed")
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(fastope.InputError, match="No Dask scheduler"), connect(address, 0.2):
            pass


def test_workers_read_ranked_lists(client, tmp_path):
    expected = fastope.evaluate(write_lists(tmp_path), slate="cascade", slots=3)
    assert_close(fastope.evaluate(tmp_path, slate="cascade", executor=client), expected)
