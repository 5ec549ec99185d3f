"""Sources that live in the process."""

import subprocess
import sys
import threading

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest

from fastope import InputError
from fastope.logs.batch import Kind, Request
from fastope.logs.sources import open_log
from tests.logs.reading import batches_of, counting, numbers, rows_in, values_of

COLUMNS = {
    "x": [0.5, 1.0, 2.0],
    "p": [[0.5, 0.5], [1.0, 0.0], [0.25, 0.75]],
    'a "b".*': ["u", None, "w"],
}
REQUEST = Request({"x": Kind.NUMBER, "p": Kind.NUMBER, 'a "b".*': Kind.ID})
SOURCES = {
    "table": lambda table: table,
    "chunks": lambda table: pa.concat_tables([table[:1], table[:0], table[1:]]),
    "batch": lambda table: table.to_batches()[0],
    "reader": lambda table: table.to_reader(1),
    "dataset": pa.dataset.dataset,
    "scanner": lambda table: pa.dataset.dataset(table).scanner(),
    "pandas": lambda table: table.to_pandas(),
    "pandas on Arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "pandas index": lambda table: table.to_pandas().set_index("x"),
    "polars": pl.from_arrow,
    "lazy polars": lambda table: pl.from_arrow(table).lazy(),
    "duckdb": duckdb.from_arrow,
    "lists": lambda table: table.to_pydict(),
    "arrays": lambda table: {name: np.array(cells) for name, cells in table.to_pydict().items()},
    "series": lambda table: dict(table.to_pandas().set_axis([7, 5, 3]).items()),
    "frames": lambda table: [table[:1].to_pandas(), table[1:2], pl.from_arrow(table[2:])],
    "generator": lambda table: (batch.to_pydict() for batch in table.to_batches(2)),
}


@pytest.mark.parametrize("name", SOURCES)
def test_every_source_gives_the_same_values(name):
    assert values_of(SOURCES[name](pa.table(COLUMNS)), REQUEST) == COLUMNS


@pytest.mark.parametrize("name", SOURCES)
def test_a_missing_column_names_those_present(name):
    with pytest.raises(InputError, match=r"no column 'xx'\. Did you mean 'x'"):
        values_of(SOURCES[name](pa.table(COLUMNS)), numbers("xx"))


@pytest.mark.parametrize("name", ["table", "pandas", "polars", "reader", "dataset", "lazy polars"])
def test_long_sources_keep_their_order_and_row_numbers(name):
    table = pa.Table.from_batches(counting(0, 700_000).to_batches(9000))
    source = table.to_reader() if name == "reader" else SOURCES[name](table)
    batches = batches_of(source, numbers("x"))
    assert np.array_equal(np.concatenate([b.columns["x"] for b in batches]), np.arange(700_000))
    assert len(batches) < 30
    for batch in batches:
        assert batch.locate(batch.rows - 1).endswith(
            f"row {batch.columns['x'][-1].as_py() + 1:.0f}"
        )


@pytest.mark.parametrize(
    "values",
    [
        np.array([1, 0, 1], bool),
        np.array([1, 0, 1], ">f4"),
        np.array([1, 0, 1], np.float16),
        np.array([1, 0, 1], np.longdouble),
        np.array([1, 9, 0, 9, 1], np.uint8)[::2],
        np.array([1, 0, 1], object),
        pd.array([1, 0, 1], "Int64"),
        pd.Categorical([1, 0, 1]),
        pd.arrays.SparseArray([1, 0, 1]),
        pl.Series([1, 0, 1]),
        (1, 0, 1),
    ],
)
def test_forms_of_a_number_column(values):
    assert values_of({"x": values}, numbers("x")) == {"x": [1, 0, 1]}


def test_masks_matrices_and_records():
    source = {"x": np.ma.array([1, 2], mask=[0, 1]), "p": np.asfortranarray([[1, 2], [3, 4]])}
    assert values_of(source, numbers("x", "p")) == {"x": [1, None], "p": [[1, 2], [3, 4]]}
    assert rows_in(np.array([(1.0, 2), (3.0, 4)], [("x", float), ("y", int)])).tolist() == [1, 3]


def test_arrays_are_not_copied_and_unused_columns_not_converted():
    x = np.arange(100_000.0)
    (batch, *_) = batches_of(pd.DataFrame({"x": x, "junk": object()}, copy=False), numbers("x"))
    assert np.shares_memory(batch.columns["x"].to_numpy(), x)


def test_wide_matrices_come_in_bounded_batches_and_several_splits():
    source = {"p": np.zeros((20_000, 500), np.float32)}
    assert max(batch.rows for batch in batches_of(source, numbers("p"))) * 500 <= 2**20
    assert len(list(open_log(source).splits())) > 1


def test_an_iterator_may_reuse_its_buffers_and_stays_on_the_callers_thread():
    def refilled():
        buffer = np.empty(10)
        for start in range(0, 1000, 10):
            assert threading.current_thread() is threading.main_thread()
            buffer[:] = np.arange(start, start + 10)
            yield {"x": buffer}

    assert rows_in(refilled(), threads=4).tolist() == list(range(1000))


def test_an_iterator_is_pulled_only_as_needed_and_only_once():
    pulled = []
    log = open_log(pulled.append(i) or counting(0, 1000) for i in range(10**6))
    (split,) = log.splits()
    next(split.batches(numbers("x", batch_rows=10_000)))
    assert len(pulled) <= 11
    assert not log.repeatable
    with pytest.raises(InputError, match="only once"):
        rows_in(log)


@pytest.mark.parametrize("source", [[], iter([]), counting(0, 0), {"x": []}, pd.DataFrame()])
def test_an_empty_source_has_no_batches(source):
    assert batches_of(source, numbers("x")) == []


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "from a NoneType"),
        (b"x\n1", "from a bytes"),
        (np.zeros((2, 2)), "holds a ndarray"),
        (["a.csv", counting(0, 1)], "only paths"),
        ([{"x": 1.0}], "must be an array or a list"),
        ({"x": [1, 2], "y": [1]}, "'x' has 2, 'y' has 1"),
        ({"x": [1, "a", [2]]}, "Column 'x' .* one type"),
        ({"x": np.zeros((1, 1, 1))}, "3 dimensions"),
        (pd.DataFrame([[1, 2]], columns=["x", "x"]), "2 columns named 'x'"),
    ],
)
def test_refusals(source, message):
    with pytest.raises(InputError, match=message):
        rows_in(source)


def test_arrays_and_parquet_do_not_import_pandas(tmp_path):
    (tmp_path / "day=1").mkdir()
    pa.dataset.write_dataset(counting(0, 3), tmp_path / "day=1", format="parquet")
    script = f"""
import sys, numpy
from fastope.logs.batch import Request
from fastope.logs.sources import open_log
for source in [{{"x": numpy.ones((2, 2))}}, {str(tmp_path)!r}]:
    for split in open_log(source).splits():
        assert list(split.batches(Request({{}}, everything=True)))
print("pandas" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
