"""Parquet and Arrow IPC files."""

import io
import os
import pickle
import sys
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fastope import InputError
from fastope.logs.batch import Kind, Request
from fastope.logs.columnar import parquet
from fastope.logs.sources import open_log
from tests.logs.reading import batches_of, counting, numbers, rows_in, values_of

ROWS = 1_200_000


def as_bytes(table, form, piece_rows=None, **options):
    sink = io.BytesIO()
    if form == "parquet":
        pq.write_table(table, sink, row_group_size=piece_rows, **options)
    else:
        new = pa.ipc.new_file if form == "arrow" else pa.ipc.new_stream
        with new(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
            writer.write_table(table, piece_rows)
    return sink.getvalue()


def write(path, table, form="parquet", piece_rows=None, **options):
    path.write_bytes(as_bytes(table, form, piece_rows, **options))
    return path


def lists(rows, width):
    offsets = np.arange(rows + 1, dtype=np.int32) * width
    return pa.ListArray.from_arrays(offsets, np.zeros(rows * width, np.float32))


forms = pytest.mark.parametrize("form", ["parquet", "arrow", "stream"])


@forms
@pytest.mark.parametrize("piece_rows", [3000, ROWS])
def test_rows_come_in_order_in_full_batches_and_are_located(tmp_path, form, piece_rows):
    path = write(tmp_path / "log", counting(0, ROWS), form, piece_rows)
    batches = batches_of(path, numbers("x"), threads=3)
    assert np.array_equal(np.concatenate([b.columns["x"] for b in batches]), np.arange(ROWS))
    assert len(batches) < 30
    for batch in batches:
        row = batch.rows // 2
        assert batch.locate(row) == f"{path}, row {batch.columns['x'][row].as_py() + 1:.0f}"


@pytest.mark.parametrize("form", ["parquet", "arrow"])
def test_splits_are_numbered_picklable_and_name_each_file_once(tmp_path, form):
    splits = list(open_log(write(tmp_path / "log", counting(0, ROWS), form, 50_000)).splits())
    copies = [pickle.loads(pickle.dumps(split)) for split in splits]
    assert [split.index for split in copies] == list(range(len(splits))) != [0]
    assert sum(batch.rows for split in copies for batch in split.batches(numbers("x"))) == ROWS
    assert sum(len(split.files()) for split in copies) == 1


def test_a_footer_is_parsed_once(tmp_path, monkeypatch):
    path = write(tmp_path / "log.parquet", counting(0, ROWS), piece_rows=50_000)
    given, reader = [], parquet._open
    monkeypatch.setattr(parquet, "_open", lambda *a: given.append((*a, None)[2]) or reader(*a))
    rows_in(path)
    assert sum(metadata is None for metadata in given) == 1 < len(given) - 1


def test_small_files_share_batches_whatever_their_types_and_order(tmp_path):
    for i in range(200):
        table = counting(10 * i, 10 * i + 10).add_column(i // 150, "other", [list("abcdefghij")])
        kind = pa.int32() if 50 <= i < 70 else pa.float64()
        table = table.set_column(1 - i // 150, "x", table["x"].cast(kind))
        write(tmp_path / f"{i:03}", table, "arrow" if i == 100 else "parquet", 4)
    batches = batches_of(tmp_path, numbers("x"))
    assert [x for batch in batches for x in batch.columns["x"].to_pylist()] == list(range(2000))
    assert len(batches) < 20
    for batch in batches:
        for row, x in enumerate(map(int, batch.columns["x"].to_pylist())):
            assert batch.locate(row) == f"{tmp_path}/{x // 10:03}, row {x % 10 + 1}"


@forms
@pytest.mark.parametrize("rows", [10, 300_000])
def test_rows_are_counted_when_only_a_partition_is_asked_for(tmp_path, form, rows):
    (tmp_path / "day=1").mkdir()
    write(tmp_path / "day=1/log", counting(0, rows), form)
    assert values_of(tmp_path, Request({"day": Kind.ID})) == {"day": ["1"] * rows}


@pytest.mark.parametrize(
    "options", [{}, {"compression": "zstd", "write_page_index": True}, {"data_page_version": "2.0"}]
)
def test_many_small_files_keep_their_rows(tmp_path, options):
    rows = np.arange(3240)
    ragged = [[row] * (row % 3) for row in rows]
    table = pa.table({"id": rows.astype(str), "x": rows * 1.0, "unused": rows << 50, "p": ragged})
    for i in range(80):
        write(tmp_path / f"{i:02}", table.slice(i * (i + 1) // 2, i + 1), "parquet", 3, **options)
    request = Request({"id": Kind.ID, "x": Kind.NUMBER, "p": Kind.NUMBER})
    assert values_of(tmp_path, request) == table.drop_columns("unused").to_pydict()
    assert batches_of(tmp_path, request)[0].locate(4) == f"{tmp_path}/02, row 2"


def test_a_damaged_file_among_many_is_named_or_leaves_the_others_intact(tmp_path):
    for i in range(80):
        write(tmp_path / f"{i:02}.parquet", counting(5 * i, 5 * i + 5))
    clean, rng, refusals = (tmp_path / "01.parquet").read_bytes(), np.random.default_rng(0), []
    for _ in range(300):
        data = bytearray(clean)
        data[rng.integers(len(data))] = rng.integers(256)
        (tmp_path / "01.parquet").write_bytes(data)
        try:
            found = values_of(tmp_path, numbers("x"))["x"]
        except InputError as error:
            refusals.append(str(error))
        else:
            assert found[:5] + found[-390:] == [*range(5), *range(10, 400)]
    assert refusals
    assert all("01.parquet" in message for message in refusals)


def test_a_page_with_too_many_values_shifts_no_other_file(tmp_path):
    for i in range(80):
        write(tmp_path / f"{i:02}.parquet", counting(5 * i, 5 * i + 5), compression="none")
    longer = as_bytes(pa.table({"x": [5.0, 6, 7, 8, 9, 9]}), "parquet", compression="none")
    clean = (tmp_path / "01.parquet").read_bytes()
    footer = int.from_bytes(clean[-8:-4], "little") + 8
    pages = longer[: len(clean) - footer]
    (tmp_path / "01.parquet").write_bytes(pages + clean[-footer:])
    assert rows_in(tmp_path).tolist() == list(range(400))


def test_empty_row_groups_add_nothing(tmp_path):
    with pq.ParquetWriter(tmp_path / "a.parquet", counting(0, 0).schema) as writer:
        for start, stop in [(0, 0), (0, 400_000), (0, 0), (400_000, 800_000), (0, 0)]:
            writer.write_table(counting(start, stop))
    assert np.array_equal(rows_in(tmp_path), np.arange(800_000))


@forms
def test_batches_of_long_lists_are_bounded_by_values(tmp_path, form):
    path = write(tmp_path / "log", pa.table({"p": lists(5000, 1000)}), form)
    rows = [batch.rows for batch in batches_of(path, numbers("p"))]
    assert sum(rows) == 5000
    assert max(rows) * 1000 <= 2**20


def test_lists_past_the_limit_are_refused_from_the_footer(tmp_path):
    with pytest.raises(InputError, match="The limit is 100,000 entries"):
        batches_of(write(tmp_path / "log", pa.table({"p": lists(2, 200_000)})), numbers("p"))


def test_a_small_file_of_many_rows_is_not_decoded_at_once(tmp_path):
    path = write(tmp_path / "a.parquet", pa.table({"x": np.zeros(10**6)}))
    assert max(batch.rows for batch in batches_of(path, numbers("x", batch_rows=5000))) == 5000


@forms
def test_an_index_is_read_only_beside_a_list(tmp_path, form):
    table = pa.table({"action": [0], "x": [1.0], "p": lists(1, 2), "q_0": [1], "q_1": [0]})
    path, index = write(tmp_path / "log", table, form), frozenset({"action"})
    for column, is_read in [("x", False), ("p", True), ("q", True)]:
        request = numbers("action", column, optional=index, indexes=index)
        assert ("action" in values_of(path, request)) == is_read


@pytest.mark.parametrize("rows", [40, 40_000])
def test_text_and_dictionaries_that_differ_between_row_groups(tmp_path, rows):
    words = [f"w{row * 4 // rows}" for row in range(rows)]
    coded = pa.array(words).dictionary_encode()
    nested = pa.ListArray.from_arrays(np.arange(rows + 1, dtype=np.int32), coded)
    table = pa.table({"a.b": words, "a": [{"b": 1, "c": 2}] * rows, "coded": coded, "in": nested})
    path = write(tmp_path / "a.parquet", table, piece_rows=rows // 4)
    found = values_of(path, Request(dict.fromkeys(["a.b", "coded", "in"], Kind.ID)))
    assert found == {"a.b": words, "coded": words, "in": [[word] for word in words]}


@pytest.mark.parametrize("suffix", ["gz", "bz2", "zst", "lz4"])
def test_compressed_text(tmp_path, suffix):
    with pa.output_stream(tmp_path / f"a.csv.{suffix}") as stream:
        stream.write(b"x\n1\n2\n")
    assert rows_in(tmp_path).tolist() == [1, 2]


def test_compressed_pages(tmp_path):
    write(tmp_path / "a.parquet.gzip", counting(0, 2), compression="gzip")
    write(tmp_path / "b.feather", counting(2, 4), "arrow", compression="zstd")
    assert rows_in(tmp_path).tolist() == [0, 1, 2, 3]


def test_the_format_option_overrides_the_suffix(tmp_path):
    path = write(tmp_path / "a.csv", counting(0, 2))
    assert rows_in(path, format="parquet").tolist() == [0, 1]
    with pytest.raises(InputError, match="Did you mean 'parquet'"):
        open_log(path, format="parquett")


@pytest.mark.parametrize("form", ["parquet", "arrow", "stream", "csv"])
def test_standard_input(monkeypatch, form):
    data = b"x\n0\n1\n2\n" if form == "csv" else as_bytes(counting(0, 3), form)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    log = open_log("-")
    assert not log.repeatable
    (batch,) = batches_of(log, numbers("x"))
    assert batch.columns["x"].to_pylist() == [0, 1, 2]
    assert batch.locate(1).startswith("standard input, ")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_named_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=write, args=(tmp_path / "pipe", counting(0, 3), "stream")).start()
    assert rows_in(tmp_path / "pipe").tolist() == [0, 1, 2]


@forms
@pytest.mark.parametrize("rows", [100, 200_000])
def test_a_truncated_file_is_refused(tmp_path, form, rows):
    path = tmp_path / "log"
    path.write_bytes(as_bytes(counting(0, rows), form)[:-300])
    with pytest.raises(InputError, match=f"Cannot read {path}.*truncated"):
        rows_in(path)


@pytest.mark.parametrize("rows", [1000, 200_000])
def test_a_flipped_bit_fails_its_page_checksum(tmp_path, rows):
    options = {"write_page_checksum": True, "compression": "none", "use_dictionary": False}
    data = bytearray(as_bytes(counting(0, rows), "parquet", **options))
    data[4000] ^= 1
    (tmp_path / "a.parquet").write_bytes(data)
    with pytest.raises(InputError, match=r"a\.parquet.*checksum"):
        rows_in(tmp_path)


def test_a_damaged_histogram_in_the_footer_is_refused(tmp_path):
    data = as_bytes(pa.table({"p": lists(3, 2)}), "parquet")
    definition_levels = bytes([0x46, 0, 0, 0, 12])  # a list of four counts, of which the last is 6
    if definition_levels not in data:
        pytest.skip("this PyArrow writes no histogram")
    (tmp_path / "a.parquet").write_bytes(
        data.replace(definition_levels, bytes([0x36, 0, 0, 128, 1]))
    )
    with pytest.raises(InputError, match="histogram"):
        batches_of(tmp_path, numbers("p"))


@pytest.mark.parametrize("rows", [10, 300_000])
def test_text_that_is_not_utf8_is_refused(tmp_path, rows):
    write(tmp_path / "a.parquet", pa.table({"id": ["fine"]}))
    write(tmp_path / "b.parquet", pa.table({"id": pa.array([b"\xff"] * rows).view(pa.string())}))
    with pytest.raises(InputError, match=r"b\.parquet.*UTF8"):
        batches_of(tmp_path, Request({"id": Kind.ID}))


def test_a_file_of_no_known_format_is_named(tmp_path):
    (tmp_path / "a.orc").write_bytes(b"ORC\0\1\2")
    with pytest.raises(InputError, match=r"Cannot tell the format of .*a\.orc"):
        rows_in(tmp_path)


@forms
def test_damaged_bytes_give_rows_or_an_input_error(tmp_path, form):
    table = counting(0, 20).append_column("p", lists(20, 2))
    clean, rng, refused = as_bytes(table, form, 8), np.random.default_rng(0), 0
    for _ in range(300):
        data = np.frombuffer(clean, np.uint8).copy()
        data[rng.integers(8, len(data), size=2)] = rng.integers(256, size=2)
        (tmp_path / "log").write_bytes(data.tobytes())
        try:
            for batch in batches_of(tmp_path, numbers("x", "p")):
                assert [len(column) for column in batch.columns.values()] == [batch.rows] * 2
        except InputError:
            refused += 1
    assert refused > 30


@forms
def test_a_file_declares_its_own_default_columns(tmp_path, form):
    declaring = counting(0, 1).append_column("w", [[2.0]])
    declaring = declaring.replace_schema_metadata({"fastope.defaults": '{"weight": "w"}'})
    paths = [write(tmp_path / "a", declaring, form), write(tmp_path / "b", counting(1, 2), form)]
    assert open_log(paths).defaults == {"weight": "w"}
    with pytest.raises(InputError, match="weights in 'w', which would go unused"):
        rows_in(paths[::-1])


def test_defaults_come_from_every_text_format_in_a_log(tmp_path):
    write(tmp_path / "a.parquet", counting(0, 1))
    with pa.output_stream(tmp_path / "b.2027-01-01.dsjson.gz") as stream:
        stream.write(b'{"_label_cost":0,"_label_probability":1,"_labelIndex":0,"a":[1],"p":[1]}\n')
    assert "weight" in open_log(tmp_path).defaults
