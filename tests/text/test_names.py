import pyarrow as pa
import pytest

from fastope import InputError
from fastope.logs.batch import Request
from fastope.logs.names import select_columns
from tests.text.reading import ID, NUMBER


def sources(names, **columns):
    return select_columns(Request(columns), names, "log").sources


def test_an_exact_name_comes_before_one_in_another_case():
    assert sources(["Reward", "reward"], reward=NUMBER) == {"reward": "reward"}
    assert sources([" REWARD "], reward=NUMBER) == {"reward": " REWARD "}


@pytest.mark.parametrize("wanted", ["p", "p_*", "P_*"])
def test_spread_columns_join_in_numeric_order(wanted):
    table = pa.record_batch({f"p_{k}": [k, k + 0.5 if k % 2 else k] for k in range(10, -1, -1)})
    selection = select_columns(Request({wanted: NUMBER}), table.schema.names, "log")
    assert selection.assemble(table.column)[wanted][0].as_py() == list(range(11))


@pytest.mark.parametrize(
    ("names", "columns", "message"),
    [
        (["Reward", "REWARD"], {"reward": NUMBER}, "differ only in letter case"),
        (["a", "a"], {"a": ID}, "2 columns named 'a'"),
        (["p_0", "p_2"], {"p": NUMBER}, "no gap"),
        (["p_1", "p_2"], {"p": NUMBER}, "no column 'p'"),
        (["rewards", "x"], {"reward": NUMBER}, "Did you mean 'rewards'.*'rewards', 'x'"),
    ],
)
def test_refusals(names, columns, message):
    with pytest.raises(InputError, match=message):
        sources(names, **columns)


def test_a_repeated_name_that_is_not_read_does_no_harm():
    assert sources(["x", "x", "a"], a=ID) == {"a": "a"}
