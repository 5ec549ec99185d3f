"""S3, against a moto server on loopback with made-up keys."""

import io
import multiprocessing
import threading
import traceback
import zipfile
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace

import numpy as np
import pyarrow.csv
import pyarrow.fs
import pyarrow.parquet as pq
import pytest

import fastope
from fastope.cli import main
from fastope.execution.checkpoint import STATE_FILE
from fastope.logs.sources import open_log
from tests.execution.engines import assert_close, events, ips, ips_of, require
from tests.logs.reading import numbers

KEY, SECRET = "MADEUPKEY", "made/up+secret"
TABLE = events(150_000)


def stored(table, **options):
    sink = io.BytesIO()
    pq.write_table(table, sink, **options)
    return sink.getvalue()


@pytest.fixture(scope="module")
def server():
    moto, serving = require("moto.server"), require("werkzeug.serving")
    application = moto.DomainDispatcherApplication(moto.create_backend_app)
    state = SimpleNamespace(sent=0, denying=False)

    def counted(environ, respond):
        if state.denying:
            respond("403 Forbidden", [("Content-Type", "application/xml")])
            return [f"<Error><Code>AccessDenied</Code><Message>{KEY}</Message></Error>".encode()]
        body = b"".join(application(environ, respond))
        state.sent += len(body)
        return [body]

    http = serving.make_server("127.0.0.1", 0, counted, threaded=True)
    state.endpoint = f"127.0.0.1:{http.server_port}"
    threading.Thread(target=http.serve_forever).start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("NO_PROXY", "127.0.0.1")
        patch.setenv("no_proxy", "127.0.0.1")
        yield state
    http.shutdown()


@pytest.fixture(scope="module")
def s3(server):
    options = {"endpoint_override": server.endpoint, "scheme": "http", "region": "us-east-1"}
    s3 = pyarrow.fs.S3FileSystem(
        access_key=KEY, secret_key=SECRET, allow_bucket_creation=True, **options
    )
    s3.create_dir("logs")
    text = io.BytesIO()
    pyarrow.csv.write_csv(TABLE[149_000:], text)
    put(s3, "logs/week/day=1/a b.parquet", stored(TABLE[:148_000], row_group_size=40_000))
    put(s3, "logs/week/day=2/000000_0", stored(TABLE[148_000:149_000]))
    put(s3, "logs/week/day=2/c.csv", text.getvalue())
    put(s3, "logs/week/_SUCCESS", b"")
    put(s3, "logs/cut.parquet", stored(TABLE)[:-50])
    return s3


def put(s3, path, data):
    with s3.open_output_stream(path) as stream:
        stream.write(data)


@pytest.fixture
def uri(server, s3):
    options = f"scheme=http&region=us-east-1&endpoint_override={server.endpoint}"
    return lambda path: f"s3://{KEY}:{SECRET}@{path}?{options}"


def assert_no_credential(text):
    assert KEY not in text
    assert "secret" not in text


@pytest.mark.parametrize("path", ["logs/week", "logs/week/", "logs/w*/day=?/*"])
def test_uris_and_filesystems_give_the_local_result(uri, s3, path):
    report = fastope.evaluate(uri(path), by="day")
    assert ips(report) == ips_of(TABLE)
    assert [group["rows"] for group in report.to_dict()["groups"]] == [148_000, 2000]
    assert fastope.evaluate(path, filesystem=s3, by="day").to_dict() == report.to_dict()


def test_other_processes_read_the_store(uri):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert_close(fastope.evaluate(uri("logs/week"), executor=pool), fastope.evaluate(TABLE))


def test_lists_and_text_in_the_store(s3):
    table = fastope.simulate(30_000, full=True, extras=True).to_arrow()
    put(s3, "logs/full.parquet", stored(table, row_group_size=10_000))
    report = fastope.evaluate("logs/full.parquet", filesystem=s3, by="country")
    assert_close(report, fastope.evaluate(table, by="country"))


def test_only_the_needed_columns_are_fetched(server, s3, either):
    wide, rng = TABLE[:40_000], np.random.default_rng(0)
    for number in range(30):
        wide = wide.append_column(f"unused{number}", [rng.random(40_000)])
    put(s3, "logs/wide.parquet", data := stored(wide, row_group_size=10_000))
    server.sent = 0
    assert ips(fastope.evaluate("s3://logs/wide.parquet", filesystem=either)) == ips_of(wide)
    assert server.sent < len(data) / 10


def test_nothing_saved_or_shown_holds_a_credential(uri, s3, tmp_path, capsys):
    options = ["--save", f"{tmp_path}/summary", "--checkpoint", str(tmp_path), "--json"]
    assert main(["evaluate", uri("logs/week"), *options]) == 0
    assert_no_credential("".join(capsys.readouterr()))
    for path in [tmp_path / "summary", tmp_path / STATE_FILE]:
        with zipfile.ZipFile(path) as archive:
            header = archive.read("header.json").decode()
        assert "s3://logs/week/day=2/c.csv" in header
        assert_no_credential(header)
    with pytest.raises(fastope.InputError, match="would count twice"):
        fastope.load(tmp_path / "summary").update("logs/week/day=1", filesystem=s3)


@pytest.fixture(params=["pyarrow", "s3fs"])
def either(request, server, s3):
    if request.param == "pyarrow":
        return s3
    options = {"endpoint_url": f"http://{server.endpoint}", "region_name": "us-east-1"}
    s3fs = require("s3fs")
    return s3fs.S3FileSystem(key=KEY, secret=SECRET, client_kwargs=options)


def test_each_call_sees_the_store_as_it_is_now(either, s3, tmp_path):
    folder = f"logs/{tmp_path.name}"
    put(s3, f"{folder}/a.parquet", stored(events(100, 1)))
    assert fastope.summarize(folder, filesystem=either, checkpoint=tmp_path).rows == 100
    put(s3, f"{folder}/b.parquet", stored(events(50, 2)))
    assert fastope.summarize(folder, filesystem=either, checkpoint=tmp_path).rows == 150
    listed = s3.get_file_info(f"{folder}/a.parquet").mtime_ns
    assert open_log(folder, filesystem=either).files[0].modified == listed
    put(s3, f"{folder}/a.parquet", stored(events(200, 3)))
    assert fastope.summarize(f"{folder}/a.parquet", filesystem=either).rows == 200
    with pytest.raises(fastope.InputError, match=r"a\.parquet, which has changed"):
        fastope.evaluate(folder, filesystem=either, checkpoint=tmp_path)


def test_an_object_replaced_during_a_run_is_refused(either, s3):
    old, new = (
        stored(TABLE.set_column(0, "reward", [np.full(len(TABLE), r)]), compression="none")
        for r in (0.9, 0.1)
    )
    put(s3, "logs/replaced.parquet", old)
    log = open_log("logs/replaced.parquet", filesystem=either)
    batches = log.batches(numbers("reward", batch_rows=50_000))
    next(batches)
    put(s3, "logs/replaced.parquet", new)
    with pytest.raises(fastope.InputError, match="changed while it was being read"):
        list(batches)


@pytest.mark.parametrize(
    ("path", "extra", "message"),
    [
        ("logs/none", "", "s3://logs/none: no such file"),
        ("absent/x", "", "s3://absent/x"),
        ("logs/*.csv", "", r"No file matches s3://logs/\*.csv"),
        ("logs/cut.parquet", "", "Cannot read s3://logs/cut.parquet"),
        ("logs/week", "&token=secret", "Cannot open s3://logs/week"),
    ],
)
def test_no_error_holds_a_credential(uri, path, extra, message):
    with pytest.raises(fastope.InputError, match=message) as raised:
        fastope.evaluate(uri(path) + extra)
    assert_no_credential("".join(traceback.format_exception(raised.value, limit=0)))


def test_a_server_that_echoes_the_key(server, s3, monkeypatch):
    monkeypatch.setattr(server, "denying", True)
    with pytest.raises(fastope.InputError, match="ACCESS_DENIED") as raised:
        fastope.evaluate("logs", filesystem=s3)
    assert_no_credential(str(raised.value))


def test_a_target_table_in_the_store_leaves_no_credential(uri, s3, tmp_path, capsys):
    put(s3, "logs/policy.csv", b"day,probability\n1,0.5\n2,0.25\n")
    options = ["--target-table", uri("logs/policy.csv"), "--save", f"{tmp_path}/summary", "--json"]
    assert main(["evaluate", uri("logs/week"), *options]) == 0
    assert_no_credential("".join(capsys.readouterr()))
    with zipfile.ZipFile(tmp_path / "summary") as archive:
        assert_no_credential(archive.read("header.json").decode())


DAYS = b"day,probability\n1,0.5\n2,0.25\n"


def test_a_target_table_is_found_by_uri_by_filesystem_or_on_this_machine(uri, s3, tmp_path):
    put(s3, "logs/tables/days.csv", DAYS)
    (local := tmp_path / "days.csv").write_bytes(DAYS)
    chances = np.where(np.arange(len(TABLE)) < 148_000, 0.5, 0.25)
    expected = np.mean(TABLE["reward"].to_numpy() * chances / TABLE["propensity"].to_numpy())
    for log, table, filesystem in [
        (uri("logs/week"), local, None),
        (uri("logs/week"), uri("logs/tables/days.csv"), None),
        ("logs/week", "logs/tables/days.csv", s3),
        ("logs/week", "s3://logs/tables/days.csv", s3),
        ("logs/week", local.as_uri(), s3),
    ]:
        report = fastope.evaluate(log, target_table=table, filesystem=filesystem, estimator="ips")
        found = report.to_dict()["targets"]["days"]["estimates"]["ips"]["value"]
        assert found == pytest.approx(expected, rel=1e-12)
    with pytest.raises(fastope.InputError, match=r"days\.csv: no such file"):
        fastope.evaluate("logs/week", target_table="logs/days.csv", filesystem=s3)


@pytest.mark.parametrize("folder", ["days", "days/by-day"])
def test_a_target_table_is_named_without_the_login_or_options_of_its_uri(uri, s3, folder):
    s3.create_dir("days")
    put(s3, "days/by-day/part.csv", DAYS)
    report = fastope.evaluate(uri("logs/week"), target_table=uri(folder), estimator="ips")
    assert list(report.to_dict()["targets"]) == [folder.rpartition("/")[2]]
